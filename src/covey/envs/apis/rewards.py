"""Reading what a Python environment pays, so that every reward counts exactly once."""

import math
import re
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from covey.envs.apis.game import ByAgent
from covey.envs.spaces.codecs import ContractError, mismatch

_PLAIN = (float, int)
_TEAM_KEY = re.compile(r"__\w+__|(all|common|env|global|joint|shared|sum|team|total)(_rewards?)?", re.IGNORECASE)


def as_reward(agent: Hashable, reward: Any) -> float:
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        raise mismatch(f"agent {agent!r}, reward", (), "one number", f"{reward!r:.60}") from None


def team_reward(rewards: ByAgent, agents: Collection[Hashable]) -> float:
    """What each agent is paid by the keys of `rewards` that are no agent's.

    A key such as `__all__` holds the team's reward if it stands alone. Beside the agents' own rewards it may only
    repeat their sum or their mean, because nothing says whether any other amount is meant to be added to them.
    """
    own = [as_reward(key, value) for key, value in rewards.items() if key in agents and value is not None]
    for key, value in rewards.items():
        if key in agents or value is None:
            continue
        is_for_team = isinstance(key, str) and _TEAM_KEY.fullmatch(key)
        if not is_for_team and np.any(value):
            raise ContractError(
                f"rewards: expected the keys of the agents {list(agents)!r:.200}, got {value!r:.40} under {key!r}. "
                "Correct the key, or list that agent in possible_agents"
            )
        if not is_for_team or not (amount := as_reward(key, value)):
            continue
        if len(rewards) == 1:
            return amount
        if not own or not (_is_close(amount, sum(own)) or _is_close(amount, sum(own) / len(own))):
            raise ContractError(
                f"rewards[{key!r}]: expected the sum or the mean of the agents' rewards, got {amount:g}. If the agents "
                "are to earn it, add it to the reward of each. If not, move it to the infos"
            )
    return 0.0


class TurnRewards:
    """The rewards of one episode of an AEC game, which has two accounts of them: `last()` and `rewards`.

    A player is paid what `last()` will report, as soon as that sum grows. Many games fill `rewards` alone, always or on
    some moves, so a new entry there that `last()` lacks is paid too. Other games report such an entry some moves later,
    and what was paid ahead is then deducted.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._unpaid: dict[Hashable, float] = {}
        self._counted: dict[Hashable, float] = {}  # the part of each player's sum for last() that has been counted
        self._ahead: dict[Hashable, float] = {}  # paid from `rewards`, and not reported by last()
        self._left_with: dict[Hashable, float] = {}  # the entry with which a player left, while it stays the same
        self._source: Any = None  # the dict `rewards`
        self._entries: dict[Hashable, float] = {}  # a copy of it
        self._has_reported = self._have_differed = False

    def take(self) -> dict[Hashable, float]:
        """What has been earned since the last call."""
        earned, self._unpaid = self._unpaid, {}
        return earned

    def note_last(self, agent: Hashable, total: Any) -> None:
        """Count what `last()` has just reported. A game with its own `last()` may keep the sum anywhere."""
        if reported := self._growth(agent, as_reward(agent, total)):
            self._has_reported = True
            self._pay(agent, reported - self._ahead.pop(agent, 0.0))

    def note_step(self, mover: Hashable, is_move: bool) -> None:
        """Count what a call of `step()` has paid. It is no move if it only lets a finished player go."""
        env, before, source = self._env, self._entries, getattr(self._env, "rewards", None)
        totals = _numbers(getattr(env, "_cumulative_rewards", None))
        is_rebuilt, self._source, self._entries = source is not self._source, source, _numbers(source)
        self._counted[mover] = 0.0
        if is_move and totals == self._counted and not self._left_with and not any(self._entries.values()):
            return  # nothing was paid, as on most turns
        agents = env.agents
        if not is_move and mover not in agents:  # what remains of its entries has been paid already
            self._counted[mover], self._left_with[mover] = totals.get(mover, 0.0), self._entries.get(mover, 0.0)
        reports = {agent: self._growth(agent, total) for agent, total in totals.items()}
        have_agreed = self._has_reported and not self._have_differed
        self._has_reported = self._has_reported or any(reports.values())
        for agent in self._entries | reports:
            reported, entry = reports.get(agent, 0.0), self._entries.get(agent, 0.0) * is_move
            if agent not in agents:
                reported = reported if totals.get(agent) else 0.0  # to clear its sum is not to take anything back
                if entry and entry == self._left_with.get(agent):
                    continue
                if is_move:
                    self._left_with.pop(agent, None)
            if reported or entry:
                has_changed = entry != before.get(agent, 0.0)
                is_new = has_changed or not self._has_reported or (is_rebuilt and (have_agreed or agent not in totals))
                self._reconcile(agent, reported, entry * is_new, has_changed, have_agreed)

    def _reconcile(self, agent: Hashable, reported: float, entry: float, has_changed: bool, have_agreed: bool) -> None:
        """`reported` is the growth of the player's sum for `last()`, and `entry` is what is new in `rewards`."""
        agree = _is_close(reported, entry)
        if reported:
            ahead = self._ahead.pop(agent, 0.0)
            self._pay(agent, reported if agree and has_changed else reported - ahead)
        if entry and not agree and (have_agreed or not reported):
            self._ahead[agent] = self._ahead.get(agent, 0.0) + entry - reported
            self._pay(agent, entry - reported)
        self._have_differed |= bool(reported) and not _is_close(reported, self._entries.get(agent, 0.0))

    def _growth(self, agent: Hashable, total: float) -> float:
        growth, self._counted[agent] = total - self._counted.get(agent, 0.0), total
        return growth

    def _pay(self, agent: Hashable, amount: float) -> None:
        self._unpaid[agent] = self._unpaid.get(agent, 0.0) + amount


def _numbers(rewards: Any) -> dict[Hashable, float]:
    items = rewards.items() if hasattr(rewards, "items") else ()
    return {a: float(r) if isinstance(r, _PLAIN) else as_reward(a, r) for a, r in items if r is not None}


def _is_close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=1e-4, abs_tol=1e-7)
