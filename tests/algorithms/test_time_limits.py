"""The value at a time limit is bootstrapped from, but never trained."""

import jax.numpy as jnp
import pytest
from support.rewarding import Signs

import covey


class SignsWithClock(Signs):
    """The time is added to the sign, so the last observation lies beyond all that are trained on."""

    LENGTH = 5

    def step(self, state, actions, key):
        state, step = super().step(state, actions, key)
        (seen,) = step.observations
        return state, step._replace(observations=(seen._replace(vector=seen.vector + jnp.float32(state[1])),))


@pytest.mark.ci
def test_a_critic_cannot_feed_on_its_own_guess_at_the_time_limit():
    """With the settings of a long run, which has no layer normalisation to hold the guess back."""
    long_run = {
        "update_every": 32,
        "hidden": (64, 64),
        "layer_norm": False,
        "optimiser": "adam",
        "centre_rewards": False,
    }
    algorithm = covey.MADDPG(gamma=0.99, batch_steps=256, actor_every=1, **long_run)
    run = covey.train(algorithm, SignsWithClock(), steps=100_000, quiet=True)
    assert max(row.get("value", 0) for row in run.metrics) < 210  # no return is above 100
