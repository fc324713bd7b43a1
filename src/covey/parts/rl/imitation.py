"""Kickstarting (Schmitt et al. 2018): early in a run, a loss that draws the policy toward a rule's actions.

The rule is asked in the states that the policy itself reaches. No loss makes the policy certain, so it still explores.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from covey.core import Progress, Team, TimeStep
from covey.core.scenarios import TEACHING_SHARE

_FIRST_WEIGHT = 4.0
_ENOUGH_PROBABILITY, _TEACHER_STD, _MARGIN = 0.9, 0.2, 0.2


def imitation_weight(progress: Progress) -> Float[Array, ""]:
    return _FIRST_WEIGHT * jnp.square((1 - progress.fraction / TEACHING_SHARE).clip(0))


def choice_imitation(
    log_probs: Float[Array, "... head choice"], choices: Int[Array, "... head"]
) -> Float[Array, "..."]:
    """max(0, log 0.9 − log π(a)), summed over the heads."""
    taken = jnp.where(jax.nn.one_hot(choices, log_probs.shape[-1], dtype=bool), log_probs, 0).sum(-1)
    return jax.nn.relu(math.log(_ENOUGH_PROBABILITY) - taken.clip(-1e4)).sum(-1)


def vector_imitation(mean: Array, log_std: Array | None, vector: Array, real: Bool[Array, "... dim"]) -> Array:
    """The squared distance to the rule's vector, and that of the log standard deviation to log 0.2."""
    of_std = 0 if log_std is None else jnp.square(log_std - math.log(_TEACHER_STD))
    return ((jnp.square((mean - vector) / _TEACHER_STD) / 2 + of_std) * real).sum(-1)


def margin_imitation(q: Float[Array, "... head choice"], team: Team, steps: TimeStep) -> Array:
    """max_a (Q(a) + m·[a ≠ a_rule]) − Q(a_rule), summed over the heads (Hester et al. 2018)."""
    assert steps.rule_actions is not None
    is_rules = jax.nn.one_hot(steps.rule_actions.discrete, q.shape[-1], dtype=bool)
    best = (q + _MARGIN * ~is_rules).max(-1, where=team.legal(steps) | is_rules, initial=-jnp.inf)
    return (best - jnp.where(is_rules, q, 0).sum(-1)).sum(-1)
