"""What an iteration reports, and the run's totals of that."""

import functools
import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from covey.core import EnvSpec, Metrics, Tally, Team, TimeStep
from covey.core.env import is_rewarded
from covey.core.measures import reported_name
from covey.core.totals import EpisodeTotals, groups
from covey.envs.profile.evidence import Evidence
from covey.errors import InputError

Sums: TypeAlias = dict[tuple[str, ...], Array]
"""By the names of some metrics, an array with a row of sum and count for each."""


class Stats(NamedTuple):
    """What one iteration reports. On the host, each array has a leading axis over iterations."""

    steps: Array
    episodes: Array
    sums: Sums
    faults: dict[str, Array]  # for each of the algorithms' metrics, whether it is not finite
    magnitudes: dict[str, Array]  # the largest in the environment's outputs, by agent; infinite if one is not finite
    has_diverged: dict[str, Array] | None = None  # for each team, whether the devices' copies of its state differ
    evidence: Evidence | None = None  # while the task's profile is open to revision

    @property
    def failed(self) -> Array:
        flags = [*self.faults.values(), *(jnp.isinf(sizes).any() for sizes in self.magnitudes.values())]
        return jnp.array(flags, bool).any()

    def with_update(self, update: "Stats") -> "Stats":
        """The stats of a rollout, joined with those of the update on it."""
        return self._replace(sums=self.sums | update.sums, faults=update.faults)


def episode_sums(env: EnvSpec, so_far: EpisodeTotals, steps: TimeStep) -> Sums:
    """`so_far` holds each environment's episode as of each of the steps."""
    so_far, ended = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), so_far), steps.last.ravel()
    (returns, appeared), names = so_far.by_group(env), list(groups(env))
    by_group = jax.vmap(_sum_and_count, 1)(returns, ended[:, None] & appeared)
    sums: Sums = {("return",): by_group[:1], ("length",): _sum_and_count(so_far.length, ended)[None]}
    if len(names) > 1:
        sums[tuple(f"return/{name}" for name in names)] = by_group
    for name, values in steps.metrics.items():
        sums[f"info/{name}",] = _sum_and_count(values.ravel(), ended & jnp.isfinite(values.ravel()))[None]
    is_charged = is_rewarded(steps)
    return sums | {(f"cost/{name}",): _sum_and_count(cost, is_charged)[None] for name, cost in steps.costs.items()}


def metric_sums(metrics: Metrics, team: Team, prefix: str) -> Sums:
    sums: Sums = {}
    for name, value in metrics.items():
        if isinstance(value, Tally):
            sums[prefix + name,] = jnp.stack(value, dtype=jnp.float32)[None]
            continue
        if jnp.shape(value) not in ((), (team.size,)):
            raise InputError(
                f"Metric {name!r} has shape {value.shape}. Give one number, or one for each of {team.size} agents."
            )
        names = [f"{name}/{agent}" for agent in team.agents] if jnp.ndim(value) else [name]
        numbers = jnp.ravel(value)
        sums[tuple(prefix + each for each in names)] = jax.vmap(_sum_and_count)(numbers, jnp.isfinite(numbers))
    return sums


def logged_name(metric: str, side: str, names: Collection[str], prefix: str = "") -> str:
    """The key in a row of metrics for a name that `--metric` takes. `names` are those that were logged."""
    if metric.startswith("return/"):
        side = metric.removeprefix("return/")
    elif metric != "return":
        own = f"{prefix}info/{metric.replace('/policy', '/learner')}"
        return f"{prefix}length" if metric == "length" and own not in names else reported_name(own, names)
    return own if (own := f"{prefix}return/{side}") in names else f"{prefix}return"


def _sum_and_count(values: Array, valid: Array) -> Array:
    return jnp.stack([jnp.where(valid, values, 0).sum(dtype=jnp.float32), valid.sum(dtype=jnp.float32)])


@dataclass
class RunStatistics:
    """The bookkeeping on the host. It is saved with every checkpoint."""

    steps: int = 0
    episodes: int = 0
    seconds: float = 0.0
    sums: dict[str, list[float]] = field(default_factory=dict)  # [sum, count] since the last report
    reported_steps: int = 0
    reported_seconds: float = 0.0
    evaluated_steps: int = 0
    evaluation_cost: int = 0  # the steps that the last evaluation played
    other_steps: int = 0  # those of the first probe and of all evaluations
    episode_length: float = 0.0  # the mean in the latest report or evaluation that had one
    simulator_steps: int = 0  # of a Python environment for any purpose, as of the last checkpoint
    best: float | None = None
    best_excess: float = 0.0  # how far the best evaluation lay beyond the limits
    samples: bool = False  # whether the last evaluation chose sampled play
    handled_steps: int = 0  # the reports and evaluations that were due up to this step have been done
    evidence: dict[str, Any] | None = None  # from all play since the profile was last revised

    def add(self, stats: Stats) -> None:
        """Take in a stack of iterations."""
        self.steps += int(stats.steps.sum())
        self.episodes += int(stats.episodes.sum())
        for names, rows in stats.sums.items():
            for name, pairs in zip(names, rows.swapaxes(0, 1), strict=True):
                # Added one by one, so that the total does not depend on where the loop was paused.
                self.sums[name] = np.vstack([self.sums.get(name, [0.0, 0.0]), pairs]).cumsum(0)[-1].tolist()
        if stats.evidence is not None:
            earlier = [Evidence.from_json(self.evidence)] if self.evidence else []
            iterations = itertools.starmap(Evidence, zip(*stats.evidence, strict=True))
            self.evidence = functools.reduce(Evidence.plus, [*earlier, *iterations]).to_json()

    def means(self) -> dict[str, float]:
        """The means since the last report. One with nothing behind it, as when no episode ended, is left out."""
        return {name: total / count for name, (total, count) in sorted(self.sums.items()) if count}

    def report(self) -> dict[str, float]:
        """A row of metrics, after which the means start afresh."""
        rate = (self.steps - self.reported_steps) / max(self.seconds - self.reported_seconds, 1e-9)
        means = self.means()
        self.episode_length = means.get("length", self.episode_length)
        self.sums, self.reported_steps, self.reported_seconds = {}, self.steps, self.seconds
        clock = {"seconds": round(self.seconds, 3), "steps_per_second": math.ceil(rate)}
        return {"steps": self.steps, "episodes": self.episodes} | clock | means
