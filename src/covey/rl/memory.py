"""What an agent carries from one step to the next."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from covey.core.arrays import select, zero_unless
from covey.core.steps import Action, TimeStep
from covey.core.team import Team
from covey.nn.distributions import action_features
from covey.nn.neighbourhoods import mean_action
from covey.nn.networks import Hidden, NetworkSettings, TeamNetwork


class ActionInputs(NamedTuple):
    """What an agent reads of the step on which it last acted: its own action, then its neighbours' mean."""

    own: bool
    mean: bool = False
    radius: float = 0.0

    def size(self, team: Team) -> int:
        return team.action_size * (self.own + self.mean)

    def after(self, team: Team, step: TimeStep, previous: Array, action: Action) -> Float[Array, "agent size"]:
        features = action_features(team, action)
        parts = [features] * self.own + ([mean_action(team, step, features, self.radius)] if self.mean else [])
        return select(step.acting, jnp.concatenate(parts, -1), previous)


class RecallSettings(NetworkSettings):
    def recall(self) -> ActionInputs:
        return ActionInputs(self.previous_action)


class Memory(NamedTuple):
    """A hidden state if the network is recurrent, and whatever the agents recall."""

    hidden: Hidden
    previous_action: Float[Array, "... agent size"] | None
    mean_action: Float[Array, "... agent size"] | None

    @classmethod
    def start(cls, network: TeamNetwork, team: Team, recall: ActionInputs) -> Self:
        blank = jnp.zeros((team.size, team.action_size))
        return cls(network.initial_hidden(), blank if recall.own else None, blank if recall.mean else None)

    @property
    def previous(self) -> Array | None:
        """All that is recalled, as a network reads it."""
        parts = [part for part in (self.previous_action, self.mean_action) if part is not None]
        return jnp.concatenate(parts, -1) if parts else None

    def arriving(self, step: TimeStep) -> "Memory":
        """As it stands on `step`: blank if that starts an episode."""
        return zero_unless(~step.first, self)

    def leaving(self, team: Team, recall: ActionInputs, step: TimeStep, hidden: Hidden, action: Action) -> "Memory":
        if (previous := self.previous) is None:
            return Memory(hidden, None, None)
        parts = jnp.split(recall.after(team, step, previous, action), recall.own + recall.mean, -1)
        return Memory(hidden, parts[0] if recall.own else None, parts[-1] if recall.mean else None)
