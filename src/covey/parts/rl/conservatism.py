"""Losses for learning from logs alone, where nothing corrects a value that is too high for an action never tried."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from covey.core import Action
from covey.core.arrays import masked_mean
from covey.parts.rl.action_values import ActionValues, of_choices
from covey.parts.rl.distributions import mask_illegal

_TEMPERATURE = 0.1  # in the units of the scaled rewards
_SMALL_ERROR = 1e-3


def cql_penalty(
    q: ActionValues, legal: Bool[Array, "... agent head choice"], choices: Int[Array, "... agent head"]
) -> Float[Array, "... agent"]:
    """CQL's penalty (Kumar et al. 2020, eq. 4): T·log Σ_a exp(Q(a) / T) − Q(a_logged), over the legal actions."""
    return -_TEMPERATURE * of_choices(jax.nn.log_softmax(mask_illegal(q / _TEMPERATURE, legal)), choices)


def cloning_penalty(
    log_probs: Float[Array, "... agent head choice"],
    vectors: Float[Array, "... agent dim"],
    actions: Action,
    acted: Bool[Array, "... agent"],
) -> Float[Array, ""]:
    """TD3+BC's cloning term (Fujimoto and Gu 2021), as a negative log-likelihood of the logged actions.

    For the vectors, that is a Gaussian's whose variance is the batch's mean squared error, which leaves ½·log of that
    error. So it holds the policy close to logs that it can predict, and hardly restrains it on random ones.
    """
    of_heads = masked_mean(-of_choices(log_probs, actions.discrete), acted)
    if not vectors.shape[-1]:
        return of_heads
    error = masked_mean(jnp.square(vectors - actions.continuous).mean(-1), acted)
    return of_heads + vectors.shape[-1] * jnp.log(error + _SMALL_ERROR) / 2
