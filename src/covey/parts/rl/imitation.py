"""Kickstarting (Schmitt et al. 2018): early in a run, a loss that draws the policy toward a rule's actions.

The rule is asked in the states that the policy itself reaches. No loss makes the policy certain, so it still explores.
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from covey.core import Progress, Team, TimeStep
from covey.core.scenarios import TEACHING_SHARE

_FIRST_WEIGHT = 4.0
_RANDOM_CHOICES = 10  # in an episode, by all agents, when imitation ends
_LEAST_NOISE, _MOST_NOISE, _WIDENING = 0.01, 0.2, 50
_LEAST_LEGAL = -1e20  # of log-probabilities
_TEACHER_STD, _MARGIN = 0.2, 0.2


class Imitation(NamedTuple):
    """The weight of the loss, and the share of uniform play that is mixed into the rule's choices.

    That share starts near 0, so that the policy gets as far through a long task as the rule does. It widens as the
    weight falls, the less so the more choices an episode takes.
    """

    weight: Float[Array, ""]
    noise: Float[Array, ""]

    @classmethod
    def start(cls) -> Self:
        return cls(jnp.float32(_FIRST_WEIGHT), jnp.zeros(()))

    def at(self, progress: Progress, choices: Array | int) -> "Imitation":
        """The weight never rises again, not even if the budget is stretched, since the rule is then no longer asked."""
        weight = jnp.minimum(self.weight, _FIRST_WEIGHT * jnp.square((1 - progress.fraction / TEACHING_SHARE).clip(0)))
        last = (_RANDOM_CHOICES / jnp.maximum(choices, 1)).clip(_LEAST_NOISE, _MOST_NOISE)
        return Imitation(weight, last / _WIDENING ** jnp.sqrt(weight / _FIRST_WEIGHT))


def choice_imitation(log_probs: Float[Array, "... head choice"], choices: Array, noise: Array) -> Float[Array, "..."]:
    """The cross-entropy to the rule's choice, mixed with a little uniform play, summed over the heads.

    Unlike an entropy bonus, it pulls hardest on a choice that has become very unlikely.
    """
    legal = log_probs > _LEAST_LEGAL
    target = (1 - noise) * jax.nn.one_hot(choices, log_probs.shape[-1]) + noise / legal.sum(-1, keepdims=True)
    return -(target * jnp.where(legal, log_probs, 0)).sum((-2, -1))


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
