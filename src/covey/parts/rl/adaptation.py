"""The two settings of an actor-critic method that follow its training: the entropy weight and the discount."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from covey.core import Team, TimeStep
from covey.core.arrays import masked_mean
from covey.core.parallel import sum_over_devices

_ENTROPY_RATE = 0.1  # the change of the weight's logarithm in a rollout, for each unit of the entropy's shortfall
_LOWEST_WEIGHT, _HIGHEST_WEIGHT = 1e-4, 0.5
_ENDINGS_DECAY = 0.998  # for each episode that ends


class Adaptation(NamedTuple):
    """What an `ActorCritic` has found out about its task.

    Attributes:
        entropy_weight: The weight that holds the entropy at its target.
        terminated_share: The share of recent episodes that ended by the task's rules, and not by a time limit.
    """

    entropy_weight: Float[Array, ""]
    terminated_share: Float[Array, ""]

    @classmethod
    def start(cls) -> Self:
        return cls(jnp.zeros(()), jnp.zeros(()))

    def with_entropy(self, team: Team, steps: TimeStep, entropy: Array, target: Array, least: Array) -> "Adaptation":
        """Move the weight toward the one that gives the `target`, as SAC moves its temperature (Haarnoja et al. 2018).

        The target is a share of the entropy of uniform legal choices. The weight starts from no less than `least`.
        """
        greatest = masked_mean(jnp.log(team.legal(steps).sum(-1)).sum(-1), steps.acting)
        shortfall = jnp.where(greatest > 0, target - entropy / jnp.maximum(greatest, 1e-6), 0)
        weight = jnp.maximum(self.entropy_weight, least) * jnp.exp(_ENTROPY_RATE * shortfall)
        return self._replace(entropy_weight=weight.clip(_LOWEST_WEIGHT, _HIGHEST_WEIGHT))

    def with_endings(self, steps: TimeStep) -> "Adaptation":
        ended, terminated = sum_over_devices(jnp.stack([steps.last[1:].sum(), steps.terminal[1:].sum()]))
        kept = _ENDINGS_DECAY**ended
        share = kept * self.terminated_share + (1 - kept) * terminated / jnp.maximum(ended, 1)
        return self._replace(terminated_share=share)
