"""A run's learning curve, and an arena's heat map."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from covey.storage.files import replacing


def draw_curve(path: Path, rows: Sequence[Mapping[str, float]], title: str, baselines: Mapping[str, float]) -> None:
    """Returns against steps, with a panel for each side. `baselines` has random play's return by side."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(6.4, 0.8 + 3 * len(baselines)), layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = figure.subplots(len(baselines), sharex=True, squeeze=False)[:, 0]
    for axes, (side, baseline) in zip(panels, baselines.items(), strict=True):
        key = "return" if len(baselines) == 1 else f"return/{side}"
        for name, label, style in ((key, "training, with exploration", "-"), (f"eval/{key}", "evaluation", "o-")):
            points = np.array([(row["steps"], row[name]) for row in rows if name in row]).reshape(-1, 2)
            axes.plot(*points.T, style, label=label, markersize=3, linewidth=1.2)
        axes.axhline(baseline, color="grey", linestyle="--", linewidth=1, label="random play")
        axes.set_ylabel("return per agent" + (f" ({side})" if len(baselines) > 1 else ""), parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].legend(frameon=False)
    panels[-1].set_xlabel("environment steps")
    panels[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130)


def draw_heat_map(path: Path, names: Sequence[str], shares: NDArray[np.float64]) -> None:
    """The share of the points that each row's player took from each column's."""
    from matplotlib.figure import Figure

    count = len(names)
    figure = Figure(figsize=(3.5 + 0.7 * count, 1.6 + 0.6 * count), layout="constrained")
    axes = figure.subplots()
    axes.imshow(np.where(np.eye(count, dtype=bool), np.nan, shares), cmap="RdBu", vmin=-0.25, vmax=1.25)
    for row, column in itertools.permutations(range(count), 2):
        axes.text(column, row, f"{shares[row, column]:.0%}", ha="center", va="center")
    ranks = [str(rank + 1) for rank in range(count)]
    axes.set_xticks(range(count), ranks)
    axes.set_yticks(
        range(count), [f"{name}  {rank}" for name, rank in zip(names, ranks, strict=True)], parse_math=False
    )
    axes.set(title="Share of points, a draw counting half", xlabel="against")
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130, bbox_inches="tight")
