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
from covey.studies.reports.statistics import FEWEST_SEEDS, Estimate, bootstrap

HERE = Path(__file__).parent / "results"
DOCS, ROWS = HERE.parents[1] / "docs", HERE / "seeds.csv"
TASKS = tomllib.loads((HERE / "tasks.toml").read_text("utf-8"))
FAMILIES = {
    "benchmarks": "Benchmarks",
    "exploration": "Exploration on a hard map",
    "actor-critic": "Actor-critic",
    "value-factorisation": "Value factorisation",
    "stag-hunt-paper": "Weighted QMIX at its paper's learning speed",
    "maddpg": "MADDPG",
    "communication": "Communication",
    "mean-field": "Mean field",
    "games": "Board games",
    "large-teams": "Teams of ten",
    "outside": "Outside environments",
}
MOST_COLUMNS = 4  # of plots in a figure
INTRODUCTION = """# Results

This page reports how well Covey's algorithms learn. It begins with the field's benchmarks under default settings, and
then has a section for each family of algorithms.

`make reproduce` trains everything here as [studies](studies.md), and writes this page. That takes many hours on two
cores, and continues where it was stopped. Each section is one study file in `benchmarks/results/`, which you can also
run alone, as in `make reproduce FAMILY=benchmarks`. In that folder, `seeds.csv` has a row for every run.

- **Scores** are those of each run's last policy, on fresh episodes. The policy plays greedily or samples its actions,
  [as the run chose](usage.md#greedy-or-sampled-play). A score is the return per agent, unless the text says otherwise.
- **The interquartile mean (IQM)** is computed over seeds, [as in a report](statistics.md#many-seeds). It has an
  interval only if there are five seeds or more. Most rows have three, and the costliest have one, so read their seeds,
  and do not take the order of close rows for a ranking.
- **Settings** are those of the task's preset, or the defaults if the task has none. They were tuned on seeds from 100
  up.
  [Some lower seeds](experiments.md#seeds-that-were-not-held-out) influenced a preset.
- **Budgets** are equal within each table of methods.
- **Seconds** are the median time to train, without compiling, on one core of a 2-core virtual machine with an AMD EPYC
  or an Intel Xeon. The speed of these machines varies by up to 2×.
- **A seed** repeats its score only [on the same kind of machine](resuming.md#when-resuming-is-exact). On another
  processor, expect the same range of scores, but not the same score for each seed.
- **Curves** show training episodes, which include exploration. For self-play they show evaluations. The legends give
  the number of seeds. Five or more have an interval as a band, and fewer are each drawn as a thin line.
- **Published figures** come from other settings and budgets. XuanCe's are from its benchmark repository, after 10M
  steps on 5 seeds.
"""
BENCHMARKS = """These runs use the default settings, and no option but the budget. Only Overcooked has a preset. SMAX
and `spread` have entities, so MAPPO uses the set network there. Its defaults were chosen on these tasks but for `3s5z`,
with seeds from 100 up. The MLP's defaults were chosen on five tasks, of which this table has `spread`, `smacv2_5_units`
and `coord_ring`. Runs on most of the other tasks were also seen before that choice was final. They used other seeds,
except for seed 0 on `10x10-3p-3f` and the warehouse.

- In SMAX, the score is the share of games won. The published figures are read from plots of Mava's recurrent MAPPO
  after 10M steps, and SMAX has changed since they were made.
- In Overcooked, the score leaves out the shaped reward. The published figures are from a rerun of JaxMARL's IPPO for 5M
  steps. [The preset](actor-critic.md#exploration-and-the-horizon) was tried on all five layouts, with other seeds.
- MAPPO's [initial noise in long episodes](actor-critic.md) was chosen on HalfCheetah, with other seeds.
- In lbforaging, the score is the share of the food that is collected. The published figures are from a rerun of
  EPyMARL's MAPPO for 20M steps. Each of Covey's agents learns from its own reward, and the critic
  [reads the time](actor-critic.md#deadlines).
- The warehouse is the task of Jumanji's that Mava calls tiny-4ag. The published figure is for Mava's feed-forward MAPPO
  after 20M steps.
- For MaMuJoCo, the published figures use an older simulator and other observations, so none is given.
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
    return bootstrap([np.array([run.score for run in runs])], (0, 1) if "metric" in TASKS[runs[0].task] else None)


def shown(score: float) -> str:
    return f"{score:,.{0 if abs(score) >= 100 else 2 if abs(score) >= 2 else 3}f}".replace("-", "−")


def budget_of(runs: list[Row]) -> str:
    return EngFormatter(sep="")(float(f"{runs[0].steps:.2g}"))


def seconds_of(runs: list[Row]) -> int:
    return round(statistics.median(run.seconds for run in runs))


def by_seed(runs: list[Row]) -> str:
    return "; ".join(shown(run.score) for run in runs)


def methods_table(task: str, methods: dict[str, list[Row]]) -> str:
    published = TASKS[task].get("published", {})
    rows = [
        [method, budget_of(runs), seconds_of(runs), summary(runs), by_seed(runs), published.get(method, "")]
        for method, runs in methods.items()
    ]
    columns = 6 if any(row[-1] for row in rows) else 5
    header = ["Method", "Steps", "Seconds", "IQM", "By seed, from 0", "Published"]
    return Table(header[:columns], [row[:columns] for row in rows]).as_markdown()


def benchmarks_table() -> str:
    rows = []
    for task, methods in grouped("benchmarks").items():
        for method, runs in methods.items():
            mean, published = statistics.mean(run.score for run in runs), TASKS[task].get("published", {})
            measured = [budget_of(runs), seconds_of(runs), shown(mean), by_seed(runs)]
            rows.append([title_of(task), method, *measured, published.get(method, "")])
    header = ["Task", "Method", "Steps", "Seconds", "Mean", "By seed, from 0", "Published"]
    return Table(header, rows).as_markdown()


def title_of(task: str) -> str:
    return TASKS[task].get("title", task)


def curves(family: str) -> Figure:
    tasks = {task: methods for task, methods in grouped(family).items() if TASKS[task].get("drawn", True)}
    rows = math.ceil(len(tasks) / MOST_COLUMNS)
    columns = math.ceil(len(tasks) / rows)
    legend_height = 0.15 * max(len(methods) for methods in tasks.values())
    figure = Figure(figsize=(3.6 * columns, (2.8 + legend_height) * rows), layout="constrained")
    names = sorted({method for methods in tasks.values() for method in methods})
    for place, (task, methods) in enumerate(tasks.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        for method, runs in methods.items():
            seeds = np.array([run.curve.split() for run in runs], float)
            line = bootstrap([seeds])
            steps = np.linspace(0, runs[0].steps, len(line.value))
            colour = f"C{names.index(method)}"
            axes.plot(steps, line.value, label=f"{method} ({len(runs)})", color=colour, linewidth=1.4)
            if len(runs) >= FEWEST_SEEDS:
                axes.fill_between(steps, line.low, line.high, color=colour, alpha=0.15, linewidth=0)
            else:
                axes.plot(steps, seeds.T, color=colour, alpha=0.4, linewidth=0.5)
        axes.set(title=title_of(task), xlabel="steps", ylabel=TASKS[task].get("metric", "return"))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize="x-small", loc="upper left", bbox_to_anchor=(-0.1, -0.22))
    return figure


def page() -> str:
    parts = [INTRODUCTION]
    for family, title in FAMILIES.items():
        parts.append(f"## {title}\n\n![{title}: learning curves](images/results-{family}.png)\n")
        if family == "benchmarks":
            parts += [BENCHMARKS, benchmarks_table()]
        else:
            for task, methods in grouped(family).items():
                about = f"{TASKS[task]['about']} Each policy plays {TASKS[task]['score']['episodes']:,} episodes."
                parts.append(f"**`{task}`.** {about}\n\n{methods_table(task, methods)}")
    return "\n".join(parts)


def write_page() -> None:
    (DOCS / "results.md").write_text(page(), "utf-8")
    for family in FAMILIES:
        curves(family).savefig(DOCS / "images" / f"results-{family}.png", dpi=90, bbox_inches="tight")


if __name__ == "__main__":
    write_page()
