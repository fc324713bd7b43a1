"""Tiny cooperative games whose values can be worked out by hand."""

from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from covey.core import Action, ActionSpec, EnvSpec, ObservationSpec, Role, TimeStep, setting
from covey.envs.canvas import Canvas, Picture
from covey.envs.tasks.task import Task, numbered_role
from covey.errors import InputError

_Position = tuple[Array, Array]  # in the two-step game: which game is played, and the actions that ended it


class Matrix(Task):
    """One move in which two agents share a payoff from a table; by default one that QMIX cannot represent."""

    payoff: tuple[tuple[float, ...], ...] = setting(
        ((8, -12, -12), (-12, 0, 0), (-12, 0, 0)), "A row for each action of agent_0, as in '1,0;0,1' or [[1,0],[0,1]]."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        lengths = [len(row) for row in self.payoff]
        if len(set(lengths)) != 1 or 0 in lengths:
            raise InputError(f"payoff must have rows of one length, but theirs are {lengths}.")

    @cached_property
    def spec(self) -> EnvSpec:
        rows, columns = np.shape(self.payoff)
        if rows == columns:
            return EnvSpec((numbered_role("agent", 2, 1, rows),))
        pairs = ("agent_0", rows), ("agent_1", columns)
        return EnvSpec(tuple(Role(agent, (agent,), ObservationSpec(1), ActionSpec((count,))) for agent, count in pairs))

    def reset(self, key: PRNGKeyArray) -> tuple[Array, TimeStep]:
        return jnp.full(2, -1), self.timestep(self._observations())

    def step(self, state: Array, actions: Action, key: PRNGKeyArray) -> tuple[Array, TimeStep]:
        played = actions.discrete[:, 0]
        return played, self.timestep(self._observations(), reward=jnp.array(self.payoff)[*played], terminal=True)

    def render(self, state: Array) -> Picture:
        return _draw_table(self.payoff, state)

    def _observations(self) -> list[Array]:
        return [jnp.ones((len(role.agents), 1)) for role in self.spec.roles]


class TwoStep(Task):
    """agent_0 picks a game: one that always pays 7, or one that pays 8 only if both agents play 1."""

    spec = EnvSpec((numbered_role("agent", 2, 3, 2),), state=ObservationSpec(3))
    _payoffs = np.array([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]])

    def reset(self, key: PRNGKeyArray) -> tuple[_Position, TimeStep]:
        return (jnp.zeros((), jnp.int32), jnp.full(2, -1)), self._timestep(jnp.zeros((), jnp.int32))

    def step(self, state: _Position, actions: Action, key: PRNGKeyArray) -> tuple[_Position, TimeStep]:
        game, played = state[0], actions.discrete[:, 0]
        over = game > 0
        following = jnp.where(over, game, 1 + played[0])
        step = self._timestep(following, reward=jnp.asarray(self._payoffs)[game, *played], terminal=over)
        return (following, jnp.where(over, played, -1)), step

    def render(self, state: _Position) -> Picture:
        return _draw_table(self._payoffs[state[0]], state[1])

    def _timestep(self, game: Array, reward: Array | float = 0.0, terminal: Array | bool = False) -> TimeStep:
        seen = jax.nn.one_hot(game, 3)
        return self.timestep([jnp.stack([seen, seen])], state=seen, reward=reward, terminal=terminal)


def _draw_table(payoff: object, played: Array) -> Picture:
    table = np.asarray(payoff)
    canvas = Canvas(-0.5, max(table.shape) - 0.5)
    for (row, column), value in np.ndenumerate(table):
        centre, chosen = (column, max(table.shape) - 1 - row), (row, column) == tuple(played)
        canvas.square(centre, 0.48, (0.55, 0.8, 0.55) if chosen else (0.93, 0.93, 0.93))
        canvas.label(centre, f"{value:g}", 0.25)
    return canvas.pixels()
