"""Small simulators, and rules for them, as an applied user would write them."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from pettingzoo import ParallelEnv

from covey.core import ActionSpec, Env
from support.small_tasks import team_of

BUILDS = []


class Pumps(ParallelEnv):
    """A pump at power p earns price·√p, and uses p of energy. Under a limit L on 8 steps, the best power is L / 8."""

    metadata = {"name": "pumps"}  # noqa: RUF012

    def __init__(self, price=1.0, pumps=2, city="am"):
        if city not in ("am", "pm", "rush"):
            raise ValueError(f"no city {city}")
        BUILDS.append(city)
        self.price, self.city, self.possible_agents = price, city, [f"pump_{i}" for i in range(pumps)]

    def observation_space(self, agent):
        return gymnasium.spaces.Box(-99, 99, (3,))

    def action_space(self, agent):
        return gymnasium.spaces.Box(0, 1, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.bonus = self.possible_agents[:], 0, (options or {}).get("bonus", 0.0)
        self.luck = np.random.default_rng(seed).normal()
        return self.seen(), {agent: {"hint": 0.25} for agent in self.agents}

    def seen(self):
        values = np.float32([self.price, ("am", "pm", "rush").index(self.city), self.bonus])
        return dict.fromkeys(self.possible_agents, values)

    def step(self, actions):
        self.time += 1
        power, agents = {agent: float(action[0]) for agent, action in actions.items()}, self.agents
        rewards = {a: self.price * power[a] ** 0.5 + self.bonus + self.luck * (self.time == 1) for a in agents}
        infos = {a: {"energy": power[a], "heat": self.time * (1 + i), "hint": 0.25} for i, a in enumerate(agents)}
        self.agents = agents if self.time < 8 else []
        return self.seen(), rewards, dict.fromkeys(agents, False), dict.fromkeys(agents, self.time == 8), infos


class JaxPumps(Env):
    def __init__(self, price=1.0, pumps=2):
        self.price, self.pumps = price, pumps

    @property
    def spec(self):
        return team_of(self.pumps, 2, ActionSpec((), (0.0,), (1.0,)), metrics=("energy", "heat"))

    def reset(self, key, bonus=0.0):
        return self.observed(bonus, 0, jnp.zeros(self.pumps))

    def step(self, state, actions, key):
        return self.observed(state[0], state[1] + 1, actions.continuous[:, 0])

    def observed(self, bonus, time, power):
        seen = jnp.tile(jnp.array([self.price, bonus]), (self.pumps, 1))
        metrics, reward = {"energy": power.mean(), "heat": time}, self.price * jnp.sqrt(power) + bonus
        return (bonus, time), self.timestep([seen], reward=reward, truncated=time == 8, metrics=metrics)


class Lock(Env):
    """Two agents must each repeat many cues, or the episode ends with nothing. Then they choose a prize of 1 or 3."""

    spec = team_of(2, 5, ActionSpec((4,)))

    def __init__(self, length=12):
        self.length = length

    def reset(self, key):
        return self.observed(jax.random.randint(key, (self.length + 1, 2), 0, 4), 0)

    def step(self, state, actions, key):
        (cues, time), choices = state, actions.discrete[:, 0]
        reward = (time == self.length) * jnp.where(choices == 2, 3.0, 1.0)
        return self.observed(
            cues, time + 1, reward=reward, terminal=(time == self.length) | (choices != cues[time]).any()
        )

    def observed(self, cues, time, **signals):
        return (cues, time), self.timestep([jnp.eye(5)[jnp.where(time < self.length, cues[time], 4)]], **signals)


def modest(observations, infos):
    """It opens the lock, and takes the small prize."""
    return {agent: int(seen.argmax()) % 4 for agent, seen in observations.items()}


def quarter(observations, infos):
    return {agent: np.float32([infos[agent].get("hint", 0.25)]) for agent in observations}


class Ramp:
    """It counts the steps of its episode."""

    def reset(self):
        self.time = 0

    def act(self, observations, infos):
        self.time += 1
        return {agent: [(self.time / 8) ** 2] for agent in observations}
