"""Mean-field actor-critic (Yang et al. 2018). Each agent also reads ā, the mean of its neighbours' actions."""

from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core import InputError, Metrics, Preset, RolloutShape, Team, setting
from covey.parts import (
    CROWD_ACTOR_CRITIC_PRESETS,
    A2CDefaults,
    Actor,
    ActorAndCritic,
    ActorCritic,
    Batch,
    LearnerState,
    LossMetrics,
    MeanFieldSettings,
    QNetwork,
    QNetworkCritic,
    ReturnStatistics,
    ValueCritic,
    chosen_values,
    expected_values,
    same_step_inputs,
)


class MFAC(MeanFieldSettings, A2CDefaults, ActorCritic):
    """Mean-field actor-critic: SNAC in which the actor and the critic also read the neighbours' mean action.

    With ā for that mean action, the policy is π(a | o, ā), and the critic is V(o, ā) or Q(o, a, ā).
    """

    name = "mfac"
    presets = [*CROWD_ACTOR_CRITIC_PRESETS, Preset("battle", radius=3.0)]
    search_space = MappingProxyType({"lr": "3e-4..1e-2", "gamma": [0.8, 0.9, 0.95], "entropy_coef": "3e-3..0.1"})

    share_weights: bool = True
    action_critic: bool = setting(
        False, "Use the paper's critic Q(o, a, ā), of the same step's mean action, and not V(o, ā)."
    )

    def networks(self, team: Team, key: PRNGKeyArray) -> ActorAndCritic:
        actor_key, critic_key = jax.random.split(key)
        actor = Actor(team, self, actor_key, self.initial_std)
        if self.action_critic:
            return ActorAndCritic(actor, QNetworkCritic(QNetwork(team, self.for_critic(), critic_key, gain=0)))
        return ActorAndCritic(actor, ValueCritic(team, self, critic_key))

    def state_values(self, weights: ActorAndCritic, batch: Batch) -> Float[Array, "time env agent"]:
        """V(o, ā), or Σ_a π(a | o, ā)·Q(o, a, ā) (eq. 10), for the mean action ā that the agent last saw."""
        if not self.action_critic:
            values: Array = weights.critic(batch)
            return values
        q = weights.critic.action_values(batch)
        return expected_values(q, jnp.exp(weights.actor(batch).log_probs), batch.steps)

    def prepare(self, state: LearnerState, batch: Batch) -> tuple[Batch, ReturnStatistics]:
        """The advantage is R − V with a state critic, and with an action critic Q(o, a, ā) − V."""
        outputs = self.state_values(state.weights, batch)
        current, statistics = self.gae(batch, outputs)
        if not self.action_critic:
            return current, statistics
        inputs = same_step_inputs(batch, on_first_steps=True)
        old_q = values_of_actions(state.weights.critic, current, inputs)
        q, values = (state.statistics.returns.restore(batch.team, each) for each in (old_q, outputs[:-1]))
        acted = current.targets.valid & current.steps.acting
        advantages = self.estimate_advantages(batch, q, values, acted, statistics.returns)
        targets = current.targets._replace(old_values=old_q, advantages=advantages, critic_inputs=inputs)
        return current.replace(targets=targets), statistics

    def actor_loss(self, weights: ActorAndCritic, target: Any, batch: Batch) -> tuple[Array, Metrics]:
        return self.policy_loss(weights.actor(batch), target, batch)

    def critic_loss(self, weights: ActorAndCritic, target: Any, batch: Batch) -> tuple[Array, LossMetrics]:
        if self.action_critic:
            return self.regress_values(values_of_actions(weights.critic, batch, batch.targets.critic_inputs), batch)
        return self.regress_values(weights.critic(batch), batch)

    def value_estimates(self, weights: ActorAndCritic, batch: Batch) -> Array:
        return self.in_reward_units(batch, self.state_values(weights, batch))

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        if self.action_critic and team.dims:
            raise InputError(f"{self.name}'s action critic needs discrete actions. Leave --algo.action-critic out.")


def values_of_actions(critic: QNetworkCritic, batch: Batch, inputs: Array) -> Float[Array, "time sequence agent"]:
    """Q(o, a, ā) of the actions that were taken, where `inputs` hold the same step's mean action."""
    q = critic.action_values(batch.replace(previous_actions=inputs))
    return chosen_values(q, batch.actions.discrete, batch.steps)
