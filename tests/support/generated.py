"""A small game that is described by data, in each Python API, with the plain loop that its author would write."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

CHOICES = 3
VIEW, CHOICE = spaces.Box(0, 99, (2,)), spaces.Discrete(CHOICES)


@dataclass(frozen=True)
class Rules:
    """Each agent earns its action times its place, and the bonuses, which may come before it joins or after it dies."""

    length: int
    joins: tuple[int, ...]  # the step from which each agent is there. The first is there from the start to the end
    lives: tuple[int, ...]  # the number of steps for which it stays
    bonuses: tuple[tuple[int, int, float], ...]  # the step, the agent and the amount
    is_truncated: bool
    takes_turns: bool
    mask_key: str  # "" for no masks
    lists_actions: bool
    reports: str  # where AEC rewards go: "both", "last", "rewards", or "rare" if last() lacks the final ones


class Game:
    def __init__(self, rules):
        self.rules, self.possible_agents = rules, [f"agent_{i}" for i in range(len(rules.joins))]

    def begin(self, seed):
        self.time, self.shift = 0, seed % CHOICES

    def present(self, time=None):
        time, spans = self.time if time is None else time, zip(self.rules.joins, self.rules.lives, strict=True)
        return [f"agent_{i}" for i, (start, life) in enumerate(spans) if not i or start <= time < start + life]

    def movers(self):
        present = self.present()
        return [present[self.time % len(present)]] if self.rules.takes_turns else present

    def legal(self, agent):
        banned = (self.shift + self.time + int(agent[-1])) % CHOICES if self.rules.mask_key else None
        return [choice for choice in range(CHOICES) if choice != banned] if agent in self.movers() else []

    def view(self, agent):
        return np.float32([self.time, int(agent[-1])])

    def info(self, agent):
        key, legal = self.rules.mask_key, self.legal(agent)
        if self.rules.lists_actions and "mask" not in key:
            return {key or "legal_moves": legal}
        return {key or "action_mask": np.isin(range(CHOICES), legal)} if key or self.rules.takes_turns else {}

    def advance(self, actions):
        """Gives what the moves earn, the bonuses, the agents that have just left, and whether the game is over."""
        assert all(actions[agent] in self.legal(agent) for agent in self.movers()), "an illegal move"
        before, earned = self.present(), {a: (1 + int(a[-1])) * float(actions[a]) for a in self.movers()}
        self.time += 1
        bonuses = {f"agent_{i}": amount for time, i, amount in self.rules.bonuses if time == self.time}
        return earned, bonuses, [a for a in before if a not in self.present()], self.time == self.rules.length


def added(*rewards):
    return {agent: sum(each.get(agent, 0) for each in rewards) for each in rewards for agent in each}


class Parallel(Game):
    def observation_space(self, agent):
        return VIEW

    def action_space(self, agent):
        return CHOICE

    def look(self, agents):
        return {agent: self.view(agent) for agent in agents}, {agent: self.info(agent) for agent in agents}

    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.agents = self.present()
        return self.look(self.agents)

    def step(self, actions):
        earned, bonuses, left, over = self.advance(actions)
        listed, self.agents = [*self.present(), *left], [] if over else self.present()
        terminations = {agent: agent in left or (over and not self.rules.is_truncated) for agent in listed}
        observations, infos = self.look(listed)
        truncations = dict.fromkeys(listed, over and self.rules.is_truncated)
        return observations, added(earned, bonuses), terminations, truncations, infos

    def plain_loop(self, seed, actions):
        self.reset(seed)
        returns = {}
        while self.agents:
            returns = added(returns, self.step(next(actions))[1])
        return returns


class RLlib(Parallel):
    """Only those who are to move are observed."""

    def reset(self, seed=None, options=None):
        self.begin(seed)
        return self.look(self.movers())

    def step(self, actions):
        earned, bonuses, left, over = self.advance(actions)
        observations, infos = self.look(self.movers())
        terminations = dict.fromkeys(left, True) | {"__all__": over and not self.rules.is_truncated}
        return observations, added(earned, bonuses), terminations, {"__all__": over and self.rules.is_truncated}, infos

    def plain_loop(self, seed, actions):
        self.reset(seed)
        returns, over = {}, False
        while not over:
            _, rewards, terminations, truncations, _ = self.step(next(actions))
            returns, over = added(returns, rewards), terminations["__all__"] or truncations["__all__"]
        return returns


class Lists(Game):
    """Every agent is always listed. One that has yet to join has no legal action."""

    def __init__(self, rules):
        super().__init__(rules)
        self.action_space, self.observation_space = [CHOICE] * len(rules.joins), [VIEW] * len(rules.joins)

    def look(self):
        return np.array([self.view(a) for a in self.possible_agents]), [self.info(a) for a in self.possible_agents]

    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.gone = []
        return self.look()

    def step(self, actions):
        earned, bonuses, left, over = self.advance(dict(zip(self.possible_agents, actions, strict=True)))
        self.gone += left
        rewards = [added(earned, bonuses).get(agent, 0) for agent in self.possible_agents]
        terminated = [agent in self.gone or (over and not self.rules.is_truncated) for agent in self.possible_agents]
        observations, infos = self.look()
        return observations, rewards, terminated, over and self.rules.is_truncated, infos

    def plain_loop(self, seed, actions):
        self.reset(seed)
        returns, over = 0, False
        while not over:
            joint = next(actions)
            _, rewards, terminated, truncated, _ = self.step([joint[agent] for agent in self.possible_agents])
            returns, over = np.add(returns, rewards), all(terminated) or truncated
        return dict(zip(self.possible_agents, returns, strict=True))


class Joint(Lists):
    def __init__(self, rules):
        super().__init__(rules)
        self.num_agents = count = len(rules.joins)
        self.action_space, self.observation_space = (
            spaces.MultiDiscrete([CHOICES] * count),
            spaces.Box(0, 99, (count, 2)),
        )


class Turns(Parallel, AECEnv):
    """Its loop adds up what each move pays, wherever the game reports it."""

    metadata = {}  # noqa: RUF012

    def movers(self):
        return [self.present()[self.time % len(self.present())]]

    def observe(self, agent):
        return self.view(agent)

    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.agents, self.rewards, self._cumulative_rewards = [], {}, {}
        self.terminations, self.truncations, self.infos, self.paid = {}, {}, {}, {}
        self.pass_the_turn([], over=False)

    def pass_the_turn(self, left, over):
        self.agents += [agent for agent in self.present() if agent not in self.agents]
        for agent in self.agents:
            self.terminations[agent] = agent in left or (over and not self.rules.is_truncated)
            self.truncations[agent], self.infos[agent] = over and self.rules.is_truncated, self.info(agent)
            self._cumulative_rewards.setdefault(agent, 0)
            self.rewards.setdefault(agent, 0)
        self.agent_selection = self.movers()[0]
        self._deads_step_first()

    def step(self, action):
        if action is None:
            return self._was_dead_step(action)
        self._cumulative_rewards[self.agent_selection] = 0
        earned, bonuses, left, over = self.advance({self.agent_selection: action})
        self.paid, reports = added(earned, bonuses), self.rules.reports
        self.rewards = {} if reports == "last" else dict(self.paid)
        reported = {} if reports == "rewards" or (reports == "rare" and over) else self.paid
        self._cumulative_rewards = added(self._cumulative_rewards, reported)
        return self.pass_the_turn(left, over)

    def plain_loop(self, seed, actions):
        self.reset(seed)
        returns = {}
        for agent in self.agent_iter():
            _, _, terminated, truncated, _ = self.last()
            self.step(None if terminated or truncated else next(actions)[agent])
            returns = returns if terminated or truncated else added(returns, self.paid)
        return returns
