"""Counterfactual multi-agent policy gradients (Foerster et al. 2018)."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.core import Metrics, RolloutShape, Team, concatenate, fixed, index
from covey.parts import (
    A2C_PRESETS,
    A2CDefaults,
    ActionNoise,
    Actor,
    ActorAndCritic,
    ActorCritic,
    Advantages,
    Batch,
    ChoiceCritic,
    LearnerState,
    LossMetrics,
    ReturnStatistics,
    of_choices,
    require_discrete,
    with_critic_of_actions,
)


def counterfactual_advantages(
    q: Float[Array, "*batch head choice"],
    policy: Float[Array, "*batch head choice"],
    choices: Int[Array, "*batch head"],
) -> Float[Array, "*batch"]:
    """COMA's advantage (eq. 4): Q(s, u) − Σ_b π(b)·Q(s, (u_−i, b)), with no gradient.

    An illegal choice has probability 0, so it has no part in the baseline.
    """
    return jax.lax.stop_gradient(of_choices(q, choices) - (policy * q).sum((-2, -1)))


class COMA(A2CDefaults, ActorCritic):
    """Actor-critic whose counterfactual baseline averages over one agent's actions while the others' stay fixed."""

    name = "coma"
    presets = A2C_PRESETS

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

    def networks(self, team: Team, key: PRNGKeyArray) -> ActorAndCritic:
        actor_key, critic_key = jax.random.split(key)
        return ActorAndCritic(Actor(team, self, actor_key), ChoiceCritic(team, self, [critic_key]))

    def prepare(self, state: LearnerState, batch: Batch) -> tuple[Batch, ReturnStatistics]:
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
        returns, normaliser = self.estimate_returns(batch, baselines)
        old_values = q.of(batch.actions.discrete)[:-1]
        targets = Advantages(old_values, returns, jnp.zeros_like(returns), batch.transitions.valid)
        return batch.current.replace(targets=targets), ReturnStatistics(normaliser)

    def critic_loss(self, weights: ActorAndCritic, target: Any, batch: Batch) -> tuple[Array, LossMetrics]:
        """Q(s, u) of the joint action that was taken is regressed on the λ-return."""
        (q,) = weights.critic(batch)
        return self.regress_values(q.of(batch.actions.discrete), batch)

    def actor_loss(self, weights: ActorAndCritic, target: Any, batch: Batch) -> tuple[Array, Metrics]:
        """−log π(u_i)·A_i, with the advantage of eq. 4 from the critic that has just been trained."""
        (q,), policy = weights.critic(batch), weights.actor(batch)
        advantages = counterfactual_advantages(q.by_choice, jnp.exp(policy.log_probs), batch.actions.discrete)
        return self.policy_loss(policy, target, batch.replace(targets=batch.targets._replace(advantages=advantages)))

    def value_estimates(self, weights: ActorAndCritic, batch: Batch) -> Array:
        return self.in_reward_units(batch, weights.critic(batch)[0].of(batch.actions.discrete))

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        return ActorCritic.adapt_to_task(with_critic_of_actions(self, team), team, shape, steps, memory)

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        require_discrete(self.name, team)
