"""One network a role, mapped over a team, so that a loss is written once over a plain agent axis."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.algorithm import EncoderFactory
from covey.core.arrays import concatenate, index, split_key, with_leading_axes
from covey.core.errors import InputError
from covey.core.limits import MOST_WIDTH
from covey.core.settings import Settings, setting
from covey.core.specs import ObservationSpec, Role, Roster
from covey.core.steps import Observation
from covey.nn.cells import GRU
from covey.nn.encoders import make_encoder, suits_full_convolutions
from covey.nn.layers import Dense, layer_norm
from covey.nn.many_roles import PaddedObservations, RoleGrid, StackedRoles

Hidden = Float[Array, "... agent hidden"] | None


class LayerSettings(Settings):
    """For an algorithm whose agents always have memory, or never."""

    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", low=1, high=MOST_WIDTH)
    activation: Literal["relu", "tanh"] = setting("relu", "The hidden layers' nonlinearity.")
    layer_norm: bool = setting(False, "Normalise each hidden layer before its nonlinearity.")
    convolutions: Literal["strided", "full"] = setting(
        "strided", "For images. strided: a quick tower that shrinks them. full: the mean-field paper's, for small ones."
    )
    share_weights: bool = setting(True, "One network for all the agents of a role, not one each.")
    agent_ids: bool = setting(True, "Tell a shared network which agent it is acting for.")
    normalise_observations: bool = setting(True, "Standardise observations and the state by their running moments.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hidden:
            raise InputError("hidden needs at least one width, such as 64,64.")

    def gru_depth(self) -> int:
        return 0


class NetworkSettings(LayerSettings):
    recurrent: bool = setting(
        False, "Give agents memory: the last hidden layer becomes a GRU (or a lone one gains one)."
    )
    previous_action: bool = setting(True, "Give each agent its own previous action.")

    def gru_depth(self) -> int:
        return int(self.recurrent)


def settings_for_input(settings: LayerSettings, spec: ObservationSpec) -> LayerSettings:
    """For a network that reads something other than agents' observations, and so may have no images to convolve."""
    return settings if suits_full_convolutions(spec) else settings.replace(convolutions="strided")


class Inputs(NamedTuple):
    """What a team's network reads. The leading axes are the same throughout."""

    observations: tuple[Observation, ...]  # one a role
    first: Bool[Array, "..."]
    acting: Bool[Array, "... agent"]
    extra: Float[Array, "... agent extra"] | None = None
    shared: Observation | None = None  # the same for every agent, so encoded once
    dropout: Float[Array, "... agent hidden"] | None = None  # a factor on each GRU's output


class Network(eqx.Module):
    """Encoder, hidden layers, any GRUs and a linear head, for one role or one agent."""

    encoder: Callable[[Observation], Array]
    shared: tuple[Callable[[Observation], Array], Dense] | None
    identity: Float[Array, "agent width"] | None  # added to the first layer: one-hot ids without their square
    layers: tuple[Dense, ...]
    grus: tuple[GRU, ...]
    head: Dense
    activation: str = eqx.field(static=True)
    normalised: bool = eqx.field(static=True)

    def __init__(
        self,
        role: Role,
        settings: LayerSettings,
        key: PRNGKeyArray,
        *,
        outputs: int,
        extra: int,
        shared: ObservationSpec | None,
        gain: float,
        encoder: EncoderFactory | None,
    ) -> None:
        keys = iter(jax.random.split(key, len(settings.hidden) + 5 + max(settings.gru_depth(), 1)))
        widths = settings.hidden[:-1] if settings.gru_depth() and len(settings.hidden) > 1 else settings.hidden
        inner_gain = math.sqrt(2) if settings.activation == "relu" else 1.0
        self.encoder, features = make_encoder(role.observation, next(keys), encoder, settings.convolutions)
        self.layers = tuple(
            Dense(a, b, next(keys), inner_gain) for a, b in itertools.pairwise((features + extra, *widths))
        )
        self.shared = None
        if shared is not None:
            shared_encoder, shared_features = make_encoder(shared, next(keys))
            self.shared = shared_encoder, Dense(shared_features, widths[0], next(keys))
        has_ids = settings.agent_ids and settings.share_weights and len(role.agents) > 1
        self.identity = Dense(len(role.agents), widths[0], next(keys), 0.5).weight if has_ids else None
        sizes = (widths[-1], *[settings.hidden[-1]] * settings.gru_depth())
        self.grus = tuple(GRU(a, b, next(keys)) for a, b in itertools.pairwise(sizes))
        self.head = Dense(settings.hidden[-1], outputs, next(keys), gain)
        self.activation, self.normalised = settings.activation, settings.layer_norm

    def __call__(self, hidden: Hidden, inputs: Inputs) -> tuple[Hidden, Array]:
        x = self._embed(inputs)
        if hidden is None:
            return None, self.head(x)
        states = []
        for gru, start in zip(self.grus, jnp.split(hidden, len(self.grus), -1), strict=True):
            after, x = gru(start, x, inputs.first, inputs.acting)
            states.append(jnp.concatenate([start[None], after]))
            x = x if inputs.dropout is None else x * inputs.dropout
        return jnp.concatenate(states, -1), self.head(x)

    def _embed(self, inputs: Inputs) -> Array:
        x = self.encoder(inputs.observations[0])
        x = self.layers[0](x if inputs.extra is None else jnp.concatenate([x, inputs.extra], -1))
        if self.shared is not None and inputs.shared is not None:
            encode, project = self.shared
            context = project(encode(inputs.shared))
            x += context if context.ndim == x.ndim else context[..., None, :]
        if self.identity is not None:
            x += with_leading_axes(self.identity, x)
        for layer in self.layers[1:]:
            x = layer(self._activate(x))
        return self._activate(x)

    def _activate(self, x: Array) -> Array:
        x = layer_norm(x) if self.normalised else x
        return jax.nn.relu(x) if self.activation == "relu" else jnp.tanh(x)


class TeamNetwork(eqx.Module):
    """Gives each agent `outputs` numbers from its own observation, its `extra` inputs and a `shared` observation.

    Without weight sharing, each role's network has a leading agent axis. `gain` scales the head's first weights.
    """

    roles: tuple[Network, ...] | StackedRoles
    separate: bool = eqx.field(static=True)
    hidden_shape: tuple[int, int] | None = eqx.field(static=True)

    def __init__(
        self,
        team: Roster,
        settings: LayerSettings,
        key: PRNGKeyArray,
        *,
        outputs: int,
        extra: int = 0,
        shared: ObservationSpec | None = None,
        gain: float = 1.0,
        encoder: EncoderFactory | None = None,
    ) -> None:
        def build(role: Role, key: PRNGKeyArray) -> Network:
            def one(key: PRNGKeyArray) -> Network:
                return Network(
                    role, settings, key, outputs=outputs, extra=extra, shared=shared, gain=gain, encoder=encoder
                )

            return one(key) if settings.share_weights else jax.vmap(one)(jax.random.split(key, len(role.agents)))

        if (grid := RoleGrid.of(team)) and encoder is None:
            self.roles = _stacked_networks(build, team.roles[0], grid, not settings.share_weights, key)
        else:
            self.roles = tuple(map(build, team.roles, split_key(key, len(team.roles))))
        self.separate = not settings.share_weights
        self.hidden_shape = (team.size, settings.hidden[-1] * settings.gru_depth()) if settings.gru_depth() else None

    def initial_hidden(self, batch: tuple[int, ...] = ()) -> Hidden:
        return None if self.hidden_shape is None else jnp.zeros((*batch, *self.hidden_shape))

    def unroll(self, hidden: Hidden, inputs: Inputs) -> tuple[Hidden, Float[Array, "time ... agent outputs"]]:
        """Run over a leading time axis. Gives the hidden state before every row and after the last, and the outputs.

        The hidden state is zeroed on a `first` row, and advances only for agents that are `acting`.
        """
        axis = inputs.first.ndim
        if isinstance(self.roles, StackedRoles):
            return self._unroll_stacked(self.roles, hidden, inputs)
        results, start = [], 0
        for network, observation in zip(self.roles, inputs.observations, strict=True):
            place = slice(start, start := start + observation.vector.shape[axis])
            own_hidden, extra, dropout = index((hidden, inputs.extra, inputs.dropout), (..., place, slice(None)))
            own = Inputs((observation,), inputs.first, inputs.acting[..., place], extra, inputs.shared, dropout)
            results.append(self._unroll_role(network, own_hidden, own))
        return concatenate(results, axis)

    def step(self, hidden: Hidden, inputs: Inputs) -> tuple[Hidden, Float[Array, "... agent outputs"]]:
        """`unroll` for one row."""
        return index(self.unroll(hidden, index(inputs, None)), -1)

    def _unroll_role(self, network: Network, hidden: Hidden, inputs: Inputs) -> tuple[Hidden, Array]:
        return _for_each(Network.__call__, network, hidden, inputs) if self.separate else network(hidden, inputs)

    def _unroll_stacked(self, roles: StackedRoles, hidden: Hidden, inputs: Inputs) -> tuple[Hidden, Array]:
        grid, axis = roles.grid, inputs.first.ndim
        vector = PaddedObservations.of(inputs.observations, grid).vector
        by_agent = (vector, inputs.acting, inputs.extra, inputs.dropout)
        vector, acting, extra, dropout = jax.tree.map(lambda x: grid.to_grid(x, axis), by_agent)
        by_role = Inputs((Observation(vector),), inputs.first, acting, extra, inputs.shared, dropout)
        hidden = None if hidden is None else grid.to_grid(hidden, axis - 1)
        results = _for_each(self._unroll_role, _for_padded_inputs(roles), hidden, by_role)
        unrolled: tuple[Hidden, Array] = jax.tree.map(lambda x: grid.to_agents(x, axis), results)
        return unrolled


def _for_each(
    unroll: Callable[..., tuple[Hidden, Array]], networks: Network, hidden: Hidden, inputs: Inputs
) -> tuple[Hidden, Array]:
    """Map over the networks' leading axis, and over the axis of the inputs that follows those of `first`."""
    axis = inputs.first.ndim
    axes = Inputs(axis, None, axis, axis, None, axis)  # type: ignore[arg-type]
    return jax.vmap(unroll, (0, axis - 1, axes), axis)(networks, hidden, inputs)


def _stacked_networks(
    build: Callable[[Role, PRNGKeyArray], Network], like: Role, grid: RoleGrid, separate: bool, key: PRNGKeyArray
) -> StackedRoles:
    """Networks that are built for the largest role, and then scaled as each role's own would have been drawn."""
    count, size = max(grid.counts), max(grid.sizes)
    largest = dataclasses.replace(like, agents=tuple(map(str, range(count))), observation=ObservationSpec(size))
    networks = jax.vmap(lambda key: build(largest, key))(jax.random.split(key, len(grid.counts)))
    first, identity = networks.layers[0], networks.identity
    inputs = np.array(grid.sizes) + first.weight.shape[-2] - size

    def rescaled(array: Array, own_inputs: Any) -> Array:
        factors = np.sqrt(np.max(own_inputs) / np.maximum(own_inputs, 1), dtype=np.float32)
        return array * np.expand_dims(factors, tuple(range(1, array.ndim)))

    networks = eqx.tree_at(lambda n: n.layers[0], networks, jax.tree.map(lambda x: rescaled(x, inputs), first))
    if identity is not None:
        networks = eqx.tree_at(lambda n: n.identity, networks, rescaled(identity, grid.counts))

    def true_shape(array: Array, role: int) -> tuple[int, ...] | None:
        if array is networks.identity:
            return (grid.counts[role], array.shape[-1]) if grid.counts[role] > 1 else None
        shape = [grid.counts[role], *array.shape[2:]] if separate else list(array.shape[1:])
        if array is networks.layers[0].weight:
            shape[-2] = int(inputs[role])
        return tuple(shape)

    arrays = jax.tree.leaves(networks)
    return StackedRoles(networks, grid, tuple(tuple(true_shape(x, i) for x in arrays) for i in range(len(inputs))))


def _for_padded_inputs(roles: StackedRoles) -> Network:
    """A role's first layer reads its observation and then the extra inputs, but here the padding lies between them."""
    networks, sizes = roles.tree, np.array(roles.grid.sizes)[:, None]
    weight = networks.layers[0].weight
    inputs, extra = np.arange(weight.shape[-2])[None], weight.shape[-2] - sizes.max()
    rows = np.select([inputs < sizes, inputs < sizes.max()], [inputs, inputs + extra], inputs - sizes.max() + sizes)
    rows = rows.reshape(len(rows), *[1] * (weight.ndim - 3), -1, 1)
    networks = eqx.tree_at(lambda n: n.layers[0].weight, networks, jnp.take_along_axis(weight, rows, -2))
    if networks.identity is not None:  # a role of one agent has no ids
        has_ids = np.array(roles.grid.counts)[:, None, None] > 1
        networks = eqx.tree_at(lambda n: n.identity, networks, networks.identity * has_ids)
    result: Network = networks
    return result
