"""What the on-policy actor-critic methods share: their settings, advantage estimates, and the terms of their losses."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core import Metrics, Policy, Progress, Rollout, RolloutShape, Team, ValueFunction, fixed, setting
from covey.core.arrays import masked_mean, select
from covey.core.parallel import sum_over_devices
from covey.errors import InputError
from covey.parts.agents.exploration import TeamNoiseSettings
from covey.parts.agents.policy import ActorPolicy
from covey.parts.learners.gradient_step import LossMetrics, ValueErrors
from covey.parts.learners.objectives import Objective
from covey.parts.learners.on_policy import OnPolicy
from covey.parts.learners.state import LearnerState
from covey.parts.presets import SELF_PLAY_PRESETS
from covey.parts.rl.adaptation import Adaptation
from covey.parts.rl.batch import Batch
from covey.parts.rl.losses import approximate_kl, mirror_descent_penalty, ppo_policy_loss, value_loss
from covey.parts.rl.normalisers import ValueNormaliser
from covey.parts.rl.optimisers import linear_schedule
from covey.parts.rl.returns import clip_final_values, lambda_returns, signed_root, signed_square

_RETURN_DECAY = 0.99  # the returns' moments follow the last hundred or so rollouts


class ReturnStatistics(NamedTuple):
    """What an `ActorCritic` carries from one rollout to the next.

    Attributes:
        returns: The running moments of the returns. The critic's outputs are standardised by them.
        hidden: Any further hidden states that the method keeps.
    """

    returns: ValueNormaliser
    hidden: Any = None


class Advantages(NamedTuple):
    """The `targets` in an `ActorCritic`'s batch.

    Attributes:
        old_values: The critic's outputs before the first gradient step.
        returns: The λ-returns, in the rewards' own units, or with `root_values` their roots.
        advantages: The advantages of the actions.
        valid: Where the agent has a transition of its own.
        valid_for_others: Where it learns from another agent's transition, as in SEAC.
        critic_inputs: Any further inputs of the critic.
    """

    old_values: Float[Array, "... agent"]
    returns: Float[Array, "... agent"]
    advantages: Float[Array, "... agent"]
    valid: Bool[Array, "... agent"]
    valid_for_others: Bool[Array, "... agent"] | None = None
    critic_inputs: Float[Array, "... agent size"] | None = None


class ActorCritic(TeamNoiseSettings, OnPolicy):
    """The base class of an on-policy method with a stochastic actor and a critic.

    A subclass defines `networks`. By default, the policy samples from `weights.actor` and has PPO's loss, and the
    advantages and the critic's loss are those for a critic of state values.
    """

    presets = SELF_PLAY_PRESETS
    search_space = MappingProxyType(
        {
            "lr": "2e-4..1e-2",
            "entropy_coef": "1e-3..0.1",
            "gae_lambda": "0.5..0.98",
            "gamma": [0.9, 0.95, 0.99],
            "hidden": ["64,64", "128,128"],
        }
    )
    bootstraps_past_waiting = imitates = True
    std_lr_factor: ClassVar[float] = 1.0  # on the learning rate of continuous actions' log standard deviation
    moments_bootstrap: ClassVar[bool] = True  # whether the returns' moments include the critic's own estimates

    optimiser: Literal["adam", "muon", "rmsprop"] = "muon"
    lr: float = 4e-3
    epochs: int = 2
    normalise_rewards: bool = fixed(False)  # `normalise_values` does that job
    team_reward: Any = fixed("own")  # and `share_rewards` this one
    gae_lambda: float = setting(0.8, "λ of the advantage estimate: 0 for one-step, 1 for whole returns.", low=0, high=1)
    clip: float = setting(0.2, "PPO's ε, the limit on the probability ratio; 0 for a plain policy gradient.", low=0)
    value_clip: float = setting(0.0, "The limit on a normalised value's change within a rollout; 0 for none.", low=0)
    value_coef: float = setting(
        1.0, "The critic's weight: a factor on its learning rate, or with a shared trunk on its loss.", above=0
    )
    entropy_coef: float = setting(
        0.01, "The weight of the entropy bonus at the start. PPO's default is higher for a small team.", low=0
    )
    entropy_end: float = setting(0.0, "The last entropy weight, as a share of the first.", low=0)
    entropy_power: float = setting(
        3.0, "The entropy weight falls as this power of the share of the run that is left; 1 for a line.", above=0
    )
    entropy_target: float = setting(
        0.0,
        "Raise the entropy weight while discrete actions have less than this share of their greatest entropy. The "
        "share falls linearly to 0 over the run.",
        low=0,
        high=1,
    )
    barrier_coef: float = setting(
        0.0,
        "The weight of KL(uniform ‖ π), which keeps legal choices alive. It falls as the entropy weight does.",
        low=0,
    )
    episodic_gamma: float = setting(
        0.0, "A higher discount, for as long as episodes end by the rules and not by a time limit.", low=0, high=1
    )
    kl_coef: float = setting(0.0, "The weight of KL(π ‖ π_old), which is magnetic mirror descent's penalty.", low=0)
    magnet_coef: float = setting(
        0.0, "The weight of KL(π ‖ magnet), where the magnet is a slow copy of π. It damps cycles in a game.", low=0
    )
    magnet_rate: float = setting(0.01, "The share of the way to π that the magnet moves on each step.", above=0, high=1)
    initial_std: float = setting(
        0.6, "Continuous actions' first standard deviation; the bounds are at ±1.", low=0.01, high=5
    )
    normalise_values: bool = setting(
        True, "Standardise the critic's returns, and subtract any large constant from rewards."
    )
    root_values: bool = setting(False, "Have critics learn the signed square root of a value: it is finer near 0.")
    normalise_advantages: bool = setting(True, "Standardise each rollout's advantages, role by role.")
    share_rewards: bool = setting(False, "Train every agent on the team's mean reward, which goes on after it dies.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.magnet_coef:  # the target network is the magnet
            object.__setattr__(self, "target_every", 1)
            object.__setattr__(self, "tau", self.magnet_rate)

    def actor_loss(self, weights: Any, target: Any, batch: Batch) -> tuple[Array, Metrics]:
        """Return the actor's loss on a minibatch, and its metrics. By default it is PPO's."""
        return self.policy_loss(weights.actor(batch), target, batch)

    def critic_loss(self, weights: Any, target: Any, batch: Batch) -> tuple[Array, LossMetrics]:
        """Return the critic's loss on a minibatch, and its metrics."""
        return self.regress_values(weights.critic(batch), batch)

    def prepare(self, state: LearnerState, batch: Batch) -> tuple[Batch, ReturnStatistics]:
        return self.gae(batch, self.on_rollout(state, batch, state.weights.critic))

    def policy(self, state: LearnerState, progress: Progress) -> Policy:
        return self.with_team_noise(ActorPolicy(state.weights.actor, state.normaliser), progress)

    def objectives(self) -> Sequence[Objective]:
        """A step on `critic_loss`, and then one on `actor_loss`, each with an optimiser of its own."""
        return [
            Objective(self.critic_loss, "critic", lr_factor=self.value_coef),
            Objective(self.actor_loss, "actor", lr_factor=self._actor_lr_factors),
        ]

    # For `prepare`.

    def gae(self, batch: Batch, outputs: Float[Array, "time+1 env agent"]) -> tuple[Batch, ReturnStatistics]:
        """Return what `prepare` must, with generalised advantage estimates, given the critic's outputs on a rollout."""
        values = batch.statistics.returns.restore(batch.team, outputs)
        returns, normaliser = self.estimate_returns(batch, values)
        current, valid = batch.current, batch.transitions.valid
        advantages = self.estimate_advantages(batch, returns, values[:-1], valid & current.steps.acting, normaliser)
        targets = Advantages(outputs[:-1], returns, advantages, valid)
        return current.replace(targets=targets), ReturnStatistics(normaliser)

    def estimate_returns(self, batch: Batch, values: Float[Array, "time+1 env agent"]) -> tuple[Array, ValueNormaliser]:
        """Return a rollout's λ-returns, and the returns' normaliser with them counted.

        With `root_values`, both the `values` and the returns are signed square roots.
        """
        valid, normaliser = batch.transitions.valid, batch.statistics.returns
        values = clip_final_values(values, valid, batch.steps.last)
        counted = returns = self._returns(batch, values, self.gae_lambda)
        if not self.normalise_values:
            return returns, normaliser
        if not self.moments_bootstrap:  # the rollout's discounted rewards, and after them the mean return
            counted = self._returns(batch, normaliser.restore(batch.team, jnp.zeros_like(values)), traces=1.0)
        return returns, normaliser.update(batch.team, counted, valid, _RETURN_DECAY)

    def estimate_advantages(
        self, batch: Batch, returns: Array, values: Array, mask: Array, normaliser: ValueNormaliser
    ) -> Float[Array, "time env agent"]:
        """Return R − V (Schulman et al. 2016), standardised over `mask`, or else in the critic's units.

        They stay in the critic's units in a rollout without rewards. Standardising would there magnify the critic's
        small errors, and the policy would follow them and stop exploring before it had found any reward.
        """
        team, advantages = batch.team, returns - values
        in_critics_units = normaliser.normalise(team, returns) - normaliser.normalise(team, values)
        if not self.normalise_advantages:
            return in_critics_units
        standardised = ValueNormaliser.start(team).update(team, advantages, mask).normalise(team, advantages)
        paid = sum_over_devices(jnp.count_nonzero(batch.transitions.rewards * batch.transitions.valid))
        return jnp.where(paid > 0, standardised, in_critics_units)

    # For the losses.

    def policy_loss(self, policy: Any, target: Any, batch: Batch) -> tuple[Array, Metrics]:
        """Return `ppo_policy_loss` of the actor's distribution on a minibatch, `regularised`."""
        acted = batch.targets.valid & batch.steps.acting
        loss = ppo_policy_loss(
            policy.log_prob(batch.actions), batch.log_probs, batch.targets.advantages, acted, self.clip
        )
        return self.regularised(loss, policy, target, batch)

    def regularised(self, loss: Array, policy: Any, target: Any, batch: Batch) -> tuple[Array, Metrics]:
        """Return loss − c·H(π) + c_KL·KL(π ‖ π_old) + c_magnet·KL(π ‖ magnet), and the actor's metrics.

        The last two terms, which are off by default, make PPO magnetic mirror descent (Sokota et al. 2023). Any
        log-barrier is added too. Unlike the entropy's, its gradient does not vanish with a choice's probability.
        """
        acted, log_probs = batch.targets.valid & batch.steps.acting, policy.log_prob(batch.actions)
        entropy, kl = masked_mean(policy.entropy(), acted), approximate_kl(log_probs, batch.log_probs, acted)
        metrics: Metrics = {"actor_loss": loss, "entropy": entropy, "kl": kl}
        if self.kl_coef:
            loss += self.kl_coef * mirror_descent_penalty(log_probs, batch.log_probs, acted)
        if self.magnet_coef:
            metrics["magnet_kl"] = magnet_kl = masked_mean(policy.kl_from(target.actor(batch)), acted)
            loss += self.magnet_coef * magnet_kl
        if self.barrier_coef:
            loss += (
                self.barrier_coef * self._entropy_schedule(batch.progress) * masked_mean(policy.kl_of_uniform(), acted)
            )
        weight = self.entropy_weight(batch.progress)
        if self.entropy_target:
            weight = jnp.maximum(weight, batch.adaptation.entropy_weight)
        return loss - weight * entropy, metrics

    def entropy_weight(self, progress: Progress) -> Float[Array, ""]:
        """Return the weight of the entropy bonus at this point of the run."""
        return self.entropy_coef * self._entropy_schedule(progress)

    def regress_values(self, outputs: Float[Array, "time sequence agent"], batch: Batch) -> tuple[Array, LossMetrics]:
        """Return `value_loss` between the critic's outputs and the normalised returns, and the critic's metrics."""
        targets = batch.targets
        returns = batch.statistics.returns.normalise(batch.team, targets.returns)
        loss = value_loss(outputs, returns, targets.valid, targets.old_values, self.value_clip)
        return loss, {
            "critic_loss": loss,
            "value": masked_mean(self.in_reward_units(batch, outputs), targets.valid),
            "errors": ValueErrors(outputs, returns - outputs, targets.valid),
        }

    def in_reward_units(self, batch: Batch, outputs: Float[Array, "... agent"]) -> Float[Array, "... agent"]:
        """Return the values that a critic's outputs stand for."""
        values: Array = batch.statistics.returns.restore(batch.team, outputs)
        return signed_square(values) if self.root_values else values

    # What the rest of Covey asks.

    def update(
        self, state: LearnerState, rollout: Rollout, policies: Any, progress: Progress, key: PRNGKeyArray
    ) -> tuple[LearnerState, Metrics]:
        state, metrics = super().update(state, rollout, policies, progress, key)
        adaptation, steps = state.adaptation, state.team.view_rollout(rollout).steps
        if self.entropy_target:
            target, least = linear_schedule(self.entropy_target, 0, progress), self.entropy_weight(progress)
            metrics["entropy_weight"] = jnp.maximum(adaptation.entropy_weight, least)
            adaptation = adaptation.with_entropy(state.team, steps, jnp.asarray(metrics["entropy"]), target, least)
        if self.episodic_gamma > self.gamma:
            metrics["gamma"] = jnp.asarray(self.discount(adaptation))
            adaptation = adaptation.with_endings(steps)
        return state.replace(adaptation=adaptation), metrics

    def discount(self, adaptation: Any) -> Array | float:
        """Return the present γ. A value that is bootstrapped at a time limit diverges if γ is too near 1."""
        if self.episodic_gamma <= self.gamma:
            return self.gamma
        return self.gamma + (self.episodic_gamma - self.gamma) * jnp.square(adaptation.terminated_share)

    def value_estimates(self, weights: Any, batch: Batch) -> Array:
        return self.in_reward_units(batch, weights.critic(batch))

    def value_function(self, state: LearnerState) -> ValueFunction | None:
        return super().value_function(state.replace(statistics=ReturnStatistics(state.statistics.returns)))

    def initial_statistics(self, weights: Any, team: Team, shape: RolloutShape) -> ReturnStatistics:
        return ReturnStatistics(ValueNormaliser.start(team))

    def is_cooperative(self) -> bool:
        return self.share_rewards

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        if self.entropy_target and team.dims:
            raise InputError("entropy_target is for discrete actions alone. Leave it out, or raise entropy_coef.")
        return super().adapt_to_task(team, shape, steps, memory)

    def unused_settings(self, team: Team) -> dict[str, str]:
        unused = super().unused_settings(team)
        if not self.team_noise:
            unused["team_noise_end"] = "without --algo.team-noise"
        if not team.dims:
            unused["initial_std"] = "without continuous actions"
        if not team.heads:
            unused["barrier_coef"] = "without discrete actions"
        if self.episodic_gamma <= self.gamma:
            unused["episodic_gamma"] = "unless it is above --algo.gamma"
        if self.epochs == self.minibatches == self.window == 1:
            unused["kl_coef"] = "with one gradient step a rollout"
        if not self.magnet_coef:
            unused["magnet_rate"] = "without --algo.magnet-coef"
        return unused

    def _initial_state(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> LearnerState:
        adapts = self.entropy_target or self.episodic_gamma
        return super()._initial_state(team, shape, key).replace(adaptation=Adaptation.start() if adapts else None)

    def _entropy_schedule(self, progress: Progress) -> Float[Array, ""]:
        return self.entropy_end + (1 - self.entropy_end) * linear_schedule(1, 0, progress) ** self.entropy_power

    def _pays_each_the_team_reward(self) -> bool:
        return self.share_rewards

    def _centres_rewards(self) -> bool:
        return self.normalise_values

    def _restart_scales(self, state: LearnerState, is_due: Array) -> LearnerState:
        returns = select(is_due, ValueNormaliser.start(state.team), state.statistics.returns)
        return state.replace(statistics=state.statistics._replace(returns=returns))

    def _returns(self, batch: Batch, values: Array, traces: float) -> Float[Array, "time env agent"]:
        values = signed_square(values) if self.root_values else values
        values = jnp.concatenate([values[:1], self._after_waiting(batch, batch.transitions, values[1:])])
        returns = lambda_returns(batch.transitions, values, self.discount(batch.adaptation), traces)
        return signed_root(returns) if self.root_values else returns

    def _actor_lr_factors(self, actor: Any) -> Any:
        factors = jax.tree.map(lambda _: 1.0, actor)
        return eqx.tree_at(lambda a: a.log_stds, factors, jax.tree.map(lambda _: self.std_lr_factor, actor.log_stds))
