"""What an agent carries from one step to the next."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from covey.core.specs import Roster
from covey.core.steps import Action, TimeStep
from covey.parts.arrays import select, zero_unless
from covey.parts.distributions import action_features
from covey.parts.networks import Hidden, TeamNetwork


class Memory(NamedTuple):
    """A hidden state if the network is recurrent, and the agent's last action if it reads that."""

    hidden: Hidden
    previous: Float[Array, "... agent action_size"] | None

    @classmethod
    def start(cls, network: TeamNetwork, team: Roster, reads_previous: bool) -> Self:
        return cls(network.initial_hidden(), jnp.zeros((team.size, team.action_size)) if reads_previous else None)

    def arriving(self, step: TimeStep) -> "Memory":
        """As it stands on `step`: blank if that starts an episode."""
        return zero_unless(~step.first, self)

    def leaving(self, team: Roster, step: TimeStep, hidden: Hidden, action: Action) -> "Memory":
        if self.previous is None:
            return Memory(hidden, None)
        return Memory(hidden, select(step.acting, action_features(team, action), self.previous))
