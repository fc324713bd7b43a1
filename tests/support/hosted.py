"""Python environments with the habits and faults of real ones. They inherit from nothing, as many real ones do not.

The runs in tests/stored name this module, so it cannot be renamed.
"""

import os
import random
import time

import numpy as np
from gymnasium import spaces


class Toy:
    """Each agent is paid 1 for naming the cue that it sees."""

    possible_agents = ("agent_0", "agent_1")

    def __init__(self, length=5, offset=0.0, scale=1.0, pay=1.0, ends_by="truncation"):
        self.length, self.offset, self.scale, self.pay, self.ends_by = length, offset, scale, pay, ends_by

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        assert type(seed) is int
        assert 0 <= seed < 2**31
        self.generator, self.time, self.agents = np.random.default_rng(seed), 0, list(self.possible_agents)
        return self.observations(), {agent: {} for agent in self.agents}

    def draw(self):
        return int(self.generator.integers(2))

    def observations(self):
        self.cues = {agent: self.draw() for agent in self.agents}
        return {agent: np.float32([self.offset + self.scale * cue, 1]) for agent, cue in self.cues.items()}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        self.time += 1
        rewards = {agent: self.pay * (actions[agent] == self.cues[agent]) for agent in self.agents}
        observations, over = self.observations(), self.time == self.length
        terminations = dict.fromkeys(self.agents, over and self.ends_by in ("termination", "both"))
        truncations = dict.fromkeys(self.agents, over and self.ends_by in ("truncation", "both"))
        infos = {agent: {"hit": rewards[agent] > 0, "time": self.time, "lock": lambda: 0} for agent in self.agents}
        self.agents = [] if over else self.agents
        return observations, rewards, terminations, truncations, infos


class Scripted(Toy):
    """A toy that lets `change(env, outcome)` edit or replace what each step returns."""

    def __init__(self, change, **options):
        super().__init__(**options)
        self.change = change

    def step(self, actions):
        outcome = super().step(actions)
        return self.change(self, outcome) or outcome


class Faulty(Toy):
    """Fails on its `after`th step in all, unless the file `mended` exists."""

    def __init__(self, fault="raise", after=50):
        super().__init__()
        self.fault, self.left = fault, after
        print("chatter from the environment")

    def step(self, actions):
        outcome = super().step(actions)
        self.left -= 1
        if self.left == 0 and not os.path.exists("mended"):  # noqa: PTH110
            if self.fault == "raise":
                raise ZeroDivisionError("the simulator broke")
            if self.fault == "exit":
                os._exit(3)
            if self.fault == "hang":
                time.sleep(1000)
            outcome[0]["agent_1"] = np.float32([0, np.nan] if self.fault == "nan" else [0, 0, 0])
        return outcome


class GlobalRandom(Toy):
    def draw(self):
        return (random.randrange(2) + np.random.randint(2)) % 2


class Unseeded(Toy):
    def draw(self):
        return os.urandom(1)[0] % 2


class Reusing(Toy):
    """Returns the same dict and the same arrays on every step."""

    def observations(self):
        fresh = super().observations()
        self.buffers = getattr(self, "buffers", None) or fresh
        for agent in fresh:
            self.buffers[agent][:] = fresh[agent]
        return self.buffers


class Solitary(Toy):
    alive = 0

    def __init__(self):
        super().__init__()
        if Solitary.alive:
            raise RuntimeError("one simulation at a time")
        Solitary.alive += 1

    def close(self):
        Solitary.alive -= 1


class Comings(Toy):
    """One dies at step 2, one joins at 3, one lives for a step, one is cut off at 4, one never comes, one stays."""

    possible_agents = ("dies", "joins", "brief", "cut", "never", "stays")

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["stays", "cut", "dies"]
        return {agent: np.float32([0, 1]) for agent in [*self.agents, "common"]}, {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.time += 1
        listed = self.agents + {1: ["brief"], 3: ["joins"]}.get(self.time, [])
        terminations = {a: (a, self.time) in (("dies", 2), ("brief", 2), ("joins", 5)) for a in listed}
        truncations = {a: self.time == 5 or (a, self.time) == ("cut", 4) for a in listed}
        rewards = {a: -7.0 if (a, self.time) == ("dies", 2) else 1.0 for a in listed}
        self.agents[:] = [a for a in listed if not (terminations[a] or truncations[a])]
        return {a: np.float32([self.time, 1]) for a in listed}, rewards, terminations, truncations, {}


class Spaced(Toy):
    """Any pair of spaces. It asserts that each action is a member, and scribbles on it."""

    def __init__(self, observation=None, action=None):
        super().__init__()
        self.seen = spaces.Discrete(2) if observation is None else observation
        self.done = spaces.Discrete(2) if action is None else action

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.done

    def observations(self):
        self.cues = dict.fromkeys(self.agents)
        self.seen.seed(self.draw())
        return {agent: self.seen.sample() for agent in self.agents}

    def step(self, actions):
        assert all(self.done.contains(action) for action in actions.values()), actions
        self.time += 1
        observations, over = self.observations(), dict.fromkeys(self.agents, self.time == self.length)
        self.agents = [agent for agent in self.agents if not over[agent]]
        return observations, dict.fromkeys(over, 0), dict.fromkeys(over, False), over, {}


class Unlike(Toy):
    """Roles with observations of unlike sizes, of which every third has two agents. The cue is the last entry."""

    def __init__(self, roles=8, continuous=False):
        super().__init__()
        self.continuous = continuous
        self.sizes = {f"role{i}x_{j}": 1 + i for i in range(roles) for j in range(2 if i % 3 == 1 else 1)}
        self.possible_agents = tuple(self.sizes)

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (self.sizes[agent],))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if self.continuous else spaces.Discrete(2)

    def observations(self):
        super().observations()
        return {a: np.float32([*self.generator.random(self.sizes[a] - 1), cue]) for a, cue in self.cues.items()}

    def step(self, actions):
        continuous, self.continuous = self.continuous, False
        outcome = super().step({agent: int(np.sum(action) > 0) for agent, action in actions.items()})
        self.continuous = continuous
        return outcome


class Masked(Toy):
    """Only the cue's action and action 2 are legal, and none is on the last step. `form` converts the mask."""

    def __init__(self, where="observation", form=np.int8):
        super().__init__()
        self.where, self.form = where, form

    def action_space(self, agent):
        return spaces.Discrete(3)

    def masks(self):
        going = int(self.time < self.length)
        return {agent: self.form([going * (cue == 0), going * (cue == 1), going]) for agent, cue in self.cues.items()}

    def dress(self, observations):
        if self.where == "info":
            return observations, {agent: {"action_mask": mask} for agent, mask in self.masks().items()}
        return {a: {"action_mask": mask, "observation": observations[a]} for a, mask in self.masks().items()}, {}

    def reset(self, seed=None, options=None):
        return self.dress(super().reset(seed)[0])

    def step(self, actions):
        assert all(action in (self.cues[agent], 2) for agent, action in actions.items()), "an illegal move"
        observations, *signals, _ = super().step(actions)
        observations, infos = self.dress(observations)
        return observations, *signals, infos


class Pictures(Toy):
    """The cue is which half of a picture is lit."""

    def observation_space(self, agent):
        return spaces.Box(0, 255, (40, 32, 3), np.uint8)

    def observations(self):
        super().observations()
        lit = np.zeros((40, 32, 3), np.uint8)
        lit[:20] = 200
        return {agent: lit[::-1] if cue else lit for agent, cue in self.cues.items()}

    def render(self):
        self.screen = getattr(self, "screen", np.zeros((32, 32, 3), np.uint8))
        self.screen[:] = 40 * self.time
        return self.screen


class Nim:
    """Turn-based: take 1 or 2 from a pile, and whoever takes the last wins. The loser is paid while it waits."""

    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return spaces.Dict({"observation": spaces.Discrete(6), "action_mask": spaces.MultiBinary(2)})

    def action_space(self, agent):
        return spaces.Discrete(2, start=1)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.pile = list(self.possible_agents), "first", 4 + seed % 2
        self.rewards, self.infos = dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)

    def observe(self, agent):
        mine = agent == self.agent_selection
        return {"observation": self.pile, "action_mask": np.int8([mine and self.pile >= n for n in (1, 2)])}

    def last(self):
        raise NotImplementedError

    def step(self, action):
        mover = self.agent_selection
        assert action in (1, 2)
        assert action <= self.pile
        self.pile -= action
        self.agent_selection = "second" if mover == "first" else "first"
        if self.pile == 0:
            self.rewards, self.terminations = {mover: 1, self.agent_selection: -1}, dict.fromkeys(self.agents, True)


class Tupled:
    """In the manner of lbforaging and smaclite."""

    observation_space = spaces.Tuple([spaces.Box(0, 9, (1,))] * 3)
    action_space = spaces.Tuple([spaces.Discrete(3)] * 3)

    def __init__(self, shared_reward=False):
        self.shared_reward = shared_reward

    def reset(self, seed=None, options=None):
        self.time = 0
        return (np.zeros(1, "f"),) * 3, {}

    def get_avail_actions(self):
        return [[action == agent for action in range(3)] for agent in range(3)]

    def get_state(self):
        return [self.time, 42]

    def step(self, actions):
        assert actions == (0, 1, 2)
        assert all(type(action) is int for action in actions)
        self.time += 1
        reward = 5 if self.shared_reward else [1, 2, 3]
        return (np.full(1, self.time, "f"),) * 3, reward, self.time == 3, False, {"won": self.time == 3}
