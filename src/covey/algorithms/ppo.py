"""PPO (Schulman et al. 2017) for teams: IPPO, and MAPPO (Yu et al. 2022).

For each rollout, `prepare` fixes the returns and the advantages. Then there are `epochs` passes over the rollout, with
a gradient step on `critic_loss` and one on `actor_loss` for each minibatch. Arrays are [time, sequence, agent, ...].
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.core import InputError, Metrics, Policy, Preset, Progress, RolloutShape, Team, setting, was_chosen
from covey.parts import (
    AVERAGING_PRESETS,
    BATTLE_ACTOR_CRITIC_PRESETS,
    NETWORKS,
    PPO_PRESETS,
    TEAM_CRITIC_PRESETS,
    Actor,
    ActorAndCritic,
    ActorCritic,
    ActorPolicy,
    AveragedPolicy,
    Batch,
    CentralCriticSettings,
    CriticInput,
    LearnerState,
    LossMetrics,
    Objective,
    Reservoir,
    ReturnStatistics,
    SharedTrunk,
    ValueCritic,
    WithAverage,
    average_loss,
    clipped_surrogate,
    linear_schedule,
    masked_mean,
    ppo_defaults,
    probability_ratio,
)

_SHAPED = {"has_long_shaping": True, "network": "mlp", "critic_network": "auto", "recurrent": False}


class PPO(ActorCritic):
    """IPPO and MAPPO differ only in what their critic reads."""

    # These are declared, with their help, in the base classes. `covey train mappo --help` lists the rest.
    optimiser: Literal["adam", "muon", "rmsprop"] = "muon"
    lr: float = 4e-3
    epochs: int = 2
    minibatches: int = 4
    gamma: float = 0.99
    gae_lambda: float = 0.8
    clip: float = 0.2

    share_trunk: bool = setting(False, "Let the critic read the actor's hidden layers, and train the two together.")
    average_lr: float = setting(
        0.0, "Deliver the policy's average over the run, which a second actor learns at this rate; 0 for none.", low=0
    )
    deadline: int = setting(0, "Show the critic what share of this many steps an episode has used; 0 for none.", low=0)
    policy_settings = ("average_lr", "deadline")
    prefers_sets = True  # as its network, where the task declares entities

    # Where a preset applies, it replaces the defaults above. `covey train mappo spread --help` shows the result.
    presets = [
        *PPO_PRESETS,
        *AVERAGING_PRESETS,
        Preset("spread", when={"network": "attention"}, steps=1_000_000),
        Preset("spread", when={"network": "graph"}, steps=1_000_000),
        # After cloning the critic starts afresh, so advantages must not rest on it, and the policy takes small steps.
        Preset(when={"starts_from_clone": True}, gae_lambda=0.95, value_coef=6.0, entropy_coef=0.01),
        Preset(when={"starts_from_clone": True}, optimiser="adam", lr=3e-4, epochs=4),
    ]

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        """Some defaults depend on the network, the team and the budget. `--help` shows those of a run."""
        if self.average_lr and (self.normalise_observations or not self.can_average):
            raise InputError(
                "average_lr is for PPO with its own policy and a built-in network, and without recurrent or "
                "share_trunk. It also needs --algo.no-normalise-observations."
            )
        return super().adapt_to_task(team, shape, steps, memory).with_defaults(**ppo_defaults(self, team, steps))

    @property
    def can_average(self) -> bool:
        """Whether the settings that were chosen allow an average policy, which is fitted to single, stored steps."""
        is_ruled_out = was_chosen(self, "average_lr") and not self.average_lr
        is_ruled_out |= was_chosen(self, "normalise_observations") and self.normalise_observations
        return self.has_plain_networks and type(self).policy is PPO.policy and not is_ruled_out

    @property
    def has_plain_networks(self) -> bool:
        """Whether the actor and the critic are separate, built-in networks without memory."""
        return self.network in NETWORKS and not (self.recurrent or self.share_trunk or self.has_other_weights())

    def has_other_weights(self) -> bool:
        """Whether a subclass builds or trains its networks in a way of its own."""
        return any(getattr(type(self), name) is not getattr(PPO, name) for name in ("networks", "objectives"))

    @abstractmethod
    def critic_input(self) -> CriticInput:
        """What the critic reads."""

    def networks(self, team: Team, key: PRNGKeyArray) -> ActorAndCritic | SharedTrunk | WithAverage:
        if self.share_trunk:
            return SharedTrunk(team, self, key, self.initial_std, self.critic_input())
        actor_key, critic_key = jax.random.split(key)
        deadline = self.deadline if self.has_plain_networks else 0  # a recurrent critic can count the steps for itself
        critic = ValueCritic(team, self, critic_key, self.critic_input(), deadline)
        actor = Actor(team, self, actor_key, self.initial_std)
        return (
            WithAverage(actor, critic, jax.tree.map(jnp.copy, actor))
            if self.average_lr
            else ActorAndCritic(actor, critic)
        )

    def policy(self, state: LearnerState, progress: Progress) -> Policy:
        policy: Policy = ActorPolicy(state.weights.actor, state.normaliser)
        if self.average_lr:
            policy = AveragedPolicy(policy, ActorPolicy(state.weights.average, state.normaliser))
        return self.with_team_noise(policy, progress)

    def prepare(self, state: LearnerState, batch: Batch) -> tuple[Batch, ReturnStatistics]:
        """Put the λ-returns R and the advantages A = R − V into `batch.targets`. By default, A is standardised."""
        return self.gae(batch, self.on_rollout(state, batch, state.weights.critic))

    def update_statistics(self, state: LearnerState, prepared: Batch, statistics: Any) -> Any:
        if not self.average_lr:
            return statistics
        return statistics._replace(hidden=state.statistics.hidden.add(state.weights.actor, prepared))

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> LearnerState:
        state = super().init(team, shape, key)
        if not self.average_lr:
            return state
        reservoir = Reservoir.empty(state.weights.actor, lambda: self.blank_batch(state, shape))
        return state.replace(statistics=state.statistics._replace(hidden=reservoir))

    def actor_loss(self, weights: Any, target: Any, batch: Batch) -> tuple[Array, Metrics]:
        """−min(ρA, clip(ρ, 1 − ε, 1 + ε)·A) − c·H(π), with ρ = π / π_old.

        `regularised` adds the entropy bonus, and the KL penalties that `kl_coef` and `magnet_coef` turn on.
        """
        policy, advantages = weights.actor(batch), batch.targets.advantages
        acted = batch.targets.valid & batch.steps.acting  # not the dead, nor those who wait for their turn
        ratio = probability_ratio(policy.log_prob(batch.actions), batch.log_probs, acted)
        surrogate = clipped_surrogate(ratio, advantages, self.clip)
        return self.regularised(-masked_mean(surrogate, acted), policy, target, batch)

    def critic_loss(self, weights: Any, target: Any, batch: Batch) -> tuple[Array, LossMetrics]:
        """Huber(V − R), in the units of the normalised returns."""
        return self.regress_values(weights.critic(batch), batch)

    def joint_loss(self, weights: SharedTrunk, target: Any, batch: Batch) -> tuple[Array, LossMetrics]:
        """With a shared trunk, one step follows the sum of the two losses."""
        networks = weights.evaluated_on(batch)
        actor_loss, actor_metrics = self.actor_loss(networks, target, batch)
        critic_loss, critic_metrics = self.critic_loss(networks, target, batch)
        return actor_loss + self.value_coef * critic_loss, {**actor_metrics, **critic_metrics}

    def objectives(self) -> Sequence[Objective]:
        average = [Objective(average_loss, "average", schedule=self.average_rate)] if self.average_lr else []
        return [Objective(self.joint_loss)] if self.share_trunk else [*super().objectives(), *average]

    def average_rate(self, progress: Progress) -> Array:
        return linear_schedule(self.average_lr, 0, progress)

    def unused_settings(self, team: Team) -> dict[str, str]:
        unused = super().unused_settings(team)
        if self.share_trunk:
            unused["critic_network"] = "with a shared trunk"
        if not self.has_plain_networks:
            unused["deadline"] = "with memory, a shared trunk or networks of your own"
        return unused


class IPPO(PPO):
    """Independent PPO: each agent's critic sees only what the agent sees."""

    name = "ippo"
    presets = [
        Preset("speaker-listener", entropy_coef=0.01),  # with more, the listener does not learn to follow the speaker
        *BATTLE_ACTOR_CRITIC_PRESETS,
        Preset("battle", epochs=1, minibatches=2),
    ]

    def critic_input(self) -> CriticInput:
        return "observation"


class MAPPO(CentralCriticSettings, PPO):
    """PPO with a centralised critic, which sees the global state."""

    name = "mappo"
    presets = [
        *TEAM_CRITIC_PRESETS,
        # Shaping pays for the first routine that works. Lasting entropy and small steps keep better ones within reach.
        Preset(when=_SHAPED, entropy_coef=0.2, entropy_power=1.0, gae_lambda=0.6, lr=3e-3),
        Preset(when=_SHAPED, critic="team", num_envs=32, epochs=1, minibatches=8),
    ]

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        """With a set network, the critic reads the actor's features, so that each entity is encoded once."""
        adapted = super().adapt_to_task(team, shape, steps, memory)
        if self.network != "sets" or self.critic_network != "auto" or self.has_other_weights() or self.average_lr:
            return adapted
        return adapted.with_defaults(share_trunk=True, critic="team")
