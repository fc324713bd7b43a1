"""The networks of many unlike roles as one padded array, which compiles far more quickly. See `many_roles.py`."""

import dataclasses
import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from covey.core import Links, Observation, ObservationSpec
from covey.parts.networks.body import Body
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.many_roles import PaddedObservations, RoleGrid, StackedRoles
from covey.parts.networks.role_network import (
    Blueprint,
    RoleNetwork,
    hidden_shape,
    input_axes,
    make_role_network,
    unroll_role,
)


class StackedNetworks(Body):
    roles: StackedRoles
    separate: bool = eqx.field(static=True)  # whether each agent has weights of its own
    hidden_shape: tuple[int, int] | None = eqx.field(static=True)

    def __init__(self, blueprint: Blueprint, grid: RoleGrid, key: PRNGKeyArray) -> None:
        self.roles = _stacked_networks(blueprint, grid, key)
        self.separate, self.hidden_shape = not blueprint.settings.share_weights, hidden_shape(blueprint)
        self.features = blueprint.settings.hidden[-1]

    def initial_hidden(self) -> Hidden:
        return None if self.hidden_shape is None else jnp.zeros(self.hidden_shape)

    def unroll(self, hidden: Hidden, inputs: Inputs, links: Links | None) -> tuple[Hidden, Array]:
        grid, axis = self.roles.grid, inputs.first.ndim
        vector = PaddedObservations.of(inputs.observations, grid).vector
        by_agent = (vector, inputs.acting, inputs.extra, inputs.dropout)
        vector, acting, extra, dropout = jax.tree.map(lambda x: grid.to_grid(x, axis), by_agent)
        by_role = Inputs((Observation(vector),), inputs.first, acting, extra, inputs.shared, dropout)
        hidden = None if hidden is None else grid.to_grid(hidden, axis - 1)
        unroll = jax.vmap(
            functools.partial(unroll_role, separate=self.separate), (0, axis - 1, input_axes(inputs)), axis
        )
        results = unroll(_for_padded_inputs(self.roles), hidden, by_role)
        unrolled: tuple[Hidden, Array] = jax.tree.map(lambda x: grid.to_agents(x, axis), results)
        return unrolled


def _stacked_networks(blueprint: Blueprint, grid: RoleGrid, key: PRNGKeyArray) -> StackedRoles:
    """Networks that are built for the largest role, and then scaled as each role's own would have been drawn."""
    count, size, separate = max(grid.counts), max(grid.sizes), not blueprint.settings.share_weights
    agents = tuple(map(str, range(count)))
    largest = dataclasses.replace(blueprint.team.roles[0], agents=agents, observation=ObservationSpec(size))
    networks = jax.vmap(lambda key: make_role_network(largest, blueprint, key))(jax.random.split(key, len(grid.counts)))
    first, embeddings = networks.layers[0], networks.agent_embeddings
    inputs = np.array(grid.sizes) + first.weight.shape[-2] - size

    def rescaled(array: Array, own_inputs: Any) -> Array:
        factors = np.sqrt(np.max(own_inputs) / np.maximum(own_inputs, 1), dtype=np.float32)
        return array * np.expand_dims(factors, tuple(range(1, array.ndim)))

    networks = eqx.tree_at(lambda n: n.layers[0], networks, jax.tree.map(lambda x: rescaled(x, inputs), first))
    if embeddings is not None:
        networks = eqx.tree_at(lambda n: n.agent_embeddings, networks, rescaled(embeddings, grid.counts))

    def true_shape(array: Array, role: int) -> tuple[int, ...] | None:
        if array is networks.agent_embeddings:
            return (grid.counts[role], array.shape[-1]) if grid.counts[role] > 1 else None
        shape = [grid.counts[role], *array.shape[2:]] if separate else list(array.shape[1:])
        if array is networks.layers[0].weight:
            shape[-2] = int(inputs[role])
        return tuple(shape)

    arrays = jax.tree.leaves(networks)
    return StackedRoles(networks, grid, tuple(tuple(true_shape(x, i) for x in arrays) for i in range(len(inputs))))


def _for_padded_inputs(roles: StackedRoles) -> RoleNetwork:
    """A role's first layer reads its observation and then the extra inputs, but here the padding lies between them."""
    networks, sizes = roles.tree, np.array(roles.grid.sizes)[:, None]
    weight = networks.layers[0].weight
    inputs, widest = np.arange(weight.shape[-2])[None], sizes.max()
    extra = weight.shape[-2] - widest
    # For each role and padded input, the row of the weights to use. Padding reads zeros, so it gets the unused rows.
    is_observation, is_padding = inputs < sizes, (inputs >= sizes) & (inputs < widest)
    rows = np.select([is_observation, is_padding], [inputs, inputs + extra], default=inputs - widest + sizes)
    rows = rows.reshape(len(rows), *[1] * (weight.ndim - 3), -1, 1)
    networks = eqx.tree_at(lambda n: n.layers[0].weight, networks, jnp.take_along_axis(weight, rows, -2))
    if networks.agent_embeddings is not None:  # a role of one agent has no ids
        has_ids = np.array(roles.grid.counts)[:, None, None] > 1
        networks = eqx.tree_at(lambda n: n.agent_embeddings, networks, networks.agent_embeddings * has_ids)
    result: RoleNetwork = networks
    return result
