"""MADDPG (Lowe et al. 2017), with independent DDPG and MATD3 (Ackermann et al. 2019) as settings of it."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.algorithms.replay_actor_critic import DeterministicActorCritic, Weights
from covey.core.algorithm import Metrics
from covey.core.arrays import masked_mean, split_key
from covey.core.settings import fixed, setting
from covey.core.team import Team
from covey.parts.agents.deterministic_actor import DeterministicActor
from covey.parts.agents.q_critic import QCritic
from covey.parts.learners.gradient_step import LossMetrics, ValueErrors
from covey.parts.rl.batch import Batch
from covey.parts.rl.losses import deterministic_policy_loss, td_loss
from covey.parts.rl.returns import one_step_returns, signed_root, signed_square


class DDPG(DeterministicActorCritic):
    """The base of IDDPG, MADDPG and MATD3. The critics are centralised if the method `reads_state`."""

    team_reward: Any = fixed("own")
    root_values: bool = setting(False, "Have critics learn the signed square root of a value: it is finer near 0.")
    twin_critics: bool = setting(False, "Train two critics, and take targets from the lower.")

    def networks(self, team: Team, key: PRNGKeyArray) -> Weights:
        actor_key, *critic_keys = split_key(key, 3 if self.twin_critics else 2)
        actor = DeterministicActor.build(team, self, actor_key, self.ensemble)
        return Weights(actor, QCritic(team, self, critic_keys, centralised=self.reads_state()))

    def critic_loss(self, weights: Weights, target: Weights, batch: Batch) -> tuple[Array, LossMetrics]:
        """Eq. 6: (Q_i(x, a_1, …, a_N) − y_i)², for each critic."""
        valid, targets = batch.transitions.valid, self.critic_targets(target, batch)
        values = weights.critic(batch.current)
        loss = sum((td_loss(each, targets, valid) for each in values), jnp.zeros(()))
        return loss, {
            "critic_loss": loss,
            "value": batch.reward_scale * masked_mean(self._as_values(values[0]), valid),
            "errors": ValueErrors(values[0], targets - values[0], valid),
        }

    def critic_targets(self, target: Weights, batch: Batch) -> Float[Array, "time sequence agent"]:
        """y_i = r_i + γ·Q_i⁻(x′, μ_1⁻(o_1′), …, μ_N⁻(o_N′)). Other teams' next actions are those that were recorded."""
        following, actions = batch.next, self._target_actions(target, batch)
        next_values = self._as_values(target.critic(following, actions, actions).min(0))
        next_values = self.bootstrap_values(batch, batch.transitions, next_values)
        returns = one_step_returns(batch.transitions, next_values, self.gamma)
        return signed_root(returns) if self.root_values else returns

    def actor_loss(self, weights: Weights, target: Weights, batch: Batch) -> tuple[Array, Metrics]:
        """Eq. 5: −Q_i(x, a_1, …, μ_i(o_i), …, a_N). An ensemble's member learns from its own episodes alone."""
        current, output = batch.current, weights.actor(batch.current)
        values = weights.critic.first_critic_values(current, self._present_actions(output, batch))
        acted = batch.transitions.valid & current.steps.acting
        loss = deterministic_policy_loss(values, output.mean_square(), acted, self.logit_penalty)
        return loss, {"actor_loss": loss}

    def _as_values(self, outputs: Array) -> Array:
        return signed_square(outputs) if self.root_values else outputs


class IDDPG(DDPG):
    """Independent DDPG: each agent's critic sees only its own observation and action."""

    name = "iddpg"


class MADDPG(DDPG):
    """DDPG with centralised critics, which see every agent's observation and action."""

    name = "maddpg"

    def reads_state(self) -> bool:
        return True


class MATD3(MADDPG):
    """MADDPG with twin critics, delayed actor updates, and noise on the target actions."""

    name = "matd3"

    twin_critics: bool = True
    actor_every: int = 2
    target_noise: float = 0.2
