"""Two games of many like agents, which see nothing: all that can guide them is what the others last did."""

from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from covey.core import Action, EnvSpec, LinkSpec, TimeStep, setting
from covey.core.limits import MOST_AGENTS, MOST_COUNTED
from covey.envs.canvas import Canvas, Picture
from covey.envs.tasks.task import Task, numbered_role

_AMOUNTS = 10


class Crowd(NamedTuple):
    choices: Int[Array, " agent"]
    time: Int[Array, ""]


class GaussianSqueeze(Task):
    """Each agent picks 0 to 9, again and again, and all are paid only if the sum is near a target."""

    agents: int = setting(100, "The number of agents.", low=2, high=MOST_AGENTS)
    mean: float = setting(400.0, "μ, in the pay x·exp(−(x − μ)²/σ²) for a sum of x.", low=0)
    width: float = setting(200.0, "σ, in that pay.", above=0)
    max_cycles: int = setting(10, "The rounds in an episode.", low=1, high=MOST_COUNTED)

    @cached_property
    def spec(self) -> EnvSpec:
        return EnvSpec((numbered_role("agent", self.agents, 1, _AMOUNTS),))

    def reset(self, key: PRNGKeyArray) -> tuple[Crowd, TimeStep]:
        return Crowd(jnp.zeros(self.agents, jnp.int32), jnp.int32(0)), self.timestep([jnp.ones((self.agents, 1))])

    def step(self, state: Crowd, actions: Action, key: PRNGKeyArray) -> tuple[Crowd, TimeStep]:
        crowd = Crowd(actions.discrete[:, 0], state.time + 1)
        total = crowd.choices.sum()
        pay = total * jnp.exp(-(((total - self.mean) / self.width) ** 2))
        return crowd, self.timestep([jnp.ones((self.agents, 1))], reward=pay, truncated=crowd.time >= self.max_cycles)

    def render(self, state: Crowd) -> Picture:
        canvas = Canvas(-1, _AMOUNTS)
        for amount, count in enumerate(np.bincount(state.choices, minlength=_AMOUNTS) * (state.time > 0)):
            canvas.label((amount, 0), str(amount), 0.6)
            for height in np.arange(0, 8 * count / self.agents, 0.1):
                canvas.square((amount, 1 + height), 0.4, (0.35, 0.35, 0.85))
        canvas.caption([f"Round {state.time}: the sum is {state.choices.sum()}"])
        return canvas.pixels()


class Ising(Task):
    """Spins on a torus, each paid for agreeing with its four neighbours."""

    size: int = setting(20, "The side of the lattice.", low=3, high=1000)
    coupling: float = setting(1.0, "λ: a spin a is paid h·a + λ/2·a·(the sum of its neighbours).")
    field: float = setting(0.0, "h, in that pay.")
    update_share: float = setting(0.5, "The chance that a spin may change on a step.", above=0, high=1)
    max_cycles: int = setting(500, "The time limit, in steps.", low=1, high=MOST_COUNTED)

    @cached_property
    def spec(self) -> EnvSpec:
        role = numbered_role("agent", self.size**2, 1, 2)
        return EnvSpec((role,), masked=True, metrics=("order",), links=LinkSpec(neighbours=4))

    def reset(self, key: PRNGKeyArray) -> tuple[Crowd, TimeStep]:
        crowd = Crowd(jax.random.randint(key, (self.size**2,), 0, 2), jnp.int32(0))
        return crowd, self._timestep(crowd, jnp.zeros(self.size**2, bool))  # the first step shows the spins

    def step(self, state: Crowd, actions: Action, key: PRNGKeyArray) -> tuple[Crowd, TimeStep]:
        crowd = Crowd(actions.discrete[:, 0], state.time + 1)
        return crowd, self._timestep(crowd, jax.random.uniform(key, (self.size**2,)) < self.update_share)

    def render(self, state: Crowd) -> Picture:
        canvas = Canvas(-0.5, self.size - 0.5)
        for cell, up in np.ndenumerate(state.choices.reshape(self.size, self.size)):
            canvas.square(cell, 0.5, (0.85, 0.35, 0.25) if up else (0.25, 0.4, 0.8))
        return canvas.pixels()

    def _timestep(self, crowd: Crowd, free: Array) -> TimeStep:
        sites, spins = np.arange(self.size**2).reshape(self.size, self.size), 2.0 * crowd.choices - 1
        neighbours = np.stack([np.roll(sites, shift, axis).ravel() for axis in (0, 1) for shift in (1, -1)], 1)
        return self.timestep(
            [jnp.ones((self.size**2, 1))],
            reward=spins * (self.field + self.coupling / 2 * spins[neighbours].sum(1)),
            mask=free[:, None] | jax.nn.one_hot(crowd.choices, 2, dtype=bool),
            truncated=crowd.time >= self.max_cycles,
            metrics={"order": jnp.abs(spins.mean())},
            neighbours=neighbours,
        )
