"""A team's network, so that a loss is written once, over a plain agent axis."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core import Links, Team, concatenate, index, split_key
from covey.core.algorithm import EncoderFactory
from covey.core.specs import ObservationSpec, Roster
from covey.parts.layers.encoders import suits_full_convolutions
from covey.parts.layers.graph import Graph
from covey.parts.layers.settings import (
    NETWORKS,
    ArchitectureSettings,
    LayerSettings,
    architecture_of,
    only_architecture,
)
from covey.parts.networks.body import Body
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.many_roles import RoleGrid
from covey.parts.networks.role_network import (
    Blueprint,
    RoleNetwork,
    hidden_shape,
    input_axes,
    make_role_network,
    unroll_role,
)
from covey.parts.networks.stacked_networks import StackedNetworks
from covey.parts.networks.user_network import UserNetwork


class TeamNetwork(eqx.Module):
    """The networks of all the agents in a team, which map each agent's inputs to a vector of outputs.

    Args:
        team: The agents that the network is for.
        settings: The settings that choose the architecture. This is usually the algorithm itself.
        key: The random key for the initial weights.
        outputs: The number of outputs for each agent.
        extra: The number of features that each agent has in `Inputs.extra`.
        shared: The spec of `Inputs.shared`, if the network reads a shared observation.
        gain: A multiplier for the initial weights of the output layer.
        encoder: Your own encoder for the observations.
        scores_actions: Whether the outputs start with a score for each choice of each head. An action that is aimed at
            an entity can then be scored from that entity's features.
        with_features: Whether the outputs are followed by the features that the output layer reads.
    """

    body: Body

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
        scores_actions: bool = False,
        with_features: bool = False,
    ) -> None:
        blueprint = Blueprint(team, settings, outputs, extra, shared, gain, encoder, scores_actions, with_features)
        kind, grid = architecture_of(settings).network, RoleGrid.of(team)
        if kind not in NETWORKS:
            self.body = UserNetwork(blueprint, key)
        elif kind == "mlp" and grid and encoder is None:
            self.body = StackedNetworks(blueprint, grid, key)
        else:
            self.body = RoleNetworks(blueprint, key)

    @property
    def roles(self) -> Any:
        """The weights of each role's network in a built-in architecture. It is None for a `Network` of your own."""
        return getattr(self.body, "roles", None)

    @property
    def features(self) -> int:
        """The number of features that the output layer reads."""
        return self.body.features

    def initial_hidden(self, batch: tuple[int, ...] = ()) -> Hidden:
        """Return the hidden state at the start of an episode, or None if the network has no memory.

        `batch` is the shape of any leading axes.
        """
        return jax.tree.map(lambda x: jnp.zeros((*batch, *x.shape), x.dtype), self.body.initial_hidden())

    def unroll(
        self, hidden: Hidden, inputs: Inputs, links: Links | None = None
    ) -> tuple[Hidden, Float[Array, "time ... agent outputs"]]:
        """Run the network over a sequence of steps.

        The hidden state is reset to zero on a step that is `first`, and advances only for the agents that are `acting`.

        Args:
            hidden: The hidden state before the first step.
            inputs: The inputs, with a leading time axis.
            links: The steps' links. They are needed only by a network that passes messages between agents.

        Returns:
            The hidden states and the outputs. The hidden states have one more row than the inputs: they include the
            state before every step, and the state after the last.
        """
        return self.body.unroll(hidden, inputs, links)

    def step(
        self, hidden: Hidden, inputs: Inputs, links: Links | None = None
    ) -> tuple[Hidden, Float[Array, "... agent outputs"]]:
        """Run the network for one step, on inputs with no time axis. Return the new hidden state and the outputs."""
        return index(self.unroll(hidden, *index((inputs, links), None)), -1)


class RoleNetworks(Body):
    """A network for each role. With a graph, agents exchange messages after their feed-forward layers."""

    roles: tuple[RoleNetwork, ...]
    graph: Graph | None
    slices: tuple[tuple[int, int], ...] = eqx.field(static=True)  # each role's place on the agent axis
    separate: bool = eqx.field(static=True)  # whether each agent has weights of its own
    hidden_shape: tuple[int, int] | None = eqx.field(static=True)

    def __init__(self, blueprint: Blueprint, key: PRNGKeyArray) -> None:
        team, architecture = blueprint.team, architecture_of(blueprint.settings)
        self.graph = None
        if architecture.network == "graph":
            assert isinstance(team, Team)
            key, graph_key = jax.random.split(key)
            self.graph = Graph(team, blueprint.feed_forward_widths[-1], architecture, graph_key)
        keys = split_key(key, len(team.roles))
        self.roles = tuple(make_role_network(role, blueprint, key) for role, key in zip(team.roles, keys, strict=True))
        self.slices = tuple((place.start, place.stop) for place in team.slices)
        self.separate, self.hidden_shape = not blueprint.settings.share_weights, hidden_shape(blueprint)
        self.features = blueprint.settings.hidden[-1]

    def initial_hidden(self) -> Hidden:
        return None if self.hidden_shape is None else jnp.zeros(self.hidden_shape)

    def unroll(self, hidden: Hidden, inputs: Inputs, links: Links | None) -> tuple[Hidden, Array]:
        axis, by_role = inputs.first.ndim, []
        for network, observation, (start, stop) in zip(self.roles, inputs.observations, self.slices, strict=True):
            own_hidden, extra, dropout = index((hidden, inputs.extra, inputs.dropout), _agents(start, stop))
            own = Inputs((observation,), inputs.first, inputs.acting[..., start:stop], extra, inputs.shared, dropout)
            by_role.append((network, own_hidden, own))
        if self.graph is None:
            return concatenate([unroll_role(*arguments, self.separate) for arguments in by_role], axis)

        embed, read_out = RoleNetwork.embed, RoleNetwork.read_out
        if self.separate:
            embed = jax.vmap(embed, (0, input_axes(inputs)), axis)
            read_out = jax.vmap(read_out, (0, axis - 1, input_axes(inputs), axis, axis), axis)
        features, tokens = zip(*(embed(network, own) for network, _, own in by_role), strict=True)
        x = self.graph(jnp.concatenate(features, axis), inputs.acting, links)
        results = [
            read_out(*arguments, x[_agents(*place)], own_tokens)
            for arguments, place, own_tokens in zip(by_role, self.slices, tokens, strict=True)
        ]
        return concatenate(results, axis)

    def unroll_agent(self, hidden: Hidden, inputs: Inputs, agent: Array | int) -> Array:
        """With separate weights and no graph: outputs for all agents, in which only this one's are sure to be right."""
        axis, outputs = inputs.first.ndim, []
        for network, observation, (start, stop) in zip(self.roles, inputs.observations, self.slices, strict=True):
            member = jnp.clip(agent - start, 0, stop - start - 1)  # in another role, any one will do
            seen = _take(observation, member, axis)
            acting, extra = _take((inputs.acting, inputs.extra), start + member, axis)
            own = Inputs((seen,), inputs.first, acting, extra, inputs.shared)
            own_outputs = _take(network, member, 0)(_take(hidden, start + member, axis - 1), own)[1]
            outputs.append(own_outputs[..., None, :].repeat(stop - start, -2))
        return jnp.concatenate(outputs, axis)


def _take(tree: Any, place: Array, axis: int) -> Any:
    return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, place, axis, keepdims=False), tree)


def _agents(start: int, stop: int) -> Any:
    """An index for an array whose last two axes are agents and features."""
    return ..., slice(start, stop), slice(None)


def mlp_settings(settings: ArchitectureSettings, spec: ObservationSpec) -> ArchitectureSettings:
    """For a network that reads `spec` in place of the agents' observations, so has no entities and maybe no images."""
    convolutions = settings.convolutions if suits_full_convolutions(spec) else "strided"
    return only_architecture(settings).replace(network="mlp", convolutions=convolutions)


def observing(team: Roster, spec: ObservationSpec) -> Roster:
    """The team's roles, as if this were their observation."""
    return Roster(tuple(dataclasses.replace(role, observation=spec) for role in team.roles))
