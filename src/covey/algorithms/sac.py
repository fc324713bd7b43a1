"""Soft actor-critic (Haarnoja et al. 2018) for teams, with Christodoulou's (2019) exact sums over discrete choices."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core import (
    Action,
    Metrics,
    Mode,
    Policy,
    Preferences,
    Preset,
    Progress,
    Team,
    TimeStep,
    fixed,
    index,
    select,
    setting,
    split_key,
    with_leading_axes,
)
from covey.parts import (
    ActionDistribution,
    ActionInputs,
    ActionNoise,
    ActorPolicy,
    AgentNetwork,
    Batch,
    Choice,
    ChoiceCritic,
    ChoiceValues,
    Head,
    LearnerState,
    LossMetrics,
    NetworkSettings,
    Objective,
    OffPolicyActorCritic,
    ValueErrors,
    history_network,
    masked_mean,
    one_step_returns,
    squashed,
    squashing_log_slope,
    td_loss,
)

FIRST_LOG_STD = -0.5


class Draw(NamedTuple):
    """A sample, whose continuous part has a gradient, and the entropy of each part of the action."""

    action: Action
    entropies: Float[Array, "... agent 2"]  # the heads' exactly, and the vector's as −log π of this sample


class SquashedDistribution(eqx.Module):
    before_tanh: ActionDistribution
    team: Team = eqx.field(static=True)

    @property
    def log_probs(self) -> Float[Array, "... agent head choice"]:
        return self.before_tanh.log_probs

    @property
    def probabilities(self) -> Float[Array, "... agent head choice"]:
        return jnp.exp(self.log_probs)

    def draw(self, noise: ActionNoise) -> Draw:
        """Haarnoja et al. 2018, eq. 21: log π(a) = log N(u) − Σ log(1 − tanh² u), for a = tanh u."""
        distribution = self.before_tanh
        choices, vector = distribution.sample(noise)
        of_heads = -(self.probabilities * distribution.log_probs).sum((-2, -1))
        log_densities = distribution.log_densities(vector) - squashing_log_slope(self.team, vector)
        of_vector = -(log_densities * distribution.real_dims).sum(-1)
        return Draw(Action(choices, squashed(self.team, vector)), jnp.stack([of_heads, of_vector], -1))

    def imitation_loss(self, action: Action, noise: Array) -> Float[Array, "... agent"]:
        return self.before_tanh._replace(mean=self.mode().continuous).imitation_loss(action, noise)

    def mode(self) -> Action:
        choices, vector = self.before_tanh.mode()
        return Action(choices, squashed(self.team, vector))


class SoftActor(AgentNetwork[SquashedDistribution]):
    """Each agent's π(action | history), with a standard deviation that depends on the history too."""

    def __init__(self, team: Team, settings: NetworkSettings, key: PRNGKeyArray) -> None:
        self.team, self.action_inputs = team, ActionInputs.of(settings)
        outputs = team.action_size + team.dims
        self.network = history_network(team, settings, key, outputs, gain=0.01, scores_actions=True)

    def read(self, outputs: Array, steps: TimeStep) -> SquashedDistribution:
        outputs, log_std = jnp.split(outputs, [self.team.action_size], -1)
        distribution = ActionDistribution.of(self.team, outputs, self.team.legal(steps), log_std + FIRST_LOG_STD)
        return SquashedDistribution(distribution, self.team)


class SquashedSampling(Head):
    """Draws from the actor's distribution. In training, it draws uniformly while it is `warming_up`."""

    warming_up: Float[Array, ""]  # 1 or 0

    def choose(self, actor: Any, outputs: SquashedDistribution, step: TimeStep, noise: Any, mode: Mode) -> Choice:
        action = outputs.mode() if mode == "greedy" else outputs.draw(noise).action
        if mode == "explore":
            action = select(self.warming_up > 0.5, noise.uniform(actor.team, step), action)
        return Choice(action)

    def preferences(self, actor: Any, outputs: SquashedDistribution, step: TimeStep, noise: Any) -> Preferences:
        return outputs.before_tanh.preferences()._replace(is_squashed=jnp.asarray(True))


def soft_values(
    expected_q: Float[Array, "*batch"],
    entropies: Float[Array, "*batch part"],
    temperatures: Float[Array, "*batch part"],
) -> Float[Array, "*batch"]:
    """SAC's soft value (eq. 3): E[Q] + α·H(π), with an α for each part of the action."""
    return expected_q + (temperatures * entropies).sum(-1)


def target_entropies(
    legal: Bool[Array, "*batch agent head choice"], real_dims: Bool[Array, "agent dim"], share: float, each_dim: float
) -> Float[Array, "*batch agent 2"]:
    """SAC's H̄: for the heads a `share` of the logarithm of the number of legal actions, and `each_dim` a dimension."""
    of_heads = share * jnp.log(legal.sum(-1)).sum(-1)
    return jnp.stack([of_heads, jnp.broadcast_to(each_dim * real_dims.sum(-1), of_heads.shape)], -1)


def temperature_loss(
    temperatures: Float[Array, "*batch part"],
    entropies: Float[Array, "*batch part"],
    targets: Float[Array, "*batch part"],
    mask: Bool[Array, "*batch"],
) -> Float[Array, ""]:
    """The loss of SAC's temperature (eq. 18): mean(α·(H(π) − H̄)). Only α gets a gradient."""
    return masked_mean((temperatures * jax.lax.stop_gradient(entropies - targets)).sum(-1), mask)


class Weights(NamedTuple):
    actor: SoftActor
    critic: ChoiceCritic
    log_temperatures: Float[Array, "agent 2"]  # log α, for an agent's discrete heads and for its continuous part


class SAC(OffPolicyActorCritic):
    """The base of ISAC and MASAC. The critics are centralised if the method `reads_state`."""

    presets = [Preset("spread", steps=6_000_000, twin_critics=False, target_entropy_share=0.5, update_every=96)]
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

    def policy(self, state: LearnerState, progress: Progress) -> Policy:
        warming_up = (progress.steps < float(self.warmup_steps)).astype(jnp.float32)
        return ActorPolicy(state.weights.actor, state.normaliser, head=SquashedSampling(warming_up))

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
        drawn = policy.draw(index(self.action_noise(batch), 0))
        next_q = _lowest_expected(target.critic(following, drawn.action.continuous, drawn.action), policy)
        next_values = soft_values(next_q, drawn.entropies, _temperatures(weights, following))
        next_values = self.bootstrap_values(batch, next_values)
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
        drawn = policy.draw(index(self.action_noise(batch), 1))
        q = _lowest_expected(weights.critic(current, drawn.action.continuous), policy)
        values = soft_values(q, drawn.entropies, _temperatures(weights, current))
        loss = -masked_mean(values, batch.transitions.valid & current.steps.acting)
        return loss, {"actor_loss": loss}

    def alpha_loss(self, weights: Weights, target: Weights, batch: Batch) -> tuple[Array, Metrics]:
        """α·(H(π_i) − H̄), so that α rises where the entropy is below its target."""
        team, steps = batch.team, batch.current.steps
        entropies = weights.actor(batch.current).draw(index(self.action_noise(batch), 1)).entropies
        real_dims = jnp.asarray(team.real_dims)
        targets = target_entropies(team.legal(steps), real_dims, self.target_entropy_share, self.target_entropy)
        temperatures, acted = _temperatures(weights, batch.current), batch.transitions.valid & steps.acting
        in_use = temperatures[..., 0 if team.heads else 1]
        metrics: Metrics = {"alpha": masked_mean(in_use, acted), "entropy": masked_mean(entropies.sum(-1), acted)}
        return temperature_loss(temperatures, entropies, targets, acted), metrics

    def value_estimates(self, weights: Weights, batch: Batch) -> Array:
        """They are soft values, which include the entropy bonus of later steps."""
        return batch.reward_scale * jnp.stack([q.of(batch.actions.discrete) for q in weights.critic(batch)]).min(0)

    def unused_settings(self, team: Team) -> dict[str, str]:
        unused = super().unused_settings(team)
        unused |= {} if team.dims else {"target_entropy": "without continuous actions"}
        return unused | ({} if team.heads else {"target_entropy_share": "without discrete actions"})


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
