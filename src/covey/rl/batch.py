"""Experience, as the drivers keep it and as a loss reads it."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.steps import Action, Observation, Progress, TimeStep
from covey.core.team import Team
from covey.nn.inputs import Hidden
from covey.rl.returns import Transitions

# The fields that have a row for each step, and that replay or the window of recent rollouts keeps.
_KEPT = (
    "steps",
    "actions",
    "log_probs",
    "previous_actions",
    "extras",
    "hidden",
    "critic_hidden",
    "rival_actions",
    "targets",
)


class Batch(eqx.Module):
    """Sequences of a team's experience. Arrays are [time, sequence, agent, ...], and a sequence may cross episodes.

    An off-policy loss, and `OnPolicy.prepare`, get one more row than there are `transitions`. `current` and `next`
    are then the rows from which, and to which, the transitions lead. In `prepare`, no action has been taken on the
    last row, so its `actions`, `log_probs`, `extras` and `hidden` are only placeholders. An on-policy loss has no
    `transitions`, `current` or `next`. It gets rows that were acted on, with whatever `prepare` put into `targets`.

    Attributes:
        team: The team whose experience this is.
        steps: The steps as the team saw them, with their training rewards.
        actions: What was done. An agent that did not act has choice 0.
        log_probs: The log-probabilities of those actions under the `ActorPolicy` that took them, if one did.
        previous_actions: The earlier actions that the agents read, if they read any.
        extras: What a policy of your own returned beside its actions.
        hidden: The hidden state of the policy's network before each row. Networks start from the first.
        critic_hidden: The same for a recurrent critic.
        rival_actions: Other teams' actions, if the critic is a centralised `QCritic`.
        targets: Any tree of arrays with a row for each step.
        observations: The normalised observations, one for each role.
        transitions: The rewards, scaled if `normalise_rewards` is on, and where values go on. They are each agent's
            own, or with `team_reward` the team's, which have no agent axis.
        reward_scale: What the rewards were divided by. A value times this is in the environment's own units.
        statistics: The method's own running statistics.
        progress: How far the run has got, for schedules.
        key: A random key for this batch.
    """

    team: Team = eqx.field(static=True)
    steps: TimeStep
    actions: Action
    log_probs: Float[Array, "time sequence agent"] | None = None
    previous_actions: Float[Array, "time sequence agent size"] | None = None
    extras: Any = None
    hidden: Hidden = None
    critic_hidden: Hidden = None
    rival_actions: Float[Array, "time sequence size"] | None = None
    targets: Any = None
    # A driver fills these in before a method sees the batch. They are None while it is stored.
    observations: tuple[Observation, ...] = None  # type: ignore[assignment]
    _state: Observation | None = None
    transitions: Transitions = None  # type: ignore[assignment]
    reward_scale: Float[Array, ""] = None  # type: ignore[assignment]
    statistics: Any = None
    progress: Progress = None  # type: ignore[assignment]
    key: PRNGKeyArray = None  # type: ignore[assignment]
    _is_minibatch: bool = eqx.field(default=False, static=True)  # of the on-policy driver

    @property
    def state(self) -> Observation:
        """The normalised global state or, where the environment has none, the joined observations."""
        if self._state is None:
            raise InputError("To use the global state, give the algorithm a method reads_state() that returns True.")
        return self._state

    @property
    def acted(self) -> Bool[Array, "time sequence agent"]:
        """Where an agent chose an action that was carried out. This is the mask for a term on the policy."""
        return self.steps.acting & ~self.steps.last[..., None]

    @property
    def current(self) -> Self:
        """All rows but the last."""
        return self._map_rows(lambda rows: rows[:-1])

    @property
    def next(self) -> Self:
        """All rows but the first."""
        return self._map_rows(lambda rows: rows[1:])

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)

    def _map_rows(self, function: Callable[[Array], Array]) -> Self:
        if self._is_minibatch:
            raise InputError(
                "An on-policy loss gets no next steps, since a minibatch's sequences may be one row long. Take what "
                "you need from them in `prepare`, and put it into the batch's targets."
            )
        names = (*_KEPT, "observations", "_state")
        return self.replace(**{name: jax.tree.map(function, getattr(self, name)) for name in names})


def for_storage(batch: Batch) -> Batch:
    """Drop the fields that a driver works out afresh each time."""
    return Batch(batch.team, **{name: getattr(batch, name) for name in _KEPT})


def first_row(tree: Any) -> Any:
    return jax.tree.map(lambda rows: rows[0], tree)


class Critic(eqx.Module):
    """A network that is used only in training. If it is the `critic` among the weights, it may have memory.

    The driver then runs it over each rollout as that arrives, and keeps its hidden states in `Batch.critic_hidden`.
    """

    @property
    def reads_rival_actions(self) -> bool:
        return False

    def start_of(self, batch: Batch) -> Hidden:
        """The hidden state from which it runs over a batch."""
        if batch.critic_hidden is None and jax.tree.leaves(self.initial_hidden(())):
            raise InputError(
                "A critic with memory must be the field `critic` of the weights, so that the driver keeps its hidden "
                "states. Move it there, or build it from settings.replace(recurrent=False)."
            )
        return self.initial_hidden(()) if batch.critic_hidden is None else first_row(batch.critic_hidden)

    @abstractmethod
    def initial_hidden(self, batch: tuple[int, ...]) -> Hidden:
        """Zeros with these leading axes, or None if it has no memory."""

    @abstractmethod
    def hidden_states(self, batch: Batch) -> Hidden:
        """Its hidden state before each row of the batch, and after the last."""
