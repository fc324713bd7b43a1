"""The runs of a report, grouped by task and method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from covey.errors import first_few
from covey.privacy.redaction import for_sharing
from covey.studies.final_scores import final_value, is_comparable
from covey.studies.labels import Labelled, idle_ablations
from covey.studies.reports.statistics import FEWEST_SEEDS, iqm
from covey.training.metric_choice import MetricChoice

# Points [n, 2], by the episodes ("training" or "evaluation") and the clock ("steps" or "seconds").
Curves: TypeAlias = dict[tuple[str, str], NDArray[np.float64]]
_UNEQUAL = 1.05  # a ratio of budgets
_SHARES = ("wins", "draws", "losses", "won")


@dataclass(kw_only=True)
class Result(Labelled):
    """One run."""

    path: Path
    final: dict[str, Any]
    seconds: float
    curves: Curves

    @property
    def seed(self) -> int:
        return int(self.config["seed"])


@dataclass(frozen=True)
class Results:
    runs: list[Result]
    metric: MetricChoice
    left_out: list[str]  # notes on runs that could not be used as they are

    @cached_property
    def groups(self) -> dict[str, dict[str, list[Result]]]:
        """The runs, by task and then by method."""
        groups: dict[str, dict[str, list[Result]]] = {}
        for run in self.runs:
            groups.setdefault(run.task, {}).setdefault(run.method, []).append(run)
        return groups

    @cached_property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(run.method for run in self.runs))

    def value(self, run: Result) -> float:
        return final_value(run.final, self.metric.name)

    def scores(self, task: str, method: str) -> NDArray[np.float64]:
        """One for each seed."""
        runs = self.groups[task][method]
        return mean_by_seed(runs, [self.value(run) for run in runs])

    def sign(self, task: str) -> int:
        """1 if a higher score is better on this task, −1 if a lower one is, and 0 if its methods cannot be ranked."""
        return self.metric.sign * all(is_comparable(run.final) for run in self._runs_on(task))

    def merits(self, task: str, method: str) -> NDArray[np.float64]:
        """The scores, turned so that higher is better. They are all 0 if the task's methods cannot be ranked."""
        return self.sign(task) * self.scores(task, method)

    def ranked(self, task: str) -> list[str]:
        """The task's methods, from the highest IQM of their merits down, and otherwise in the order of their names."""
        return sorted(self.groups[task], key=lambda method: -iqm(self.merits(task, method)))

    def bounds(self, task: str) -> tuple[float, float] | None:
        """0 and 1, if the score is the share of the episodes in which something happened."""
        runs, name = self._runs_on(task), self.metric.name
        values = [self.value(run) for run in runs]
        # A return that is the same in every episode of every run may have any scale.
        may_be_share = len(set(values)) > 1 if name.partition("/")[0] == "return" else any(values)
        is_share = name in _SHARES or (may_be_share and all(name in run.final.get("shares", ()) for run in runs))
        return (0, 1) if (is_share and 0 <= min(values) <= max(values) <= 1) or set(values) == {0, 1} else None

    def _runs_on(self, task: str) -> list[Result]:
        return [run for runs in self.groups[task].values() for run in runs]

    @cached_property
    def normalised(self) -> dict[str, list[NDArray[np.float64]]]:
        """For the methods that ran every task: on each, 0 is the worst run of all and 1 the best."""
        if not all(map(self.sign, self.groups)):
            return {}
        complete: dict[str, list[Any]] = {m: [] for m in self.methods if all(m in g for g in self.groups.values())}
        for task, group in self.groups.items():
            every = np.concatenate([self.merits(task, method) for method in group])
            for method, scaled in complete.items():
                scaled.append((self.merits(task, method) - every.min()) / (np.ptp(every) or 1))
        return complete

    @cached_property
    def warnings(self) -> list[str]:
        cells = {(task, method): runs for task, group in self.groups.items() for method, runs in group.items()}
        found = [*self.left_out, *idle_ablations(self.runs)]
        if not self.metric.sign:
            found.append(f"The methods are not ranked, since {self.metric.name} has no direction. {self.metric.advice}")
        elif unranked := [task for task in self.groups if not self.sign(task)]:
            found.append(f"Not ranked, since the runs played no common opponent: {first_few(unranked)}.")
        if few := [cell for cell in cells if len(self.scores(*cell)) < FEWEST_SEEDS]:
            found.append(
                f"Too few seeds: {len(few)} of {len(cells)} results rest on fewer than {FEWEST_SEEDS}, so they have no "
                "interval. Add seeds before you conclude."
            )
        for task, group in self.groups.items():
            budgets = sorted((run.config["steps"], run.method) for runs in group.values() for run in runs)
            if budgets[-1][0] > _UNEQUAL * budgets[0][0]:
                ends = (f"{method} had {steps:,} steps" for steps, method in (budgets[0], budgets[-1]))
                found.append(f"Unequal budgets on {task}: {' and '.join(ends)}. Compare them by their curves.")
        if twice := [f"{m} on {t}" for (t, m), runs in cells.items() if len({run.seed for run in runs}) < len(runs)]:
            found.append(f"A seed comes twice in {first_few(twice)}. Its runs count as one, with their mean score.")
        if partial := [m for m in self.methods if any(m not in group for group in self.groups.values())]:
            found.append(f"Not on every task, and so left out of the figures over all tasks: {first_few(partial)}.")
        if len(self.groups) > 1 and any(len(set(map(len, tasks))) > 1 for tasks in self.normalised.values()):
            found.append("Tasks have unequal numbers of seeds, and weigh unequally in the IQM over all tasks.")
        return list(map(for_sharing, found))


def mean_by_seed(runs: Sequence[Result], values: Any) -> NDArray[np.float64]:
    """Runs with the same seed are not independent, so their values are averaged into one."""
    seeds = np.array([run.seed for run in runs])
    return np.array([np.asarray(values)[seeds == seed].mean(0) for seed in np.unique(seeds)])


def curve_key(rows: Sequence[Mapping[str, float]], metric: str, side: str, prefix: str = "eval/") -> str:
    """`final_value`'s counterpart in metrics.jsonl."""
    if metric.startswith("return/"):
        side = metric.removeprefix("return/")
    elif metric != "return":
        return f"{prefix}info/{metric.replace('/policy', '/learner')}"
    return own if any((own := f"{prefix}return/{side}") in row for row in rows) else f"{prefix}return"
