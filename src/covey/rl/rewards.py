"""Running statistics of rewards: their scale, and whether team-mates' rewards agree."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from covey.core.arrays import masked_mean, with_leading_axes
from covey.core.parallel import max_over_devices
from covey.core.steps import TimeStep
from covey.core.team import Team
from covey.rl.normalisers import Moments
from covey.rl.returns import Transitions

_LARGEST_SCALED_REWARD = 10.0
_OPPOSED_CORRELATION = -0.5  # between one agent's reward and the others'
_STEPS_BEFORE_WARNING = 200
_ADVICE_FOR_OPPONENTS = "For opposed sides, give each an algorithm of its own (a=qmix,b=qmix), or use iql or mappo."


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


def opposed_sides_warnings(algorithm: str, team: Team) -> list[str]:
    sides = [side.name for side in team.env.sides if set(side.agents) & set(team.agents)]
    if len(sides) < 2:
        return []
    return [f"{algorithm} trains {' and '.join(sides)} toward one reward. {_ADVICE_FOR_OPPONENTS}"]


def team_reward_warnings(algorithm: str, joined_by: str, team: Team, metrics: Mapping[str, float]) -> list[str]:
    """What is amiss in training these agents on one reward, which is the mean or the sum of theirs."""
    if opposed := opposed_sides_warnings(algorithm, team):
        return opposed
    joined = f"{algorithm} trains them all on the {joined_by} of their rewards (--algo.team-reward)."
    if metrics["reward_correlation"] < _OPPOSED_CORRELATION and metrics["steps"] >= _STEPS_BEFORE_WARNING:
        return [f"The agents' rewards are opposed: what one gains, others lose. But {joined} {_ADVICE_FOR_OPPONENTS}"]
    return [f"The agents are not always paid alike, and {joined}"] if metrics.get("unequal_rewards") else []
