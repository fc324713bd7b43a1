"""Cross-play: how well each player's agents cooperate with those of every other."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.api.evaluation import contest_sides
from covey.core.specs import EnvSpec, Side
from covey.errors import InputError
from covey.play.scores import UNIT, Evaluation, Quantity, Score

_LEAST_CORRELATION = 0.3  # between the two seats' returns, for a task to count as cooperative


@dataclass(frozen=True)
class CrossPlay:
    """`returns[a, b]` is the mean over all agents, with a's in the first of the `seats` and b's in the second."""

    names: tuple[str, ...]
    seats: tuple[Side, ...]
    returns: Mapping[tuple[str, str], Score]

    @property
    def matrix(self) -> Any:
        return np.array([[self.returns[a, b].mean for b in self.names] for a in self.names])

    @property
    def self_play(self) -> Score:
        return Quantity(np.mean([self.returns[name, name].values for name in self.names], 0))

    @property
    def cross_play(self) -> Score:
        return Quantity(np.mean([self.returns[pair].values for pair in itertools.permutations(self.names, 2)], 0))

    @property
    def gap(self) -> Score:
        """Every pair plays the same episodes, so the difference is taken in each."""
        return Quantity(self.self_play.values - self.cross_play.values)

    def to_json(self) -> dict[str, Any]:
        return {
            "names": self.names,
            "seats": [seat.agents for seat in self.seats],
            "matrix": self.matrix.tolist(),
            "ci95": [[self.returns[a, b].to_json()["ci95"] for b in self.names] for a in self.names],
            **{name: getattr(self, name).to_json() for name in ("self_play", "cross_play", "gap")},
            "unit": UNIT,
        }


def two_seats(spec: EnvSpec) -> tuple[Side, ...]:
    """The sides or the name prefixes if there are two, and otherwise the first half of the agents and the rest."""
    sides = contest_sides(spec)
    if len(sides) == 2:
        return sides
    if len(spec.sides) > 1 or spec.size < 2:
        raise InputError(f"An arena needs two sides, and here there are {len(spec.sides)}. Choose two with --teams.")
    half = math.ceil(spec.size / 2)
    return Side("first", spec.agents[:half]), Side("second", spec.agents[half:])


def team_return(played: Evaluation, seats: tuple[Side, ...]) -> Score:
    returns = [played.teams[seat.name].values for seat in seats]
    if any(len(own) != played.episodes for own in returns):
        raise InputError("One of the two seats takes no part in some episodes. Choose others with --teams.")
    return Quantity(np.average(returns, 0, [len(seat.agents) for seat in seats]))


def rise_and_fall_together(games: Mapping[tuple[str, str], Evaluation]) -> bool:
    """Whether the two seats' returns are equal, or go together, over all of these games."""
    returns = [[score.values for score in played.teams.values()] for played in games.values()]
    if any(len(first) != len(second) for first, second in returns):
        return False
    first, second = np.hstack(returns)
    if np.allclose(first, second):
        return bool(first.any())  # nothing but zeros may be nothing but draws
    return bool(first.std() and second.std() and np.corrcoef(first, second)[0, 1] >= _LEAST_CORRELATION)
