"""Critics of state values: a network of its own, or a head on the actor's trunk."""

from typing import Any, Literal, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.core import Observation, Team, index, with_leading_axes, zero_unless
from covey.core.specs import ActionSpec, ObservationSpec, Role, Roster
from covey.parts.agents.actor import Actor
from covey.parts.agents.memory import ActionInputs, with_waiting_flag
from covey.parts.layers.settings import ArchitectureSettings
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.many_roles import split_by_role
from covey.parts.networks.team_network import TeamNetwork, mlp_settings, observing
from covey.parts.rl.batch import Batch, Critic
from covey.parts.rl.distributions import ActionDistribution
from covey.parts.rl.normalisers import StateNormaliser

_CLOCK_RANGE = 12**0.5  # which gives the time a variance of 1, like the other inputs
_LATEST_TIME = 1.5  # as a multiple of the deadline, since trained agents may outlast what random ones did

CriticInput: TypeAlias = Literal["observation", "state", "both"]
"""What a critic of state values reads: each agent's own observation, the global state, or both."""


class ActorAndCritic(NamedTuple):
    """The weights of an actor-critic method."""

    actor: Any
    critic: Any


class ValueCritic(Critic):
    """A critic that estimates a state value V for each agent.

    Its output starts at exactly 0, so that it can learn from rewards of any scale, however small.

    Args:
        team: The agents that the critic is for.
        settings: The settings that choose the architecture. Pass the algorithm itself.
        key: The random key for the initial weights.
        reads: The critic's input. `"observation"` is each agent's own observation, and `"both"` adds the global state
            to it. `"state"` is the global state alone, from which one pass of an MLP computes the values of all the
            agents. The last two need an algorithm whose `reads_state` returns True.
        deadline: If it is not 0, the critic also reads the share of this many steps that an episode has used. Its
            hidden state is then the count of those steps, so its network must not be recurrent.
    """

    network: TeamNetwork
    reads: CriticInput = eqx.field(static=True)
    reads_actions: bool = eqx.field(static=True)  # a mean-field critic reads what its actor does of earlier actions
    deadline: int = eqx.field(static=True)

    def __init__(
        self,
        team: Team,
        settings: ArchitectureSettings,
        key: PRNGKeyArray,
        reads: CriticInput = "observation",
        deadline: int = 0,
    ) -> None:
        state, action_inputs = StateNormaliser.spec(team), ActionInputs.of(settings)
        self.reads, self.reads_actions, self.deadline = reads, action_inputs.mean, deadline
        clock = int(deadline > 0)
        if reads == "state":
            whole_team = _as_one_agent(team, state)
            self.network = TeamNetwork(
                whole_team, mlp_settings(settings, state), key, outputs=team.size, extra=clock, gain=0
            )
        else:
            self.network = TeamNetwork(
                team,
                settings.for_critic(),
                key,
                outputs=1,
                extra=1 + clock + (action_inputs.size(team) if self.reads_actions else 0),
                shared=state if reads == "both" else None,
                gain=0,
                encoder=getattr(settings, "encoder", None),
            )

    def __call__(self, batch: Batch) -> Float[Array, "time sequence agent"]:
        """Return each agent's value on every row of a batch."""
        return self._unroll(batch)[1].reshape(batch.steps.alive.shape)

    def initial_hidden(self, batch: tuple[int, ...]) -> Hidden:
        return jnp.zeros(batch, jnp.int32) if self.deadline else self.network.initial_hidden(batch)

    def hidden_states(self, batch: Batch) -> Hidden:
        return self._unroll(batch)[0]

    def _unroll(self, batch: Batch) -> tuple[Hidden, Array]:
        steps = batch.steps
        if self.reads == "state":
            as_one_agent = index(batch.state, (slice(None), slice(None), None))
            inputs = Inputs((as_one_agent,), steps.first, jnp.ones_like(steps.acting[..., :1]))
        else:
            extra = with_waiting_flag(steps, batch.previous_actions if self.reads_actions else None)
            state = batch.state if self.reads == "both" else None
            inputs = Inputs(batch.observations, steps.first, steps.acting, extra, state)
        if not self.deadline:
            return self.network.unroll(self.start_of(batch), inputs, steps.links)
        counts = _steps_so_far(self.start_of(batch), steps.first)
        clock = _CLOCK_RANGE * (jnp.minimum((counts[1:] - 1) / self.deadline, _LATEST_TIME) - 0.5)
        clock = jnp.broadcast_to(clock[..., None, None], (*inputs.acting.shape, 1))
        extra = clock if inputs.extra is None else jnp.concatenate([inputs.extra, clock], -1)
        return counts, self.network.unroll(None, inputs._replace(extra=extra), steps.links)[1]


class TeamValueHead(eqx.Module):
    """V_i = v_r(mean of the team's features, state) + w_r·(agent i's features), where r is the agent's role.

    The first term takes one pass for the whole team, and is all that a shared reward needs. The second lets agents
    with rewards of their own differ.
    """

    team_layer: TeamNetwork
    own_weights: Float[Array, "role features+1"]

    def __init__(self, team: Team, settings: ArchitectureSettings, features: int, key: PRNGKeyArray) -> None:
        pooled, roles = _as_one_agent(team, ObservationSpec(features + 1)), len(team.roles)
        self.team_layer = TeamNetwork(
            pooled, _one_layer(settings, features), key, outputs=roles, shared=team.state, gain=0
        )
        self.own_weights = jnp.zeros((roles, features + 1))

    def __call__(self, features: Float[Array, "time sequence agent features"], batch: Batch) -> Array:
        steps, team = batch.steps, batch.team
        features = zero_unless(steps.alive, jnp.concatenate([features, with_waiting_flag(steps)], -1))
        pooled, state = Observation(features.mean(-2, keepdims=True)), batch.state if team.state else None
        inputs = Inputs((pooled,), steps.first, jnp.ones_like(steps.acting[..., :1]), shared=state)
        by_role = self.team_layer.unroll(None, inputs)[1][..., 0, :]
        is_of_role = jnp.asarray(np.repeat(np.eye(len(team.roles)), [len(r.agents) for r in team.roles], 0), "float32")
        return by_role @ is_of_role.T + (features * with_leading_axes(is_of_role @ self.own_weights, features)).sum(-1)


class SharedTrunk(eqx.Module):
    """An `Actor`, and a critic of state values that reads the actor's last hidden layer through one of its own.

    Like a pair of separate networks, it has `actor(batch)` and `critic(batch)`.

    Args:
        team: The agents that the networks are for.
        settings: The settings that choose the architecture. Pass the algorithm itself.
        key: The random key for the initial weights.
        initial_std: The initial standard deviation of continuous actions.
        reads: What the critic reads. With `"observation"` it is each agent's own features, and `"both"` adds the global
            state to them. With `"state"`, one pass reads the state and the mean of the team's features. The actor
            never reads the state.
    """

    actor: Actor
    value_head: TeamNetwork | TeamValueHead
    reads: CriticInput = eqx.field(static=True)

    def __init__(
        self, team: Team, settings: ArchitectureSettings, key: PRNGKeyArray, initial_std: float, reads: CriticInput
    ) -> None:
        actor_key, head_key = jax.random.split(key)
        self.actor, self.reads = Actor(team, settings, actor_key, initial_std, with_features=True), reads
        features = ObservationSpec(self.actor.network.features)
        if reads == "state":
            self.value_head = TeamValueHead(team, settings, features.size, head_key)
        else:
            shared = StateNormaliser.spec(team) if reads == "both" else None
            one_layer = _one_layer(settings, features.size)
            self.value_head = TeamNetwork(
                observing(team, features), one_layer, head_key, outputs=1, extra=1, shared=shared, gain=0
            )

    def critic(self, batch: Batch) -> Float[Array, "time sequence agent"]:
        """Return each agent's value on every row of a batch."""
        return self._both(batch)[1]

    def evaluated_on(self, batch: Batch) -> ActorAndCritic:
        """Return an actor and a critic that share one pass through the trunk, when they are called on this batch."""
        policy, values = self._both(batch)
        return ActorAndCritic(
            lambda given: policy if given is batch else self.actor(given),
            lambda given: values if given is batch else self.critic(given),
        )

    def _both(self, batch: Batch) -> tuple[ActionDistribution, Float[Array, "time sequence agent"]]:
        steps, outputs = batch.steps, self.actor.raw_outputs(batch)
        policy, features = self.actor.read(outputs, steps), outputs[..., batch.team.action_size :]
        if isinstance(self.value_head, TeamValueHead):
            return policy, self.value_head(features, batch)
        by_role, state = split_by_role(features, batch.observations), batch.state if self.reads == "both" else None
        inputs = Inputs(by_role, steps.first, steps.acting, with_waiting_flag(steps), state)
        return policy, self.value_head.unroll(None, inputs)[1][..., 0]


def _steps_so_far(start: Any, first: Bool[Array, "time sequence"]) -> Int[Array, "time+1 sequence"]:
    """The rows that its episode has had before each row, and after the last. A `first` row resets the count."""
    rows = jnp.arange(len(first), dtype=jnp.int32)[:, None]
    began = jax.lax.cummax(jnp.where(first, rows, -start[None]))
    return jnp.concatenate([start[None], rows + 1 - began])


def _one_layer(settings: ArchitectureSettings, features: int) -> ArchitectureSettings:
    return mlp_settings(settings, ObservationSpec(features)).replace(hidden=settings.hidden[-1:], recurrent=False)


def _as_one_agent(team: Team, seen: ObservationSpec) -> Roster:
    return Roster((Role(team.name, (team.name,), seen, ActionSpec()),))
