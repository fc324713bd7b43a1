"""The switch riddle."""

from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from covey.core import Action, EnvSpec, LinkSpec, TimeStep, setting
from covey.core.arrays import random_below
from covey.envs.canvas import Canvas, Picture
from covey.envs.tasks.task import Task, numbered_role

_TELL = 1


class SwitchState(NamedTuple):
    visitors: Int[Array, " day"]
    day: Int[Array, ""]  # from 0
    told: Bool[Array, ""]


class Switch(Task):
    """Prisoners visit a room one a day, leave one message for the next, and must tell when all have been."""

    agents: int = setting(3, "The number of prisoners, n. They have 4n − 6 days.", low=2, high=10_000)

    @property
    def days(self) -> int:
        return 4 * self.agents - 6

    @cached_property
    def spec(self) -> EnvSpec:
        role = numbered_role("agent", self.agents, 1, 2)
        return EnvSpec((role,), masked=True, links=LinkSpec(can_send=True, neighbours=1))

    def reset(self, key: PRNGKeyArray) -> tuple[SwitchState, TimeStep]:
        visitors = random_below(key, (self.days,), self.agents)
        prison = SwitchState(visitors, jnp.zeros((), jnp.int32), jnp.asarray(False))
        return prison, self._timestep(prison, 0.0, False)

    def step(self, state: SwitchState, actions: Action, key: PRNGKeyArray) -> tuple[SwitchState, TimeStep]:
        told = actions.discrete[state.visitors[state.day], 0] == _TELL
        over = told | (state.day == self.days - 1)  # time is part of the riddle, so its end is a termination
        prison = SwitchState(state.visitors, state.day + ~over, told)
        return prison, self._timestep(prison, told * jnp.where(self._have_been(state).all(), 1.0, -1.0), over)

    def render(self, state: SwitchState) -> Picture:
        canvas, been = Canvas(-1, 1), np.asarray(self._have_been(state))
        canvas.square((0, 0.35), 0.3, (0.98, 0.95, 0.8))
        for agent, x in enumerate(np.linspace(-1, 1, self.agents + 2)[1:-1]):
            place = (0, 0.35) if agent == state.visitors[state.day] else (x, -0.4)
            radius = min(0.18, 0.8 / (self.agents + 1))
            canvas.disc(place, radius, (0.55, 0.8, 0.55) if been[agent] else (0.85, 0.85, 0.85))
            canvas.label(place, str(agent), radius)
        verdict = f"Tells, and is {'right' if been.all() else 'wrong'}" if state.told else ""
        canvas.caption([f"Day {state.day + 1} of {self.days}. Green: has been in the room", verdict])
        return canvas.pixels()

    def _have_been(self, prison: SwitchState) -> Bool[Array, " agent"]:
        so_far = jnp.where(jnp.arange(self.days) <= prison.day, prison.visitors, -1)
        return (so_far[None] == jnp.arange(self.agents)[:, None]).any(1)

    def _timestep(self, prison: SwitchState, reward: Array | float, over: Array | bool) -> TimeStep:
        inside = jnp.arange(self.agents) == prison.visitors[prison.day]
        return self.timestep(
            [inside[:, None]],
            mask=jnp.stack([jnp.ones_like(inside), inside], 1),
            reward=reward,
            terminal=over,
            can_send=inside,
            neighbours=jnp.where(inside & (prison.day > 0), prison.visitors[prison.day - 1], -1)[:, None],
        )
