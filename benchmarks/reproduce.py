"""Run the studies in results/, score their runs, and write docs/results.md anew. Given again, it continues.

Each finished run replaces its row of results/seeds.csv. To train something again, delete its folder under runs/results.
"""

import argparse
import contextlib
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from results_page import FAMILIES, HERE, TASKS, Row, keep, write_page

import covey
from covey.runtime.cgroups import usable_cores
from covey.storage.folder import RunFolder
from covey.studies.final_scores import read_final_score
from covey.studies.manifest import read_manifest

RUNS = HERE.parents[1] / "runs" / "results"
CURVE_POINTS = 20


def row_of(family: str, folder: Path, record: dict) -> Row:
    task, kept = TASKS[record["task"]], folder / "scored.json"
    if not kept.exists():
        found = covey.evaluate(folder, **task["score"])
        kept.write_text(json.dumps(found.metrics[task["metric"]].mean if "metric" in task else found.mean_return))
    metrics = RunFolder(folder).read_metrics()
    key = f"info/{task['metric']}" if "metric" in task else "return"
    key = f"eval/{key}" if "against" in task["score"] else key  # self-play's own games say nothing of progress
    steps, values = np.array([(row["steps"], row[key]) for row in metrics if key in row]).T
    marks, gap = np.linspace(0, steps[-1], CURVE_POINTS + 1, retstep=True)
    curve = np.where(marks + gap > steps[0], np.interp(marks, steps, values), np.nan)  # a first episode can end late
    factor = task.get("factor", 1)
    labels = family, record["task"], record["method"], record["seed"]
    figures = metrics[-1]["steps"], round(metrics[-1]["seconds"]), round(factor * json.loads(kept.read_text()), 3)
    return Row(*labels, *figures, " ".join(f"{value:.3g}" for value in factor * curve))


def collect(family: str) -> None:
    finished = [
        (family, RUNS / family / folder, record)
        for folder, record in read_manifest(RUNS / family).items()
        if record["task"] in TASKS and read_final_score(RUNS / family / folder)
    ]
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("spawn")) as pool:
        keep(list(pool.map(row_of, *zip(*finished, strict=True))))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"by default all: {' '.join(FAMILIES)}")
    parser.add_argument("--ray", help="the address of a cluster to train on")
    parser.add_argument("--no-training", action="store_true", help="take only the runs that have finished")
    arguments, failures = parser.parse_args(), {}
    if strangers := set(arguments.families) - FAMILIES.keys():
        parser.error(f"there is no family {strangers.pop()}; choose from {', '.join(FAMILIES)}")
    with contextlib.suppress(KeyboardInterrupt):
        for family in arguments.families or FAMILIES:
            if not arguments.no_training:
                failures |= covey.study(config=HERE / f"{family}.toml", out=RUNS / family, ray=arguments.ray).failures
            collect(family)
            write_page()
        return int(bool(failures))
    print("Stopped. Give the same command to continue.", file=sys.stderr)
    return 130


if __name__ == "__main__":
    sys.exit(main())
