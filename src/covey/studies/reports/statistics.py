"""Statistics over the runs of a method, as Agarwal et al. 2021 recommend, with intervals corrected for few seeds.

Scores come as an array for each task, with runs on its first axis.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Scores: TypeAlias = Sequence[NDArray[np.float64]]
_RESAMPLES = 2000
_TAIL = 0.025
_Z = float(stats.norm.ppf(1 - _TAIL))


class Estimate(NamedTuple):
    """A value with a 95% interval, which is NaN where there are too few runs for one."""

    value: Any
    low: Any
    high: Any


def iqm(scores: NDArray[np.float64], axis: int = 0) -> Any:
    """The mean without the lowest and the highest ⌊n/4⌋."""
    return stats.trim_mean(scores, 0.25, axis)


def bootstrap(tasks: Scores, statistic: Callable[..., Any] = iqm) -> Estimate:
    """`statistic(runs, axis)` over the runs of all tasks, which are resampled within each task.

    A plain percentile interval is too narrow for few runs: with five, it holds the truth five times in six. So its arms
    are stretched by √(n/(n − 1))·t/z, which makes Student's interval of it for a mean.
    """
    value, fewest = statistic(np.concatenate(tasks), 0), min(map(len, tasks))
    if fewest < 2:
        return Estimate(value, value * math.nan, value * math.nan)
    random = np.random.default_rng(0)
    drawn = [np.sort(runs, 0)[random.integers(len(runs), size=(_RESAMPLES, len(runs)))] for runs in tasks]
    arms = np.quantile(statistic(np.concatenate(drawn, 1), 1), [_TAIL, 1 - _TAIL], 0) - value
    freedom = sum(len(runs) - 1 for runs in tasks)
    stretch = math.sqrt(fewest / (fewest - 1)) * stats.t.ppf(1 - _TAIL, freedom) / _Z
    return Estimate(value, value + stretch * np.minimum(arms[0], 0), value + stretch * np.maximum(arms[1], 0))


def probability_of_improvement(ours: Scores, theirs: Scores) -> Estimate:
    """The chance that a run of ours beats one of theirs on a random task, a tie counting half.

    A bootstrap would call three wins out of three certain. This is Newcombe's score interval for the Mann-Whitney
    statistic: every θ within z standard deviations, taken at θ, of the estimate.
    """
    pairs = list(zip(ours, theirs, strict=True))
    value = float(np.mean([(1 + np.sign(x[:, None] - y[None])).mean() / 2 for x, y in pairs]))
    theta = np.linspace(0, 1, 2001)
    ties = (1 - theta) / (2 - theta) + theta / (1 + theta)
    shares = [(1 + ((len(x) + len(y)) / 2 - 1) * ties) / (len(x) * len(y)) for x, y in pairs]
    inside = theta[(theta - value) ** 2 <= _Z**2 * theta * (1 - theta) * sum(shares) / len(pairs) ** 2]
    return Estimate(value, float(inside.min(initial=value)), float(inside.max(initial=value)))


def profile(tasks: Scores, thresholds: NDArray[np.float64]) -> Estimate:
    """The share of runs that score above each threshold, with every task weighing the same."""
    total = sum(map(len, tasks))
    above = [(runs[:, None] > thresholds[None]) * total / (len(runs) * len(tasks)) for runs in tasks]
    return Estimate(*(np.clip(part, 0, 1) for part in bootstrap(above, np.mean)))
