"""Small tasks on which brief play gives the wrong idea, each with a known best return."""

import os

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from covey.core import ActionSpec, Env, EnvSpec, ObservationSpec, Role


class Small:
    """A subclass gives `pay`, and may end agents by adding them to `self.gone`."""

    possible_agents = ("agent_0", "agent_1")
    choices, ends_by_the_rules, shows_time, fee = 2, True, True, 0.0

    def __init__(self, length=4, **options):
        self.length = length
        vars(self).update(options)

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (2,))

    def action_space(self, agent):
        return spaces.Discrete(self.choices)

    def view(self, agent):
        return np.float32([self.time * self.shows_time, self.first_moves.get(agent, 0)])

    def reset(self, seed=None, options=None):
        self.chance, self.time, self.first_moves, self.gone = np.random.default_rng(seed), 0, {}, set()
        self.agents = list(self.possible_agents)
        return {agent: self.view(agent) for agent in self.agents}, {}

    def step(self, actions):
        self.time += 1
        self.first_moves = self.first_moves or dict(actions)
        present, is_over = self.agents, self.time == self.length
        rewards = self.pay(actions, is_over)
        ended = {agent: agent in self.gone or (is_over and self.ends_by_the_rules) for agent in present}
        cut = {agent: is_over and not ended[agent] for agent in present}
        self.agents = [agent for agent in present if not (ended[agent] or cut[agent])]
        return {agent: self.view(agent) for agent in present}, rewards, ended, cut, {}


class Savings(Small):
    """With its first move, an agent takes 1 at once or 3 on the last step. `wage` is paid on every step, with noise."""

    wage = 0.0

    def pay(self, actions, is_over):
        saved = {agent: 3 * is_over if self.first_moves[agent] else self.time == 1 for agent in actions}
        return {agent: float(x) + self.wage * self.chance.uniform(0.9, 1.1) for agent, x in saved.items()}


class Tightrope(Small):
    """Every step pays a little. After a while the agents may fall, which ends the episode and pays `ending`."""

    shows_time, ending = False, -10.0

    def pay(self, actions, is_over):
        if self.time > 70 and self.chance.random() < 0.05:
            self.gone = set(actions)
        return dict.fromkeys(actions, self.ending if self.gone else self.chance.uniform(0, 0.1))


class Courier(Small):
    """Agent 0 earns 0.1 a step, or leaves with its first move and gets 10 at the end. The best return is 5."""

    chance_to_leave = 1.0

    def pay(self, actions, is_over):
        if self.time == 1 and actions["agent_0"] and self.chance.random() < self.chance_to_leave:
            self.gone.add("agent_0")
        return {"agent_0": 10.0 * is_over if self.gone else 0.1, "agent_1": 0.0}


class LateCourier(Courier):
    """The probe's instance never lets the courier leave, so that only training can show its late reward."""

    def __init__(self, config):
        super().__init__(chance_to_leave=float(config.worker_index > 0))


class Decoy(Small):
    """Those who are left at the end get 10 each if agent 0 gave itself up, and otherwise 1. The best return is 5."""

    def pay(self, actions, is_over):
        if self.time == 1 and actions["agent_0"]:
            self.gone.add("agent_0")
        return {agent: is_over * (10.0 if self.gone else 1.0) - self.fee * action for agent, action in actions.items()}


class Survival(Small):
    """Each agent gets 1 for a step that it survives. All are paid alike, and yet the reward is each one's own."""

    def pay(self, actions, is_over):
        self.gone |= {agent for agent, action in actions.items() if action and self.chance.random() < 0.3}
        return {agent: float(agent not in self.gone) for agent in actions}


class Contest(Small):
    """One agent, drawn by chance, wins at the end. Every move of 1 costs `fee`."""

    winner, loser = 1.0, -1.0

    def pay(self, actions, is_over):
        won = self.chance.choice(self.possible_agents)
        prizes = {agent: is_over * (self.winner if agent == won else self.loser) for agent in actions}
        return {agent: prizes[agent] - self.fee * action for agent, action in actions.items()}


class LastStanding(Small):
    """One agent, drawn by chance, falls on the first step. The other gets 1 at the end."""

    def pay(self, actions, is_over):
        self.gone = self.gone or {self.chance.choice(self.possible_agents)}
        return dict.fromkeys(actions, float(is_over))


class Partners(Small):
    """North and south play against east and west."""

    possible_agents = ("player_0", "player_1", "player_2", "player_3")
    signs = (1, -1, 1, -1)

    def pay(self, actions, is_over):
        lead = self.chance.normal()
        return {agent: lead * sign for sign, agent in zip(self.signs, actions, strict=True)}


class Strangers(Small):
    """Each agent wins or loses by itself."""

    def pay(self, actions, is_over):
        return {agent: is_over * self.chance.choice([-1.0, 1.0]) for agent in actions}


class Messenger(Small):
    """A message costs agent 0 a little, and brings agent 1 much more."""

    def pay(self, actions, is_over):
        return {"agent_0": -0.1 * actions["agent_0"], "agent_1": 1.0 * actions["agent_0"]}


class Alternating(Small):
    """The agents are paid in turn, so that one's reward falls whenever the other's rises."""

    def pay(self, actions, is_over):
        return {agent: float(self.time % 2 == seat) for seat, agent in enumerate(actions)}


class Hands(Small):
    """Rock, paper, scissors."""

    choices = 3

    def __init__(self):
        super().__init__(length=1)

    def pay(self, actions, is_over):
        lead = (actions["agent_0"] - actions["agent_1"] + 1) % 3 - 1.0
        return {"agent_0": lead, "agent_1": -lead}


class Marathon(Small):
    """It pays 1 at its end. With a length of 0 it never ends."""

    def pay(self, actions, is_over):
        return dict.fromkeys(actions, float(is_over))


class Gate(Small):
    """An episode ends when an agent plays 1. That costs 1, so greedy play never ends one."""

    def pay(self, actions, is_over):
        self.gone |= set(actions) if any(actions.values()) else set()
        return {agent: -float(action) for agent, action in actions.items()}


class Weather(Small):
    """The weather is drawn from a generator that the constructor seeds, and reset() does not."""

    def __init__(self):
        super().__init__()
        self.sky = {"generator": np.random.default_rng(7)}

    def next_day(self):
        return self.sky["generator"].uniform(0, 100)

    def reset(self, seed=None, options=None):
        self.sun = self.next_day()
        return super().reset(seed)

    def view(self, agent):
        return np.float32([self.sun, self.time])

    def pay(self, actions, is_over):
        return dict.fromkeys(actions, self.sun * is_over)


class Diary(Weather):
    """Each instance goes through the same list of days."""

    day = 0

    def next_day(self):
        self.day += 1
        return self.day * 37 % 101


class TwoMaps(Diary):
    def next_day(self):
        return super().next_day() and self.day % 2


class OneMap(Weather):
    """The constructor's generator lays out the map once, on the first reset."""

    def next_day(self):
        return vars(self).get("sun") or super().next_day()


_SIMULATOR = {}


class OneSimulator(Small):
    """All instances in a process share one clock. An episode has 20 steps, which pay 1 each."""

    ends_by_the_rules = False
    time = property(lambda self: _SIMULATOR["time"], lambda self, time: _SIMULATOR.update(time=time))

    def __init__(self, noise=0.0):
        super().__init__(length=20, noise=noise)

    def view(self, agent):
        return np.float32([self.time, self.noise * np.random.default_rng().random()])

    def pay(self, actions, is_over):
        return dict.fromkeys(actions, 1.0)


class HiddenClock(OneSimulator):
    """Only the end of an episode shows the clock."""

    def view(self, agent):
        return np.zeros(2, np.float32)


class StartsOnce(OneSimulator):
    def __init__(self):
        super().__init__()
        if _SIMULATOR.setdefault(os.getpid(), self) is not self:
            raise RuntimeError("The simulator has been started before.")


class Exclusive(OneSimulator):
    """It refuses to start while another instance in its process is open."""

    def __init__(self):
        super().__init__()
        if _SIMULATOR.setdefault("owner", self) is not self:
            raise RuntimeError("The simulator is in use.")

    def close(self):
        del _SIMULATOR["owner"]


class Turns:
    """Two players add 0 or 1 to a pile in turn. The second sees the first's move only if `is_open`.

    The move number `sealed` stays hidden until the next has been made.
    """

    possible_agents = ("first", "second")
    observation_space, action_space = spaces.Box(0, 99, (2,)), spaces.Discrete(2)

    def __init__(self, is_open=True, deals=False, length=4, sealed=0):
        self.is_open, self.deals, self.length, self.sealed = is_open, deals, length, sealed

    def reset(self, seed=None, options=None):
        self.time, self.pile = 0, self.deals * int(np.random.default_rng(seed).integers(4))
        return {"first": np.float32([0, self.pile])}, {}

    def step(self, actions):
        self.time, self.pile = self.time + 1, self.pile + sum(actions.values())
        is_over, shown = self.time == self.length, self.pile - (self.time == self.sealed) * sum(actions.values())
        lead = is_over * (-1.0) ** self.pile
        seen = {self.possible_agents[self.time % 2]: np.float32([self.time, shown * self.is_open])}
        return seen, {"first": lead, "second": -lead}, {"__all__": is_over}, {"__all__": False}, {}


class Pair(Env):
    spec = EnvSpec((Role("agent", ("agent_0", "agent_1"), ObservationSpec(2), ActionSpec((2,))),))


class JaxContest(Pair):
    """One agent, drawn by chance, wins 1 from the other. The spec declares no sides."""

    def reset(self, key):
        return (), self.timestep([jnp.ones((2, 2))])

    def step(self, state, actions, key):
        lead = jax.random.rademacher(key, ())
        return (), self.timestep([jnp.ones((2, 2))], reward=jnp.array([lead, -lead]), terminal=True)


class JaxDecoy(Pair):
    def reset(self, key):
        return (0, False), self.timestep([jnp.zeros((2, 2))])

    def step(self, state, actions, key):
        time, is_gone = state[0] + 1, state[1] | ((state[0] == 0) & (actions.discrete[0, 0] == 1))
        seen, reward = jnp.tile(jnp.array([[time, is_gone]]), (2, 1)), (time == 4) * jnp.where(is_gone, 10.0, 1.0)
        return (time, is_gone), self.timestep(
            [seen], reward=reward, alive=jnp.array([~is_gone, True]), terminal=time == 4
        )


class JaxMarathon(Pair):
    """`broken` is the observation or the reward, which is NaN for agent 1 on the second step."""

    def __init__(self, length=3, broken=""):
        self.length, self.broken = length, broken

    def reset(self, key):
        return 0, self.timestep([jnp.zeros((2, 2))])

    def step(self, time, actions, key):
        fault, is_over = jnp.array([0, jnp.where(time == 1, jnp.nan, 0)]), time + 1 == self.length
        seen = jnp.tile(fault[:, None], 2) if self.broken == "observation" else jnp.zeros((2, 2))
        return time + 1, self.timestep(
            [seen], reward=is_over + (fault if self.broken == "reward" else 0), terminal=is_over
        )
