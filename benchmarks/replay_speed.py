"""QMIX's time a step on `spread` with replays of three sizes, in turns. Run it on a quiet machine."""

import statistics
import tempfile

import covey

SIZES, ROUNDS, STEPS = (10_000, 100_000, 1_000_000), 3, 150_000


def seconds_a_step(size: int) -> float:
    algorithm = covey.QMIX(replay_steps=size)
    with tempfile.TemporaryDirectory() as out:  # with no checkpoint or evaluation before the end
        run = covey.train(algorithm, "spread", steps=STEPS, checkpoint_every="1B", eval_every="1B", out=out, quiet=True)
        first, *_, last, _ = run.metrics
    return (last["seconds"] - first["seconds"]) / (last["steps"] - first["steps"])


rounds = [[seconds_a_step(size) for size in SIZES] for _ in range(ROUNDS)]
for i, size in enumerate(SIZES):
    print(f"{size:,} steps: {statistics.median(times[i] / times[0] for times in rounds):.2f}× the smallest's time")
