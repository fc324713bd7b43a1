"""Clone 500 episodes of a teacher on spread, and start MAPPO from the clone. `cloning.py TEACHER_STEPS [SEED...]`"""

import math
import sys
import tempfile
from pathlib import Path

import covey


def measure(teacher_steps: str, seed: int, folder: Path) -> None:
    """The teacher is the run from scratch, and its last evaluation is the score to reach, with the same budget."""
    settings = {"seed": seed, "steps": teacher_steps, "eval_every": 50_000, "eval_episodes": 512, "quiet": True}
    teacher = covey.train(covey.MAPPO(network="mlp"), "spread", out=folder / "teacher", **settings)
    data = covey.record(teacher, folder / "data", episodes=500, seed=1)
    clone = covey.train("bc", "spread", data=data, seed=seed, out=folder / "clone", quiet=True)

    def has_reached(metrics: dict[str, float]) -> bool:
        return metrics.get("eval/return", -math.inf) >= teacher.evaluation.mean_return

    from_scratch = next(row["steps"] for row in teacher.metrics if has_reached(row))
    enough = [lambda status: status.steps > from_scratch / 4 and status.stop()]
    rows = covey.train("mappo", "spread", init=clone, out=folder / "started", callbacks=enough, **settings).metrics
    from_clone = next((f"{row['steps']:,} steps" for row in rows if has_reached(row)), "more than a quarter")
    of_teacher, of_clone = (covey.evaluate(run, episodes=1000).mean_return for run in (teacher, clone))
    best = max(row.get("eval/return", -math.inf) for row in rows) - teacher.evaluation.mean_return
    print(
        f"Seed {seed}: teacher {of_teacher:.2f}, clone {of_clone:.2f}. The teacher's score takes {from_scratch:,} "
        f"steps from scratch, and {from_clone} from the clone, whose best is {best:+.2f}"
        f" from it. Its lowest training return is {min(row['return'] for row in rows):.2f}.",
        flush=True,
    )


if __name__ == "__main__":
    for seed in map(int, sys.argv[2:] or "012"):
        with tempfile.TemporaryDirectory() as scratch:
            measure(sys.argv[1], seed, Path(scratch))
