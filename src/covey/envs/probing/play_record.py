"""What random play shows of a Python environment: who acts, who is paid, and the evidence for its profile."""

import math
from typing import Any

import numpy as np

from covey.core import EnvSpec, TimeStep
from covey.core.totals import EpisodeTotals
from covey.envs.profile.evidence import ENOUGH_EPISODES, Evidence
from covey.envs.profile.sides import opposed_sides, possible_sides, suggests_opponents

_FIELDS = ("reward", "alive", "acting", "terminated", "first", "last", "terminal")
_EPISODES, _STEPS = 12, 200
_STEPS_IF_UNSURE, _STEPS_IF_OPPOSED = 1000, 5000
_STEPS_BETWEEN_JUDGEMENTS = 50
_ENOUGH_CHANGES, _FEWEST_GAMES, _FEWEST_TIMES = 30, 3, 3


class PlayRecord:
    def __init__(self, spec: EnvSpec, spare_steps: float = math.inf) -> None:
        """Unless the agents look like opponents, it is enough after `spare_steps`. A run goes on checking."""
        self._steps_if_unsure = _STEPS_IF_UNSURE if spec.turn_based else min(_STEPS_IF_UNSURE, spare_steps)
        self._spec, self._groups = spec, possible_sides(spec)
        self.appeared, self.acted, self.paid = np.zeros((3, spec.size), bool)
        self.observations_vary = self.rewards_vary = False
        self.is_paid_alike = True
        self._rows: list[list[Any]] = []
        self._totals: list[EpisodeTotals] = []
        self._episodes, self._has_left = 0, False
        self._times: list[int] = []  # of some early steps, with the vectors of the first agent that acted on each
        self._vectors: list[Any] = []
        self._first_seen: dict[int, bytes] = {}
        self._first_paid: bytes | None = None

    def add(self, row: Any) -> None:
        self._rows.append([np.array(getattr(row, name))[None] for name in _FIELDS])
        step = _as_step(self._rows[-1])
        self._totals.append((self._totals[-1] if self._totals else EpisodeTotals.start(step)).add(step))
        self._episodes += bool(row.last)
        self.appeared |= row.alive
        self.acted |= row.acting & ~row.last
        self.paid |= row.reward != 0
        if not row.first:
            self._first_paid = self._first_paid or row.reward.tobytes()
            self.rewards_vary |= row.reward.tobytes() != self._first_paid
        self.is_paid_alike &= len(set(row.reward[row.alive | row.terminated].tolist())) <= 1
        self._has_left |= bool(row.terminated.any() and not row.last)
        if len(self._times) < _STEPS and (acting := np.flatnonzero(row.acting[self._spec.slices[0]])).size:
            self._times.append(int(self.totals.length[0]))
            self._vectors.append(row.observations[0].vector[acting[0]].copy())
        if not self.observations_vary:
            self._compare_observations(row)

    @property
    def totals(self) -> EpisodeTotals:
        """Those of the latest episode so far, as a batch of one."""
        return self._totals[-1]

    def evidence(self, spec: EnvSpec) -> Evidence:
        """`spec` may have other sides than the one that was played."""
        steps = _as_step([np.array(column) for column in zip(*self._rows, strict=True)])
        totals = EpisodeTotals(*(np.array(column)[1:] for column in zip(*self._totals, strict=True)))
        return Evidence.of(spec, self._groups, steps, totals)

    @property
    def is_enough(self) -> bool:
        """Whether the probe can stop. It goes on for longer while it cannot tell whether there are opponents."""
        steps = len(self._rows) - 1
        if not steps or (self._episodes < _EPISODES and steps < _STEPS):
            return False
        is_one_team = self.is_paid_alike and self.paid.any() and not (self._spec.turn_based or self._has_left)
        if len(self._groups) == 1 or is_one_team:
            return True
        if steps % _STEPS_BETWEEN_JUDGEMENTS:
            return False
        evidence = self.evidence(self._spec)
        if evidence.unequal_episodes >= ENOUGH_EPISODES or steps >= _STEPS_IF_OPPOSED:
            return True
        # A long game may pay only at its end, and until then nothing shows whether its agents are opponents.
        is_long_game = self._spec.turn_based and self._episodes < _FEWEST_GAMES
        is_unsure = not opposed_sides(self._spec, evidence) and (suggests_opponents(evidence) or is_long_game)
        if is_unsure and self._episodes < ENOUGH_EPISODES:
            return False
        return bool(steps >= self._steps_if_unsure or evidence.joint_changes.min() >= _ENOUGH_CHANGES)

    @property
    def shows_time(self) -> bool:
        """Whether an entry of the observations rises or falls in step with the time."""
        if len(set(self._times)) < _FEWEST_TIMES:
            return False
        times, vectors = (
            np.asarray(values, float) - np.mean(values, 0, float) for values in (self._times, self._vectors)
        )
        return bool(((times @ vectors) ** 2 > (1 - 1e-6) * (times @ times) * (vectors**2).sum(0)).any())

    @property
    def idle_agents(self) -> list[str]:
        """Those who were present, but never had a turn."""
        return [self._spec.agents[i] for i in np.flatnonzero(self.appeared & ~self.acted)]

    def _compare_observations(self, row: Any) -> None:
        members = [(role, member) for role in row.observations for member in range(len(role.vector))]
        for slot in np.flatnonzero(row.acting).tolist():
            role, member = members[slot]
            seen = b"".join(array[member].tobytes() for array in (role.vector, *role.images))
            self.observations_vary |= seen != self._first_seen.setdefault(slot, seen)


def _as_step(arrays: list[Any]) -> TimeStep:
    return TimeStep((), mask=None, state=None, metrics={}, **dict(zip(_FIELDS, arrays, strict=True)))
