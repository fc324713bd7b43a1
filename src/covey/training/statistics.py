"""The run's bookkeeping on the host. It is saved with every checkpoint."""

import functools
import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from covey.envs.profile.evidence import Evidence
from covey.training.iteration import Stats


@dataclass
class RunStatistics:
    steps: int = 0
    episodes: int = 0
    seconds: float = 0.0
    sums: dict[str, list[float]] = field(default_factory=dict)  # [sum, count] since the last report
    reported_steps: int = 0
    reported_seconds: float = 0.0
    evaluated_steps: int = 0
    evaluation_cost: int = 0  # the steps that the last evaluation played
    best: float | None = None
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

    def report(self) -> dict[str, float]:
        """The means since the last report. One with nothing behind it, as when no episode ended, is left out."""
        rate = (self.steps - self.reported_steps) / max(self.seconds - self.reported_seconds, 1e-9)
        means = {name: total / count for name, (total, count) in sorted(self.sums.items()) if count}
        self.sums, self.reported_steps, self.reported_seconds = {}, self.steps, self.seconds
        clock = {"seconds": round(self.seconds, 3), "steps_per_second": math.ceil(rate)}
        return {"steps": self.steps, "episodes": self.episodes} | clock | means
