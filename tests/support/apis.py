"""One task in every API: two agents are shown a number each, and earn 1 for naming it, in each of four rounds.

Each class has `play`, which is the loop that its author would write. It takes the policy, and yields for every move
what the movers saw, their masks, the rewards that followed, and how the episode then stood.
"""

from typing import ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

ROUNDS = 4
NAMES = ["ann_0", "ann_1"]
NUMBERED = ["agent_0", "agent_1"]
VIEW, CHOICE = spaces.Box(0, 1, (3,)), spaces.Discrete(3)


class Move(NamedTuple):
    seen: dict
    masks: dict
    rewards: dict
    ending: str  # "", "terminated" or "truncated"


class Naming:
    """The rules. Without a seed it draws from NumPy's global generator, as older environments do."""

    def begin(self, seed=None):
        self.draw = np.random.randint if seed is None else np.random.default_rng(seed).integers
        self.round, self.numbers = 0, self.draw(3, size=2)

    def advance(self, choices):
        earned = [float(choice == number) for choice, number in zip(choices, self.numbers, strict=True)]
        self.round, self.numbers = self.round + 1, self.draw(3, size=2)
        return earned, self.round == ROUNDS

    def views(self):
        return list(np.eye(3, dtype=np.float32)[self.numbers])

    def masks(self):
        return [np.arange(3) != (number + 1) % 3 for number in self.numbers]


def named(values, names=NAMES):
    return dict(zip(names, values, strict=True))


class Parallel(Naming):
    kind, possible_agents = "PettingZoo Parallel", NAMES

    def observation_space(self, agent):
        return VIEW

    def action_space(self, agent):
        return CHOICE

    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.agents = list(NAMES)
        return named(self.views()), {}

    def step(self, actions):
        earned, over = self.advance([actions.get(name) for name in NAMES])
        listed, self.agents = self.agents, [] if over else self.agents
        return named(self.views()), named(earned), dict.fromkeys(listed, False), dict.fromkeys(listed, over), {}

    def play(self, act, seed):
        observations, _ = self.reset(seed=seed)
        while self.agents:
            seen = {agent: observations[agent] for agent in self.agents if agent in observations}
            observations, rewards, *_ = self.step(act(seen))
            yield Move(seen, {}, rewards, "" if self.agents else "truncated")


class OldParallel(Naming):
    kind, possible_agents, agents = "PettingZoo Parallel (old, with dones)", NAMES, NAMES
    observation_spaces, action_spaces = dict.fromkeys(NAMES, VIEW), dict.fromkeys(NAMES, CHOICE)

    def seed(self, seed):
        self.next_seed = seed

    def reset(self):
        self.begin(self.next_seed)
        return named(self.views())

    def step(self, actions):
        earned, over = self.advance([actions[name] for name in NAMES])
        infos = {name: {"TimeLimit.truncated": over} for name in NAMES}
        return named(self.views()), named(earned), dict.fromkeys(NAMES, over), infos

    def play(self, act, seed):
        self.seed(seed)
        following, dones = self.reset(), {"nobody": False}
        while not all(dones.values()):
            seen = following
            following, rewards, dones, _ = self.step(act(seen))
            yield Move(seen, {}, rewards, "truncated" * all(dones.values()))


class RLlib(Naming):
    """One space for all, a required config, and only `__all__` for a flag."""

    kind, observation_space, action_space = "RLlib MultiAgentEnv", VIEW, CHOICE

    def __init__(self, config):
        self.prize = config.get("prize", 1)
        self.worker = config.worker_index

    def reset(self, *, seed=None, options=None):
        self.begin(seed)
        return named(self.views()), {}

    def step(self, actions):
        earned, over = self.advance([actions[name] for name in NAMES])
        return named(self.views()), named(np.multiply(earned, self.prize)), {"__all__": over}, {}, {}

    def play(self, act, seed):
        following, over = self.reset(seed=seed)[0], False
        while not over:
            seen = following
            following, rewards, terminations, *_ = self.step(act(seen))
            yield Move(seen, {}, rewards, "terminated" * (over := terminations["__all__"]))


class RLlibGetters(RLlib):
    observation_space = action_space = observation_spaces = action_spaces = None
    agents = possible_agents = NAMES

    def get_observation_space(self, agent):
        return VIEW

    def get_action_space(self, agent):
        return CHOICE


class RLlibTurns(RLlib):
    """It declares no agents. Only the mover is observed, and the first is paid after the second has moved."""

    def reset(self, *, seed=None, options=None):
        self.begin(seed)
        self.first_choice = None
        return {NAMES[0]: self.views()[0]}, {}

    def step(self, actions):
        if self.first_choice is None:
            (self.first_choice,) = actions.values()
            return {NAMES[1]: self.views()[1]}, {}, {"__all__": False}, {"__all__": False}, {}
        assert list(actions) == NAMES[1:]
        earned, over = self.advance([self.first_choice, actions[NAMES[1]]])
        self.first_choice = None
        return {NAMES[0]: self.views()[0]}, named(earned), {"__all__": over}, {"__all__": False}, {}


class OldRLlib(Naming):
    kind, observation_space, action_space = "RLlib MultiAgentEnv (old, with dones)", VIEW, CHOICE

    def seed(self, seed):
        self.next_seed = seed

    def reset(self):
        self.begin(self.next_seed)
        return named(self.views())

    def step(self, actions):
        earned, over = self.advance([actions[name] for name in NAMES])
        return named(self.views()), named(earned), {"__all__": over}, {}

    def play(self, act, seed):
        self.seed(seed)
        following, over = self.reset(), False
        while not over:
            seen = following
            following, rewards, dones, _ = self.step(act(seen))
            yield Move(seen, {}, rewards, "terminated" * (over := dones["__all__"]))


class GymnasiumDicts(Naming):
    """Numbers for ids, objects in `agents`, and one pair of flags for all."""

    kind, agents = "Gymnasium with dicts by agent", (object(), object())
    observation_space, action_space = spaces.Dict({0: VIEW, 1: VIEW}), spaces.Dict({0: CHOICE, 1: CHOICE})

    def reset(self, seed=None, options=None):
        self.begin(seed)
        return dict(enumerate(self.views())), {}

    def step(self, actions):
        earned, over = self.advance([actions[0], actions[1]])
        return dict(enumerate(self.views())), dict(enumerate(earned)), False, over, {}

    def play(self, act, seed):
        following, over = self.reset(seed=seed)[0], False
        while not over:
            seen = following
            following, rewards, _, over, _ = self.step(act(seen))
            yield Move(seen, {}, rewards, "truncated" * over)


class Lists(Naming):
    kind, observation_space, action_space = "Gym with lists by agent", [VIEW] * 2, [CHOICE] * 2

    def seed(self, seed):
        self.next_seed = seed

    def reset(self):
        self.begin(self.next_seed)
        return self.views()

    def step(self, actions):
        assert type(actions) is list
        earned, over = self.advance(self.read(actions))
        return self.views(), earned, [over] * 2, {"n": [{}, {}]}

    def read(self, actions):
        return actions

    def play(self, act, seed):
        self.seed(seed)
        following, dones = self.reset(), [False]
        while not all(dones):
            seen = following
            following, rewards, dones, _ = self.step(act(seen))
            yield Move(named(seen, NUMBERED), {}, named(rewards, NUMBERED), "terminated" * all(dones))


class OneHotLists(Lists):
    """As the first particle environments."""

    discrete_action_input = False

    def read(self, actions):
        assert all(sorted(action) == [0, 0, 1] for action in actions)
        return [action.argmax() for action in actions]


class SharedSpaceLists(Lists):
    observation_space, action_space = VIEW, CHOICE


class OnPolicyLists(Lists):
    """As MAPPO's own code has them, with a state and masks among the results."""

    share_observation_space = None

    def reset(self):
        return super().reset(), [[self.round]] * 2, self.masks()

    def step(self, actions):
        views, earned, dones, _ = super().step(actions)
        return views, [[self.round]] * 2, [[each] for each in earned], dones, [{}, {}], self.masks()

    def play(self, act, seed):
        self.seed(seed)
        (following, _, legal), dones = self.reset(), [False]
        while not all(dones):
            seen, masks = following, legal
            following, _, rewards, dones, _, legal = self.step(act(seen, masks))
            signals = named(np.ravel(rewards), NUMBERED), "terminated" * all(dones)
            yield Move(named(seen, NUMBERED), named(masks, NUMBERED), *signals)


class PyMARL(Naming):
    kind = "PyMARL or SMAC"

    def get_env_info(self):
        return {"n_agents": 2, "n_actions": 3, "episode_limit": ROUNDS}

    def get_obs(self):
        return self.views()

    def get_state(self):
        return [self.round]

    def get_avail_actions(self):
        raise NotImplementedError

    def get_avail_agent_actions(self, agent):
        return self.masks()[agent]

    def reset(self, seed=None):
        self.begin(seed)

    def step(self, actions):
        earned, over = self.advance(actions)
        return np.mean(earned), over, {"episode_limit": over}

    def play(self, act, seed):
        self.reset(seed)
        over = False
        while not over:
            seen, masks = self.get_obs(), self.masks()
            reward, over, _ = self.step(act(seen, masks))
            yield Move(
                named(seen, NUMBERED), named(masks, NUMBERED), dict.fromkeys(NUMBERED, reward), "truncated" * over
            )


class Turns(Naming, AECEnv):
    """A player can be observed only on its own turn, and each has a number of its own drawn then."""

    kind, possible_agents = "PettingZoo turn-based (AEC)", NAMES
    metadata: ClassVar = {}

    def observation_space(self, agent):
        return VIEW

    def action_space(self, agent):
        return CHOICE

    def observe(self, agent):
        assert agent == self.agent_selection, "observed out of turn"
        return self.views()[0]

    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.agents, self.agent_selection, self.infos = list(NAMES), NAMES[0], {name: {} for name in NAMES}
        self.rewards, self._cumulative_rewards = dict.fromkeys(NAMES, 0), dict.fromkeys(NAMES, 0)
        self.terminations, self.truncations = dict.fromkeys(NAMES, False), dict.fromkeys(NAMES, False)

    def step(self, action):
        if action is None:
            return self._was_dead_step(action)
        self._cumulative_rewards[mover := self.agent_selection] = 0
        self.pay(mover, self.advance([action, None])[0][0])
        self.agent_selection = NAMES[self.round % 2]
        self.terminations = dict.fromkeys(NAMES, self.round == 2 * ROUNDS)
        return None

    def pay(self, mover, earned):
        self.rewards = {name: earned * (name == mover) for name in NAMES}
        self._accumulate_rewards()

    def play(self, act, seed):
        """What `last()` reports is put down to the player's move before."""
        self.reset(seed)
        moves, latest = [], {}
        for agent in self.agent_iter():
            observation, reward, terminated, *_ = self.last()
            if agent in latest:
                latest[agent].rewards[agent] = reward
            if not terminated:
                moves.append(Move({agent: observation}, {}, {}, "terminated" * (len(moves) == 2 * ROUNDS - 1)))
                latest[agent] = moves[-1]
            self.step(None if terminated else act({agent: observation})[agent])
        return moves


class OnlyLast(Turns):
    def pay(self, mover, earned):
        self._cumulative_rewards[mover] += earned


class StaleRewards(Turns):
    def pay(self, mover, earned):
        self.rewards[mover] = self._cumulative_rewards[mover] = earned


class FalselyParallel(Turns):
    metadata: ClassVar = {"is_parallelizable": True}

    def observe(self, agent):
        return self.views()[0]


EVERY_API = (
    *(Parallel, OldParallel, RLlib, RLlibGetters, RLlibTurns, OldRLlib, GymnasiumDicts),
    *(Lists, OneHotLists, SharedSpaceLists, OnPolicyLists, PyMARL, Turns, OnlyLast, StaleRewards, FalselyParallel),
)
