"""Train and score the runs of results.toml as whole processes, and keep a row for each seed in results.csv.

    python benchmarks/results.py                  # everything that has no row yet
    python benchmarks/results.py spread-mappo     # only these
    python benchmarks/results.py --table          # summarise the rows

To measure something again, delete its rows and its folders under runs/results.
"""

import argparse
import csv
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
import tomllib
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).parent
ROWS, RUNS = HERE / "results.csv", HERE.parent / "runs" / "results"
COLUMNS = ["name", "seed", "steps", "seconds", "peak_mb", "return", "metric", "metric_mean"]
COVEY = [sys.executable, "-m", "covey"]


def read_entries() -> dict[str, dict]:
    return tomllib.loads((HERE / "results.toml").read_text())


def read_rows() -> list[dict[str, str]]:
    return list(csv.DictReader(ROWS.read_text().splitlines())) if ROWS.exists() else []


def measure(name: str, entry: dict[str, str], seed: int) -> dict[str, object]:
    out = RUNS / f"{name}-{seed}"
    shutil.rmtree(out, ignore_errors=True)  # a time is only good for a run in one piece
    cache = RUNS / "compiled" / name
    if seed == 0:  # so that the slowest seed's time includes compiling
        shutil.rmtree(cache, ignore_errors=True)
    cached = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    command = [*COVEY, "train", *shlex.split(entry["train"]), f"--seed={seed}", f"--out={out}", "--quiet"]
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, env=cached, stdout=subprocess.DEVNULL).pid, 0)
    seconds = time.perf_counter() - began
    if status:
        raise SystemExit(f"{shlex.join(command)} failed.")
    shutil.rmtree(out / "checkpoints")
    scored = subprocess.run(
        [*COVEY, "eval", out, *shlex.split(entry["eval"]), "--json"], check=True, stdout=subprocess.PIPE
    )
    result = json.loads(scored.stdout)
    metric, score = next(iter(result["metrics"].items()), ("", None))
    steps = json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])["steps"]
    values = [name, seed, steps, round(seconds), usage.ru_maxrss // 1024, round(result["mean_return"], 3), metric]
    return dict(zip(COLUMNS, [*values, round(score["mean"], 3) if score else ""], strict=True))


def keep(row: dict[str, object]) -> None:
    with FileLock(RUNS / ".lock"):  # so that a copy of this script can run on each core
        others = [old for old in read_rows() if (old["name"], int(old["seed"])) != (row["name"], row["seed"])]
        rows = sorted([*others, row], key=lambda row: (row["name"], int(row["seed"])))
        with ROWS.open("w", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


def print_table(names: list[str]) -> None:
    for name in names:
        if rows := [row for row in read_rows() if row["name"] == name]:
            returns = [float(row["return"]) for row in rows]
            metric = f", {rows[0]['metric']} {[float(row['metric_mean']) for row in rows]}" if rows[0]["metric"] else ""
            seconds, memory = (max(int(row[column]) for row in rows) for column in ("seconds", "peak_mb"))
            middle = f"mean {statistics.mean(returns):.3f}, median {statistics.median(returns):.3f}"
            print(f"{name}: {middle} of {returns}{metric}; at most {seconds} s and {memory} MB")


def main() -> None:
    entries = read_entries()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=" ".join(entries))
    parser.add_argument("--seeds", type=int, nargs="+", help="only these")
    parser.add_argument("--table", action="store_true", help="run nothing")
    arguments = parser.parse_args()
    if strangers := set(arguments.names) - entries.keys():
        parser.error(f"results.toml has no entry {strangers.pop()}")
    names = arguments.names or list(entries)
    for name in [] if arguments.table else names:
        for seed in arguments.seeds or range(entries[name]["seeds"]):
            if not any((row["name"], row["seed"]) == (name, str(seed)) for row in read_rows()):
                keep(measure(name, entries[name], seed))
    print_table(names)


if __name__ == "__main__":
    main()
