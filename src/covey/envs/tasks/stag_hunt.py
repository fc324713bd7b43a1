"""Predator-prey with punishment."""

from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from covey.core import Action, EnvSpec, ObservationSpec, TimeStep, setting
from covey.core.limits import MOST_AGENTS, MOST_COUNTED
from covey.envs.canvas import Canvas, Picture
from covey.envs.tasks.task import Task, numbered_role
from covey.errors import InputError

_MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0), (0, 0), (0, 0)])  # right, down, left, up, stay, catch
_STAY, _CATCH = 4, 5
_SIGHT, _WINDOW = 2, 5
_CHANNELS = 3  # agents, prey, and one for hares, which this version has none of
_CATCH_REWARD = 10.0


class Grid(NamedTuple):
    """The state of the grid. Its arrays have the agents first, and then the prey."""

    cells: Int[Array, "body 2"]  # row, column
    present: Bool[Array, " body"]
    time: Int[Array, ""]


class StagHunt(Task):
    """Hunters on a grid must catch each prey two at a time; one who tries alone is punished."""

    size: int = setting(10, "The side of the grid.", low=2, high=10_000)
    agents: int = setting(8, "The number of hunters.", low=2, high=MOST_AGENTS)
    prey: int = setting(8, "The number of prey.", low=1, high=MOST_AGENTS)
    punishment: float = setting(-2.0, "The team's reward for a lone attempt at a catch.", high=0)
    max_cycles: int = setting(200, "The time limit, in steps.", low=1, high=MOST_COUNTED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.agents + self.prey > self.size**2:
            raise InputError(f"{self.agents} agents and {self.prey} prey do not fit on the grid. Raise size.")

    @cached_property
    def spec(self) -> EnvSpec:
        role = numbered_role("agent", self.agents, _WINDOW**2 * _CHANNELS, len(_MOVES))
        return EnvSpec((role,), state=ObservationSpec(self.size**2 * _CHANNELS), masked=True, metrics=("caught",))

    def reset(self, key: PRNGKeyArray) -> tuple[Grid, TimeStep]:
        count = self.agents + self.prey
        places = jax.lax.top_k(jax.random.uniform(key, (self.size**2,)), count)[1]
        grid = Grid(jnp.stack(jnp.divmod(places, self.size), 1), jnp.ones(count, bool), jnp.zeros((), jnp.int32))
        return grid, self._timestep(grid, jnp.zeros(()))

    def step(self, state: Grid, actions: Action, key: PRNGKeyArray) -> tuple[Grid, TimeStep]:
        chosen, bodies = actions.discrete[:, 0], jnp.arange(self.agents + self.prey)
        draws = jax.random.uniform(key, (len(bodies), 5))
        catching = jnp.pad(chosen == _CATCH, (0, self.prey))

        def move_agent(grid: Grid, agent: Array) -> tuple[Grid, None]:
            goal = grid.cells[agent] + jnp.asarray(_MOVES)[chosen[agent]]
            moves = (bodies == agent) & self._free(grid, goal[None])
            return grid._replace(cells=jnp.where(moves[:, None], goal[None], grid.cells)), None

        def move_prey(grid: Grid, prey: Array) -> tuple[Grid, Array]:
            cell, itself = grid.cells[prey], bodies == prey
            catchers = catching & grid.present & grid.present[prey] & _adjacent(grid.cells, cell[None])
            caught, goals = catchers.sum() >= 2, cell[None] + _MOVES[:4]
            free = self._free(grid, goals)
            goal = jnp.where(free.any(), goals[jnp.where(free, draws[prey, 1:], -1).argmax()], cell)
            cells = jnp.where(itself[:, None], goal[None], grid.cells)
            reward = _CATCH_REWARD * caught + self.punishment * (catchers.sum() == 1)
            return Grid(cells, grid.present & ~(caught & (catchers | itself)), grid.time), reward

        grid, _ = jax.lax.scan(move_agent, state, _shuffled(draws[: self.agents, 0]))
        grid, rewards = jax.lax.scan(move_prey, grid, self.agents + _shuffled(draws[self.agents :, 0]))
        grid = grid._replace(time=grid.time + 1)
        return grid, self._timestep(grid, rewards.sum())

    def render(self, state: Grid) -> Picture:
        canvas = Canvas(-0.5, self.size - 0.5)
        for cell in np.ndindex(self.size, self.size):
            canvas.square(cell, 0.47, (0.95, 0.95, 0.93))
        for body in np.flatnonzero(state.present):
            row, column = state.cells[body]
            radius, colour = (0.38, (0.35, 0.35, 0.85)) if body < self.agents else (0.28, (0.8, 0.55, 0.2))
            canvas.disc((column, self.size - 1 - row), radius, colour)
        return canvas.pixels()

    def _free(self, grid: Grid, goals: Int[Array, "goal 2"]) -> Bool[Array, " goal"]:
        same = (goals[:, None, 0] == grid.cells[None, :, 0]) & (goals[:, None, 1] == grid.cells[None, :, 1])
        return self._inside(goals) & ~(same & grid.present[None]).any(1)

    def _inside(self, cells: Int[Array, "... 2"], side: int = 0) -> Bool[Array, "..."]:
        rows, columns = cells[..., 0], cells[..., 1]
        return (jnp.minimum(rows, columns) >= 0) & (jnp.maximum(rows, columns) < (side or self.size))

    def _picture(self, cells: Int[Array, "body 2"], present: Bool[Array, " body"], side: int) -> Array:
        """The square from (0, 0), flattened by row, column and channel."""
        channels = np.arange(len(cells)) >= self.agents
        places = (cells[:, 0] * side + cells[:, 1]) * _CHANNELS + channels
        blank = jnp.zeros(side * side * _CHANNELS)
        return blank.at[jnp.where(present & self._inside(cells, side), places, len(blank))].set(1, mode="drop")

    def _timestep(self, grid: Grid, reward: Array) -> TimeStep:
        hunters, hunting, hunted = grid.cells[: self.agents], grid.present[: self.agents], grid.present[self.agents :]
        views = jax.vmap(lambda cell: self._picture(grid.cells - cell[None] + _SIGHT, grid.present, _WINDOW))(hunters)
        near_prey = (_adjacent(hunters[:, None], grid.cells[None, self.agents :]) & hunted[None]).any(1)
        legal = self._inside(hunters[:, None] + _MOVES[None]).at[:, _CATCH].set(near_prey)
        return self.timestep(
            [views * hunting[:, None]],
            mask=jnp.where(hunting[:, None], legal, np.arange(len(_MOVES))[None] == _STAY),
            reward=reward,
            acting=hunting,  # a hunter who has left with its prey still shares in the team's reward
            state=self._picture(grid.cells, grid.present, self.size),
            terminal=~hunting.any() | ~hunted.any(),
            truncated=grid.time >= self.max_cycles,
            metrics={"caught": (~hunted).sum()},
        )


def _adjacent(a: Int[Array, "... 2"], b: Int[Array, "... 2"]) -> Bool[Array, "..."]:
    return jnp.abs(a[..., 0] - b[..., 0]) + jnp.abs(a[..., 1] - b[..., 1]) == 1


def _shuffled(draws: Array) -> Array:
    return jax.lax.top_k(draws, len(draws))[1]
