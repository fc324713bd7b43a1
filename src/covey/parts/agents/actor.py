"""A stochastic actor."""

from typing import TypeAlias

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core import Team, TimeStep
from covey.errors import InputError
from covey.parts.agents.agent_network import AgentNetwork, history_network
from covey.parts.agents.memory import ActionInputs
from covey.parts.layers.settings import ENTITY_NETWORKS, ArchitectureSettings, NetworkSettings
from covey.parts.networks.many_roles import RoleGrid, StackedRoles
from covey.parts.rl.distributions import ActionDistribution

LogStds: TypeAlias = tuple[Float[Array, "copies dim"], ...] | StackedRoles
"""The log standard deviations of continuous actions, with an entry for each role."""


class Actor(AgentNetwork[ActionDistribution]):
    """The network of a stochastic policy π(action | history), for every agent in a team.

    It has a masked categorical distribution for each discrete head, and a Gaussian with a learned standard deviation
    for the continuous part. Calling it on a `Batch` returns an `ActionDistribution`.

    Args:
        team: The agents that the actor is for.
        settings: The settings that choose the architecture. Pass the algorithm itself.
        key: The random key for the initial weights.
        initial_std: The Gaussian's initial standard deviation, on the scale where the action's bounds are −1 and 1.
        with_features: Whether `raw_outputs` are followed by the last hidden layer, for a critic to read.
    """

    log_stds: LogStds

    def __init__(
        self,
        team: Team,
        settings: NetworkSettings,
        key: PRNGKeyArray,
        initial_std: float = 0.6,
        with_features: bool = False,
    ) -> None:
        self.team, self.action_inputs = team, ActionInputs.of(settings)
        self.network = history_network(
            team, settings, key, team.action_size, gain=0.01, scores_actions=True, with_features=with_features
        )
        self.log_stds = initial_log_stds(team, settings, initial_std)

    def read(self, outputs: Array, steps: TimeStep) -> ActionDistribution:
        return action_distribution(self.team, outputs[..., : self.team.action_size], steps, self.log_stds)


def action_distribution(team: Team, outputs: Array, steps: TimeStep, log_stds: LogStds) -> ActionDistribution:
    """Build the distribution over the legal actions, from a network's outputs and the weights of `initial_log_stds`."""
    return ActionDistribution.of(team, outputs, team.legal(steps), _log_stds_by_agent(team, log_stds))


def initial_log_stds(team: Team, settings: NetworkSettings, initial_std: float) -> LogStds:
    """Build the weights that hold the log standard deviation of continuous actions, for each role or each agent."""
    log_std = jnp.log(initial_std)
    copies = [1 if settings.share_weights else len(role.agents) for role in team.roles]
    if grid := RoleGrid.of(team):
        stacked = jnp.full((len(copies), max(copies), team.dims), log_std, jnp.float32)
        return StackedRoles(stacked, grid, tuple(((count, team.dims),) for count in copies))
    return tuple(jnp.full((count, team.dims), log_std, jnp.float32) for count in copies)


def _log_stds_by_agent(team: Team, log_stds: LogStds) -> Float[Array, "agent dim"]:
    if isinstance(log_stds, StackedRoles):
        grid = log_stds.grid
        return grid.to_agents(jnp.broadcast_to(log_stds.tree, (*grid.occupied.shape, team.dims)), 0)
    shapes = [(len(role.agents), team.dims) for role in team.roles]
    return jnp.concatenate(list(map(jnp.broadcast_to, log_stds, shapes)))


def require_no_entity_actions(algorithm: str, settings: ArchitectureSettings, team: Team) -> None:
    """Refuse actions that are aimed at entities, for an actor whose own layers come between them and its head."""
    if team.has_entity_actions and settings.network in ENTITY_NETWORKS:
        raise InputError(
            f"{algorithm} cannot aim actions at entities whose order the network ignores. Use --algo.network mlp."
        )
