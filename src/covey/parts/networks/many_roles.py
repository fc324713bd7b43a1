"""Many unlike roles, padded to one shape, so that a program's size does not grow with their number.

Each role keeps its own weights and statistics, and files hold them role by role, without the padding. With few roles,
or with images, none of this is used.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from covey.core import Observation, TimeStep
from covey.core.packing import Packed
from covey.core.specs import Roster
from covey.core.team import join_vectors

_FEWEST_ROLES = 8
# Padding may multiply the numbers that a team sees on a step by this much, or bring them up to that many.
_MOST_GROWTH, _ALWAYS_AFFORDABLE = 4, 20_000


@dataclass(frozen=True)
class RoleGrid:
    """A team's agents as a grid, with a row for each role."""

    counts: tuple[int, ...]  # of each role's agents
    sizes: tuple[int, ...]  # of each role's observation

    @classmethod
    def of(cls, team: Roster) -> Self | None:
        """None for a team whose roles are better kept apart."""
        if any(role.observation.images for role in team.roles):
            return None
        counts, sizes = zip(*((len(role.agents), role.observation.size) for role in team.roles), strict=True)
        padded = len(counts) * max(counts) * max(sizes)
        is_affordable = padded <= max(_MOST_GROWTH * np.dot(counts, sizes), _ALWAYS_AFFORDABLE)
        return cls(counts, sizes) if len(counts) >= _FEWEST_ROLES and is_affordable else None

    @cached_property
    def occupied(self) -> NDArray[np.bool_]:
        """[role, column]: the cells that hold an agent."""
        return np.arange(max(self.counts)) < np.array(self.counts)[:, None]

    @cached_property
    def observed(self) -> NDArray[np.bool_]:
        """[agent, entry]: the entries of the padded observations that are not padding."""
        return np.arange(max(self.sizes)) < np.repeat(self.sizes, self.counts)[:, None]

    def to_grid(self, array: Array, axis: int) -> Array:
        """Turn an agent axis into a role axis and a column axis. Empty cells are zero."""
        return _spread_out(array, self.occupied, axis)

    def to_agents(self, array: Array, axis: int) -> Array:
        """The inverse of `to_grid`."""
        return _gather_up(array, self.occupied, axis)


def _spread_out(array: Array, places: NDArray[np.bool_], axis: int) -> Array:
    """Lay the entries along `axis` in the true cells of the matrix `places`, and zeros in the others."""
    axis %= array.ndim
    if not places.all():
        sources = np.where(places, places.cumsum().reshape(places.shape) - 1, places.sum())
        array = jnp.take(array, sources.ravel(), axis, mode="fill", fill_value=array.dtype.type(0).item())
    return array.reshape(*array.shape[:axis], *places.shape, *array.shape[axis + 1 :])


def _gather_up(array: Array, places: NDArray[np.bool_], axis: int) -> Array:
    """The inverse of `_spread_out`. The matrix is on `axis`, which is not negative, and the axis after it."""
    flat = array.reshape(*array.shape[:axis], places.size, *array.shape[axis + 2 :])
    return flat if places.all() else jnp.take(flat, np.flatnonzero(places), axis)


class PaddedObservations(Packed):
    """The observations of all roles as one array. It can also be read as the usual sequence, one for each role."""

    vector: Float[Array, "... agent size"]
    grid: RoleGrid = eqx.field(static=True)

    @classmethod
    def of(cls, observations: Sequence[Observation], grid: RoleGrid) -> "PaddedObservations":
        if isinstance(observations, PaddedObservations):
            return observations
        return cls(_spread_out(join_vectors(observations), grid.observed, -1), grid)

    def joined_vectors(self) -> Float[Array, "... size"]:
        return _gather_up(self.vector, self.grid.observed, self.vector.ndim - 2)

    def __len__(self) -> int:
        return len(self.grid.counts)

    def __iter__(self) -> Iterator[Observation]:
        start = 0
        for count, size in zip(self.grid.counts, self.grid.sizes, strict=True):
            yield Observation(self.vector[..., start : start + count, :size])
            start += count

    def unpacked(self) -> tuple[Observation, ...]:
        return tuple(self)

    def repacked(self, tree: Any) -> Self:
        padded = np.zeros(self.vector.shape, self.vector.dtype)
        result = type(self)(padded, self.grid)  # type: ignore[arg-type]
        for view, observation in zip(result, tree, strict=True):
            np.copyto(view.vector, observation.vector)  # type: ignore[arg-type]
        return result


def with_roles_padded(team: Roster, steps: TimeStep) -> TimeStep:
    """For a team's own view of steps. It changes nothing unless the team has many roles."""
    if (grid := RoleGrid.of(team)) is None:
        return steps
    observations: Any = PaddedObservations.of(steps.observations, grid)
    return steps._replace(observations=observations)


def split_by_role(vector: Float[Array, "... agent size"], like: Sequence[Observation]) -> Any:
    """A vector for each agent, as observations of the roles that `like` has."""
    if isinstance(like, PaddedObservations):
        return PaddedObservations(vector, RoleGrid(like.grid.counts, (vector.shape[-1],) * len(like)))
    ends = np.cumsum([observation.vector.shape[-2] for observation in like])[:-1]
    return tuple(map(Observation, jnp.split(vector, ends, -2)))


class StackedRoles(Packed):
    """A tree for each role, as one tree with a leading role axis. Each array is padded at the end of its axes."""

    tree: Any
    grid: RoleGrid = eqx.field(static=True)
    # For each role, the true shape of each array, or None for one that the role does without.
    shapes: tuple[tuple[tuple[int, ...] | None, ...], ...] = eqx.field(static=True)

    def unpacked(self) -> tuple[Any, ...]:
        arrays, structure = jax.tree.flatten(self.tree)
        return tuple(jax.tree.unflatten(structure, self._views(arrays, role)) for role in range(len(self.shapes)))

    def repacked(self, tree: Any) -> Self:
        like, structure = jax.tree.flatten(self.tree)
        arrays = [np.zeros(each.shape, each.dtype) for each in like]
        for role, own in enumerate(tree):
            views = [view for view in self._views(arrays, role) if view is not None]
            for view, array in zip(views, jax.tree.leaves(own), strict=True):
                np.copyto(view, array)
        return type(self)(jax.tree.unflatten(structure, arrays), self.grid, self.shapes)

    def _views(self, arrays: list[Any], role: int) -> list[Any]:
        """Any axes before the role axis, such as that of a pool of opponents, are kept."""
        return [
            None if shape is None else array[(..., role, *map(slice, shape))]
            for array, shape in zip(arrays, self.shapes[role], strict=True)
        ]
