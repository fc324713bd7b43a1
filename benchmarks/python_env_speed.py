"""Training on the real mpe2 against stepping it bare, in turns. Run it on a quiet machine.

Training is MAPPO with its defaults, so updates, evaluations, logging and checkpoints are all in its time. Start-up
and compilation are not.
"""

import statistics
import tempfile
import time

import numpy as np
from mpe2 import simple_spread_v4

import covey

STEPS, ROUNDS = 20_000, 3
DEFAULT = covey.MAPPO(network="mlp", rollout_steps=covey.MAPPO().rollout_steps)  # as in a run of full length


def bare_rate(steps: int = 6000) -> float:
    env = simple_spread_v4.parallel_env()
    choices = np.random.default_rng(0).integers(5, size=(steps, 3)).tolist()
    env.reset(seed=0)
    began = time.perf_counter()
    for actions in choices:
        if not env.agents:
            env.reset()
        env.step(dict(zip(env.agents, actions, strict=True)))
    return steps / (time.perf_counter() - began)


def training_rate(workers: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        rows = covey.train(DEFAULT, simple_spread_v4, steps=STEPS, workers=workers, out=out, quiet=True).metrics
    # From the second row, because the first evaluation compiles.
    return (rows[-1]["steps"] - rows[1]["steps"]) / (rows[-1]["seconds"] - rows[1]["seconds"])


if __name__ == "__main__":
    ratios: dict[int, list[float]] = {1: [], 2: []}
    before = bare_rate()
    for _ in range(ROUNDS):
        for workers, found in ratios.items():
            rate, after = training_rate(workers), bare_rate()
            found.append(rate / statistics.mean([before, after]))
            print(f"{workers} worker(s): {rate:,.0f} steps/s; bare {before:,.0f} before and {after:,.0f} after")
            before = after
    for workers, found in ratios.items():
        print(f"{workers} worker(s): median {statistics.median(found):.2f}× of {[round(x, 2) for x in found]}")
