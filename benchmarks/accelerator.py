"""Train each family briefly on JAX's default device, check that it resumes exactly, and measure steps a second.

It takes under 8 minutes, since it leaves out the measurements for which the time does not suffice, and says which.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

import covey
from covey.api.packing import train_together
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.runtime.jax_settings import covey_jax_settings
from covey.storage.files import load_arrays
from covey.storage.folder import RunFolder

SECONDS = 400  # after which nothing more is started
FAMILIES = {"mappo": "spread", "maddpg": "spread", "qmix": "spread", "dial": "switch", "mfq": "gaussian-squeeze"}
SCALES = [(64, 1), (64, 4), (512, 1), (64, 16), (4096, 1), (64, 64), (32_768, 1)]  # environments, and seeds
ROWS, ROLLOUTS = 26, 20  # an episode of spread and the row that ends it


def resumes_exactly(algo: str, env: str, folder: Path) -> bool:
    settings = {"steps": 6000, "eval_episodes": 2, "quiet": True}
    whole = covey.train(algo, env, out=folder / "whole", **settings)
    halt = [lambda status: status.steps >= 3000 and status.stop()]
    halted = covey.resume(covey.train(algo, env, out=folder / "halted", callbacks=halt, **settings), quiet=True)
    first, second = (load_arrays(RunFolder(run.path).policy_path())[0] for run in (whole, halted))
    return all(np.array_equal(first[name], second[name]) for name in first)


@covey_jax_settings()
def steps_a_second(envs: int, seeds: int, folder: Path) -> float:
    """Of `mappo spread`, over all seeds, and without compiling or evaluating."""
    steps = ROLLOUTS * envs * ROWS * max(512 // envs, 1)
    run = {"steps": steps, "report_every": steps // 4, "eval_every": 2 * steps, "eval_episodes": 1}
    algo = {"num_envs": envs, "rollout_steps": ROWS * envs}
    folders = {seed: RunFolder(folder / str(seed)) for seed in range(seeds)}
    if seeds == 1:
        covey.train("mappo", "spread", out=folders[0].path, algo_options=algo, quiet=True, **run)
    else:
        plan = make_plan("mappo", "spread", SettingsLayer(), SettingsLayer(run, algo))
        for error in train_together(plan, folders, resuming=False).values():
            raise error
    first, *_, last = folders[0].read_metrics()
    return seeds * (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])


def measurements(folder: Path) -> Iterator[str]:
    deadline, rate = time.monotonic() + SECONDS, float("inf")
    for algo, env in FAMILIES.items():
        if time.monotonic() > deadline:
            yield f"{algo} on {env}: left out for want of time"
            continue
        is_exact = resumes_exactly(algo, env, folder / algo)
        yield f"{algo} on {env}: trains, and {'resumes exactly' if is_exact else 'DOES NOT RESUME EXACTLY'}"
    for envs, seeds in SCALES:
        title = f"{envs:,} environments, {seeds} seed(s)"
        if time.monotonic() + seeds * ROLLOUTS * ROWS * max(envs, 512) / rate > deadline:
            yield f"{title}: left out for want of time"
            continue
        try:
            rate = steps_a_second(envs, seeds, folder / f"{envs}-{seeds}")
        except covey.InputError as error:
            yield f"{title}: {error}"
        else:
            yield f"{title}: {rate:,.0f} steps/s"


if __name__ == "__main__":
    print(f"{jax.devices()[0].device_kind}, with JAX {jax.__version__}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for line in measurements(Path(scratch)):
            print(line, flush=True)
