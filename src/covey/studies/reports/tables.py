"""What a report's tables hold."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from covey.config.environments.names import short_name
from covey.config.settings.sources import ARGUMENT, CONFIG, PRESET, TASK, ResolvedSetting
from covey.core.conversion import show_value
from covey.core.measures import Limit, reported_name
from covey.privacy.redaction import for_sharing
from covey.studies.final_scores import final_value, scenario_scores
from covey.studies.reports.formats import OverSeeds, Table
from covey.studies.reports.results import Result, Results, mean_by_seed
from covey.studies.reports.statistics import Estimate, Scores, bootstrap, is_clearly_better, probability_of_improvement

_MOST_FOR_ALL_PAIRS = 5
_MOST_COLUMNS = 4  # of methods, unless there are even more settings
_SOURCE_MARKS = {TASK: " (adapted)", PRESET: " (preset)", CONFIG: " (given)", ARGUMENT: " (given)"}


def final_table(results: Results) -> Table:
    rows: list[Any] = []
    best = set()
    for task, group in results.groups.items():
        ranked = results.ranked(task)
        kept = [method for method in ranked if not results.breaks_limits(task, method)]
        if kept and _leads_clearly({method: [results.merits(task, method)] for method in kept}):
            best.add(len(rows))
        for method in ranked:
            runs, scores = group[method], results.scores(task, method)
            seconds = sorted(run.seconds for run in runs)[len(runs) // 2]
            score = OverSeeds(*bootstrap([scores], results.bounds(task)), scores.tolist())
            rows.append(
                [
                    task,
                    method,
                    len(runs),
                    max(min(run.config["steps"], run.final["steps"]) for run in runs),
                    seconds,
                    score,
                ]
            )
    header = ["task", "method", "seeds", "steps", "seconds", f"IQM of {results.metric.name}"]
    return Table(header, rows, frozenset(best))


def tests_table(results: Results) -> Table | None:
    rows: list[Any] = []
    for task, group in results.groups.items():
        for label in dict.fromkeys(label for run in results.tasks[task] for label in run.final.get("tests", ())):
            for method in results.ranked(task):
                if runs := [run for run in group[method] if label in run.final.get("tests", ())]:
                    values = [final_value(scenario_scores(run.final)[label], results.metric.name) for run in runs]
                    rows.append([task, label, method, _over_seeds(runs, values)])
    return Table(["task", "scenario", "method", f"IQM of {results.metric.name}"], rows) if rows else None


def baseline_table(results: Results) -> Table | None:
    """A row for each run and scenario, since the interval is over that run's episodes."""
    rows: list[Any] = []
    for run in results.runs:
        for label, own in scenario_scores(run.final).items():
            if "baseline" in own:
                pair = [
                    final_value(each, results.metric.name) for each in (own, own["baseline"] | {"side": own["side"]})
                ]
                gaps, name = own["differences"], results.metric.name
                gap = gaps.get(f"return/{own['side']}" if name == "return" else name) or gaps.get(
                    reported_name(name, gaps)
                )
                low, high = (math.nan if x is None else x for x in (gap or {"ci95": (None, None)})["ci95"])
                baseline = short_name(run.config["baseline"])
                rows.append(
                    [
                        run.task,
                        label or "as in training",
                        run.method,
                        run.seed,
                        baseline,
                        *pair,
                        Estimate(pair[0] - pair[1], low, high),
                    ]
                )
    header = ["task", "scenario", "method", "seed", "baseline", "policy's score", "baseline's score", "difference"]
    return Table(header, rows) if rows else None


def limits_table(results: Results) -> Table | None:
    rows: list[Any] = []
    for task, group in results.groups.items():
        for method, runs in group.items():
            for limit in map(Limit.parse, runs[0].config.get("limit", ())):
                values = [final_value(run.final, limit.name) for run in runs]
                kept = f"{sum(not limit.excess(value) for value in values)} of {len(runs)}"
                rows.append([task, method, limit.name, limit.bound, kept, _over_seeds(runs, values)])
    return Table(["task", "method", "measure", "limit", "runs that keep it", "IQM"], rows) if rows else None


def _over_seeds(runs: Sequence[Result], values: Sequence[float]) -> OverSeeds:
    by_seed = mean_by_seed(runs, values)
    return OverSeeds(*bootstrap([by_seed]), by_seed.tolist())


def overall_table(results: Results) -> Table | None:
    if len(results.groups) < 2 or len(results.normalised) < 2:
        return None
    rows: list[Any] = [[method, sum(map(len, tasks)), bootstrap(tasks)] for method, tasks in results.normalised.items()]
    rows.sort(key=lambda row: -row[2].value)
    has_leader = _leads_clearly({method: results.normalised[method] for method, *_ in rows})
    return Table(["method", "runs", "IQM of normalised score"], rows, frozenset([0] if has_leader else []))


def improvement_table(results: Results) -> Table | None:
    """Every pair, on the tasks that both ran; or with many methods, the one that wins most against each other."""
    chances, groups = {}, {task: group for task, group in results.groups.items() if results.sign(task)}
    for pair in itertools.permutations(results.methods, 2):
        if tasks := [task for task, group in groups.items() if set(pair) <= group.keys()]:
            scores = ([results.merits(task, method) for task in tasks] for method in pair)
            chances[pair] = len(tasks), probability_of_improvement(*scores)
    leads = dict.fromkeys(results.methods, 0.0)
    for (method, _), (_, chance) in chances.items():
        leads[method] += chance.value - 0.5
    ranked = sorted(leads, key=lambda method: -leads[method])
    pairs = [p for p in itertools.combinations(ranked, 2) if len(ranked) <= _MOST_FOR_ALL_PAIRS or p[0] == ranked[0]]
    rows = [[*pair, *chances[pair]] for pair in pairs if pair in chances]
    return Table(["method", "against", "tasks", "probability of improvement"], rows) if rows else None


def _leads_clearly(ranked: Mapping[str, Scores]) -> bool:
    """Whether the seeds show that the first method is better than each of the others."""
    first, *others = ranked.values()
    return bool(others) and all(is_clearly_better(first, other) for other in others)


def settings_table(results: Results, task: str) -> Table | None:
    """The settings in which a task's methods differ.

    One that only some methods have counts if a user gave it, or if a method adds it to those of another, as a variant
    does. Methods of two families would otherwise fill the table.
    """
    firsts = {method: results.groups[task][method][0] for method in results.ranked(task)}
    methods = {method: run.settings_by_name() for method, run in firsts.items() if not run.is_fixed}
    pairs = itertools.permutations([own.keys() for own in methods.values()], 2)
    added = {name for fewer, more in pairs if fewer < more for name in more - fewer}
    rows = []
    for name in dict.fromkeys(name for own in methods.values() for name in own):
        having = [own[name] for own in methods.values() if name in own]
        differs = len({frozenset(show_value(setting.value) for setting in teams) for teams in having}) > 1
        is_given = any(setting.is_given for teams in having for setting in teams)
        if differs or name in added or (is_given and len(having) < len(methods)):
            rows.append([name, *(_with_source(own.get(name, ())) for own in methods.values())])
    if not rows:
        return None
    if len(methods) <= max(len(rows), _MOST_COLUMNS):
        return Table(["setting", *methods], rows)
    names, *values = zip(*rows, strict=True)
    return Table(["method", *names], [[method, *own] for method, own in zip(methods, values, strict=True)])


def _with_source(teams: Sequence[ResolvedSetting]) -> str:
    """A setting's value for each team that has it."""
    texts = ((for_sharing(show_value(each.value)) or "none") + _SOURCE_MARKS.get(each.source, "") for each in teams)
    return " / ".join(dict.fromkeys(texts)) or "–"


def runs_table(results: Results) -> Table:
    rows = [
        [run.task, run.method, run.seed, run.final["steps"], run.seconds, run.final["episodes"], run.score]
        for run in results.runs
    ]
    return Table(["task", "method", "seed", "steps", "seconds", "episodes", results.metric.name], rows)
