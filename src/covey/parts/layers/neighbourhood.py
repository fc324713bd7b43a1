"""Who hears whom: the one answer for graph networks, learned messages and the mean field."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from covey.core import Links, Team
from covey.core.arrays import gather_around, with_leading_axes, zero_unless

_LARGEST_DENSE_TEAM = 128  # up to here, one product over all pairs is quicker than looking around on a grid


@dataclass(frozen=True)
class Neighbourhood:
    """Each agent's neighbours, on one step or on a batch of steps.

    They are the agents within `radius`, if it is set and there are positions. Otherwise they are those that the
    environment lists, and if it lists none, the whole team. Messages pass only between neighbours on the same side.

    Attributes:
        team: The agents.
        links: The links of the team's own view of the steps.
        radius: The greatest distance between neighbours, or 0 to ignore any positions.
    """

    team: Team
    links: Links
    radius: float = 0.0

    @property
    def positions(self) -> Float[Array, "... agent axis"] | None:
        """The agents' positions, if it is they that decide who is a neighbour."""
        return self.links.positions if self.radius else None

    @property
    def listed(self) -> Int[Array, "... agent slot"] | None:
        """The environment's lists of neighbours, padded with −1, if it is they that decide."""
        return self.links.neighbours if self.positions is None else None

    def slots(self) -> tuple[Int[Array, "... agent slot"], Bool[Array, "... agent slot"]]:
        """Return the agent in each of a listener's slots, and whether the slot holds an agent on its side.

        The slots are the environment's lists, or else all the other agents, in cyclic order. Any radius is ignored.
        """
        size, sides, speakers = self.team.size, jnp.asarray(self.team.side_numbers), self.links.neighbours
        if speakers is None:
            speakers = jnp.asarray((np.arange(size)[:, None] + np.arange(1, size)) % size)
        own_sides = with_leading_axes(sides[:, None], speakers)
        return speakers.clip(0), (speakers >= 0) & (sides[speakers] == own_sides)

    def hears(self, speaks: Bool[Array, "... agent"]) -> Bool[Array, "... listener speaker"]:
        """Return which of the agents that speak are heard by which. An agent does not hear itself."""
        size, sides, speakers = self.team.size, np.array(self.team.side_numbers), speaks[..., None, :]
        allied = jnp.asarray((sides[:, None] == sides[None]) & ~np.eye(size, dtype=bool))
        hears = speakers & with_leading_axes(allied, speakers)
        if self.positions is not None:
            return hears & self._are_near(self.positions)
        if self.listed is None:
            return hears
        named = self.listed[..., None]
        return hears & (named == with_leading_axes(jnp.arange(size), named)).any(-2)

    def mean(self, values: Float[Array, "agent size"], counts: Bool[Array, " agent"]) -> Float[Array, "agent size"]:
        """Return the mean of the `values` of each agent's neighbours that count, of any side, on one step.

        It leaves out the agent's own, and is 0 if there are none. Only a radius with no grid needs all pairs of agents.
        """
        size, positions, listed = self.team.size, self.positions, self.listed
        counted = zero_unless(counts, jnp.concatenate([values, jnp.ones((size, 1))], 1))
        if positions is not None and self.team.env.links.grid and size > _LARGEST_DENSE_TEAM:
            listed, positions = self._listed_from_grid(positions, counts), None
        if positions is not None:
            totals = (self._are_near(positions) & ~jnp.eye(size, dtype=bool)).astype(counted.dtype) @ counted
        elif listed is not None:
            others = jnp.where(listed == jnp.arange(size)[:, None], -1, listed)
            totals = jnp.pad(counted, ((0, 1), (0, 0)))[others].sum(1)
        else:
            totals = counted.sum(0, keepdims=True) - counted
        return totals[:, :-1] / jnp.maximum(totals[:, -1:], 1)

    def _are_near(self, positions: Array) -> Bool[Array, "... agent agent"]:
        squares = (jnp.square(axis[..., :, None] - axis[..., None, :]) for axis in jnp.moveaxis(positions, -1, 0))
        return jnp.asarray(sum(squares)) <= self.radius**2

    def _listed_from_grid(self, positions: Array, present: Array) -> Int[Array, "agent slot"]:
        """For each agent, the agent in each cell within the radius, or −1 where there is none."""
        cells, reach, side = positions.astype(jnp.int32), int(self.radius), self.team.env.links.grid
        square = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).T
        disc = square[np.square(square).sum(1) <= self.radius**2].astype(np.int32)
        rows = jnp.where(present, cells[:, 1], side)  # a row beyond the grid is dropped
        numbers = jnp.arange(len(cells)) + 1  # 0 is an empty cell
        grid = jnp.zeros((side, side), jnp.int32).at[rows, cells[:, 0]].set(numbers, mode="drop")
        return gather_around(grid, cells, disc) - 1


def describe_neighbours(team: Team, radius: float = 0.0) -> str:
    """Return who an agent's neighbours are, in words for the user."""
    if radius and team.env.links.positions:
        return f"the team-mates within {radius:g}"
    return "the neighbours that the environment names" if team.env.links.neighbours else "the whole team"
