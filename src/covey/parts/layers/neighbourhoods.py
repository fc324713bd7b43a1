"""The mean action of each agent's neighbours."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from covey.core.arrays import gather_around, zero_unless
from covey.core.steps import TimeStep
from covey.core.team import Team

_LARGEST_DENSE_TEAM = 128  # up to here, one product over all pairs is quicker than looking around on a grid


def mean_action(team: Team, step: TimeStep, actions: Float[Array, "agent size"], radius: float) -> Array:
    """For each agent, the mean action of the team-mates that acted, without its own. It is 0 if there are none.

    They are those within `radius` if it is set and there are positions; else the step's neighbours; else all.
    """
    counted = zero_unless(step.acting, jnp.concatenate([actions, jnp.ones((team.size, 1))], 1))
    positions, neighbours = step.links.positions if radius else None, step.links.neighbours
    if positions is not None and team.env.links.grid and team.size > _LARGEST_DENSE_TEAM:
        neighbours = _neighbours_on_grid(positions, step.acting, team.env.links.grid, radius)
        positions = None
    if positions is not None:
        near = jnp.asarray(sum(jnp.square(axis[:, None] - axis[None]) for axis in positions.T)) <= radius**2
        totals = (near & ~jnp.eye(team.size, dtype=bool)).astype(counted.dtype) @ counted
    elif neighbours is not None:
        others = jnp.where(neighbours == jnp.arange(team.size)[:, None], -1, neighbours)
        totals = jnp.pad(counted, ((0, 1), (0, 0)))[others].sum(1)
    else:
        totals = counted.sum(0, keepdims=True) - counted
    return totals[:, :-1] / jnp.maximum(totals[:, -1:], 1)


def _neighbours_on_grid(positions: Array, acting: Array, side: int, radius: float) -> Array:
    """For each agent, the acting agent in each cell within `radius` of it, or −1 where there is none."""
    cells, reach = positions.astype(jnp.int32), int(radius)
    square = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).T
    disc = square[np.square(square).sum(1) <= radius**2].astype(np.int32)
    rows = jnp.where(acting, cells[:, 1], side)  # a row beyond the grid is dropped
    numbers = jnp.arange(len(cells)) + 1  # 0 is an empty cell
    grid = jnp.zeros((side, side), jnp.int32).at[rows, cells[:, 0]].set(numbers, mode="drop")
    return gather_around(grid, cells, disc) - 1
