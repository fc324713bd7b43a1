"""Soft actor-critic (Haarnoja et al. 2018) for teams, with Christodoulou's (2019) exact sums over discrete choices."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.algorithms.replay_actor_critic import ReplayActorCritic
from covey.core.algorithm import Metrics
from covey.core.arrays import index, masked_mean, split_key, with_leading_axes
from covey.core.settings import fixed, setting
from covey.core.steps import Progress
from covey.core.team import Team
from covey.parts.agents.choice_critic import ChoiceCritic, ChoiceValues
from covey.parts.agents.soft_actor import SoftActor, SoftPolicy, SquashedDistribution
from covey.parts.learners.gradient_step import LossMetrics, ValueErrors
from covey.parts.learners.objectives import Objective
from covey.parts.learners.state import LearnerState
from covey.parts.rl.batch import Batch
from covey.parts.rl.losses import soft_values, target_entropies, td_loss, temperature_loss
from covey.parts.rl.returns import one_step_returns


class Weights(NamedTuple):
    actor: SoftActor
    critic: ChoiceCritic
    log_temperatures: Float[Array, "agent 2"]  # log α, for an agent's discrete heads and for its continuous part


class SAC(ReplayActorCritic):
    """The base of ISAC and MASAC. The critics are centralised if the method `reads_state`."""

    search_space = MappingProxyType(
        {"lr": "1e-4..5e-3", "critic_lr": "3e-4..1e-2", "tau": "0.003..0.1", "gamma": [0.9, 0.95, 0.99]}
    )

    team_reward: Any = fixed("own")
    twin_critics: bool = setting(True, "Train two critics, and take targets from the lower.")
    initial_alpha: float = setting(0.05, "The first temperature α, in the units of the scaled rewards.", above=0)
    alpha_lr: float = setting(1e-2, "The learning rate of log α at the start; 0 keeps α fixed.", low=0)
    target_entropy: float = setting(-1.0, "The entropy to keep in each dimension of a continuous action.", high=0.6)
    target_entropy_share: float = setting(
        0.2, "The entropy to keep in discrete choices, as a share of the most that the legal ones allow.", low=0, high=1
    )

    def networks(self, team: Team, key: PRNGKeyArray) -> Weights:
        actor_key, *critic_keys = split_key(key, 3 if self.twin_critics else 2)
        critic = ChoiceCritic(team, self, critic_keys, centralised=self.reads_state())
        log_temperatures = jnp.full((team.size, 2), jnp.log(self.initial_alpha), jnp.float32)
        return Weights(SoftActor(team, self, actor_key), critic, log_temperatures)

    def policy(self, state: LearnerState, progress: Progress) -> SoftPolicy:
        warming_up = (progress.steps < float(self.warmup_steps)).astype(jnp.float32)
        return SoftPolicy(state.weights.actor, state.normaliser, warming_up)

    def objectives(self) -> Sequence[Objective]:
        return [
            Objective(self.critic_loss, "critic", lr_factor=self.critic_lr / self.lr),
            Objective(self.alpha_loss, "log_temperatures", lr_factor=self.alpha_lr / self.lr),
            Objective(self.actor_loss, "actor", every=self.actor_every),
        ]

    def critic_loss(self, weights: Weights, target: Weights, batch: Batch) -> tuple[Array, LossMetrics]:
        """(Q_i(x, a) − y_i)², with y_i = r_i + γ·(E[Q_i⁻(x′, a′)] + α·H(π_i′)), and a′ from the present actors."""
        current, following, valid = batch.current, batch.next, batch.transitions.valid
        policy = weights.actor(following)
        drawn = policy.draw(index(self._noise(batch), 0))
        next_q = _lowest_expected(target.critic(following, drawn.action.continuous, drawn.action), policy)
        next_values = soft_values(next_q, drawn.entropies, _temperatures(weights, following))
        next_values = self.bootstrap_values(batch, batch.transitions, next_values)
        targets = one_step_returns(batch.transitions, next_values, self.gamma)

        values = [q.of(current.actions.discrete) for q in weights.critic(current)]
        loss = sum((td_loss(each, targets, valid) for each in values), jnp.zeros(()))
        return loss, {
            "critic_loss": loss,
            "value": batch.reward_scale * masked_mean(values[0], valid),
            "errors": ValueErrors(values[0], targets - values[0], valid),
        }

    def actor_loss(self, weights: Weights, target: Weights, batch: Batch) -> tuple[Array, Metrics]:
        """−E[Q_i(x, a_i, a_−i)] − α·H(π_i), with a_i from the actor, and the team-mates' actions from replay."""
        current, policy = batch.current, weights.actor(batch.current)
        drawn = policy.draw(index(self._noise(batch), 1))
        q = _lowest_expected(weights.critic(current, drawn.action.continuous), policy)
        values = soft_values(q, drawn.entropies, _temperatures(weights, current))
        loss = -masked_mean(values, batch.transitions.valid & current.steps.acting)
        return loss, {"actor_loss": loss}

    def alpha_loss(self, weights: Weights, target: Weights, batch: Batch) -> tuple[Array, Metrics]:
        """α·(H(π_i) − H̄), so that α rises where the entropy is below its target."""
        team, steps = batch.team, batch.current.steps
        entropies = weights.actor(batch.current).draw(index(self._noise(batch), 1)).entropies
        real_dims = jnp.asarray(team.real_dims)
        targets = target_entropies(team.legal(steps), real_dims, self.target_entropy_share, self.target_entropy)
        temperatures, acted = _temperatures(weights, batch.current), batch.transitions.valid & steps.acting
        in_use = temperatures[..., 0 if team.heads else 1]
        metrics: Metrics = {"alpha": masked_mean(in_use, acted), "entropy": masked_mean(entropies.sum(-1), acted)}
        return temperature_loss(temperatures, entropies, targets, acted), metrics

    def unused_settings(self, team: Team) -> dict[str, str]:
        ineffective = super().unused_settings(team)
        ineffective |= {} if team.dims else {"target_entropy": "without continuous actions"}
        return ineffective | ({} if team.heads else {"target_entropy_share": "without discrete actions"})


def _lowest_expected(critics: list[ChoiceValues], policy: SquashedDistribution) -> Float[Array, "... agent"]:
    """E[min Q]. With several heads there are too many actions to compare one by one, and it is min E[Q]."""
    if policy.team.heads != 1:
        return jnp.stack([q.expected(policy.probabilities) for q in critics]).min(0)
    lowest = jnp.stack([q.common[..., None, None] + q.by_choice for q in critics]).min(0)
    return (policy.probabilities * lowest).sum((-2, -1))


def _temperatures(weights: Weights, batch: Batch) -> Float[Array, "time sequence agent 2"]:
    """α on each row. It is 0 for an agent that does not act, which therefore earns nothing for its entropy."""
    acting = batch.steps.acting[..., None]
    return acting * with_leading_axes(jnp.exp(weights.log_temperatures), acting)


class ISAC(SAC):
    """Independent soft actor-critic: each agent's critics see only its own observation and action."""

    name = "isac"


class MASAC(SAC):
    """Soft actor-critic with centralised critics, which see every agent's observation and action."""

    name = "masac"

    def reads_state(self) -> bool:
        return True
