"""A stochastic actor, and the policy that it defines."""

from typing import TypeAlias

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core.algorithm import Mode, Policy, Preferences
from covey.core.steps import Action, Observation, TimeStep
from covey.core.team import Team
from covey.errors import InputError
from covey.parts.agents.agent_network import AgentNetwork, forward_one_step, initial_memory
from covey.parts.agents.memory import ActionInputs, Extras, Memory
from covey.parts.layers.settings import ArchitectureSettings, NetworkSettings
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.many_roles import RoleGrid, StackedRoles
from covey.parts.networks.team_network import TeamNetwork
from covey.parts.rl.distributions import ActionDistribution, ActionNoise
from covey.parts.rl.normalisers import TeamNormaliser

LogStds: TypeAlias = tuple[Float[Array, "copies dim"], ...] | StackedRoles  # one for each role


class Actor(AgentNetwork[ActionDistribution]):
    """The network of a stochastic policy π(action | history), for every agent in a team.

    It has a masked categorical distribution for each discrete head, and a Gaussian with a learned standard deviation
    for the continuous part. Calling it on a `Batch` returns an `ActionDistribution`.

    Args:
        team: The agents that the actor is for.
        settings: The settings that choose the architecture. Pass the algorithm itself.
        key: The random key for the initial weights.
        initial_std: The Gaussian's initial standard deviation, on the scale where the action's bounds are −1 and 1.
    """

    log_stds: LogStds

    def __init__(self, team: Team, settings: NetworkSettings, key: PRNGKeyArray, initial_std: float = 0.6) -> None:
        self.team, self.action_inputs = team, ActionInputs.of(settings)
        self.network = TeamNetwork(
            team,
            settings,
            key,
            outputs=team.action_size,
            extra=self.action_inputs.size(team),
            gain=0.01,
            encoder=getattr(settings, "encoder", None),
            scores_actions=True,
        )
        self.log_stds = initial_log_stds(team, settings, initial_std)

    def unroll(
        self, hidden: Hidden, steps: TimeStep, observations: tuple[Observation, ...], previous_actions: Array | None
    ) -> tuple[Hidden, ActionDistribution]:
        inputs = Inputs(observations, steps.first, steps.acting, previous_actions)
        hidden, outputs = self.network.unroll(hidden, inputs, steps.links)
        log_stds = log_stds_by_agent(self.team, self.log_stds)
        return hidden, ActionDistribution.of(self.team, outputs, self.team.legal(steps), log_stds)


def initial_log_stds(team: Team, settings: NetworkSettings, initial_std: float) -> LogStds:
    log_std = jnp.log(initial_std)
    copies = [1 if settings.share_weights else len(role.agents) for role in team.roles]
    if grid := RoleGrid.of(team):
        stacked = jnp.full((len(copies), max(copies), team.dims), log_std, jnp.float32)
        return StackedRoles(stacked, grid, tuple(((count, team.dims),) for count in copies))
    return tuple(jnp.full((count, team.dims), log_std, jnp.float32) for count in copies)


def log_stds_by_agent(team: Team, log_stds: LogStds) -> Float[Array, "agent dim"]:
    if isinstance(log_stds, StackedRoles):
        grid = log_stds.grid
        return grid.to_agents(jnp.broadcast_to(log_stds.tree, (*grid.occupied.shape, team.dims)), 0)
    shapes = [(len(role.agents), team.dims) for role in team.roles]
    return jnp.concatenate(list(map(jnp.broadcast_to, log_stds, shapes)))


def require_no_entity_actions(algorithm: str, settings: ArchitectureSettings, team: Team) -> None:
    """For an actor whose head comes after layers of its own, and so cannot score an action from an entity's token."""
    if team.has_entity_actions and settings.network in ("attention", "graph"):
        raise InputError(
            f"{algorithm} cannot aim actions at entities whose order the network ignores. Use --algo.network mlp."
        )


class ActorPolicy(Policy):
    """The policy that acts with an `Actor`.

    Each agent samples its action from the actor's distribution. In greedy mode, it takes the most likely action.

    Attributes:
        actor: The network that computes the distribution.
        normaliser: The normaliser of the observations, which is usually `LearnerState.normaliser`.
    """

    actor: Actor
    normaliser: TeamNormaliser

    def initial_memory(self) -> Memory:
        return initial_memory(self.actor)

    def noise(self, key: PRNGKeyArray) -> ActionNoise:
        return ActionNoise.draw(self.actor.team, key)

    def act(self, memory: Memory, step: TimeStep, noise: ActionNoise, mode: Mode) -> tuple[Memory, Action, Extras]:
        memory = memory.reset_if_first(step)
        hidden, distribution = forward_one_step(self.actor, memory, step, self.normaliser)
        action = distribution.mode() if mode == "greedy" else distribution.sample(noise)
        extras = Extras(memory.hidden, memory.previous_actions, distribution.log_prob(action))
        return memory.advanced(self.actor.team, self.actor.action_inputs, step, hidden, action), action, extras

    def preferences(self, memory: Memory, step: TimeStep, noise: ActionNoise) -> Preferences:
        return forward_one_step(self.actor, memory.reset_if_first(step), step, self.normaliser)[1].preferences()
