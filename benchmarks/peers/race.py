"""Whole processes from a cold start, in turns, to a return of −15 on spread. Run it on a quiet machine.

A trainer prints lines of "PROGRESS STEPS RETURN", with the mean return per agent of the 25-step training episodes
since its last line. Any that does can join, by --also NAME COMMAND, where {seed} stands for the seed.
"""

import argparse
import contextlib
import math
import os
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from covey_spread import EQUAL_WORK
from install import PEERS, python_for

HERE, GOAL = Path(__file__).parent, -15.0
STEPS_JUDGED = 20_000  # 800 episodes, so that luck does not end a race


class Lap(NamedTuple):
    to_goal: float  # seconds, or infinity
    to_first_report: float
    steps_per_second: float
    last_return: float
    megabytes: float


def lap(command: list[str], limit: float, cache: str | None, goal: float) -> Lap:
    with tempfile.TemporaryDirectory() as scratch:
        env = os.environ | {"XDG_CACHE_HOME": cache or scratch, "SDL_VIDEODRIVER": "dummy", "WANDB_MODE": "disabled"}
        log, began, rows, peak = Path(scratch, "log"), time.perf_counter(), [], [0]
        with log.open("w") as errors:
            process = subprocess.Popen(
                command, cwd=scratch, env=env, stdout=subprocess.PIPE, stderr=errors, text=True, start_new_session=True
            )
        watcher = threading.Thread(target=watch, args=(process, began + limit, peak))
        watcher.start()
        for words in (line.split() for line in process.stdout if line.startswith("PROGRESS")):
            rows.append((time.perf_counter() - began, int(words[1]), float(words[2])))
            if recent_return(rows) >= goal:
                break
        stop(process)
        watcher.join()
        if len(rows) < 2:
            raise SystemExit(f"{shlex.join(command)} made no progress:\n{log.read_text()[-2000:]}")
    (first, first_steps, _), (last, last_steps, _) = rows[0], rows[-1]
    rate, score = (last_steps - first_steps) / (last - first), recent_return(rows)
    return Lap(last if score >= goal else math.inf, first, rate, score, peak[0] / 1e6)


def recent_return(rows: list[tuple[float, int, float]]) -> float:
    return statistics.mean(score for _, steps, score in rows if steps > rows[-1][1] - STEPS_JUDGED)


def watch(process: subprocess.Popen, deadline: float, peak: list[int]) -> None:
    """Memory is proportional set size, so that pages which workers share count once."""
    while process.poll() is None and time.perf_counter() < deadline:
        with contextlib.suppress(psutil.Error):
            family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
            peak[0] = max(peak[0], sum(member.memory_full_info().pss for member in family))
        time.sleep(2)
    stop(process)


def stop(process: subprocess.Popen) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=300, help="seconds for each process")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    parser.add_argument("--also", nargs=2, action="append", default=[], metavar=("NAME", "COMMAND"))
    parser.add_argument(
        "--equal-work", nargs="+", choices=list(EQUAL_WORK), help="run Covey at a peer's sizes, and all to the limit"
    )
    parser.add_argument("--devices", nargs="+", default=["1"], help="Covey's, at equal work")
    arguments = parser.parse_args()
    own = [sys.executable, str(HERE / "covey_spread.py"), "{seed}"]
    racers = {"covey": own, "covey, warm cache": own}
    for peer in [] if arguments.equal_work else arguments.peers:
        command = [str(python_for(peer)), str(HERE / f"{peer}_spread.py"), "{seed}"]
        racers |= {f"{peer}, as shipped": command, f"{peer}, our settings": [*command, "ours"]}
    if arguments.equal_work:
        racers = {f"covey {name} on {n}": [*own, name, n] for name in arguments.equal_work for n in arguments.devices}
    racers |= {name: shlex.split(command) for name, command in arguments.also}
    laps: dict[str, list[Lap]] = {name: [] for name in racers}
    goal = math.inf if arguments.equal_work else GOAL
    for seed in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as cache:  # which Covey's first lap fills for its second
            for name, command in racers.items():
                words = [word.replace("{seed}", str(seed)) for word in command]
                laps[name].append(lap(words, arguments.limit, cache if command is own else None, goal))
                print(f"{name}, seed {seed}: {laps[name][-1]}", flush=True)
    summarise(
        {name: Lap(*map(statistics.median, zip(*own, strict=True))) for name, own in laps.items()}, arguments.limit
    )


def summarise(medians: dict[str, Lap], limit: float) -> None:
    for name, median in medians.items():
        parts = [f"first report after {median.to_first_report:.1f} s", f"{median.steps_per_second:,.0f} steps/s"]
        if "covey" in medians:
            seconds, bound = min(median.to_goal, limit), "more than " * math.isinf(median.to_goal)
            parts.insert(0, f"{bound}{seconds:.0f} s, {bound}{seconds / medians['covey'].to_goal:.1f}× Covey's")
        print(f"{name}: {'; '.join(parts)}; a last return of {median.last_return:.1f}; {median.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
