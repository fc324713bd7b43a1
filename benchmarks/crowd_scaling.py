"""Self-play's time a step and its peak memory on `battle`, from 64 to 1,024 a side. Run it on a quiet machine."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SOLDIERS = {40: 64, 80: 256, 160: 1024}  # a side, by the size of the map
STEPS = 1600


def measure(algorithm: str, size: int) -> tuple[float, int]:
    """Seconds a step once it is learning, and megabytes."""
    with tempfile.TemporaryDirectory() as out:
        flags = [f"--env.map-size={size}", f"--steps={STEPS}", "--eval-episodes=2", "--env.max-cycles=50", "--quiet"]
        flags += ["--eval-every=1B", "--checkpoint-every=1B", "--report-every=200", "--self-play", f"--out={out}"]
        flags += ["--algo.replay-steps=1000", "--algo.warmup-steps=200"] * (algorithm == "mfq")
        command = [sys.executable, "-m", "covey", "train", algorithm, "battle", *flags]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            raise SystemExit(f"{' '.join(command)} failed.")
        _, first, *_, last, _ = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
    return (last["seconds"] - first["seconds"]) / (last["steps"] - first["steps"]), usage.ru_maxrss // 1024


for algorithm in sys.argv[1:] or ("mfq", "mfac"):
    for size, soldiers in SOLDIERS.items():
        seconds, megabytes = measure(algorithm, size)
        each = 1e6 * seconds / (2 * soldiers)
        print(f"{algorithm}, {soldiers} a side: {1e3 * seconds:.2f} ms a step, {each:.1f} µs an agent, {megabytes} MB")
