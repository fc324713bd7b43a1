"""PettingZoo Parallel environments with habits that real files have. The task is that of `apis.py`."""

import enum

import numpy as np
from gymnasium import spaces

from support.apis import NAMES, ROUNDS, Parallel, Turns, named


class ExtraAxis(Parallel):
    def views(self):
        return [view[None] for view in super().views()]


class Misdeclared(Parallel):
    def observation_space(self, agent):
        return spaces.Discrete(7)


class BlankStart(Parallel):
    def views(self):
        return super().views() if self.round else [None, None]


Number = enum.Enum("Number", {"ZERO": 0, "ONE": 1, "TWO": 2})


class Enums(Parallel):
    def observation_space(self, agent):
        return spaces.Discrete(3)

    def views(self):
        return [Number(number) for number in self.numbers]


class TooNarrow(Parallel):
    def observation_space(self, agent):
        return spaces.Box(0, 0.1, (3,))


class Resting(Parallel):
    """The second agent is left out of every other round."""

    def step(self, actions):
        assert len(actions) == 2 - self.round % 2
        observations, *rest = super().step(actions)
        return {name: view for name, view in observations.items() if name == NAMES[0] or not self.round % 2}, *rest


class Reborn(Parallel):
    def step(self, actions):
        outcome = super().step(actions)
        outcome[2][NAMES[0]] = self.round == 2
        return outcome


class Departing(Parallel):
    """The first agent leaves after one round, with no last observation."""

    def step(self, actions):
        assert set(actions) == set(self.agents)
        observations, rewards, terminations, *rest = super().step(actions)
        if self.round == 1:
            terminations[NAMES[0]], self.agents = True, NAMES[1:]
        return {NAMES[1]: observations[NAMES[1]]}, self.paid(rewards), terminations, *rest

    def paid(self, rewards):
        return rewards


class Bequest(Departing):
    """What the first agent did before it left decides what both are paid at the end."""

    def paid(self, rewards):
        if self.round == 1:
            self.legacy = rewards[NAMES[0]]
        return dict.fromkeys(NAMES, 4 * self.legacy * (self.round == ROUNDS))


class Relay(Parallel):
    """The second agent takes over from the first at half-time."""

    def reset(self, seed=None, options=None):
        observations, infos = super().reset(seed)
        self.agents = NAMES[:1]
        return observations, infos

    def step(self, actions):
        observations, rewards, terminations, *rest = super().step(actions)
        if self.round == ROUNDS // 2:
            terminations[NAMES[0]], self.agents = True, NAMES[1:]
        return observations, rewards, terminations, *rest


class OtherMask(Parallel):
    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], named([{"avail_actions": mask} for mask in self.masks()])


class OneEpisode(Parallel):
    def begin(self, seed=None):
        super().begin(11)


class Duel(Turns):
    """What one player earns, the other loses. Only the first one's moves count."""

    def pay(self, mover, earned):
        self.rewards = named(np.array([1, -1]) * earned * (mover == NAMES[0]))
        self._accumulate_rewards()


class Stuck(Turns):
    """It neither passes the turn on nor pays."""

    def pay(self, mover, earned):
        pass

    def step(self, action):
        super().step(action)
        self.agent_selection = self.agents[0] if self.agents else None
