"""Training with jit off, and with JAX_DEBUG_NANS."""

import os
import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.algorithms import CASES
from support.compiled import Course, Tolls
from support.hosted import Toy
from support.runs import assert_same_run, covey_process, flags

import covey
from covey.registry import algorithm_class

TINY = {"hidden": (8,), "num_envs": 2, "rollout_steps": 8}
FEW_STEPS = {
    "epochs": 1,
    "minibatches": 1,
    "batch_steps": 4,
    "sequence_length": 2,
    "warmup_steps": 1,
    "update_every": 3,
}
REPLAY = TINY | {name: FEW_STEPS[name] for name in ("batch_steps", "sequence_length", "warmup_steps", "update_every")}
SHORT = {"steps": 40, "eval_episodes": 2, "quiet": True}


def test_with_jit_off_a_loss_sees_numbers_and_the_update_is_the_same():
    class Printing(covey.VDN):
        name = "printing"

        def extra_losses(self, weights, target, batch):
            if jax.config.jax_disable_jit:
                seen.append(np.asarray(batch.steps.reward))
            return {}

    seen, (eager, compiled) = [], (covey.Trainer(Printing, Tolls, algo_options=REPLAY, **SHORT) for _ in range(2))
    rollouts = eager.collect(), compiled.collect()
    with jax.disable_jit():
        metrics = eager.update(rollouts[0])
    assert len(seen) == 2
    assert metrics == pytest.approx(compiled.update(rollouts[1]), rel=1e-4)
    assert eager.update(eager.collect()) == pytest.approx(compiled.update(compiled.collect()), rel=1e-3)


@pytest.mark.parametrize(
    ("env", "settings"),
    [(Tolls, {}), pytest.param(Toy, {"info": ["hit"]}, marks=pytest.mark.ci)],
    ids=["jax", "python"],
)
def test_debug_nans_leaves_a_healthy_run_as_it_is_though_its_metrics_hold_nan(env, settings):
    with jax.debug_nans(True):
        checked = covey.train("vdn", env, algo_options=REPLAY, **SHORT, **settings)
    assert_same_run(checked, covey.train("vdn", env, algo_options=REPLAY, **SHORT, **settings))


def test_debug_nans_points_at_the_line_that_made_one():
    class Faulty(covey.VDN):
        name = "faulty"

        def training_rewards(self, rollout, progress):
            return jnp.log(rollout.steps.reward - 0.5)

    with jax.debug_nans(True), pytest.raises(FloatingPointError) as caught:
        covey.train(Faulty, Tolls, algo_options=REPLAY, **SHORT)
    frames = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert "jnp.log" in frames[-1].line


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_method_steps_with_jit_off_and_makes_no_nan_on_the_way(case, monkeypatch):
    """A harmless NaN would be blamed for a real one that comes after it."""
    own = {name: value for name, value in FEW_STEPS.items() if name in algorithm_class(case.name).options()}
    options = {"algo_options": case.small | TINY | own, "env_options": {"continuous": case.continuous}}
    with jax.disable_jit(), jax.debug_nans(True):
        trainer = covey.Trainer(case.name, Course, **options, **SHORT)
        rollout = trainer.collect()
        monkeypatch.setattr("covey.training.program._has_harmful_nan", lambda results: True)
        assert any(name.endswith("loss") for name in trainer.update(rollout))


@pytest.mark.slow
@pytest.mark.parametrize("env", ["support.compiled:Tolls", "support.hosted:Toy"])
def test_the_command_works_with_both(env):
    variables = os.environ | {"JAX_DISABLE_JIT": "1", "JAX_DEBUG_NANS": "1"}
    done = covey_process(
        "train", "vdn", env, "--steps=20", "--eval-episodes=2", "--out=run", *flags(REPLAY), env=variables
    )
    assert done.returncode == 0, done.stderr
    assert covey.resume("run", steps=40, quiet=True).steps >= 40
