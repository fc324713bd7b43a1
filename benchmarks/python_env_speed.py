"""How busy training keeps a Python simulator. Run it on a quiet machine.

Training has the defaults of its budget, and is stopped early. Updates, logging and checkpoints are all in its
time. Start-up and compilation are not.
"""

import statistics
import tempfile
import time

import numpy as np
from mpe2 import simple_spread_v4
from pettingzoo.utils import BaseParallelWrapper

import covey

ROUNDS, SLEEP = 3, 0.01
NO_WARM_UP = {"warmup_steps": 1}


class Sleeping(BaseParallelWrapper):
    def step(self, actions):
        time.sleep(SLEEP)
        return self.env.step(actions)


def sleeping() -> Sleeping:
    return Sleeping(simple_spread_v4.parallel_env())


def bare_rate(env, steps: int) -> float:
    choices = np.random.default_rng(0).integers(5, size=(steps, 3)).tolist()
    env.reset(seed=0)
    began = time.perf_counter()
    for actions in choices:
        if not env.agents:
            env.reset()
        env.step(dict(zip(env.agents, actions, strict=True)))
    return steps / (time.perf_counter() - began)


def training_rate(algo: str, env, steps: int, budget: int = 1_000_000, **settings) -> float:
    """Over these steps, from the first report on."""
    rows = []

    def note(status):
        rows.append((status.steps, time.perf_counter()))
        if status.steps - rows[0][0] >= steps:
            status.stop()

    with tempfile.TemporaryDirectory() as out:
        covey.train(algo, env, steps=budget, report_every=steps // 8, callbacks=[note], out=out, quiet=True, **settings)
    return (rows[-1][0] - rows[0][0]) / (rows[-1][1] - rows[0][1])


def on_mpe2() -> None:
    ratios: dict[int, list[float]] = {1: [], 2: []}
    before = bare_rate(simple_spread_v4.parallel_env(), 6000)
    for _ in range(ROUNDS):
        for workers, found in ratios.items():
            rate = training_rate("mappo", simple_spread_v4, 20_000, workers=workers)
            after = bare_rate(simple_spread_v4.parallel_env(), 6000)
            found.append(rate / statistics.mean([before, after]))
            before = after
    for workers, found in ratios.items():
        shown = [round(ratio, 2) for ratio in found]
        print(f"mappo on mpe2, {workers} worker(s): {statistics.median(found):.2f} of bare stepping, from {shown}")


def on_a_slow_simulator() -> None:
    bare, rare = bare_rate(sleeping(), 200), {"eval_every": 10**9}
    one, eight = (training_rate("mappo", sleeping, steps, workers=n, **rare) for n, steps in ((1, 2000), (8, 8000)))
    print(f"mappo at {SLEEP * 1000:g} ms a step: {one / bare:.2f} of bare stepping; 8 workers: {eight / one:.2f} times")
    for overlap in (False, True):
        rate = training_rate(
            "masac", sleeping, 1000, 20_000, workers=2, overlap=overlap, algo_options=NO_WARM_UP, **rare
        )
        print(f"masac with an update a step, 2 workers, overlap={overlap}: {rate / bare:.2f} of bare stepping")


if __name__ == "__main__":
    on_mpe2()
    on_a_slow_simulator()
