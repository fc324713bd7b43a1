"""Tiny cooperative games whose values can be worked out by hand."""

from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import NDArray

from covey.core.settings import setting
from covey.core.specs import ActionSpec, EnvSpec, ObservationSpec, Role
from covey.core.steps import Action, TimeStep
from covey.envs.canvas import Canvas
from covey.envs.tasks.task import Task
from covey.errors import InputError

_AGENTS = ("agent_0", "agent_1")


class Matrix(Task):
    """One move in which two agents share a payoff from a table; by default one that QMIX cannot represent."""

    payoff: tuple[tuple[float, ...], ...] = setting(
        ((8, -12, -12), (-12, 0, 0), (-12, 0, 0)), "A row for each action of agent_0, as in '1,0;0,1' or [[1,0],[0,1]]."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(lengths := {len(row) for row in self.payoff}) != 1 or 0 in lengths:
            raise InputError(
                f"payoff must have rows of one length, but theirs are {[len(row) for row in self.payoff]}."
            )

    @cached_property
    def spec(self) -> EnvSpec:
        rows, columns = np.shape(self.payoff)
        if rows == columns:
            return EnvSpec((Role("agent", _AGENTS, ObservationSpec(1), ActionSpec((rows,))),))
        pairs = zip(_AGENTS, (rows, columns), strict=True)
        return EnvSpec(tuple(Role(agent, (agent,), ObservationSpec(1), ActionSpec((count,))) for agent, count in pairs))

    def reset(self, key: PRNGKeyArray) -> tuple[Array, TimeStep]:
        return jnp.full(2, -1), self.timestep(self._observations())

    def step(self, state: Array, actions: Action, key: PRNGKeyArray) -> tuple[Array, TimeStep]:
        played = actions.discrete[:, 0]
        return played, self.timestep(self._observations(), reward=jnp.array(self.payoff)[*played], terminal=True)

    def render(self, state: Array) -> NDArray[np.uint8]:
        return _draw_table(self.payoff, state)

    def _observations(self) -> list[Array]:
        return [jnp.ones((len(role.agents), 1)) for role in self.spec.roles]


class TwoStep(Task):
    """agent_0 picks a game: one that always pays 7, or one that pays 8 only if both agents play 1."""

    spec = EnvSpec((Role("agent", _AGENTS, ObservationSpec(3), ActionSpec((2,))),), state=ObservationSpec(3))
    _payoffs = np.array([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]])

    def reset(self, key: PRNGKeyArray) -> tuple[tuple[Array, Array], TimeStep]:
        return (jnp.zeros((), jnp.int32), jnp.full(2, -1)), self._timestep(jnp.zeros((), jnp.int32))

    def step(
        self, state: tuple[Array, Array], actions: Action, key: PRNGKeyArray
    ) -> tuple[tuple[Array, Array], TimeStep]:
        game, played = state[0], actions.discrete[:, 0]
        over = game > 0
        following = jnp.where(over, game, 1 + played[0])
        step = self._timestep(following, reward=jnp.asarray(self._payoffs)[game, *played], terminal=over)
        return (following, jnp.where(over, played, -1)), step

    def render(self, state: tuple[Array, Array]) -> NDArray[np.uint8]:
        return _draw_table(self._payoffs[state[0]], state[1])

    def _timestep(self, game: Array, reward: Array | float = 0.0, terminal: Array | bool = False) -> TimeStep:
        seen = jax.nn.one_hot(game, 3)
        return self.timestep([jnp.stack([seen, seen])], state=seen, reward=reward, terminal=terminal)


def _draw_table(payoff: object, played: Array) -> NDArray[np.uint8]:
    table = np.asarray(payoff)
    canvas = Canvas(-0.5, max(table.shape) - 0.5)
    for (row, column), value in np.ndenumerate(table):
        centre, chosen = (column, max(table.shape) - 1 - row), (row, column) == tuple(played)
        canvas.square(centre, 0.48, (0.55, 0.8, 0.55) if chosen else (0.93, 0.93, 0.93))
        canvas.label(centre, f"{value:g}", 0.25)
    return canvas.pixels()
