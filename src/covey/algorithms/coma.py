"""Counterfactual multi-agent policy gradients (Foerster et al. 2018)."""

from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.algorithms.ppo import ppo_actor_loss, ppo_critic_loss
from covey.core.algorithm import Metrics
from covey.core.arrays import concatenate, index
from covey.core.settings import fixed
from covey.core.steps import RolloutShape
from covey.core.team import Team
from covey.parts.agents.choice_critic import ChoiceCritic
from covey.parts.learners.actor_critic import A2CDefaults, ActorCritic, Statistics, Targets, Weights
from covey.parts.learners.architecture import with_critic_of_actions
from covey.parts.learners.gradient_step import LossMetrics
from covey.parts.learners.state import LearnerState
from covey.parts.rl.action_values import require_discrete
from covey.parts.rl.batch import Batch
from covey.parts.rl.distributions import ActionNoise
from covey.parts.rl.losses import counterfactual_advantages
from covey.parts.rl.normalisers import ValueNormaliser


class COMA(A2CDefaults, ActorCritic):
    """Actor-critic whose counterfactual baseline averages over one agent's actions while the others' stay fixed."""

    name = "coma"

    share_weights: bool = True
    share_rewards: bool = True
    rollout_steps: int = 96
    previous_action: bool = False
    gamma: float = 0.95
    gae_lambda: float = 0.3
    entropy_coef: float = 0.03
    lr: float = 2e-3
    value_coef: float = 2.0
    # The advantages come from the critic alone. Standardised, an untrained critic's noise would steer the policy.
    normalise_advantages: bool = fixed(False)
    initial_std: float = fixed(0.6)
    team_noise: float = fixed(0.0)  # the baseline holds only if the agents draw their actions independently
    team_noise_end: float = fixed(1.0)

    def reads_state(self) -> bool:
        return True

    def make_critic(self, team: Team, key: PRNGKeyArray) -> ChoiceCritic:
        return ChoiceCritic(team, self, [key], centralised=True)

    def initial_statistics(self, weights: Any, team: Team, shape: RolloutShape) -> Statistics:
        return Statistics(ValueNormaliser.start(team))

    def prepare(self, state: LearnerState, batch: Batch) -> tuple[Batch, Statistics]:
        """λ-returns, which bootstrap from each agent's baseline."""
        distribution = state.weights.actor(batch)
        # Nobody has acted on the rollout's last step, so the team's actions there are drawn, and its rivals' repeated.
        drawn = index(distribution, slice(-1, None))
        drawn = drawn.sample(ActionNoise.draw(batch.team, batch.key, batch.steps.first[-1:].shape))
        rivals = batch.rival_actions
        if rivals is not None and not batch.team.env.turn_based:  # in turns, no rival acts along with the team
            rivals = rivals.at[-1].set(rivals[-2])
        completed = batch.replace(actions=concatenate([batch.current.actions, drawn]), rival_actions=rivals)

        (q,) = state.weights.critic(completed)
        baselines = state.statistics.returns.restore(batch.team, q.expected(jnp.exp(distribution.log_probs)))
        returns, transitions, normaliser = self.estimate_returns(batch, baselines, state.statistics.returns)
        old_values = q.of(batch.actions.discrete)[:-1]
        targets = Targets(old_values, returns, jnp.zeros_like(returns), transitions.valid)
        return batch.current.replace(targets=targets), Statistics(normaliser)

    def critic_loss(self, weights: Weights, target: None, batch: Batch) -> tuple[Array, LossMetrics]:
        """Q(s, u) of the joint action that was taken is regressed on the λ-return."""
        (q,) = weights.critic(batch)
        return ppo_critic_loss(self, q.of(batch.actions.discrete), batch)

    def actor_loss(self, weights: Weights, target: None, batch: Batch) -> tuple[Array, Metrics]:
        """−log π(u_i)·A_i, with the advantage of eq. 4 from the critic that has just been trained."""
        (q,), policy = weights.critic(batch), jnp.exp(weights.actor(batch).log_probs)
        advantages = counterfactual_advantages(q.by_choice, policy, batch.actions.discrete)
        return ppo_actor_loss(self, weights.actor, batch.replace(targets=batch.targets._replace(advantages=advantages)))

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        return ActorCritic.adapt_to_task(with_critic_of_actions(self, team), team, shape, steps, memory)

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        require_discrete(self.name, team)
