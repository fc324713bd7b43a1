"""Clone 500 episodes of a teacher on spread, and start MAPPO from the clone. `cloning.py [SEED...]`"""

import math
import sys
import tempfile
from pathlib import Path

import covey

EPISODES = 1000


def steps_to_reach(run: covey.Run, score: float) -> float:
    return next((row["steps"] for row in run.metrics if row.get("eval/return", -math.inf) >= score), math.inf)


def measure(seed: int, folder: Path) -> None:
    """The teacher is the run from scratch, whose last evaluation is the score to reach."""
    settings = {"seed": seed, "eval_every": 70_000, "eval_episodes": 512, "quiet": True}
    teacher = scratch = covey.train("mappo", "spread", out=folder / "scratch", **settings)
    data = covey.record(teacher, folder / "data", episodes=500, seed=1)
    clone = covey.train("bc", "spread", data=data, seed=seed, out=folder / "clone", quiet=True)
    started = covey.train("mappo", "spread", init=clone, out=folder / "started", **settings)
    goal = scratch.evaluation.mean_return
    of_teacher, of_clone = (covey.evaluate(run, episodes=EPISODES).mean_return for run in (teacher, clone))
    lowest = min(row["return"] for row in started.metrics)
    print(
        f"Seed {seed}: teacher {of_teacher:.2f}, clone {of_clone:.2f}. From the clone, the lowest training return is "
        f"{lowest:.2f}, and the teacher's score takes {steps_to_reach(started, goal):,} steps, against "
        f"{steps_to_reach(scratch, goal):,} from scratch.",
        flush=True,
    )


if __name__ == "__main__":
    for seed in map(int, sys.argv[1:] or "012"):
        with tempfile.TemporaryDirectory() as scratch_folder:
            measure(seed, Path(scratch_folder))
