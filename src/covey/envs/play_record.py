"""What random play shows of a hosted task: who acts, who is paid, and whether the rewards cancel."""

from typing import Any

import numpy as np

from covey.core.errors import first_few
from covey.core.specs import EnvSpec
from covey.envs.instance import Instance
from covey.envs.spaces.naming import agent_name

_FEWEST_FOR_A_CONSTANT = 3  # episodes


class PlayRecord:
    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self.appeared, self.acted, self.paid = np.zeros((3, spec.size), bool)
        self.observations_vary = self.rewards_vary = False
        self.is_paid_alike = True
        self.paid_after_leaving: dict[str, None] = {}
        self._returns = np.zeros(spec.size)
        self._episodes: list[Any] = []  # the returns of those that are over
        self._first_seen: dict[int, bytes] = {}
        self._first_paid: bytes | None = None

    def add(self, instance: Instance, row: Any) -> None:
        self.appeared |= row.alive
        self.acted |= row.acting & ~row.last
        self.paid |= row.reward != 0
        self._returns = self._returns * (not row.first) + row.reward
        self._episodes += [self._returns] if row.last else []
        if not row.first:
            self._first_paid = self._first_paid or row.reward.tobytes()
            self.rewards_vary |= row.reward.tobytes() != self._first_paid
        self.is_paid_alike &= len(set(row.reward[row.alive | row.terminated].tolist())) <= 1
        if not self.observations_vary:
            self._compare_observations(row)
        is_present = row.alive | row.terminated
        for agent, reward in instance.outcome.rewards.items():
            place = self._spec.places.get(name := agent_name(agent) or "")
            if place is not None and self.appeared[place] and not is_present[place] and np.any(reward):
                self.paid_after_leaving[name] = None

    @property
    def rewards_cancel(self) -> bool:
        """Whether the agents' returns have added up to 0 in every episode, as they also do if nobody was paid.

        Another constant will do if every episode had winners and losers, as when one of three players wins.
        """
        returns = np.array(self._episodes or [self._returns])
        has_both = ((returns.min(1) < 0) & (returns.max(1) > 0)).all() and len(returns) >= _FEWEST_FOR_A_CONSTANT
        totals = returns.sum(1) - has_both * returns[0].sum()
        return bool((np.abs(totals) <= 1e-5 * np.abs(returns).sum(1)).all())

    @property
    def is_zero_sum(self) -> bool:
        """Or of a constant sum, unless every episode has paid the same, as fixed costs and gains would."""
        returns = np.array(self._episodes or [self._returns])
        is_fixed = (returns == returns[0]).all() and not np.isclose(returns[0].sum(), 0)
        return self.rewards_cancel and bool(returns.any() and not is_fixed)

    @property
    def idle_agents(self) -> list[str]:
        """Those who were present, but never had a turn."""
        return [self._spec.agents[i] for i in np.flatnonzero(self.appeared & ~self.acted)]

    def dropped_rewards_note(self) -> list[str]:
        if not self.paid_after_leaving:
            return []
        return [
            f"Rewards are paid to {first_few(list(map(repr, self.paid_after_leaving)))} after leaving the episode, and "
            "those are dropped. To count them, use --keep-dead."
        ]

    def _compare_observations(self, row: Any) -> None:
        members = [(role, member) for role in row.observations for member in range(len(role.vector))]
        for slot in np.flatnonzero(row.acting).tolist():
            role, member = members[slot]
            seen = b"".join(array[member].tobytes() for array in (role.vector, *role.images))
            self.observations_vary |= seen != self._first_seen.setdefault(slot, seen)
