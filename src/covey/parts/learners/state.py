"""The state of an algorithm that extends `OnPolicy` or `OffPolicy`."""

import dataclasses
from typing import Any, Self

import equinox as eqx
from jaxtyping import Array

from covey.core import Team
from covey.parts.networks.inputs import Hidden
from covey.parts.rl.batch import Batch
from covey.parts.rl.imitation import Imitation
from covey.parts.rl.limits import Multipliers
from covey.parts.rl.normalisers import StateNormaliser, TeamNormaliser
from covey.parts.rl.replay import Replay
from covey.parts.rl.rewards import RewardAgreement, RewardOffset, RewardScale


class LearnerState(eqx.Module):
    """The state of an `OnPolicy` or `OffPolicy` algorithm, which holds everything that changes during training.

    Your algorithm may read the attributes below. The other attributes are for the base class's own use.

    Attributes:
        team: The team that the algorithm trains.
        weights: The networks that `networks` built, with their current weights.
        target: The target networks, or None if the algorithm has none.
        normaliser: The running mean and variance of the observations, which the policy needs.
        statistics: The running statistics that an on-policy algorithm carries from one rollout to the next.
    """

    team: Team = eqx.field(static=True)
    weights: Any
    target: Any
    normaliser: TeamNormaliser
    state_normaliser: StateNormaliser
    optimisers: dict[str, Any]  # for each part of the weights that an objective trains
    updates: Array | None  # gradient steps, counted modulo the period of whatever happens only on some
    reward_scale: RewardScale | None
    reward_offset: RewardOffset | None
    reward_agreement: RewardAgreement | None
    critic_hidden: Hidden  # where the next rollout starts
    statistics: Any = None
    multipliers: Multipliers | None = None  # of the limits
    imitation: Imitation | None = None  # of the rule of --init
    # On-policy:
    adaptation: Any = None  # of an `ActorCritic`
    window: Batch | None = None  # the last few rollouts as [rollout, sequence, time, ...], the newest first
    window_filled: Array | None = None
    # Off-policy:
    replay: Replay | None = None
    update_fraction: Array | None = None  # of a gradient step, which was earned but not yet taken

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the given fields changed."""
        return dataclasses.replace(self, **changes)
