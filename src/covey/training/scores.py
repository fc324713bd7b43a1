"""Episode returns: how they are summed, and over which agents they are averaged."""

import dataclasses
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from covey.core.errors import first_few
from covey.core.specs import EnvSpec
from covey.core.totals import EpisodeTotals, groups

UNIT = "undiscounted episode return, averaged over a side's agents"


@dataclass(frozen=True)
class Score:
    """One number from each episode."""

    values: NDArray[np.float64]

    @property
    def mean(self) -> float:
        return float(self.values.mean()) if len(self.values) else math.nan

    @property
    def ci95(self) -> tuple[float, float]:
        """Student's interval for the mean over episodes. A single episode gives no bounds, so NaN."""
        from scipy.special import stdtrit

        if (count := len(self.values)) < 2:
            return math.nan, math.nan
        half = float(stdtrit(count - 1, 0.975) * self.values.std(ddof=1) / math.sqrt(count))
        return self.mean - half, self.mean + half

    def to_json(self, key: str = "mean") -> dict[str, Any]:
        mean, *interval = (None if math.isnan(x) else x for x in (self.mean, *self.ci95))
        return {key: mean, "ci95": interval}

    def __str__(self) -> str:
        low, high = self.ci95 if len(self.values) else (math.nan, math.nan)
        interval = f" ({low:.4g} to {high:.4g})" if low < high else ""
        return f"{self.mean:.4g}{interval}" if len(self.values) else "not reported"

    def __repr__(self) -> str:
        return f"<Score {self} over {len(self.values):,} episodes>"


class Share(Score):
    """The share of episodes in which something happened. Each value is 0 or 1."""

    @property
    def ci95(self) -> tuple[float, float]:
        """Wilson's interval, which stays within 0 and 1, and does not call a few wins in a row certain."""
        share, prior = self.mean, 1.96**2 / len(self.values)
        half = math.sqrt(prior * share * (1 - share) + prior**2 / 4)
        return max((share + prior / 2 - half) / (1 + prior), 0), min((share + prior / 2 + half) / (1 + prior), 1)


@dataclass(frozen=True)
class Evaluation:
    """The scores from playing a number of episodes, as `evaluate` returns them.

    A return is the undiscounted sum of an episode's rewards, averaged over the agents of a side or a role.

    Attributes:
        teams: The return of each side, by the side's name.
        roles: The return of each role that makes up only a part of a side, by the role's name.
        lengths: The lengths of the episodes, in steps.
        metrics: The environment's own metrics, by name.
        sampled: Whether the actions were sampled. If it is false, they were greedy.
    """

    teams: Mapping[str, Score]
    roles: Mapping[str, Score]
    lengths: Score
    metrics: Mapping[str, Score]
    sampled: bool

    @classmethod
    def of(cls, spec: EnvSpec, episodes: EpisodeTotals, metrics: Mapping[str, Any], sampled: bool) -> Self:
        def score(values: Any, valid: Any) -> Score:
            return Score(np.asarray(values, float)[valid])

        means, appeared = episodes.by_group(spec)
        returns = dict(zip(groups(spec), map(score, means.T, appeared.T), strict=True))
        teams = {side.name: returns.pop(side.name) for side in spec.sides}
        reported = {name: score(values, np.isfinite(values)) for name, values in metrics.items()}
        return cls(teams, returns, score(episodes.length, ...), reported, sampled)

    @classmethod
    def of_both_sides(cls, first: Self, second: Self) -> Self:
        """Combine the games that a policy played on the first side with those that it played on the second.

        In the result, the sides are named `"policy"` and `"opponent"`.
        """

        def renamed(scores: Mapping[str, Score], sides: Iterable[str]) -> dict[str, Score]:
            names = dict(zip(sides, ("policy", "opponent"), strict=True))
            return {re.sub(r"[^/]+$", lambda last: names.get(last[0], last[0]), n): s for n, s in scores.items()}

        def joined(a: Mapping[str, Score], b: Mapping[str, Score]) -> dict[str, Score]:
            a, b = renamed(a, first.teams), renamed(b, list(first.teams)[::-1])
            return {name: Score(np.concatenate([a[name].values, b[name].values])) for name in a if name in b}

        lengths = Score(np.concatenate([first.lengths.values, second.lengths.values]))
        metrics = joined(first.metrics, second.metrics)
        return cls(joined(first.teams, second.teams), {}, lengths, metrics, first.sampled).with_outcomes()

    @property
    def mean_return(self) -> float:
        """The mean return of the first side."""
        return next(iter(self.teams.values())).mean

    @property
    def ci95(self) -> tuple[float, float]:
        """The 95% confidence interval of `mean_return`, over episodes."""
        return next(iter(self.teams.values())).ci95

    @property
    def episodes(self) -> int:
        """The number of episodes that were played."""
        return len(self.lengths.values)

    @property
    def outcomes(self) -> NDArray[np.float64]:
        """The result of each episode for the first of two sides: 1 for a win, 0 for a draw and −1 for a loss.

        If the task counts kills, the side with more kills wins. Otherwise, the side with the higher return wins.
        """
        first, second = (self.metrics.get(f"kills/{side}", score).values for side, score in self.teams.items())
        signs: NDArray[np.float64] = np.sign(first - second)
        return signs

    def with_outcomes(self) -> Self:
        signs = {"wins": 1, "draws": 0, "losses": -1}
        shares = {name: Share((self.outcomes == sign).astype(float)) for name, sign in signs.items()}
        return dataclasses.replace(self, metrics={**shares, **self.metrics})

    def __repr__(self) -> str:
        scores = {"return" if len(self.teams) == 1 else f"return of {side}": s for side, s in self.teams.items()}
        parts = [f"{name} {score}" for name, score in {**scores, **self.metrics}.items()]
        return (
            f"<Evaluation of {self.episodes:,} {'sampled' if self.sampled else 'greedy'} episodes: {first_few(parts)}>"
        )

    def to_json(self) -> dict[str, Any]:
        """Return the means and their confidence intervals, as the dict that `covey eval --json` prints."""
        teams = {name: score.to_json("mean_return") for name, score in self.teams.items()}
        return next(iter(teams.values())) | {
            "episodes": self.episodes,
            "teams": teams,
            "roles": {name: score.to_json("mean_return") for name, score in self.roles.items()},
            "metrics": {name: score.to_json() for name, score in self.metrics.items()},
            "mean_length": self.lengths.mean,
            "actions": "sampled" if self.sampled else "greedy",
            "unit": UNIT,
        }

    def to_metrics(self) -> dict[str, float]:
        returns = {**self.teams, **self.roles}
        scores = {f"return/{name}": score for name, score in returns.items() if len(returns) > 1}
        scores |= {"length": self.lengths} | {f"info/{name}": score for name, score in self.metrics.items()}
        return {"eval/return": self.mean_return} | {f"eval/{name}": score.mean for name, score in scores.items()}
