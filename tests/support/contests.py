"""One-step games between two sides, in which each agent chooses an effort of 0, 1 or 2."""

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from covey.core import Action, Script


def always(choice):
    class Always(Script):
        name = f"always-{choice}"

        def play(self, team, step):
            return Action(jnp.full((team.size, 1), choice), jnp.zeros((team.size, 0)))

    return Always()


class Chase:
    """The first agent gains a head start, some luck and the difference in effort. The second loses as much."""

    def __init__(self, head_start=10.0, sizes=(1, 2), names=("hunter", "prey")):
        self.head_start, self.possible_agents = head_start, list(names)
        self.sizes = dict(zip(names, sizes, strict=True))

    def observation_space(self, agent):
        return spaces.Box(0, 1, (self.sizes[agent],))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observations(self):
        return {agent: np.ones(size, np.float32) for agent, size in self.sizes.items()}

    def reset(self, seed=None, options=None):
        self.agents, self.luck = list(self.possible_agents), np.random.default_rng(seed).uniform(-0.5, 0.5)
        return self.observations(), {agent: {} for agent in self.agents}

    def step(self, actions):
        first, second = agents = self.possible_agents
        gain, self.agents = self.head_start + self.luck + actions[first] - actions[second], []
        ends = dict.fromkeys(agents, True), dict.fromkeys(agents, False)
        return self.observations(), {first: gain, second: -gain}, *ends, {agent: {} for agent in agents}

    def render(self):
        return np.full((8, 8, 3), int(100 + 100 * self.luck), np.uint8)


class WindyChase(Chase):
    """The head start is the wind of the episode's options, which the agents observe. There is no luck."""

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (self.sizes[agent],))

    def reset(self, seed=None, options=None):
        observations, infos = super().reset(seed)
        self.head_start, self.luck = (options or {}).get("wind", 0.0), 0.0
        return {agent: self.head_start * seen for agent, seen in observations.items()}, infos
