"""The methods that are called around each gradient step."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support.compiled import Course
from support.updates import updates

import covey
from covey.parts import masked_mean
from covey.registry import algorithm_class

TINY = {"hidden": (8, 8), "num_envs": 3, "rollout_steps": 24}
REPLAY = TINY | {"replay_steps": 96, "warmup_steps": 1, "batch_steps": 16, "update_every": 8}
# For each kind of loss: the metric that the errors must add up to, and what it does to an error.
LOSSES = {
    "ow-qmix": ("td_loss", 1.0),
    "mappo": ("critic_loss", 0.5),
    "qmix": ("td_loss", 1.0),
    "mfq": ("td_loss", 1.0),
    "maddpg": ("critic_loss", 1.0),
    "mfac": ("critic_loss", 0.5),
    "dial": ("td_loss", 1.0),
    "rial": ("td_loss", 1.0),
}


def small(kind):
    return kind(**(REPLAY if "replay_steps" in kind.options() else TINY))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in ("ow-qmix", "mappo"))) for name in LOSSES]
)
def test_the_hook_sees_each_step_and_its_errors_add_up_to_the_loss(name):
    (metric, factor), seen = LOSSES[name], []

    class Watched(algorithm_class(name)):
        def after_gradient_step(self, step):
            errors = step.errors
            assert errors.values.shape == (*errors.td_errors.shape[:2], 5)
            jax.debug.callback(lambda *arrays: seen.append(arrays), step.batch.steps.reward, errors.weights)
            changes = jax.tree.map(lambda a, b: jnp.abs(a - b).sum(), step.weights, step.previous_weights)
            return {
                "rebuilt": masked_mean(factor * errors.weights * errors.td_errors**2, errors.valid),
                "change": sum(jax.tree.leaves(changes)),
                "norm": optax.tree.norm(step.gradients.critic if metric == "critic_loss" else step.gradients),
            }

    algorithm = small(Watched)
    _, metrics = updates(algorithm, Course())
    jax.effects_barrier()
    np.testing.assert_allclose(metrics["rebuilt"], metrics[metric], rtol=1e-4)
    np.testing.assert_allclose(metrics["norm"], metrics.get("critic_grad_norm", metrics.get("grad_norm")), 1e-4)
    assert metrics[metric][-1] > 0
    assert metrics["change"][-1] > 0
    steps = (
        metrics["updates_per_step"].sum()
        if "updates_per_step" in metrics
        else 4 * algorithm.epochs * algorithm.minibatches
    )
    assert len(seen) == steps
    if name == "ow-qmix":
        assert sorted(np.unique([weights for _, weights in seen])) == pytest.approx([0.1, 1])


def test_a_step_trains_on_the_batch_that_the_hook_gives():
    class Unpaid(covey.IQL):
        def before_gradient_step(self, weights, target, batch):
            return batch.replace(transitions=batch.transitions._replace(valid=jnp.zeros_like(batch.transitions.valid)))

    _, metrics = updates(small(Unpaid), Course())
    assert metrics["updates_per_step"].sum() > 0
    assert not metrics["grad_norm"].any()


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        ({"before_gradient_step": lambda self, weights, target, batch: None}, "must return a batch"),
        ({"after_gradient_step": lambda self, step: {"td": step.errors.td_errors}}, "'td' has shape .* masked_mean"),
        ({"after_gradient_step": lambda self, step: {"td_loss": 0.0}}, "metrics are named 'td_loss'"),
    ],
)
def test_a_hook_that_gives_the_wrong_thing_is_named(hook, message):
    with pytest.raises(covey.InputError, match=message):
        updates(small(type("Wrong", (covey.IQL,), hook)), Course())
