"""Write docs/results.md and its pictures from results/seeds.csv."""

import csv
import math
import statistics
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from covey.studies.reports.formats import Table
from covey.studies.reports.statistics import Estimate, bootstrap

HERE = Path(__file__).parent / "results"
DOCS, ROWS = HERE.parents[1] / "docs", HERE / "seeds.csv"
TASKS = tomllib.loads((HERE / "tasks.toml").read_text("utf-8"))
FAMILIES = {
    "actor-critic": "Actor-critic",
    "value-factorisation": "Value factorisation",
    "stag-hunt-paper": "Weighted QMIX at its paper's learning speed",
    "maddpg": "MADDPG",
    "communication": "Communication",
    "mean-field": "Mean field",
    "outside": "Outside environments",
}
MOST_COLUMNS = 4  # of plots in a figure
INTRODUCTION = """# Results

`make reproduce` trains all of this as [studies](studies.md), and writes this page. It takes hours, and continues where
it was stopped. `make reproduce FAMILY=maddpg` runs one of the files in `benchmarks/results/`, where `seeds.csv` has
each run.

- **A score** is of a run's last policy on fresh episodes, played greedily unless it says otherwise. It is the return
  per agent, unless the task's line names another. The IQM and its interval are over seeds, [as in a
  report](reports.md).
- **Settings** are the task's preset, or the defaults where it has none. They were tuned on seeds from 100 up, and a
  family's page says where a seed below had been seen.
- **Seconds** are the median time to train, without compiling, on one core of a 2-core AMD EPYC virtual machine.
- **Curves** are of training episodes, which explore, and for self-play of evaluations. Legends count the seeds.
- **XuanCe's figures** are from its benchmark repository, after 10M steps on 5 seeds. They and the papers' come from
  other settings and budgets.
"""


class Row(NamedTuple):
    family: str
    task: str
    method: str
    seed: int
    steps: int
    seconds: int
    score: float
    curve: str  # at even steps, from the start to the end


def read_rows() -> list[Row]:
    _, *lines = csv.reader(ROWS.read_text("utf-8").splitlines())
    return [Row(*(kind(cell) for kind, cell in zip(Row.__annotations__.values(), line, strict=True))) for line in lines]


def keep(rows: list[Row]) -> None:
    merged = {row[:4]: row for row in (*read_rows(), *rows)}
    with ROWS.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([Row._fields, *sorted(merged.values())])


def grouped(family: str) -> dict[str, dict[str, list[Row]]]:
    """By task, and then by method, the best first."""
    tasks: dict[str, dict[str, list[Row]]] = {task: {} for task in TASKS}
    for row in read_rows():
        if row.family == family:
            tasks[row.task].setdefault(row.method, []).append(row)
    return {
        task: dict(sorted(methods.items(), key=lambda item: -summary(item[1]).value))
        for task, methods in tasks.items()
        if methods
    }


def summary(runs: list[Row]) -> Estimate:
    found = bootstrap([np.array([run.score for run in runs])])
    is_share = "metric" in TASKS[runs[0].task]
    return Estimate(*np.clip(found, 0, 1)) if is_share else found


def table(task: str, methods: dict[str, list[Row]]) -> str:
    published, rows = TASKS[task].get("published", {}), []
    for method, runs in methods.items():
        seconds = round(statistics.median(run.seconds for run in runs))
        by_seed = ", ".join(f"{run.score:.{3 + (abs(run.score) >= 10)}g}".replace("-", "−") for run in runs)
        budget = EngFormatter(sep="")(float(f"{runs[0].steps:.2g}"))
        rows.append([method, budget, seconds, summary(runs), by_seed, published.get(method, "")])
    columns = 6 if any(row[-1] for row in rows) else 5
    header = ["Method", "Steps", "Seconds", "IQM", "By seed, from 0", "Published"]
    return Table(header[:columns], [row[:columns] for row in rows]).as_markdown()


def curves(family: str) -> Figure:
    tasks = {task: methods for task, methods in grouped(family).items() if TASKS[task].get("drawn", True)}
    rows = math.ceil(len(tasks) / MOST_COLUMNS)
    columns = math.ceil(len(tasks) / rows)
    figure = Figure(figsize=(3.6 * columns, 3 * rows), layout="constrained")
    names = sorted({method for methods in tasks.values() for method in methods})
    for place, (task, methods) in enumerate(tasks.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        for method, runs in methods.items():
            line = bootstrap([np.array([run.curve.split() for run in runs], float)])
            steps = np.linspace(0, runs[0].steps, len(line.value))
            colour = f"C{names.index(method)}"
            axes.plot(steps, line.value, label=f"{method} ({len(runs)})", color=colour, linewidth=1.4)
            axes.fill_between(steps, line.low, line.high, color=colour, alpha=0.15, linewidth=0)
        every = np.array([value for runs in methods.values() for run in runs for value in run.curve.split()], float)
        every = every[np.isfinite(every)]
        margin = 0.05 * (np.ptp(every) or 1)
        axes.set_ylim(every.min() - margin, every.max() + margin)  # a band from few seeds can be far wider
        axes.set(title=task, xlabel="steps", ylabel=TASKS[task].get("metric", "return"))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize="x-small")
    return figure


def page() -> str:
    parts = [INTRODUCTION]
    for family, title in FAMILIES.items():
        parts.append(f"## {title}\n\n![{title}: learning curves](images/results-{family}.png)\n")
        for task, methods in grouped(family).items():
            about = f"{TASKS[task]['about']} Over {TASKS[task]['score']['episodes']:,} episodes."
            parts.append(f"**`{task}`.** {about}\n\n{table(task, methods)}")
    return "\n".join(parts)


def write_page() -> None:
    (DOCS / "results.md").write_text(page(), "utf-8")
    for family in FAMILIES:
        curves(family).savefig(DOCS / "images" / f"results-{family}.png", dpi=90)


if __name__ == "__main__":
    write_page()
