"""Environments that are easy to misread: their masks, states, rewards and spaces come in less usual ways."""

import numpy as np
from gymnasium import spaces

from covey.envs.python_env import instance_index
from support.apis import NAMES, ROUNDS, Parallel, named


class Gates(Parallel):
    """Naming with masks. It raises on an illegal action."""

    def __init__(self, key="action_mask", where="info", form="flags"):
        self.key, self.where, self.form = key, where, form

    def legal(self):
        return [mask if self.form == "flags" else np.flatnonzero(mask).tolist() for mask in self.masks()]

    def give(self, observations):
        if self.where == "observation":
            return named(
                [{"observation": x, self.key: mask} for x, mask in zip(self.views(), self.legal(), strict=True)]
            ), {}
        if self.where == "common":
            return observations, {self.key: named(self.legal())}
        return observations, named([{self.key: mask} if self.where == "info" else {} for mask in self.legal()])

    def reset(self, seed=None, options=None):
        return self.give(super().reset(seed)[0])

    def step(self, actions):
        assert all(named(self.masks())[agent][action] for agent, action in actions.items()), "an illegal action"
        observations, *signals, _ = super().step(actions)
        observations, infos = self.give(observations)
        return observations, *signals, infos


class RareGates(Gates):
    """The instance that is probed gives no masks."""

    def __init__(self):
        super().__init__(where="info" if instance_index().worker_index else "nowhere")

    def masks(self):
        return super().masks() if self.where == "info" else [np.ones(3, bool)] * 2


class Alternating(Parallel):
    """The agents take turns through the Parallel API. Whoever waits has a mask of zeros."""

    def infos(self):
        return named([{"action_mask": np.full(3, i == self.round % 2, np.int8)} for i in range(2)])

    def chosen(self, actions):
        assert list(actions) == [NAMES[self.round % 2]]
        return actions

    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], self.infos()

    def step(self, actions):
        return *super().step(self.chosen(actions))[:4], self.infos()


class Coin:
    """Two scouts guess a coin that only the entry `entry` of their observations shows."""

    agents = NAMES
    action_space = spaces.Discrete(2)

    def __init__(self, view="obs", entry="state"):
        self.view, self.entry = view, entry
        self.observation_space = spaces.Dict({view: spaces.Box(0, 9, (2,)), entry: spaces.Box(0, 2, (1,))})

    def look(self):
        self.coin = self.generator.integers(2)
        return named([{self.view: np.float32([self.time, 1]), self.entry: np.float32([1 + self.coin])}] * 2)

    def reset(self, seed=None, options=None):
        self.generator, self.time = np.random.default_rng(seed), 0
        return self.look(), {}

    def step(self, actions):
        rewards = {agent: float(action == self.coin) for agent, action in actions.items()}
        self.time += 1
        return self.look(), rewards, {"__all__": self.time == ROUNDS}, {"__all__": False}, {}


class Squad:
    """MAPPO's six values, as SMAC gives them. The first agent dies on step 1, and may then only choose action 1."""

    observation_space = share_observation_space = [spaces.Box(0, 99, (2,))] * 3
    action_space = [spaces.Discrete(4)] * 3
    own_states = False

    def look(self):
        alive = np.array([self.time < 1, True, True])
        states = np.array([[1 + self.time, 1 + i * self.own_states] for i in range(3)]) * alive[:, None]
        return np.ones((3, 2)), states, np.where(alive[:, None], 1, [0, 1, 0, 0])

    def reset(self):
        self.time = 0
        return self.look()

    def step(self, actions):
        assert self.time < 1 or actions[0] == 1, "a dead agent acted"
        self.time += 1
        views, states, masks = self.look()
        return views, states, [[1.0]] * 3, [True, *[self.time == ROUNDS] * 2], [{}] * 3, masks


class Scouts(Squad):
    own_states = True


class Line:
    """Three machines with one action space. Each is paid its own action, and sees its number and the time."""

    num_agents = 3
    observation_space, action_space = spaces.Box(0, 9, (3, 2)), spaces.MultiDiscrete([4, 4, 4])

    def look(self):
        return np.float32([[i, self.time] for i in range(3)])

    def pay(self, actions):
        return np.array(actions, float)

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.look(), {}

    def step(self, actions):
        assert self.action_space.contains(actions)
        self.time += 1
        return self.look(), self.pay(actions), False, self.time == ROUNDS, {}


class Team(Line):
    def pay(self, actions):
        return float(sum(actions))


class Counted:
    """It has no spaces. Each of three agents is paid the number that `read` makes of its action."""

    n_agents, obs_dim = 3, 2

    def __init__(self, read=int, **attributes):
        self.read = read
        vars(self).update(attributes or {"n_actions": 4})

    def look(self):
        return [np.float32([i, self.time]) for i in range(3)]

    def reset(self):
        self.time = 0
        return self.look()

    def step(self, actions):
        self.time += 1
        return self.look(), [self.read(action) for action in actions], self.time == ROUNDS, {}
