"""An environment with entities: each agent sees a list of targets, and is paid for pointing at the nearest.

covey train mappo examples/nearest.py:Nearest --entities targets:4 --entity-actions targets --algo.network attention
"""

import numpy as np
from gymnasium import spaces


class Nearest:
    """Each agent sees between `fewest` and `most` targets, as offsets from itself. Action k points at the kth."""

    def __init__(self, agents=2, fewest=3, most=4):
        self.possible_agents = [f"agent_{i}" for i in range(agents)]
        self.fewest, self.most = fewest, most

    def observation_space(self, agent):
        return spaces.Dict({"targets": spaces.Sequence(spaces.Box(-1, 1, (2,)))})

    def action_space(self, agent):
        return spaces.Discrete(self.most)

    def reset(self, seed=None, options=None):
        self.generator, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        counts = self.generator.integers(self.fewest, self.most + 1, len(self.agents))
        offsets = [self.generator.uniform(-1, 1, (count, 2)).astype(np.float32) for count in counts]
        self.targets = dict(zip(self.agents, offsets, strict=True))
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions):
        nearest = {agent: np.linalg.norm(offsets, axis=1).argmin() for agent, offsets in self.targets.items()}
        rewards = {agent: float(actions[agent] == nearest[agent]) for agent in self.agents}
        agents, self.agents = self.agents, []
        infos = {agent: {} for agent in agents}
        return self._observations(), rewards, dict.fromkeys(agents, True), dict.fromkeys(agents, False), infos

    def _observations(self):
        return {agent: {"targets": tuple(offsets)} for agent, offsets in self.targets.items()}
