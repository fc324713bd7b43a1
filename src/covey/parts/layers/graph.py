"""A graph attention network over a team's agents (Veličković et al. 2018, as in InforMARL by Nayak et al. 2023)."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.core import Links, Team, index, senders, with_leading_axes, zero_unless
from covey.errors import InputError
from covey.parts.layers.attention import attention_weights, split_heads, weighted_values
from covey.parts.layers.dense import Dense
from covey.parts.layers.neighbourhood import Neighbourhood
from covey.parts.layers.settings import ArchitectureSettings


class GraphLayer(eqx.Module):
    """One round of messages. Each agent attends to those that it hears, and adds a function of what they say."""

    projection: Dense  # to queries, keys and values
    update: Dense
    distance_slopes: Float[Array, " head"] | None  # how each head's attention changes with distance
    heads: int = eqx.field(static=True)

    def __init__(self, features: int, width: int, heads: int, axes: int, key: PRNGKeyArray) -> None:
        """`axes` is the number of coordinates in a position, or 0 if there are none."""
        projection_key, update_key = jax.random.split(key)
        self.projection = Dense(features, 3 * width, projection_key)
        self.update = Dense(features + width + heads * axes, features, update_key)
        self.distance_slopes = jnp.zeros(heads) if axes else None
        self.heads = heads

    def along_neighbours(
        self,
        x: Float[Array, "... agent features"],
        neighbours: Int[Array, "... agent neighbour"],
        hears: Bool[Array, "... agent neighbour"],
    ) -> Array:
        """Each agent has a list of its own, so the cost is linear in the number of agents."""
        queries, keys, values = jnp.split(self.projection(x), 3, -1)
        queries = split_heads(queries[..., None, :], self.heads)
        keys, values = (split_heads(_of_neighbours(each, neighbours), self.heads) for each in (keys, values))
        messages = weighted_values(attention_weights(queries, keys, hears[..., None, :]), values)
        return self._updated(x, messages[..., 0, :])

    def among_all(
        self,
        x: Float[Array, "... agent features"],
        hears: Bool[Array, "... listener speaker"],
        offsets: Float[Array, "... listener speaker axis"] | None,
    ) -> Array:
        """With `offsets` between the agents, a message also says where it comes from."""
        queries, keys, values = (split_heads(each, self.heads) for each in jnp.split(self.projection(x), 3, -1))
        if offsets is None or self.distance_slopes is None:
            return self._updated(x, weighted_values(attention_weights(queries, keys, hears), values))
        distances = jnp.square(offsets).sum(-1, keepdims=True)
        bias = with_leading_axes(self.distance_slopes, distances) * distances
        weights = attention_weights(queries, keys, hears, bias)
        origins = jnp.einsum("...lsh,...lsa->...lha", weights, offsets).reshape(*x.shape[:-1], -1)
        return self._updated(x, jnp.concatenate([weighted_values(weights, values), origins], -1))

    def _updated(self, x: Array, messages: Array) -> Array:
        return x + jax.nn.relu(self.update(jnp.concatenate([x, messages], -1)))


class Graph(eqx.Module):
    """Rounds of messages, with the same weights for all agents of all roles.

    An agent hears those in its `Neighbourhood` that act on this step and may send.
    """

    layers: tuple[GraphLayer, ...]
    radius: float = eqx.field(static=True)
    team: Team = eqx.field(static=True)

    def __init__(self, team: Team, features: int, settings: ArchitectureSettings, key: PRNGKeyArray) -> None:
        axes = team.env.links.positions if settings.graph_radius else 0
        self.layers = tuple(
            GraphLayer(features, settings.attention_width, settings.attention_heads, axes, layer_key)
            for layer_key in jax.random.split(key, settings.graph_layers)
        )
        self.radius, self.team = settings.graph_radius, team

    def __call__(
        self, x: Float[Array, "... agent features"], acting: Bool[Array, "... agent"], links: Links | None
    ) -> Float[Array, "... agent features"]:
        if links is None:
            raise InputError("A graph network needs to know who hears whom. Call it with links=steps.links.")
        sends, neighbourhood = senders(links, acting), Neighbourhood(self.team, links, self.radius)
        if neighbourhood.listed is not None:
            neighbours, hears = neighbourhood.slots()
            hears &= neighbours != with_leading_axes(jnp.arange(self.team.size)[:, None], neighbours)
            hears &= index(_of_neighbours(sends[..., None].astype(x.dtype), neighbours), (..., 0)) > 0
            for layer in self.layers:
                x = layer.along_neighbours(x, neighbours, hears)
            return x

        hears, offsets = neighbourhood.hears(sends), None
        if (positions := neighbourhood.positions) is not None:
            hears &= acting[..., None]
            offsets = zero_unless(hears, (positions[..., None, :, :] - positions[..., :, None, :]) / self.radius)
        for layer in self.layers:
            x = layer.among_all(x, hears, offsets)
        return x


def _of_neighbours(
    values: Float[Array, "... agent size"], neighbours: Int[Array, "... agent neighbour"]
) -> Float[Array, "... agent neighbour size"]:
    *batch, agents, size = values.shape
    starts = agents * jnp.arange(values.size // (agents * size)).reshape(*batch, 1, 1)
    return jnp.take(values.reshape(-1, size), neighbours + starts, 0, mode="clip")
