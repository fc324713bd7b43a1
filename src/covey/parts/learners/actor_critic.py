"""What the on-policy actor-critic methods share: an actor, a critic, and generalised advantage estimates."""

from abc import abstractmethod
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.algorithm import Metrics, Policy
from covey.core.arrays import select
from covey.core.settings import Settings, fixed, setting, was_chosen
from covey.core.steps import Progress, RolloutShape
from covey.core.team import Team
from covey.parts.agents.actor import Actor, ActorPolicy
from covey.parts.agents.exploration import TeamNoiseSettings, with_team_noise
from covey.parts.learners.gradient_step import LossMetrics
from covey.parts.learners.objectives import Objective
from covey.parts.learners.on_policy import OnPolicy
from covey.parts.learners.state import LearnerState
from covey.parts.rl.batch import Batch, Critic
from covey.parts.rl.normalisers import ValueNormaliser
from covey.parts.rl.optimisers import linear_schedule
from covey.parts.rl.returns import (
    Transitions,
    clip_final_values,
    lambda_returns,
    signed_root,
    signed_square,
)

_RETURN_DECAY = 0.99  # the returns' moments follow the last hundred or so rollouts
_TEAM_ENTROPY_COEF, _LARGEST_ENTROPY_COEF = 0.25, 0.08
_LONG_RUN_STEPS, _SMALL_TEAM = 1_000_000, 16


class Weights(NamedTuple):
    actor: Any  # an `Actor`, unless the method has its own, as MAT does
    critic: Any  # a `ValueCritic`, unless the method has one of action values, as COMA does


class Statistics(NamedTuple):
    returns: ValueNormaliser
    hidden: Any = None  # SEAC's: the actor's and the critic's, on every agent's experience


class Targets(NamedTuple):
    old_values: Float[Array, "... agent"]  # in normalised units, as the critic gave them
    returns: Float[Array, "... agent"]  # in the rewards' own units, or with `root_values` their roots
    advantages: Float[Array, "... agent"]
    valid: Bool[Array, "... agent"]  # a valid transition of the agent's own
    valid_for_others: Bool[Array, "... agent"] | None = None  # SEAC's: a transition of another agent's
    critic_inputs: Float[Array, "... agent size"] | None = None  # MF-AC's: the actions that its action critic reads


class ActorCritic(TeamNoiseSettings, OnPolicy):
    """A method defines its critic, `prepare`, and the two losses."""

    search_space = MappingProxyType(
        {
            "lr": "2e-4..1e-2",
            "entropy_coef": "1e-3..0.1",
            "gae_lambda": "0.5..0.98",
            "gamma": [0.9, 0.95, 0.99],
            "hidden": ["64,64", "128,128"],
        }
    )
    bootstraps_past_waiting = True
    _actor_class: ClassVar[Any] = Actor
    _policy_class: ClassVar[Any] = ActorPolicy
    _std_lr_factor: ClassVar[float] = 1.0  # on the learning rate of continuous actions' log standard deviation
    _adapts_defaults: ClassVar[bool] = True

    optimiser: Literal["adam", "muon", "rmsprop"] = "muon"
    lr: float = 4e-3
    epochs: int = 2
    normalise_rewards: bool = fixed(False)  # `normalise_values` does that job
    team_reward: Any = fixed("own")  # and `share_rewards` this one
    gae_lambda: float = setting(0.8, "λ of the advantage estimate: 0 for one-step, 1 for whole returns.", low=0, high=1)
    clip: float = setting(0.2, "PPO's ε, the limit on the probability ratio; 0 for a plain policy gradient.", low=0)
    value_clip: float = setting(0.0, "The limit on a normalised value's change within a rollout; 0 for none.", low=0)
    value_coef: float = setting(1.0, "The critic's weight, as a factor on its learning rate.", above=0)
    entropy_coef: float = setting(
        0.01, "The weight of the entropy bonus at the start. PPO's default is higher for a small team.", low=0
    )
    entropy_end: float = setting(0.0, "The last entropy weight, as a share of the first.", low=0)
    entropy_power: float = setting(
        3.0, "The entropy weight falls as this power of the share of the run that is left; 1 for a line.", above=0
    )
    initial_std: float = setting(
        0.6, "Continuous actions' first standard deviation; the bounds are at ±1.", low=0.01, high=5
    )
    normalise_values: bool = setting(
        True, "Standardise the critic's returns, and subtract any large constant from rewards."
    )
    bootstrap_moments: bool = setting(
        True, "Standardise values by the moments of the bootstrapped returns, not by those of the rewards alone."
    )
    clip_final_values: bool = setting(
        True, "Keep the value at a time limit, which is never trained, within the range of those that are."
    )
    root_values: bool = setting(False, "Have critics learn the signed square root of a value: it is finer near 0.")
    normalise_advantages: bool = setting(True, "Standardise each rollout's advantages, role by role.")
    share_rewards: bool = setting(False, "Train every agent on the team's mean reward, which goes on after it dies.")

    @abstractmethod
    def make_critic(self, team: Team, key: PRNGKeyArray) -> Critic:
        """The critic's first weights."""

    @abstractmethod
    def actor_loss(self, weights: Weights, target: None, batch: Batch) -> tuple[Array, Metrics]:
        """The actor's loss on a minibatch, and its metrics."""

    @abstractmethod
    def critic_loss(self, weights: Weights, target: None, batch: Batch) -> tuple[Array, LossMetrics]:
        """The critic's loss on a minibatch, and its metrics."""

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        defaults = _defaults_for(team, steps) if self._adapts_defaults else {}
        changes = {name: value for name, value in defaults.items() if not was_chosen(self, name)}
        return super().adapt_to_task(team, shape, steps, memory).replace(**changes)

    def networks(self, team: Team, key: PRNGKeyArray) -> Weights:
        actor_key, critic_key = jax.random.split(key)
        actor = self._actor_class(team, self, actor_key, self.initial_std)
        return Weights(actor, self.make_critic(team, critic_key))

    def policy(self, state: LearnerState, progress: Progress) -> Policy:
        return with_team_noise(self._policy_class(state.weights.actor, state.normaliser), self, progress)

    def objectives(self) -> Sequence[Objective]:
        # The critic comes first, because SEAC's weighs its errors by the actor as it was before this step.
        return [
            Objective(self.critic_loss, "critic", lr_factor=self.value_coef),
            Objective(self.actor_loss, "actor", lr_factor=self._actor_lr_factors),
        ]

    def entropy_weight(self, progress: Progress) -> Float[Array, ""]:
        remaining = linear_schedule(1, 0, progress) ** self.entropy_power
        return self.entropy_coef * (self.entropy_end + (1 - self.entropy_end) * remaining)

    def estimate_returns(
        self, batch: Batch, values: Float[Array, "time+1 env agent"], normaliser: ValueNormaliser
    ) -> tuple[Array, Transitions, ValueNormaliser]:
        """A rollout's λ-returns, the transitions behind them, and the normaliser with those returns counted.

        With `root_values`, both the `values` and the returns are signed square roots.
        """
        transitions = batch.transitions
        if self.clip_final_values:
            values = clip_final_values(values, transitions.valid, batch.steps.last)
        returns = self._returns(batch, transitions, values, self.gae_lambda)
        if not self.normalise_values:
            return returns, transitions, normaliser
        counted = returns
        if not self.bootstrap_moments:  # the rollout's discounted rewards, and after them the mean return
            counted = self._returns(
                batch, transitions, normaliser.restore(batch.team, jnp.zeros_like(values)), traces=1.0
            )
        return returns, transitions, normaliser.update(batch.team, counted, transitions.valid, _RETURN_DECAY)

    def estimate_advantages(
        self, team: Team, returns: Array, values: Array, mask: Array, normaliser: ValueNormaliser
    ) -> Float[Array, "time env agent"]:
        """R − V, which is the GAE (Schulman et al. 2016). It is standardised over `mask`, or in the critic's units."""
        if not self.normalise_advantages:
            return normaliser.normalise(team, returns) - normaliser.normalise(team, values)
        advantages = returns - values
        return ValueNormaliser.start(team).update(team, advantages, mask).normalise(team, advantages)

    def in_reward_units(self, batch: Batch, outputs: Float[Array, "... agent"]) -> Float[Array, "... agent"]:
        """The values that a critic's outputs stand for."""
        values: Array = batch.statistics.returns.restore(batch.team, outputs)
        return signed_square(values) if self.root_values else values

    def is_cooperative(self) -> bool:
        return self.share_rewards

    def _pays_each_the_team_reward(self) -> bool:
        return self.share_rewards

    def _centres_rewards(self) -> bool:
        return self.normalise_values

    def _restart_scales(self, state: LearnerState, is_due: Array) -> LearnerState:
        returns = select(is_due, ValueNormaliser.start(state.team), state.statistics.returns)
        return state.replace(statistics=state.statistics._replace(returns=returns))

    def _returns(
        self, batch: Batch, transitions: Transitions, values: Array, traces: float
    ) -> Float[Array, "time env agent"]:
        values = signed_square(values) if self.root_values else values
        values = jnp.concatenate([values[:1], self._after_waiting(batch, transitions, values[1:])])
        returns = lambda_returns(transitions, values, self.gamma, traces)
        return signed_root(returns) if self.root_values else returns

    def _actor_lr_factors(self, actor: Actor) -> Any:
        factors = jax.tree.map(lambda _: 1.0, actor)
        return eqx.tree_at(lambda a: a.log_stds, factors, jax.tree.map(lambda _: self._std_lr_factor, actor.log_stds))

    def unused_settings(self, team: Team) -> dict[str, str]:
        ineffective = super().unused_settings(team)
        if not self.team_noise:
            ineffective["team_noise_end"] = "without --algo.team-noise"
        if not team.dims:
            ineffective["initial_std"] = "without continuous actions"
        if not self.normalise_values:
            ineffective["bootstrap_moments"] = "without normalise_values"
        return ineffective


def _defaults_for(team: Team, steps: int) -> dict[str, Any]:
    """The defaults that depend on the team and on the budget.

    The suite in benchmarks/results/defaults.toml measures what each of them gains.
    """
    defaults: dict[str, Any] = {}
    if not team.dims:
        weight = min(_TEAM_ENTROPY_COEF / team.size, _LARGEST_ENTROPY_COEF)
        defaults["entropy_coef"] = round(max(weight, ActorCritic.entropy_coef), 3)
    if steps >= _LONG_RUN_STEPS and team.size <= _SMALL_TEAM:
        defaults["hidden"] = (128, 128)
    return defaults


class A2CDefaults(Settings):
    """Advantage actor-critic's defaults: a network for each agent, and one unclipped step on each short rollout."""

    _std_lr_factor: ClassVar[float] = 10.0  # or its few small steps could not narrow the actions within a run
    _adapts_defaults: ClassVar[bool] = False

    optimiser: Literal["adam", "muon", "rmsprop"] = "adam"
    rollout_steps: int = 160
    epochs: int = 1
    minibatches: int = 1
    clip: float = 0.0
    entropy_power: float = 1.0
    share_weights: bool = False
    lr: float = 3e-4
    # A value at a time limit is read but never trained, and a critic that takes one step a rollout can feed on it in
    # two ways. `layer_norm` keeps features from growing as an episode's states spread out, and moments that come from
    # the rewards alone keep the critic's guesses from widening the scale in which it makes them.
    layer_norm: bool = True
    bootstrap_moments: bool = False
