"""What a report's tables hold."""

import itertools
from typing import Any

from covey.studies.reports.formats import Table
from covey.studies.reports.results import Results
from covey.studies.reports.statistics import bootstrap, probability_of_improvement

_MOST_FOR_ALL_PAIRS = 5


def final_table(results: Results) -> Table:
    rows = []
    for task, group in results.groups.items():
        found = {method: bootstrap([results.scores(task, method)]) for method in group}
        for method in sorted(group, key=lambda method: -found[method].value):
            runs = group[method]
            seconds = sorted(run.seconds for run in runs)[len(runs) // 2]
            rows.append([task, method, len(runs), max(run.config["steps"] for run in runs), seconds, found[method]])
    return Table(
        ["task", "method", "seeds", "steps", "seconds", f"IQM of {results.metric}"],
        rows,
        _best_rows(rows, by_task=True),
    )


def overall_table(results: Results) -> Table | None:
    if len(results.groups) < 2 or len(results.normalised) < 2:
        return None
    rows: list[Any] = [[method, sum(map(len, tasks)), bootstrap(tasks)] for method, tasks in results.normalised.items()]
    rows.sort(key=lambda row: -row[2].value)
    return Table(["method", "runs", "IQM of normalised score"], rows, _best_rows(rows, by_task=False))


def improvement_table(results: Results) -> Table | None:
    """Every pair, on the tasks that both ran; or with many methods, the one that wins most against each other."""
    chances = {}
    for pair in itertools.permutations(results.methods, 2):
        if tasks := [task for task, group in results.groups.items() if set(pair) <= group.keys()]:
            scores = ([results.scores(task, method) for task in tasks] for method in pair)
            chances[pair] = len(tasks), probability_of_improvement(*scores)
    ranked = sorted(results.methods, key=lambda m: -sum(p.value - 0.5 for (a, _), (_, p) in chances.items() if a == m))
    pairs = [p for p in itertools.combinations(ranked, 2) if len(ranked) <= _MOST_FOR_ALL_PAIRS or p[0] == ranked[0]]
    rows = [[*pair, *chances[pair]] for pair in pairs if pair in chances]
    return Table(["method", "against", "tasks", "probability of improvement"], rows) if rows else None


def _best_rows(rows: list[Any], by_task: bool) -> frozenset[int]:
    """Those whose last column is the highest, of all or of their task's, where there is more than one to compare."""
    best = set()
    for _, group in itertools.groupby(enumerate(rows), lambda pair: pair[1][0] if by_task else None):
        values = {number: row[-1].value for number, row in group}
        best |= {number for number, value in values.items() if len(values) > 1 and value == max(values.values())}
    return frozenset(best)


def runs_table(results: Results) -> Table:
    rows = [
        [run.task, run.method, run.seed, run.final["steps"], run.seconds, run.final["episodes"], value]
        for run, value in zip(results.runs, map(results.value, results.runs), strict=True)
    ]
    return Table(["task", "method", "seed", "steps", "seconds", "episodes", results.metric], rows)
