"""Mean-field actor-critic (Yang et al. 2018). Each agent also reads ā, the mean of its neighbours' actions."""

from types import MappingProxyType
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.algorithms.ppo import SNAC, ppo_actor_loss, ppo_critic_loss
from covey.core.algorithm import Metrics
from covey.core.settings import setting
from covey.core.steps import RolloutShape
from covey.core.team import Team
from covey.errors import InputError
from covey.parts.agents.mean_field import same_step_inputs
from covey.parts.agents.memory import MeanFieldSettings
from covey.parts.agents.q_network import ActionValueCritic, QNetwork
from covey.parts.agents.value_critic import ValueCritic
from covey.parts.learners.actor_critic import A2CDefaults, ActorCritic, Statistics, Targets, Weights
from covey.parts.learners.gradient_step import LossMetrics
from covey.parts.learners.state import LearnerState
from covey.parts.rl.action_values import chosen_values, expected_values
from covey.parts.rl.batch import Batch, Critic
from covey.parts.rl.normalisers import ValueNormaliser


@SNAC.register  # so that `isinstance` holds; nothing is inherited
class MFAC(MeanFieldSettings, A2CDefaults, ActorCritic):
    """Mean-field actor-critic: SNAC in which the actor and the critic also read the neighbours' mean action.

    With ā for that mean action, the policy is π(a | o, ā), and the critic is V(o, ā) or Q(o, a, ā).
    """

    name = "mfac"
    search_space = MappingProxyType({"lr": "3e-4..1e-2", "gamma": [0.8, 0.9, 0.95], "entropy_coef": "3e-3..0.1"})

    share_weights: bool = True
    action_critic: bool = setting(
        False, "Use the paper's critic Q(o, a, ā), of the same step's mean action, and not V(o, ā)."
    )

    def make_critic(self, team: Team, key: PRNGKeyArray) -> Critic:
        if not self.action_critic:
            return ValueCritic(team, self, key)
        return ActionValueCritic(QNetwork(team, self.for_critic(), key, gain=0))

    def initial_statistics(self, weights: Any, team: Team, shape: RolloutShape) -> Statistics:
        return Statistics(ValueNormaliser.start(team))

    def prepare(self, state: LearnerState, batch: Batch) -> tuple[Batch, Statistics]:
        """The advantage is R − V with a state critic, and with an action critic Q(o, a, ā) − V."""
        team, critic, old_normaliser = batch.team, state.weights.critic, state.statistics.returns
        normalised_values = self.state_values(state.weights, batch)
        values = old_normaliser.restore(team, normalised_values)
        returns, transitions, normaliser = self.estimate_returns(batch, values, old_normaliser)

        current, old_outputs, action_values, inputs = batch.current, normalised_values[:-1], returns, None
        if self.action_critic:
            inputs = same_step_inputs(batch, on_first_steps=True)
            old_outputs = _values_of_actions(critic, current, inputs)
            action_values = old_normaliser.restore(team, old_outputs)
        acted = transitions.valid & current.steps.acting
        advantages = self.estimate_advantages(team, action_values, values[:-1], acted, normaliser)
        targets = Targets(old_outputs, returns, advantages, transitions.valid, critic_inputs=inputs)
        return current.replace(targets=targets), Statistics(normaliser)

    def state_values(self, weights: Weights, batch: Batch) -> Float[Array, "time env agent"]:
        """V(o, ā), or Σ_a π(a | o, ā)·Q(o, a, ā) (eq. 10), for the mean action ā that the agent last saw."""
        if not self.action_critic:
            values: Array = weights.critic(batch)
            return values
        q = weights.critic.action_values(batch)
        return expected_values(q, jnp.exp(weights.actor(batch).log_probs), batch.steps)

    def actor_loss(self, weights: Weights, target: None, batch: Batch) -> tuple[Array, Metrics]:
        return ppo_actor_loss(self, weights.actor, batch)

    def critic_loss(self, weights: Weights, target: None, batch: Batch) -> tuple[Array, LossMetrics]:
        if not self.action_critic:
            return ppo_critic_loss(self, weights.critic(batch), batch)
        return ppo_critic_loss(self, _values_of_actions(weights.critic, batch, batch.targets.critic_inputs), batch)

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        if self.action_critic and team.dims:
            raise InputError("mfac's action critic needs discrete actions. Leave --algo.action-critic out.")


def _values_of_actions(critic: ActionValueCritic, batch: Batch, inputs: Array) -> Float[Array, "time sequence agent"]:
    """Q(o, a, ā) of the actions that were taken, where `inputs` hold the same step's mean action."""
    q = critic.action_values(batch.replace(previous_actions=inputs))
    return chosen_values(q, batch.actions.discrete, batch.steps)
