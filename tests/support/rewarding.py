"""Small environments whose rewards have an offset, or come after an agent has left."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from covey.core import ActionSpec, Env, EnvSpec, ObservationSpec, Role


class Signs(Env):
    """Each agent earns 1 for naming the sign that it is shown, and `offset` whatever it does. There is no clock."""

    spec = EnvSpec((Role("agent", ("agent_0", "agent_1"), ObservationSpec(4), ActionSpec((4,))),))
    LENGTH = 20

    def __init__(self, offset=0.0, terminates=False):
        self.offset, self.terminates = offset, terminates

    def reset(self, key):
        signs = jax.random.randint(key, (2,), 0, 4)
        return (signs, 0), self.timestep([jax.nn.one_hot(signs, 4)])

    def step(self, state, actions, key):
        signs, time = jax.random.randint(key, (2,), 0, 4), state[1] + 1
        return (signs, time), self.timestep(
            [jax.nn.one_hot(signs, 4)],
            reward=self.offset + (actions.discrete[:, 0] == state[0]),
            truncated=time == self.LENGTH,
            terminal=self.has_ended(time, actions),
        )

    def has_ended(self, time, actions):
        return (time == self.LENGTH) & self.terminates


class Quitting(Signs):
    """The episode ends as soon as both agents choose action 0."""

    def has_ended(self, time, actions):
        return (actions.discrete == 0).all()


class Doors(Env):
    """The runner leaves at once by one of two doors, and waits unobserved. A sign says which is paid at the end."""

    spec = EnvSpec(
        tuple(Role(name, (name,), ObservationSpec(2), ActionSpec((2,))) for name in ("runner", "keeper")),
        observes_waiting=False,
    )
    LENGTH = 40

    def reset(self, key):
        sign = jax.random.randint(key, (), 0, 2)
        return (sign, 0, 0.0), self.timestep([jax.nn.one_hot(sign, 2)[None], jnp.zeros((1, 2))])

    def step(self, state, actions, key):
        sign, time, pay = state
        pay, is_over = jnp.where(time == 0, actions.discrete[0, 0] == sign, pay), time + 1 == self.LENGTH
        return (sign, time + 1, pay), self.timestep(
            [jnp.zeros((1, 2))] * 2,
            reward=jnp.array([pay * is_over, 0]),
            acting=jnp.array([False, True]),
            terminal=is_over,
        )


class PythonDoors:
    """`Doors` as a Python environment, in which the runner terminates as it leaves."""

    possible_agents = ("runner", "keeper")

    def observation_space(self, agent):
        return spaces.Box(0, 1, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.sign = list(self.possible_agents), 0, np.random.default_rng(seed).integers(2)
        return {"runner": np.eye(2, dtype="f")[self.sign], "keeper": np.zeros(2, "f")}, {}

    def step(self, actions):
        self.time += 1
        if self.time == 1:
            self.pay = float(actions["runner"] == self.sign)
        is_over, were = self.time == Doors.LENGTH, self.agents
        self.agents = [] if is_over else ["keeper"]
        rewards = dict.fromkeys(were, 0.0) | ({"runner": self.pay} if is_over else {})
        ended = {agent: agent not in self.agents for agent in were}
        return dict.fromkeys(were, np.zeros(2, "f")), rewards, ended, dict.fromkeys(were, False), {}
