"""SAC's actor: masked categorical heads, and a Gaussian that tanh squashes into the bounds."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core.algorithm import Mode, Policy, Preferences
from covey.core.arrays import select
from covey.core.steps import Action, Observation, TimeStep
from covey.core.team import Team
from covey.parts.agents.agent_network import AgentNetwork, forward_one_step, initial_memory
from covey.parts.agents.memory import ActionInputs, Extras, Memory
from covey.parts.layers.settings import NetworkSettings
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.team_network import TeamNetwork
from covey.parts.rl.distributions import ActionDistribution, ActionNoise, squashed, squashing_log_slope
from covey.parts.rl.normalisers import TeamNormaliser

_FIRST_LOG_STD = -0.5


class Draw(NamedTuple):
    """A sample, whose continuous part has a gradient, and the entropy of each part of the action."""

    action: Action
    entropies: Float[Array, "... agent 2"]  # the heads' exactly, and the vector's as −log π of this sample


class SquashedDistribution(eqx.Module):
    before_tanh: ActionDistribution
    team: Team = eqx.field(static=True)

    @property
    def probabilities(self) -> Float[Array, "... agent head choice"]:
        return jnp.exp(self.before_tanh.log_probs)

    def draw(self, noise: ActionNoise) -> Draw:
        """Haarnoja et al. 2018, eq. 21: log π(a) = log N(u) − Σ log(1 − tanh² u), for a = tanh u."""
        distribution = self.before_tanh
        choices, vector = distribution.sample(noise)
        of_heads = -(self.probabilities * distribution.log_probs).sum((-2, -1))
        log_densities = distribution.log_densities(vector) - squashing_log_slope(self.team, vector)
        of_vector = -(log_densities * distribution.real_dims).sum(-1)
        return Draw(Action(choices, squashed(self.team, vector)), jnp.stack([of_heads, of_vector], -1))

    def mode(self) -> Action:
        choices, vector = self.before_tanh.mode()
        return Action(choices, squashed(self.team, vector))


class SoftActor(AgentNetwork[SquashedDistribution]):
    """Each agent's π(action | history), with a standard deviation that depends on the history too."""

    def __init__(self, team: Team, settings: NetworkSettings, key: PRNGKeyArray) -> None:
        self.team, self.action_inputs = team, ActionInputs.of(settings)
        self.network = TeamNetwork(
            team,
            settings,
            key,
            outputs=team.action_size + team.dims,
            extra=self.action_inputs.size(team),
            gain=0.01,
            encoder=getattr(settings, "encoder", None),
            scores_actions=True,
        )

    def unroll(
        self, hidden: Hidden, steps: TimeStep, observations: tuple[Observation, ...], previous_actions: Array | None
    ) -> tuple[Hidden, SquashedDistribution]:
        inputs = Inputs(observations, steps.first, steps.acting, previous_actions)
        hidden, outputs = self.network.unroll(hidden, inputs, steps.links)
        outputs, log_std = jnp.split(outputs, [self.team.action_size], -1)
        distribution = ActionDistribution.of(self.team, outputs, self.team.legal(steps), log_std + _FIRST_LOG_STD)
        return hidden, SquashedDistribution(distribution, self.team)


class SoftPolicy(Policy):
    """Explores by drawing from the actor's distribution, or uniformly while it is `warming_up`."""

    actor: SoftActor
    normaliser: TeamNormaliser
    warming_up: Float[Array, ""]  # 1 or 0

    def initial_memory(self) -> Memory:
        return initial_memory(self.actor)

    def noise(self, key: PRNGKeyArray) -> ActionNoise:
        return ActionNoise.draw(self.actor.team, key)

    def act(self, memory: Memory, step: TimeStep, noise: ActionNoise, mode: Mode) -> tuple[Memory, Action, Extras]:
        team, memory = self.actor.team, memory.reset_if_first(step)
        hidden, distribution = forward_one_step(self.actor, memory, step, self.normaliser)
        action = distribution.mode() if mode == "greedy" else distribution.draw(noise).action
        if mode == "explore":
            action = select(self.warming_up > 0.5, noise.uniform(team, step), action)
        extras = Extras(memory.hidden, memory.previous_actions)
        return memory.advanced(team, self.actor.action_inputs, step, hidden, action), action, extras

    def preferences(self, memory: Memory, step: TimeStep, noise: ActionNoise) -> Preferences:
        distribution = forward_one_step(self.actor, memory.reset_if_first(step), step, self.normaliser)[1]
        return distribution.before_tanh.preferences()._replace(is_squashed=jnp.asarray(True))
