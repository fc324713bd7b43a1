"""Running statistics of rewards: their scale, and whether team-mates' rewards agree."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from covey.core.arrays import masked_mean, with_leading_axes
from covey.core.parallel import max_over_devices
from covey.core.steps import TimeStep
from covey.rl.normalisers import Moments
from covey.rl.returns import Transitions

_LARGEST_SCALED_REWARD = 10.0


class RewardScale(NamedTuple):
    """A divisor that brings values near 1: the root mean square of each episode's discounted sum so far.

    Rewards are only scaled. Shifting them would change what it is worth to end an episode.
    """

    sums: Float[Array, "env ..."]
    moments: Moments
    largest: Float[Array, ""]

    @classmethod
    def start(cls, batch: tuple[int, ...]) -> Self:
        return cls(jnp.zeros(batch), Moments.start(1), jnp.zeros(()))

    @property
    def value(self) -> Float[Array, ""]:
        typical = jnp.sqrt(self.moments.variance + self.moments.mean**2)[0]
        return jnp.where(self.largest > 0, jnp.maximum(typical, self.largest / _LARGEST_SCALED_REWARD), 1)

    def update(self, transitions: Transitions, gamma: float) -> "RewardScale":
        def add(total: Array, row: Transitions) -> tuple[Array, Array]:
            total = jnp.where(row.valid, gamma * total + row.rewards, 0)
            return total, total

        # A team's transitions have no agent axis, and count as one agent's.
        transitions = jax.tree.map(lambda x: x.reshape(len(x), *self.sums.shape), transitions)
        sums, history = jax.lax.scan(add, self.sums, transitions)
        largest = jnp.maximum(self.largest, max_over_devices(jnp.abs(transitions.rewards).max()))
        return RewardScale(sums, self.moments.update(history[..., None], transitions.valid), largest)


class RewardAgreement(NamedTuple):
    """How each agent's reward moves with the sum of its team-mates'."""

    moments: Moments  # of each agent's own, the others', and the two added

    @classmethod
    def start(cls, agents: int) -> Self:
        return cls(Moments.start(3 * agents))

    def update(self, steps: TimeStep) -> "RewardAgreement":
        """Only steps on which an agent acted along with others count. The rest are filled in with the mean."""
        own, acted = steps.reward[1:], steps.acting[:-1]
        total = jnp.broadcast_to(own.sum(-1, keepdims=True), own.shape)
        counts = jnp.concatenate([acted & (acted.sum(-1, keepdims=True) > 1)] * 3, -1)
        values = jnp.concatenate([own, total - own, total], -1)
        values = jnp.where(counts, values, with_leading_axes(self.moments.mean, values))
        return RewardAgreement(self.moments.update(values, ~steps.last[:-1]))

    @property
    def least_correlation(self) -> Float[Array, ""]:
        """−1 if some agent gains just what the others lose; 0 where a reward never varies."""
        own, others, both = self.moments.variance.reshape(3, -1)
        spread = 2 * jnp.sqrt(own) * jnp.sqrt(others)
        varies = jnp.minimum(own, others) > 1e-6 * jnp.maximum(own, others)
        return jnp.where(varies, (both - own - others) / jnp.where(varies, spread, 1), 0).clip(-1, 1).min()


def share_unequal(steps: TimeStep) -> Float[Array, ""]:
    """The share of steps on which the agents that took part were not all paid alike."""
    present, rewards = steps.alive[:-1], steps.reward[1:]
    differs = jnp.where(present, rewards, -jnp.inf).max(-1) > jnp.where(present, rewards, jnp.inf).min(-1)
    return masked_mean(differs.astype(jnp.float32), ~steps.last[:-1])
