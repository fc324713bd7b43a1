"""MADDPG (Lowe et al. 2017), with independent DDPG, MATD3 (Ackermann et al. 2019) and FACMAC (Peng et al. 2021).

Each gradient step samples transitions from replay, trains the critic on `critic_loss`, and then has the actors climb it
on `actor_loss`. Discrete actions get their gradient through a Gumbel-softmax.
"""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core import (
    MOST_COPIES,
    Metrics,
    NameOrClass,
    Policy,
    Preset,
    Progress,
    Team,
    fixed,
    index,
    setting,
    split_key,
)
from covey.parts import (
    ActorAndCritic,
    ActorOutput,
    ActorPolicy,
    Batch,
    Critic,
    DeterministicActor,
    Hidden,
    LearnerState,
    LossMetrics,
    Mixer,
    MixerSettings,
    NoisyHead,
    Objective,
    OffPolicyActorCritic,
    QCritic,
    ValueErrors,
    linear_schedule,
    masked_mean,
    mix,
    one_step_returns,
    signed_root,
    signed_square,
    td_loss,
)

TARGET_NOISE_LIMIT = 2.5  # in standard deviations


class DeterministicActorCritic(OffPolicyActorCritic):
    """The base of MADDPG and FACMAC, whose actors are deterministic, and explore by noise."""

    presets = [Preset("spread", steps=2_000_000)]
    search_space = MappingProxyType(
        {
            "lr": "1e-4..5e-3",
            "critic_lr": "3e-4..1e-2",
            "tau": "0.003..0.1",
            "noise": "0.05..0.5",
            "gamma": [0.9, 0.95, 0.99],
        }
    )

    ensemble: int = setting(
        1, "Policies in the team's ensemble, of which one is drawn for each episode.", low=1, high=MOST_COPIES
    )
    target_noise: float = setting(0.0, "The standard deviation of the noise on continuous target actions.", low=0)
    logit_penalty: float = setting(1e-3, "The weight of the actor's squared outputs, which keeps them small.", low=0)
    temperature: float = setting(1.0, "The temperature of the Gumbel-softmax for discrete actions.", above=0)
    straight_through: bool = setting(
        False, "In the actor's loss, give the critic a one-hot action, and not the Gumbel-softmax's soft vector."
    )
    noise: float = setting(0.4, "The first standard deviation of continuous exploration; the bounds are ±1.", low=0)
    epsilon: float = setting(
        0.2, "The first chance of a random action after the warm-up, which is all random.", low=0, high=1
    )
    exploration_end: float = setting(0.2, "The last noise and epsilon, as a share of the first.", low=0, high=1)
    exploration_over: float = setting(0.8, "The share of the run over which noise and epsilon fall.", above=0)

    def policy(self, state: LearnerState, progress: Progress) -> Policy:
        return ActorPolicy(state.weights.actor, state.normaliser, head=NoisyHead(*self.exploration(progress)))

    def objectives(self) -> Sequence[Objective]:
        return [
            Objective(self.critic_loss, "critic", lr_factor=self.critic_lr / self.lr),
            Objective(self.actor_loss, "actor", every=self.actor_every),
        ]

    def target_actions(self, target: ActorAndCritic, batch: Batch) -> Array:
        """μ⁻(o′) for every agent, as a critic reads actions."""
        noise = index(self.action_noise(batch), 0)
        smoothing = self.target_noise * noise.normal.clip(-TARGET_NOISE_LIMIT, TARGET_NOISE_LIMIT)
        output: ActorOutput = target.actor(batch.next)
        return output.differentiable_features(noise.gumbel, self.temperature, smoothing)

    def present_actions(self, output: ActorOutput, batch: Batch) -> Array:
        """μ(o) for every agent, as a critic reads actions, and with a gradient."""
        gumbel = self.action_noise(batch).gumbel[1]
        return output.differentiable_features(gumbel, self.temperature, straight_through=self.straight_through)

    def exploration(self, progress: Progress) -> tuple[Array, Array]:
        """The standard deviation of the noise, and the chance of a random action."""
        share = linear_schedule(1, self.exploration_end, progress, self.exploration_over)
        return self.noise * share, jnp.where(progress.steps < float(self.warmup_steps), 1, self.epsilon * share)

    def unused_settings(self, team: Team) -> dict[str, str]:
        unused = super().unused_settings(team)
        unused |= {} if team.dims else dict.fromkeys(("noise", "target_noise"), "without continuous actions")
        if not team.heads:
            unused |= dict.fromkeys(("temperature", "straight_through"), "without discrete actions")
        return unused

    def schedule_metrics(self, progress: Progress) -> Metrics:
        noise, epsilon = self.exploration(progress)
        return {"epsilon": epsilon, "noise": noise}


def deterministic_policy_loss(
    values: Float[Array, "*batch"],
    mean_square_outputs: Float[Array, "*batch"],
    mask: Bool[Array, "*batch"],
    penalty: float,
) -> Float[Array, ""]:
    """MADDPG's actor loss (Lowe et al. 2017, eq. 5): mean(−Q_i(x, a_1, …, μ_i(o_i), …, a_N) + c · outputs²)."""
    return masked_mean(penalty * mean_square_outputs - values, mask)


class DDPG(DeterministicActorCritic):
    """The base of IDDPG, MADDPG and MATD3. The critics are centralised if the method `reads_state`."""

    # The reward is a squared distance, so the last steps to the target change it very little.
    presets = [Preset("speaker-listener", root_values=True, gamma=0.7, epsilon=0.1, logit_penalty=3e-4)]

    team_reward: Any = fixed("own")
    root_values: bool = setting(False, "Have critics learn the signed square root of a value: it is finer near 0.")
    twin_critics: bool = setting(False, "Train two critics, and take targets from the lower.")

    def networks(self, team: Team, key: PRNGKeyArray) -> ActorAndCritic:
        actor_key, *critic_keys = split_key(key, 3 if self.twin_critics else 2)
        actor = DeterministicActor(team, self, actor_key, self.ensemble)
        return ActorAndCritic(actor, QCritic(team, self, critic_keys, centralised=self.reads_state()))

    def critic_loss(self, weights: ActorAndCritic, target: ActorAndCritic, batch: Batch) -> tuple[Array, LossMetrics]:
        """Eq. 6: (Q_i(x, a_1, …, a_N) − y_i)², for each critic."""
        valid, targets = batch.transitions.valid, self.critic_targets(target, batch)
        values = weights.critic(batch.current)
        loss = sum((td_loss(each, targets, valid) for each in values), jnp.zeros(()))
        return loss, {
            "critic_loss": loss,
            "value": batch.reward_scale * masked_mean(self.as_values(values[0]), valid),
            "errors": ValueErrors(values[0], targets - values[0], valid),
        }

    def critic_targets(self, target: ActorAndCritic, batch: Batch) -> Float[Array, "time sequence agent"]:
        """y_i = r_i + γ·Q_i⁻(x′, μ_1⁻(o_1′), …, μ_N⁻(o_N′)). Other teams' next actions are those that were recorded."""
        following, actions = batch.next, self.target_actions(target, batch)
        next_values = self.as_values(target.critic(following, actions, actions).min(0))
        next_values = self.bootstrap_values(batch, next_values)
        returns = one_step_returns(batch.transitions, next_values, self.gamma)
        return signed_root(returns) if self.root_values else returns

    def actor_loss(self, weights: ActorAndCritic, target: ActorAndCritic, batch: Batch) -> tuple[Array, Metrics]:
        """Eq. 5: −Q_i(x, a_1, …, μ_i(o_i), …, a_N). An ensemble's member learns from its own episodes alone."""
        current, output = batch.current, weights.actor(batch.current)
        values = weights.critic.first_critic_values(current, self.present_actions(output, batch))
        acted = batch.transitions.valid & current.steps.acting
        loss = deterministic_policy_loss(values, output.mean_square(), acted, self.logit_penalty)
        return loss, {"actor_loss": loss}

    def value_estimates(self, weights: ActorAndCritic, batch: Batch) -> Array:
        return batch.reward_scale * self.as_values(weights.critic(batch).min(0))

    def as_values(self, outputs: Array) -> Array:
        """The values that a critic's outputs stand for."""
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


class FactoredCritic(Critic):
    """Q_tot = mixer(Q_1(τ_1, a_1), …, Q_N(τ_N, a_N); s)."""

    agents: QCritic
    mixer: Mixer

    def utilities(self, batch: Batch, actions: Array | None = None) -> Float[Array, "time sequence agent"]:
        return self.agents(batch, actions)[0]

    def __call__(self, batch: Batch, actions: Array | None = None) -> Float[Array, "time sequence"]:
        return mix(self.mixer, self.utilities(batch, actions), batch)

    def initial_hidden(self, batch: tuple[int, ...]) -> Hidden:
        return self.agents.initial_hidden(batch)

    def hidden_states(self, batch: Batch) -> Hidden:
        return self.agents.hidden_states(batch)


def facmac_policy_loss(
    q_total: Float[Array, "*batch"],
    mean_square_outputs: Float[Array, "*batch agent"],
    acted: Bool[Array, "*batch agent"],
    penalty: float,
) -> Float[Array, ""]:
    """FACMAC's actor loss (Peng et al. 2021, eq. 7): −mean Q_tot(τ, μ_1(τ_1), …, μ_N(τ_N), s) + c · mean outputs²."""
    return penalty * masked_mean(mean_square_outputs, acted) - masked_mean(q_total, acted.any(-1))


class FACMAC(MixerSettings, DeterministicActorCritic):
    """Deterministic actors are trained jointly to maximise one factored critic, using every agent's current policy."""

    name = "facmac"
    built_in_mixers = ("monotonic", "sum", "unrestricted")

    gamma: float = 0.95
    mixer: NameOrClass = setting(
        "monotonic", "monotonic, which is QMIX's; sum; unrestricted; or file.py:Class.", overrides=True
    )

    def networks(self, team: Team, key: PRNGKeyArray) -> ActorAndCritic:
        actor_key, critic_key, mixer_key = jax.random.split(key, 3)
        agents = QCritic(team, self, [critic_key], centralised=False)
        critic = FactoredCritic(agents, self.make_mixer(team, mixer_key))
        return ActorAndCritic(DeterministicActor(team, self, actor_key, self.ensemble), critic)

    def critic_loss(self, weights: ActorAndCritic, target: ActorAndCritic, batch: Batch) -> tuple[Array, LossMetrics]:
        """(Q_tot(τ, a, s) − y)², with y = r + γ·Q_tot⁻(τ′, μ⁻(τ′), s′)."""
        next_q_total = target.critic(batch.next, self.target_actions(target, batch))
        next_q_total = self.bootstrap_values(batch, next_q_total)
        targets, valid = one_step_returns(batch.transitions, next_q_total, self.gamma), batch.transitions.valid
        utilities = weights.critic.utilities(batch.current)
        q_total = mix(weights.critic.mixer, utilities, batch.current)
        loss = td_loss(q_total, targets, valid)
        return loss, {
            "critic_loss": loss,
            "value": batch.reward_scale * masked_mean(q_total, valid),
            "errors": ValueErrors(utilities, targets - q_total, valid),
        }

    def actor_loss(self, weights: ActorAndCritic, target: ActorAndCritic, batch: Batch) -> tuple[Array, Metrics]:
        """−Q_tot(τ, μ_1(τ_1), …, μ_N(τ_N), s). No action comes from replay, as the team-mates' do in MADDPG."""
        current, output = batch.current, weights.actor(batch.current)
        q_total = weights.critic(current, self.present_actions(output, batch))
        acted = batch.transitions.valid[..., None] & current.steps.acting
        loss = facmac_policy_loss(q_total, output.mean_square(), acted, self.logit_penalty)
        return loss, {"actor_loss": loss}

    def value_estimates(self, weights: ActorAndCritic, batch: Batch) -> Array:
        return batch.reward_scale * jnp.asarray(weights.critic(batch))
