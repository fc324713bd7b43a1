"""The joint values that each factorisation learns on `matrix` and on the risky game of `two-step`, on seed 0."""

import sys
import tempfile
from pathlib import Path

import jax.numpy as jnp

from covey.envs.tasks.games import Matrix, TwoStep

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.values import joint_table, train_with_state

GAMES = {
    "two-step": (TwoStep()._timestep(jnp.int32(2)), ("vdn", "qmix")),
    "matrix": (Matrix().reset(None)[1], ("vdn", "qmix", "cw-qmix", "ow-qmix")),
}

for task, (step, names) in GAMES.items():
    for name in names:
        with tempfile.TemporaryDirectory() as out:
            rows = joint_table(*train_with_state(name, task, out=out), step)
        print(task, name, " / ".join(" ".join(f"{value:.1f}" for value in row) for row in rows))
