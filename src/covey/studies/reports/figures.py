"""A report's figures."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from covey.studies.reports.formats import one_line
from covey.studies.reports.results import Result, Results, curve_key
from covey.studies.reports.statistics import Estimate, bootstrap, iqm, profile

MOST_CURVES = 10
_COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#222222",
    "#8c564b",
    "#7f3fbf",
    "#9a9a00",
)
_FEWEST_EVALUATIONS, _POINTS = 5, 60
FEWEST_FOR_BAND = 5  # with fewer seeds, an interval is so wide that it flattens the curves
_LABEL_WIDTH = 44


def curves(results: Results, task: str) -> Figure:
    """Learning curves against steps and time: of evaluations if there are enough, or else of training episodes."""
    group, metric = results.groups[task], results.metric
    runs = [run for own in group.values() for run in own]
    evaluated = any(run.config.get("self_play") for run in runs) or all(
        len(_curve(run, metric, "eval/", "steps")) >= _FEWEST_EVALUATIONS for run in runs
    )
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    styles = _styles(results, {method: iqm(results.scores(task, method)) for method in group})
    for axes, clock in zip(panels, ("steps", "seconds"), strict=True):
        for method, style in styles.items():
            if lines := [
                c for run in group[method] if len(c := _curve(run, metric, ("eval/" if evaluated else ""), clock))
            ]:
                start, end = max(line[0, 0] for line in lines), min(line[-1, 0] for line in lines)
                x = np.linspace(min(start, end), end, _POINTS if start < end else 1)
                seeds = np.array([np.interp(x, *line.T) for line in lines])
                if len(seeds) >= FEWEST_FOR_BAND:
                    _draw(axes, x, bootstrap([seeds]), style)
                else:
                    _draw_seeds(axes, x, seeds, style)
        axes.set_xlabel({"steps": "environment steps", "seconds": "seconds of training"}[clock])
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[0].set_ylabel(f"{one_line(metric)} in {'evaluation' if evaluated else 'training'}", parse_math=False)
    return _finished(figure, styles)


def profiles(results: Results) -> Figure | None:
    """Performance profiles: on one task in its own units, and on several in normalised ones."""
    if len(results.normalised) < 2:
        return None
    task, *others = results.groups
    scores = results.normalised if others else {m: [results.scores(task, m)] for m in results.normalised}
    every = np.concatenate([runs for tasks in scores.values() for runs in tasks])
    margin = 0.03 * (np.ptp(every) or 1)
    thresholds = np.linspace(every.min() - margin, every.max() + margin, 200)
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    axes, styles = figure.subplots(), _styles(results, {m: iqm(np.concatenate(tasks)) for m, tasks in scores.items()})
    for method, style in styles.items():
        shares = profile(scores[method], thresholds)
        has_band = sum(map(len, scores[method])) >= FEWEST_FOR_BAND
        _draw(axes, thresholds, shares if has_band else Estimate(shares.value, math.nan, math.nan), style)
    axes.set_xlabel("normalised score" if others else one_line(results.metric), parse_math=False)
    axes.set_ylabel("share of runs above it")
    return _finished(figure, styles)


def _curve(run: Result, metric: str, prefix: str, clock: str) -> Any:
    key = curve_key(run.rows, metric, run.final["side"], prefix)
    return np.array([(row[clock], row[key]) for row in run.rows if key in row and clock in row])


def _styles(results: Results, scores: dict[str, float]) -> dict[str, dict[str, Any]]:
    """Each method's line style, the best first. It is the same in every figure, and grey beyond the tenth."""
    ranked = sorted(scores, key=lambda method: -scores[method])
    palette: Sequence[str] = results.methods if len(results.methods) <= MOST_CURVES else ranked[:MOST_CURVES]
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


def _draw_seeds(axes: Any, x: Any, seeds: Any, style: dict[str, Any]) -> None:
    """Each seed as a thin line, around their IQM."""
    if len(seeds) > 1 and "zorder" not in style:
        axes.plot(x, seeds.T, marker="." if len(x) == 1 else None, color=style["color"], linewidth=0.6, alpha=0.5)
    _draw(axes, x, Estimate(iqm(seeds), math.nan, math.nan), style)


def _finished(figure: Figure, styles: dict[str, dict[str, Any]]) -> Figure:
    from matplotlib.lines import Line2D

    named = [(textwrap.fill(one_line(method), _LABEL_WIDTH), style) for method, style in styles.items()]
    if (rest := len(named) - MOST_CURVES) > 0:
        named[MOST_CURVES:] = [(f"{rest} more", named[-1][1])]
    handles = [Line2D([], [], **style) for _, style in named]
    legend = figure.legend(handles, [" "] * len(named), loc="outside right upper", frameon=False, fontsize="small")
    for text, (label, _) in zip(legend.get_texts(), named, strict=True):  # a leading _ would hide it, and $ is math
        text.set(text=label, parse_math=False)
    return figure
