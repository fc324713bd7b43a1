"""What an agent carries from one step to the next."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from covey.core import Action, Team, TimeStep, select, zero_unless
from covey.parts.agents.mean_field import MeanFieldSettings
from covey.parts.layers.neighbourhood import Neighbourhood, describe_neighbours
from covey.parts.layers.settings import NetworkSettings
from covey.parts.networks.inputs import Hidden
from covey.parts.rl.distributions import action_features


class ActionInputs(NamedTuple):
    """What an agent reads of the step on which it last acted: its `own` action, and its neighbours' `mean` action."""

    own: bool
    mean: bool = False
    radius: float = 0.0

    @classmethod
    def of(cls, settings: NetworkSettings) -> Self:
        if isinstance(settings, MeanFieldSettings) and settings.reads_mean_action():
            return cls(settings.previous_action, mean=True, radius=settings.radius)
        return cls(settings.previous_action)

    @property
    def links(self) -> tuple[str, ...]:
        """The links between agents that it needs."""
        if not self.mean:
            return ()
        return ("neighbours", "positions") if self.radius else ("neighbours",)

    def size(self, team: Team) -> int:
        return team.action_size * (self.own + self.mean)

    def after(self, team: Team, step: TimeStep, previous: Array, action: Action) -> Float[Array, "agent size"]:
        """The inputs for the next step. An agent that did not act keeps its `previous` ones."""
        features = action_features(team, action)
        parts = [features] if self.own else []
        if self.mean:
            parts.append(Neighbourhood(team, step.links, self.radius).mean(features, step.acting))
        return select(step.acting, jnp.concatenate(parts, -1), previous)

    def describe_mean(self, team: Team) -> str:
        reason = ", since there are no positions for a radius" if self.radius and not team.env.links.positions else ""
        return f"The mean action is over {describe_neighbours(team, self.radius)}{reason}."


class Memory(NamedTuple):
    """A hidden state if the network is recurrent, and the actions that agents read on their next step."""

    hidden: Hidden
    previous_action: Float[Array, "... agent size"] | None
    mean_action: Float[Array, "... agent size"] | None

    @classmethod
    def start(cls, hidden: Hidden, team: Team, inputs: ActionInputs) -> Self:
        zeros = jnp.zeros((team.size, team.action_size))
        return cls(hidden, zeros if inputs.own else None, zeros if inputs.mean else None)

    @property
    def previous_actions(self) -> Array | None:
        """Both kinds of action, joined as a network reads them."""
        parts = [part for part in (self.previous_action, self.mean_action) if part is not None]
        return jnp.concatenate(parts, -1) if parts else None

    def reset_if_first(self, step: TimeStep) -> "Memory":
        return zero_unless(~step.first, self)

    def advanced(self, team: Team, inputs: ActionInputs, step: TimeStep, hidden: Hidden, action: Action) -> "Memory":
        """The memory after `action` was taken on `step`."""
        if (previous := self.previous_actions) is None:
            return Memory(hidden, None, None)
        parts = jnp.split(inputs.after(team, step, previous, action), inputs.own + inputs.mean, -1)
        return Memory(hidden, parts[0] if inputs.own else None, parts[-1] if inputs.mean else None)


class Extras(NamedTuple):
    """What Covey's own policies record on each step, and a learner puts into a `Batch`."""

    hidden: Hidden  # before the step
    previous: Array | None  # the previous actions that the agents read
    log_prob: Float[Array, " agent"] | None = None
    policy_data: Any = None  # whatever else the method needs, which becomes `Batch.extras`


def with_waiting_flag(steps: TimeStep, *others: Array | None) -> Float[Array, "... agent extra"]:
    """A value network's extra inputs: whether each agent is waiting for its turn, and then `others`.

    The flag is needed because choice 0 of a waiting agent holds the value of waiting.
    """
    waiting = (steps.alive & ~steps.acting)[..., None].astype(jnp.float32)
    return jnp.concatenate([waiting, *(other for other in others if other is not None)], -1)
