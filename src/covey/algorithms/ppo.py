"""PPO (Schulman et al. 2017) for teams, as IPPO and MAPPO (Yu et al. 2022), and advantage actor-critic.

For each rollout, the on-policy driver calls `prepare` once, to fix the returns and the advantages. On each minibatch it
then takes a step on `critic_loss` and one on `actor_loss`. The networks and the settings are in `actor_critic.py`.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Literal

from jaxtyping import Array, PRNGKeyArray

from covey.core.algorithm import Metrics
from covey.core.arrays import masked_mean
from covey.core.settings import setting
from covey.core.steps import RolloutShape
from covey.core.team import Team
from covey.errors import InputError
from covey.parts.agents.value_critic import CriticInput, ValueCritic
from covey.parts.learners.actor_critic import A2CDefaults, ActorCritic, Statistics, Targets, Weights
from covey.parts.learners.gradient_step import LossMetrics, ValueErrors
from covey.parts.learners.state import LearnerState
from covey.parts.rl.batch import Batch
from covey.parts.rl.losses import approximate_kl, mirror_descent_penalty, ppo_policy_loss, value_loss
from covey.parts.rl.normalisers import ValueNormaliser


class StateValueActorCritic(ActorCritic):
    """Advantages from a critic of state values. A method says what that reads, and defines the actor's loss."""

    @abstractmethod
    def critic_input(self) -> CriticInput:
        """What the critic reads."""

    def reads_state(self) -> bool:
        return self.critic_input() != "observation"

    def make_critic(self, team: Team, key: PRNGKeyArray) -> ValueCritic:
        return ValueCritic(team, self, key, self.critic_input())

    def initial_statistics(self, weights: Any, team: Team, shape: RolloutShape) -> Statistics:
        return Statistics(ValueNormaliser.start(team))

    def prepare(self, state: LearnerState, batch: Batch) -> tuple[Batch, Statistics]:
        team, current = batch.team, batch.current
        normalised_values = state.weights.critic(batch)
        values = state.statistics.returns.restore(team, normalised_values)
        returns, transitions, normaliser = self.estimate_returns(batch, values, state.statistics.returns)
        acted = transitions.valid & current.steps.acting
        advantages = self.estimate_advantages(team, returns, values[:-1], acted, normaliser)
        targets = Targets(normalised_values[:-1], returns, advantages, transitions.valid)
        return current.replace(targets=targets), Statistics(normaliser)

    def critic_loss(self, weights: Weights, target: None, batch: Batch) -> tuple[Array, LossMetrics]:
        return ppo_critic_loss(self, weights.critic(batch), batch)


class PPO(StateValueActorCritic):
    """The methods below differ only in their settings, and in what their critic reads."""

    kl_coef: float = setting(0.0, "The weight of KL(π ‖ π_old), which is magnetic mirror descent's penalty.", low=0)
    magnet_coef: float = setting(
        0.0, "The weight of KL(π ‖ magnet), where the magnet is a slow copy of π. It damps cycles in a game.", low=0
    )
    magnet_rate: float = setting(0.01, "The share of the way to π that the magnet moves on each step.", above=0, high=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.magnet_coef:  # the driver's target network is the magnet
            object.__setattr__(self, "target_every", 1)
            object.__setattr__(self, "tau", self.magnet_rate)

    def actor_loss(self, weights: Weights, target: Any, batch: Batch) -> tuple[Array, Metrics]:
        """PPO's loss, with the regulariser of magnetic mirror descent (Sokota et al. 2023) if it has a weight."""
        distribution = weights.actor(batch)
        loss, metrics = ppo_actor_loss(self, lambda _: distribution, batch, self.kl_coef)
        if not self.magnet_coef:
            return loss, metrics
        magnet_kl = masked_mean(distribution.kl_from(target.actor(batch)), batch.targets.valid & batch.steps.acting)
        return loss + self.magnet_coef * magnet_kl, metrics | {"magnet_kl": magnet_kl}

    def unused_settings(self, team: Team) -> dict[str, str]:
        ineffective = super().unused_settings(team)
        if self.epochs == self.minibatches == self.window == 1:
            ineffective["kl_coef"] = "with one gradient step a rollout"
        if not self.magnet_coef:
            ineffective["magnet_rate"] = "without --algo.magnet-coef"
        return ineffective


def ppo_actor_loss(
    method: ActorCritic, actor: Callable[[Batch], Any], batch: Batch, kl_coef: float = 0.0
) -> tuple[Array, Metrics]:
    """−min(ρA, clip(ρ)·A) − c·H(π) + c_KL·KL(π ‖ π_old)."""
    assert batch.log_probs is not None
    acted = batch.targets.valid & batch.steps.acting
    distribution = actor(batch)
    log_probs = distribution.log_prob(batch.actions)
    loss = ppo_policy_loss(log_probs, batch.log_probs, batch.targets.advantages, acted, method.clip)
    entropy = masked_mean(distribution.entropy(), acted)
    metrics: Metrics = {"actor_loss": loss, "entropy": entropy, "kl": approximate_kl(log_probs, batch.log_probs, acted)}
    if kl_coef:
        loss += kl_coef * mirror_descent_penalty(log_probs, batch.log_probs, acted)
    return loss - method.entropy_weight(batch.progress) * entropy, metrics


def ppo_critic_loss(method: ActorCritic, values: Array, batch: Batch) -> tuple[Array, LossMetrics]:
    """Huber(V − R), in the units of the normalised returns."""
    targets = batch.targets
    returns = batch.statistics.returns.normalise(batch.team, targets.returns)
    loss = value_loss(values, returns, targets.valid, targets.old_values, method.value_clip)
    return loss, {
        "critic_loss": loss,
        "value": masked_mean(method.in_reward_units(batch, values), targets.valid),
        "errors": ValueErrors(values, returns - values, targets.valid),
    }


class IPPO(PPO):
    """Independent PPO: each agent's critic sees only what the agent sees."""

    name = "ippo"

    def critic_input(self) -> CriticInput:
        return "observation"


class CentralCritic(StateValueActorCritic):
    """A critic that sees the global state."""

    critic: Literal["agent", "team"] = setting(
        "agent", "agent: a pass for each agent, on the state and its own observation. team: one pass, on the state."
    )

    def critic_input(self) -> CriticInput:
        return "both" if self.critic == "agent" else "state"

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        if self.critic == "team" and self.critic_network not in ("auto", "mlp"):
            raise InputError(
                f"A team critic reads only the state, with an MLP. For {self.critic_network} in the critic, add "
                "--algo.critic agent."
            )


class MAPPO(CentralCritic, PPO):
    """PPO with a centralised critic, which sees the global state."""

    name = "mappo"


class IAC(A2CDefaults, PPO):
    """Independent advantage actor-critic: each agent has its own network, and takes one gradient step per rollout."""

    name = "iac"

    def critic_input(self) -> CriticInput:
        return "observation"


class SNAC(IAC):
    """Shared-network actor-critic: IAC in which the agents of a role share one network."""

    name = "snac"

    share_weights: bool = True
