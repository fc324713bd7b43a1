"""A network of the user's own, for one step, and the wrapper that runs it over time and over a batch."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core import Links, Observation, Team, concatenate, index
from covey.core.env import blank_step
from covey.errors import InputError
from covey.parts.layers.cells import unroll
from covey.parts.layers.dense import Dense
from covey.parts.layers.encoders import make_encoder
from covey.parts.layers.settings import architecture_of
from covey.parts.layers.user_module import UserModule, explaining_failure
from covey.parts.networks.body import Body
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.role_network import Blueprint
from covey.user_code.loading import load_code

_CONTRACT = (
    "A network is built as Class(team, extra, settings, key). Calling it with (hidden, inputs, links) for one step "
    "must give the new hidden state and features of shape [agents, features]."
)


class Network(eqx.Module):
    """The base class of a network of your own. To use one, name it with `--algo.network file.py:Class`.

    Covey builds it as `Class(team, extra, settings, key)`, where `extra` is the width of `inputs.extra` and `settings`
    is the algorithm. The network handles all of a team's agents on one step of one environment. Covey runs it over time
    and over a batch, resets its memory between episodes, and adds a linear output layer for each role.

    If an agent's features depend on another agent's inputs, set the class attribute `communicates` to True. The network
    then receives the environment's `links`.
    """

    communicates: ClassVar[bool] = False

    def initial_hidden(self) -> Any:
        """Return the initial hidden state, or None if the network has no memory, which is the default.

        The hidden state is a tree of arrays of zeros, each of which has a leading agent axis.
        """
        return None

    @abstractmethod
    def __call__(self, hidden: Any, inputs: Inputs, links: Links) -> tuple[Any, Float[Array, "agent features"]]:
        """Return the new hidden state, and a vector of features for each agent.

        `inputs.observations` has one entry for each role, and is already normalised.
        """


def network_class(name: str | type) -> type[Network]:
    kind = load_code(name)
    if not (isinstance(kind, type) and issubclass(kind, Network)):
        raise InputError(f"The network {name} must be a subclass of covey.parts.Network. {_CONTRACT}")
    return kind


class UserNetwork(Body):
    network: UserModule
    shared: tuple[Callable[[Observation], Array], Dense] | None  # its features join every agent's extra inputs
    heads: tuple[Dense, ...]  # one for each role
    slices: tuple[tuple[int, int], ...] = eqx.field(static=True)
    with_features: bool = eqx.field(static=True)
    output_layers: ClassVar[tuple[str, ...]] = ("heads",)

    def __init__(self, blueprint: Blueprint, key: PRNGKeyArray) -> None:
        team, settings = blueprint.team, blueprint.settings
        assert isinstance(team, Team)
        name, extra = architecture_of(settings).network, blueprint.extra
        kind: Any = network_class(name)
        network_key, encoder_key, shared_key, *head_keys = jax.random.split(key, 3 + len(team.roles))
        self.shared = None
        if blueprint.shared is not None:
            encoder, features = make_encoder(blueprint.shared, encoder_key)
            self.shared = encoder, Dense(features, settings.hidden[0], shared_key)
            extra += settings.hidden[0]
        with explaining_failure(f"The network {name} failed", _CONTRACT):
            self.network = UserModule(kind(team, extra, settings, network_key), "A network")
            features = _checked_features(self.network.module, team, extra)
        self.heads = tuple(Dense(features, blueprint.outputs, key, blueprint.gain) for key in head_keys)
        self.slices = tuple((place.start, place.stop) for place in team.slices)
        self.features, self.with_features = features, blueprint.with_features

    def initial_hidden(self) -> Hidden:
        return self.network.module.initial_hidden()

    def unroll(self, hidden: Hidden, inputs: Inputs, links: Links | None) -> tuple[Hidden, Array]:
        extra = [jnp.zeros((*inputs.acting.shape, 0)) if inputs.extra is None else inputs.extra]
        if self.shared is not None and inputs.shared is not None:
            encode, project = self.shared
            context = project(encode(inputs.shared))[..., None, :]
            extra.append(jnp.broadcast_to(context, (*inputs.acting.shape, context.shape[-1])))
        rows = Inputs(tuple(inputs.observations), inputs.first, inputs.acting, jnp.concatenate(extra, -1))
        links = links if links is not None and self.network.module.communicates else Links()
        axes = inputs.first.ndim
        if hidden is None:
            _, features = self.network.batched(axes)(None, rows, links)
        else:
            step = self.network.batched(axes - 1)
            after, features = unroll(
                lambda state, row: step(state, *row), hidden, (rows, links), ~inputs.first, inputs.acting
            )
            hidden = concatenate([index(hidden, None), after])
        features = features if inputs.dropout is None else features * inputs.dropout
        pairs = zip(self.heads, self.slices, strict=True)
        outputs = jnp.concatenate([head(features[..., start:stop, :]) for head, (start, stop) in pairs], -2)
        return hidden, jnp.concatenate([outputs, features], -1) if self.with_features else outputs


def _checked_features(network: Network, team: Team, extra: int) -> int:
    """The width of the features that a network gives, once it is seen to keep its contract."""

    def one_step() -> tuple[Any, Any, Array]:
        step = team.view(blank_step(team.env))
        observations = jax.tree.map(lambda x: x.astype(jnp.float32), step.observations)
        inputs = Inputs(observations, step.first, step.acting, jnp.zeros((team.size, extra)))
        start = network.initial_hidden()
        return start, *network(start, inputs, step.links if network.communicates else Links())

    start, after, features = jax.eval_shape(one_step)
    if features.ndim != 2 or len(features) != team.size:
        raise ValueError(f"its features have shape {features.shape}, for {team.size} agents")
    shapes = [jax.tree.map(lambda x: list(x.shape), state) for state in (start, after)]
    if shapes[0] != shapes[1] or any(x.shape[:1] != (team.size,) for x in jax.tree.leaves(start)):
        raise ValueError(
            f"its hidden state starts with shape {shapes[0]} and then has {shapes[1]}. They must be equal, and each "
            f"array must have a first axis of {team.size} agents"
        )
    return int(features.shape[1])
