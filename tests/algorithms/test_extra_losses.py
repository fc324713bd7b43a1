"""A NaN is blamed on the loss term that caused it, and not on those to which it spread."""

import jax.numpy as jnp
import pytest
from support.compiled import Bandit

import covey

SMALL = {"hidden": (8,), "num_envs": 2, "rollout_steps": 16}


def train(algorithm):
    return covey.train(algorithm, Bandit(), steps=200, eval_episodes=1, quiet=True)


def test_a_term_that_is_not_a_number_is_named():
    class Logarithm(covey.MAPPO):
        name = "logarithm"

        def extra_losses(self, weights, target, batch):
            log_probs = weights.actor(batch).log_probs
            return {"a_sound_loss": log_probs.mean(), "spread": jnp.sqrt(log_probs).mean()}

    with pytest.raises(covey.RunError, match=r"the extra loss 'spread' \(team 'all'\) or its gradient was not finite"):
        train(Logarithm(**SMALL))


@pytest.mark.ci
def test_a_finite_term_whose_gradient_is_not_a_number_is_named():
    class Root(covey.QMIX):
        name = "root"

        def extra_losses(self, weights, target, batch):
            return {"size": jnp.sqrt((0 * weights.q_network(batch)).sum())}

    with pytest.raises(covey.RunError, match="the extra loss 'size'"):
        train(Root(**SMALL))


@pytest.mark.ci
def test_a_sound_term_is_not_blamed_for_a_learning_rate():
    class Sound(covey.QMIX):
        name = "sound"

        def extra_losses(self, weights, target, batch):
            return {"size": jnp.tanh(weights.q_network(batch)).mean()}

    with pytest.raises(covey.RunError, match=r"td_loss.*lower --algo\.lr"):
        train(Sound(**SMALL, lr=1e30, update_every=1))
