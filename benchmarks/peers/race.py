"""Time whole processes, in turns, from a cold start to a good policy. Run it on a quiet machine.

A trainer prints lines of "PROGRESS STEPS SCORE", with the mean score of its training episodes since its last line. Any
that does can join, by --also NAME COMMAND, where {seed} stands for the seed.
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
from covey_racer import EQUAL_WORK
from install import PEERS, python_for

HERE = Path(__file__).parent
GOALS = {"smax": 0.9, "overcooked": 200.0, "spread": -15.0}  # the share of games won, or the return per agent
STEPS_JUDGED = 20_000  # at least 50 episodes, so that luck does not end a race


class Baseline(NamedTuple):
    """One of JaxMARL's trainers, and how to read what it logs."""

    metric: str
    factor: float
    steps_an_update: int
    script: str
    overrides: str

    def command(self, clone: Path) -> list[str]:
        logging = [HERE / "wandb_progress.py", self.metric, self.factor, self.steps_an_update]
        script = clone.resolve() / "baselines" / self.script
        return list(map(str, [sys.executable, *logging, script, *self.overrides.split(), "SEED={seed}"]))


_RETURNS = "returned_episode_returns"
# On spread, JaxMARL logs sums over 3 agents and 26 steps, and by default its PPO trains several seeds at once.
JAXMARL = {
    "smax": Baseline("win_rate", 1, 16_384, "MAPPO/mappo_rnn_smax.py", "MAP_NAME=2s3z"),
    "overcooked": Baseline(_RETURNS, 1, 2048, "IPPO/ippo_ff_overcooked.py", "ENV_KWARGS.layout=cramped_room"),
    "spread": Baseline(_RETURNS, 25 / 78, 2048, "IPPO/ippo_ff_mpe.py", "NUM_SEEDS=1"),
}
# Its QMIX logs only if WANDB_MODE is not "disabled". It averages its return over 26 steps, on 25 of which it is 0.
_QMIX_OVERRIDES = "+alg=ql_rnn_mpe alg.TEST_DURING_TRAINING=False WANDB_MODE=offline"
JAXMARL_AT_EQUAL_WORK = {
    "ippo": JAXMARL["spread"],
    "mappo": Baseline("returns", 25 / 78, 2048, "MAPPO/mappo_rnn_mpe.py", "NUM_SEEDS=1"),
    "qmix": Baseline(_RETURNS, 25 / 3, 208, "QLearning/qmix_rnn.py", _QMIX_OVERRIDES),
}


class Lap(NamedTuple):
    to_goal: float  # seconds, or infinity
    to_first_report: float
    steps_per_second: float
    last_score: float
    last_steps: int
    megabytes: float


def lap(command: list[str], limit: float, goal: float) -> Lap:
    with tempfile.TemporaryDirectory() as scratch:
        env = os.environ | {"XDG_CACHE_HOME": scratch, "SDL_VIDEODRIVER": "dummy", "WANDB_MODE": "disabled"}
        log, began, rows, peak = Path(scratch, "log"), time.perf_counter(), [], [0]
        with log.open("w") as errors:
            process = subprocess.Popen(
                command, cwd=scratch, env=env, stdout=subprocess.PIPE, stderr=errors, text=True, start_new_session=True
            )
        watcher = threading.Thread(target=watch, args=(process, began + limit, peak))
        watcher.start()
        for words in (line.split() for line in process.stdout if line.startswith("PROGRESS")):
            rows.append((time.perf_counter() - began, int(words[1]), float(words[2])))
            if recent_score(rows) >= goal:
                break
        stop(process)
        watcher.join()
        if len(rows) < 2:
            raise SystemExit(f"{shlex.join(command)} made no progress:\n{log.read_text()[-2000:]}")
    (first, first_steps, _), (last, last_steps, _) = rows[0], rows[-1]
    rate, score = (last_steps - first_steps) / (last - first), recent_score(rows)
    return Lap(last if score >= goal else math.inf, first, rate, score, last_steps, peak[0] / 1e6)


def recent_score(rows: list[tuple[float, int, float]]) -> float:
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


def racers_for(arguments: argparse.Namespace) -> dict[str, list[str]]:
    task = arguments.task
    own = [sys.executable, str(HERE / "covey_racer.py"), task, "{seed}"]
    racers = {"covey": own}
    if arguments.equal_work:
        racers = {f"covey {name} on {n}": [*own, name, n] for name in arguments.equal_work for n in arguments.devices}
    if arguments.jaxmarl and arguments.equal_work:
        for name in arguments.equal_work:
            racers[f"jaxmarl {name}"] = JAXMARL_AT_EQUAL_WORK[name].command(arguments.jaxmarl)
    elif arguments.jaxmarl:
        racers["jaxmarl"] = JAXMARL[task].command(arguments.jaxmarl)
    for peer in arguments.peers:
        racers[peer] = [str(python_for(peer)), str(HERE / f"{peer}_spread.py"), "{seed}", task]
    return racers | {name: shlex.split(command) for name, command in arguments.also}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=[*GOALS, "navigation"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=900, help="seconds for each process")
    parser.add_argument(
        "--jaxmarl", type=Path, help="a clone of JaxMARL, whose trainers also need hydra-core, distrax and flashbax"
    )
    parser.add_argument("--peers", nargs="+", default=[], choices=list(PEERS), help="each gets a virtual environment")
    parser.add_argument("--also", nargs=2, action="append", default=[], metavar=("NAME", "COMMAND"))
    parser.add_argument(
        "--equal-work", nargs="+", choices=EQUAL_WORK, help="run Covey at a peer's sizes, and all to the limit"
    )
    parser.add_argument("--devices", nargs="+", default=["1"], help="Covey's, at equal work")
    arguments = parser.parse_args()
    if arguments.task == "navigation" or "navigation" in (arguments.equal_work or []):
        if arguments.equal_work != [arguments.task] or arguments.jaxmarl or "xuance" in arguments.peers:
            parser.error("navigation is only for --equal-work navigation, against benchmarl")
    elif arguments.equal_work and arguments.task != "spread":
        parser.error("--equal-work uses the sizes that JaxMARL ships for spread; race on spread")
    if arguments.peers and arguments.task in ("smax", "overcooked"):
        parser.error(f"those peers do not play {arguments.task}; race against --jaxmarl")

    racers = racers_for(arguments)
    laps: dict[str, list[Lap]] = {name: [] for name in racers}
    goal = math.inf if arguments.equal_work else GOALS[arguments.task]
    for seed in range(arguments.rounds):
        for name, command in racers.items():
            laps[name].append(lap([word.replace("{seed}", str(seed)) for word in command], arguments.limit, goal))
            print(f"{name}, seed {seed}: {laps[name][-1]}", flush=True)
    medians = {name: Lap(*map(statistics.median, zip(*own, strict=True))) for name, own in laps.items()}
    summarise(medians, arguments.limit)


def summarise(medians: dict[str, Lap], limit: float) -> None:
    for name, median in medians.items():
        parts = [f"first report after {median.to_first_report:.1f} s", f"{median.steps_per_second:,.0f} steps/s"]
        if "covey" in medians:
            seconds, bound = min(median.to_goal, limit), "more than " * math.isinf(median.to_goal)
            parts.insert(0, f"{bound}{seconds:.0f} s, {bound}{seconds / medians['covey'].to_goal:.1f}× Covey's")
        print(f"{name}: {'; '.join(parts)}; a last score of {median.last_score:.3g}; {median.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
