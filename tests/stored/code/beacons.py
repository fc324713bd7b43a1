"""The environment of the stored study `own-code`, which recorded this file's digest. Never edit it."""

import numpy as np
from gymnasium import spaces


class Beacons:
    """Each agent is paid 1 for naming the beacon that is lit."""

    possible_agents = ("north", "south")

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.generator, self.time, self.agents = np.random.default_rng(seed), 0, list(self.possible_agents)
        return self.light(), {agent: {} for agent in self.agents}

    def light(self):
        self.lit = {agent: int(self.generator.integers(3)) for agent in self.possible_agents}
        return dict(self.lit)

    def step(self, actions):
        self.time += 1
        rewards = {agent: float(actions[agent] == self.lit[agent]) for agent in self.agents}
        ended, never = dict.fromkeys(self.agents, self.time == 5), dict.fromkeys(self.agents, False)
        self.agents = [] if self.time == 5 else self.agents
        return self.light(), rewards, ended, never, {agent: {} for agent in rewards}
