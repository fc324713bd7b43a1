"""A report's figures."""

import textwrap
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from covey.config.environments.names import short_name
from covey.studies.final_scores import final_value
from covey.studies.reports.formats import one_line
from covey.studies.reports.results import Results, mean_by_seed
from covey.studies.reports.statistics import FEWEST_SEEDS, Estimate, bootstrap, iqm, profile

MOST_CURVES = 10
_OKABE_ITO = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
_COLOURS = (*_OKABE_ITO, "#8c564b", "#7f3fbf", "#9a9a00")
_FEWEST_EVALUATIONS, _POINTS = 5, 60
_WIDE = 7  # inches
_LABEL_WIDTH = 44
_THIN = {"linewidth": 0.6, "alpha": 0.5}


Size: TypeAlias = tuple[float, float]  # in inches


def kinds_of_episodes(results: Results, task: str) -> list[str]:
    """Evaluation and training, as far as they have curves. Evaluation comes first if it has enough points."""
    runs = [run for run in results.tasks[task] if not run.is_fixed]
    evaluated = any(run.config.get("self_play") for run in runs) or all(
        len(run.curves["evaluation", "steps"]) >= _FEWEST_EVALUATIONS for run in runs
    )
    first, second = ("evaluation", "training") if evaluated else ("training", "evaluation")
    return [first, second] if any(len(run.curves[second, "steps"]) for run in runs) else [first]


def curves(results: Results, task: str, episodes: str, size: Size) -> Figure:
    """Curves against steps and, in a wide figure, time. `episodes` is a kind of them, or a logged metric."""
    group, is_score = results.groups[task], episodes in ("evaluation", "training")
    figure, clocks = Figure(figsize=size, layout="constrained"), ("steps", "seconds")[: 1 + (size[0] >= _WIDE)]
    panels = figure.subplots(1, len(clocks), sharey=True, squeeze=False)[0]
    styles = _styles(results, results.ranked(task))
    levels: dict[str, dict[str, Any]] = {}
    for axes, clock in zip(panels, clocks, strict=True):
        for label, (level, style) in _levels(results, task, styles).items() if is_score else ():
            axes.axhline(level, **style)
            levels[label] = style
        for method, style in styles.items():
            if drawn := [run for run in group[method] if len(run.curves[episodes, clock])]:
                lines = [run.curves[episodes, clock] for run in drawn]
                start, end = max(line[0, 0] for line in lines), min(line[-1, 0] for line in lines)
                x = np.linspace(min(start, end), end, _POINTS if start < end else 1)
                seeds = mean_by_seed(drawn, [np.interp(x, *line.T) for line in lines])
                if 1 < len(seeds) < FEWEST_SEEDS and "zorder" not in style:  # each seed, in place of an interval
                    axes.plot(x, seeds.T, marker="." if len(x) == 1 else None, **style | _THIN)
                _draw(axes, x, bootstrap([seeds]), style)
        axes.set_xlabel({"steps": "environment steps", "seconds": "seconds of training"}[clock])
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[0].set_ylabel(one_line(f"{results.metric.name} in {episodes}" if is_score else episodes), parse_math=False)
    return _finished(
        figure, {method: style for method, style in styles.items() if not group[method][0].is_fixed} | levels
    )


def _levels(results: Results, task: str, styles: dict[str, dict[str, Any]]) -> dict[str, tuple[float, dict[str, Any]]]:
    """The scores of the rows that do not learn, and of the runs' baselines."""
    fixed = {method: style for method, style in styles.items() if results.groups[task][method][0].is_fixed}
    levels = {m: (float(iqm(results.scores(task, m))), style | {"linestyle": "--"}) for m, style in fixed.items()}
    baselines: dict[str, list[float]] = {}
    for run in results.tasks[task]:
        if score := run.final.get("baseline"):
            value = final_value(score | {"side": run.final["side"]}, results.metric.name)
            baselines.setdefault(f"baseline {short_name(run.config['baseline'])}", []).append(value)
    grey = {"color": "#555555", "linewidth": 1.2, "linestyle": ":"}
    return levels | {label: (float(np.mean(values)), grey) for label, values in baselines.items()}


def profiles(results: Results, size: Size) -> Figure | None:
    """Performance profiles: on one task in its own units, and on several in normalised ones."""
    if len(results.normalised) < 2:
        return None
    task, *others = results.groups
    scores = results.normalised if others else {m: [results.merits(task, m)] for m in results.normalised}
    sign = 1 if others else results.sign(task)
    every = np.concatenate([runs for tasks in scores.values() for runs in tasks])
    margin = 0.03 * (np.ptp(every) or 1)
    thresholds = np.linspace(every.min() - margin, every.max() + margin, 200)
    figure = Figure(figsize=size, layout="constrained")
    axes, styles = figure.subplots(), _styles(results, sorted(scores, key=lambda m: -iqm(np.concatenate(scores[m]))))
    for method, style in styles.items():
        _draw(axes, sign * thresholds, profile(scores[method], thresholds), style)
    axes.set_xlabel("normalised score" if others else one_line(results.metric.name), parse_math=False)
    axes.set_ylabel(f"share of runs {'above' if sign > 0 else 'below'} it")
    return _finished(figure, styles)


def _styles(results: Results, ranked: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Each method's line style, in the same order. It is the same in every figure, and grey beyond the tenth."""
    palette = results.methods if len(results.methods) <= MOST_CURVES else ranked[:MOST_CURVES]
    return {
        method: {"color": _COLOURS[palette.index(method)], "linewidth": 1.6}
        if method in palette
        else {"color": "#c8c8c8", "linewidth": 0.8, "zorder": 0}
        for method in ranked
    }


def _draw(axes: Any, x: Any, estimate: Estimate, style: dict[str, Any]) -> None:
    axes.plot(x, estimate.value, marker="o" if len(x) == 1 else None, **style)
    if "zorder" not in style:
        axes.fill_between(x, estimate.low, estimate.high, color=style["color"], alpha=0.14, linewidth=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _finished(figure: Figure, styles: dict[str, dict[str, Any]]) -> Figure:
    named = [(textwrap.fill(one_line(method), _LABEL_WIDTH), style) for method, style in styles.items()]
    if (rest := len(named) - MOST_CURVES) > 0:
        named[MOST_CURVES:] = [(f"{rest} more", named[-1][1])]
    handles = [Line2D([], [], **style) for _, style in named]
    is_wide = figure.get_figwidth() >= _WIDE
    place: dict[str, Any] = {"loc": "outside right upper"} if is_wide else {"loc": "outside lower center", "ncols": 2}
    legend = figure.legend(handles, [" "] * len(named), **place, frameon=False, fontsize="small")
    for text, (label, _) in zip(legend.get_texts(), named, strict=True):  # a leading _ would hide it, and $ is math
        text.set(text=label, parse_math=False)
    return figure
