"""Environments that stand for slow simulators, and a way to count what is asked of them."""

import os
import time

import numpy as np
from gymnasium import spaces

from support.hosted import Toy


class Counted(Toy):
    steps = 0

    def step(self, actions):
        Counted.steps += 1
        return super().step(actions)


class Sleepy(Toy):
    """It waits, as for another program, and tells which process it is in."""

    def step(self, actions):
        time.sleep(0.002)
        *outcome, infos = super().step(actions)
        return *outcome, {agent: {"pid": os.getpid()} for agent in infos}


class Together(Toy):
    """Both agents are paid the mean of what they earn."""

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, np.mean(list(rewards.values()))), *rest


class Pointing(Toy):
    """Each agent should play its cue as a number. The best return is 0."""

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def step(self, actions):
        cues = self.cues
        observations, _, *rest = super().step(actions)
        return observations, {a: -(float(action[0] - 0.5 * cues[a]) ** 2) for a, action in actions.items()}, *rest


class Patience(Toy):
    """On its first move, each agent takes 1 at once, or 3 on the last of 30 steps."""

    def __init__(self):
        super().__init__(length=30, ends_by="termination")

    def observations(self):
        super().observations()
        return {agent: np.float32([self.time, self.time and self.waits[agent]]) for agent in self.agents}

    def step(self, actions):
        self.waits = self.waits if self.time else dict(actions)
        observations, _, *rest = super().step(actions)
        paid = {a: 3.0 * (self.time == 30) if waits else 1.0 * (self.time == 1) for a, waits in self.waits.items()}
        return observations, paid, *rest
