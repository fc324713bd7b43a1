"""What a second core, the caches and packed seeds gain, from whole processes run in turns. It needs Linux, and quiet.

Give the names of the measurements that you want: hardware, cores, start, seeds, demo. By default all are made.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import covey

ROUNDS = 3
CORES = sorted(os.sched_getaffinity(0))[:2]
MLP = "--algo.network=mlp"
COVEY = [sys.executable, "-m", "covey"]
WIDTHS = {"64 wide": ["--steps=1M", "--algo.hidden=64,64"], "128 wide": ["--steps=600k", "--algo.hidden=128,128"]}


def compare(title: str, unit: str, baseline: Callable[[], float], others: dict[str, Callable[[], float]]) -> None:
    rounds = [(baseline(), {name: measure() for name, measure in others.items()}) for _ in range(ROUNDS)]
    print(f"{title}: {statistics.median(base for base, _ in rounds):,.2f} {unit}")
    for name in others:
        ratios = sorted(found[name] / base for base, found in rounds)
        print(f"  {name}: {statistics.median(ratios):.2f}× ({ratios[0]:.2f} to {ratios[-1]:.2f})", flush=True)


def products_a_second(cores: int) -> float:
    """The total over separate processes, one on each core, that do nothing but multiply matrices."""
    code = "import numpy, timeit; a = numpy.ones((999, 999), 'f'); print(99 / timeit.timeit(lambda: a @ a, number=99))"
    commands = [["taskset", "-c", str(core), sys.executable, "-c", code] for core in CORES[:cores]]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    return sum(float(process.communicate()[0]) for process in processes)


def hardware() -> None:
    """The two cores of a virtual machine can be two threads of one physical core, which limits every other gain."""
    others = {"a process on each of two cores": lambda: products_a_second(2)}
    compare("Matrix products on one core", "a second", lambda: products_a_second(1), others)


def training_rate(cores: int, *flags: str) -> float:
    """From the first evaluation on, since that compiles."""
    with tempfile.TemporaryDirectory() as out:
        pinned = ["taskset", "-c", ",".join(map(str, CORES[:cores]))]
        words = ["train", "mappo", "spread", "--quiet", f"--out={out}", "--report-every=70k", "--eval-every=210k"]
        subprocess.run([*pinned, *COVEY, *words, MLP, *flags], check=True, stdout=subprocess.DEVNULL)
        rows = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
    return (rows[-1]["steps"] - rows[3]["steps"]) / (rows[-1]["seconds"] - rows[3]["seconds"])


def cores() -> None:
    for title, flags in WIDTHS.items():
        others = {
            "two cores": lambda flags=flags: training_rate(2, *flags),
            "two cores as devices": lambda flags=flags: training_rate(2, "--devices=2", *flags),
        }
        compare(f"mappo spread, {title}, on one core", "steps/s", lambda flags=flags: training_rate(1, *flags), others)


def seconds_to_first_line(command: list[str], marker: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        with subprocess.Popen(command, cwd=scratch, stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr if marker in line)
            seconds = time.perf_counter() - began
            process.kill()
    return seconds


def start() -> None:
    def first_step() -> float:
        return seconds_to_first_line([*COVEY, "train", "mappo", "spread", "--steps=7M", MLP], "/7.00M steps")

    def one_operation() -> float:
        code = "import sys, jax; (jax.numpy.ones(3) + 1).block_until_ready(); print('done', file=sys.stderr)"
        return seconds_to_first_line([sys.executable, "-c", code], "done")

    first_step()  # which fills the caches
    compare("Importing JAX and running one operation", "s", one_operation, {"the first step of training": first_step})


def cold_seconds(words: list[str], scratch: str) -> float:
    """The time of a whole `covey` command, with an empty folder as its working folder and its cache."""
    began, env = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": scratch}
    subprocess.run([*COVEY, *words], cwd=scratch, env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def study_seconds(pack: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        words = ["study", "--algos=mappo", "--envs=spread", "--seeds=8", "--steps=300k", f"--pack={pack}", "--quiet"]
        return cold_seconds([*words, MLP, "--out=study"], scratch)


def seeds() -> None:
    title = "Eight seeds from an empty cache, with a process for each"
    compare(title, "s", lambda: study_seconds(1), {"in two packs of four": lambda: study_seconds(4)})


def demo() -> None:
    """The command that `make demo` runs, on a new seed in each round, and its policy's return in the real mpe2."""
    for seed in range(ROUNDS):
        with tempfile.TemporaryDirectory() as scratch:
            run = Path(scratch, "run")
            seconds = cold_seconds(["train", "mappo", "spread", f"--seed={seed}", f"--out={run}", "--quiet"], scratch)
            score = covey.evaluate(run, "mpe2.simple_spread_v4", episodes=500).mean_return
        print(f"The demo on seed {seed}, from an empty cache: {seconds:.0f} s, and {score:.2f} in mpe2", flush=True)


if __name__ == "__main__":
    os.sched_setaffinity(0, CORES)
    for measure in (hardware, cores, start, seeds, demo):
        if measure.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            measure()
