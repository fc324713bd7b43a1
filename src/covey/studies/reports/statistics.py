"""Statistics over the runs of a method, as Agarwal et al. 2021 recommend, with intervals that hold for few seeds.

Scores come as an array for each task, with runs on its first axis.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from covey.play.scores import wilson_interval

Scores: TypeAlias = Sequence[NDArray[np.float64]]
FEWEST_SEEDS = 5  # for an interval. Even the whole range of four seeds misses the median one time in eight
_RESAMPLES, _WEIGHTS = 2000, 50_000  # few runs are cheap to resample, so they are resampled more often
_TAIL = 0.025
_Z = float(stats.norm.ppf(1 - _TAIL))


class Estimate(NamedTuple):
    """A value with a 95% interval, which is NaN where the runs support none."""

    value: Any
    low: Any
    high: Any

    @classmethod
    def without_interval(cls, value: Any) -> "Estimate":
        return cls(value, value * math.nan, value * math.nan)


def iqm(scores: NDArray[np.float64], axis: int = 0) -> Any:
    """The mean without the lowest and the highest ⌊n/4⌋."""
    return stats.trim_mean(scores, 0.25, axis)


def bootstrap(tasks: Scores, bounds: tuple[float, float] | None = None) -> Estimate:
    """The IQM of the runs of all tasks. Its interval stays within `bounds`, or else within the range of the runs.

    Runs that all score the same say nothing of how much runs can differ, so without `bounds` they give no interval.
    """
    every = np.concatenate(tasks)
    value = iqm(every)
    if not has_enough_seeds(tasks):
        return Estimate.without_interval(value)
    lowest, highest = bounds or (every.min(0), every.max(0))
    low, high = _reweighted(every, lowest, highest) if len(tasks) == 1 else _stratified(tasks, value)
    ends = np.clip(low, lowest, value), np.clip(high, value, highest)
    varies = highest > lowest if len(tasks) == 1 else any(map(np.ptp, tasks))
    return Estimate(value, *np.where(varies, ends, math.nan))


def has_enough_seeds(tasks: Scores) -> bool:
    return min(map(len, tasks)) >= FEWEST_SEEDS


def _reweighted(runs: NDArray[np.float64], lowest: Any, highest: Any) -> tuple[Any, Any]:
    """A Bayesian bootstrap with one more run, at the lowest score for the lower end and at the highest for the upper.

    Gaps between sorted uniform numbers weigh the sorted runs, and the IQM takes the weight between ¼ and ¾. For scores
    of 0 and 1 this is the interval of Clopper and Pearson. A plain bootstrap is too narrow when a few seeds fail.
    """
    weights, ordered = _random_weights(len(runs)), np.sort(runs, 0)
    low = np.quantile(weights @ np.insert(ordered, 0, lowest, 0), _TAIL, 0)
    return low, np.quantile(weights @ np.insert(ordered, len(runs), highest, 0), 1 - _TAIL, 0)


@functools.lru_cache(maxsize=4)
def _random_weights(runs: int) -> NDArray[np.float64]:
    cuts = np.sort(np.random.default_rng(0).random((max(_RESAMPLES, _WEIGHTS // runs), runs)))
    return 2 * np.diff(cuts.clip(0.25, 0.75), prepend=0.25, append=0.75)


def _stratified(tasks: Scores, value: float) -> tuple[float, float]:
    """A percentile bootstrap that resamples the runs within each task.

    That is too narrow for few runs, so its arms are stretched by √(n/(n − 1))·t/z, which makes Student's interval of it
    for a mean.
    """
    random, fewest = np.random.default_rng(0), min(map(len, tasks))
    drawn = [random.choice(np.sort(runs), (_RESAMPLES, len(runs))) for runs in tasks]
    arms = np.quantile(iqm(np.concatenate(drawn, 1), 1), [_TAIL, 1 - _TAIL]) - value
    freedom = sum(len(runs) - 1 for runs in tasks)
    low, high = value + arms * math.sqrt(fewest / (fewest - 1)) * stats.t.ppf(1 - _TAIL, freedom) / _Z
    return low, high


def probability_of_improvement(ours: Scores, theirs: Scores) -> Estimate:
    """The chance that a run of ours beats one of theirs on a random task, a tie counting half.

    A bootstrap would call five wins out of five certain. This is Newcombe's score interval for the Mann-Whitney
    statistic: every θ within z standard deviations, taken at θ, of the estimate.
    """
    pairs = list(zip(ours, theirs, strict=True))
    value = float(np.mean([(1 + np.sign(x[:, None] - y[None])).mean() / 2 for x, y in pairs]))
    if not has_enough_seeds([*ours, *theirs]):
        return Estimate.without_interval(value)
    theta = np.linspace(0, 1, 2001)
    ties = (1 - theta) / (2 - theta) + theta / (1 + theta)
    shares = [(1 + ((len(x) + len(y)) / 2 - 1) * ties) / (len(x) * len(y)) for x, y in pairs]
    inside = theta[(theta - value) ** 2 <= _Z**2 * theta * (1 - theta) * sum(shares) / len(pairs) ** 2]
    return Estimate(value, float(inside.min(initial=value)), float(inside.max(initial=value)))


def is_clearly_better(ours: Scores, theirs: Scores) -> bool:
    """Whether the probability of improvement has an interval, and it lies above ½."""
    return bool(probability_of_improvement(ours, theirs).low > 0.5)


def profile(tasks: Scores, thresholds: NDArray[np.float64]) -> Estimate:
    """The share of runs that score above each threshold, with every task weighing the same, and Wilson's interval."""
    shares = np.mean([(runs[:, None] > thresholds[None]).mean(0) for runs in tasks], 0)
    if not has_enough_seeds(tasks):
        return Estimate.without_interval(shares)
    return Estimate(shares, *wilson_interval(shares, len(tasks) ** 2 / sum(1 / len(runs) for runs in tasks)))
