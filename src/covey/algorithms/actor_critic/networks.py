"""The actor, the critic, and the policy that the actor defines."""

from typing import Literal, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core.algorithm import EncoderFactory, Mode, Policy
from covey.core.arrays import index
from covey.core.specs import ActionSpec, Role, Roster
from covey.core.steps import Action, Observation, TimeStep
from covey.core.team import Team
from covey.nn.distributions import ActionDistribution, ActionNoise
from covey.nn.many_roles import RoleGrid, StackedRoles, with_roles_padded
from covey.nn.networks import Hidden, Inputs, NetworkSettings, TeamNetwork, settings_for_input
from covey.rl.action_values import own_inputs
from covey.rl.memory import ActionInputs, Memory
from covey.rl.normalisers import StateNormaliser, TeamNormaliser

CriticInput: TypeAlias = Literal["own", "state", "both"]
Previous: TypeAlias = Float[Array, "... agent action_size"] | None


class Actor(eqx.Module):
    network: TeamNetwork
    log_stds: tuple[Float[Array, "copies dim"], ...] | StackedRoles  # one a role
    team: Team = eqx.field(static=True)

    def __init__(
        self,
        team: Team,
        settings: NetworkSettings,
        key: PRNGKeyArray,
        extra: int,
        std: float,
        encoder: EncoderFactory | None,
    ) -> None:
        self.network = TeamNetwork(
            team, settings, key, outputs=team.action_size, extra=extra, gain=0.01, encoder=encoder
        )
        copies = [1 if settings.share_weights else len(role.agents) for role in team.roles]
        if grid := RoleGrid.of(team):
            stacked = jnp.full((len(copies), max(copies), team.dims), jnp.log(std), jnp.float32)
            self.log_stds = StackedRoles(stacked, grid, tuple(((count, team.dims),) for count in copies))
        else:
            self.log_stds = tuple(jnp.full((count, team.dims), jnp.log(std), jnp.float32) for count in copies)
        self.team = team

    def with_std_hastened(self, before: "Actor", pace: float) -> "Actor":
        """With the step that the standard deviations have taken since `before` made `pace` times as long."""
        moved = jax.tree.map(lambda new, old: new + (pace - 1) * (new - old), self.log_stds, before.log_stds)
        hastened: Actor = eqx.tree_at(lambda actor: actor.log_stds, self, moved)
        return hastened

    def __call__(
        self, hidden: Hidden, steps: TimeStep, seen: tuple[Observation, ...], previous: Previous
    ) -> tuple[Hidden, ActionDistribution]:
        """Unroll over the leading time axis of `steps`, whose normalised observations are `seen`."""
        hidden, outputs = self.network.unroll(hidden, Inputs(seen, steps.first, steps.acting, previous))
        return hidden, ActionDistribution.of(self.team, outputs, self.team.legal(steps), self._log_std_by_agent())

    def _log_std_by_agent(self) -> Float[Array, "agent dim"]:
        if isinstance(self.log_stds, StackedRoles):
            grid = self.log_stds.grid
            return grid.to_agents(jnp.broadcast_to(self.log_stds.tree, (*grid.occupied.shape, self.team.dims)), 0)
        shapes = [(len(role.agents), self.team.dims) for role in self.team.roles]
        return jnp.concatenate(list(map(jnp.broadcast_to, self.log_stds, shapes)))


class Critic(eqx.Module):
    """A value for each agent, in normalised units. It starts at exactly 0, so no reward scale is too small."""

    network: TeamNetwork
    reads: CriticInput = eqx.field(static=True)

    def __init__(
        self,
        team: Team,
        settings: NetworkSettings,
        key: PRNGKeyArray,
        reads: CriticInput,
        recalled: int,
        encoder: EncoderFactory | None,
    ) -> None:
        state = StateNormaliser.spec(team)
        if reads == "state":
            whole_team = Roster((Role(team.name, (team.name,), state, ActionSpec()),))
            self.network = TeamNetwork(whole_team, settings_for_input(settings, state), key, outputs=team.size, gain=0)
        else:
            shared = state if reads == "both" else None
            self.network = TeamNetwork(
                team, settings, key, outputs=1, extra=1 + recalled, shared=shared, gain=0, encoder=encoder
            )
        self.reads = reads

    def __call__(
        self,
        hidden: Hidden,
        steps: TimeStep,
        seen: tuple[Observation, ...],
        reader: StateNormaliser,
        recalled: Previous = None,
    ) -> tuple[Hidden, Float[Array, "time env agent"]]:
        state = None if self.reads == "own" else reader(steps, seen)
        if self.reads == "state" and state is not None:
            inputs = Inputs(
                (index(state, (slice(None), slice(None), None)),), steps.first, jnp.ones_like(steps.acting[..., :1])
            )
        else:
            inputs = Inputs(seen, steps.first, steps.acting, own_inputs(steps, recalled), state)
        hidden, values = self.network.unroll(hidden, inputs)
        return hidden, values.reshape(steps.alive.shape)


class Extras(NamedTuple):
    log_prob: Float[Array, "... agent"]
    previous: Previous


class ActorPolicy(Policy):
    actor: Actor
    normaliser: TeamNormaliser
    recall: ActionInputs = eqx.field(static=True)

    def initial_memory(self) -> Memory:
        return Memory.start(self.actor.network, self.actor.team, self.recall)

    def noise(self, key: PRNGKeyArray) -> ActionNoise:
        return ActionNoise.draw(self.actor.team, key)

    def act(self, memory: Memory, step: TimeStep, noise: ActionNoise, mode: Mode) -> tuple[Memory, Action, Extras]:
        memory, step = memory.arriving(step), with_roles_padded(self.actor.team, step)
        row = index((step, self.normaliser(step), memory.previous), None)
        hidden, distribution = index(self.actor(memory.hidden, *row), -1)
        action = distribution.mode() if mode == "greedy" else distribution.sample(noise)
        extras = Extras(distribution.log_prob(action), memory.previous)
        return memory.leaving(self.actor.team, self.recall, step, hidden, action), action, extras
