"""MADDPG (Lowe et al. 2017), with independent DDPG and MATD3 (Ackermann et al. 2019) as settings of it."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.algorithms.architecture import has_own_network
from covey.algorithms.objectives import Objective
from covey.algorithms.off_policy import OffPolicy
from covey.core.algorithm import Metrics
from covey.core.arrays import index, masked_mean, split_key
from covey.core.errors import InputError
from covey.core.limits import MOST_COPIES, MOST_COUNTED
from covey.core.settings import fixed, setting, was_chosen
from covey.core.steps import Progress, RolloutShape
from covey.core.team import Team
from covey.nn.distributions import ActionNoise
from covey.rl.batch import Batch
from covey.rl.deterministic_actor import DeterministicActor, NoisyPolicy
from covey.rl.gradient_step import LossMetrics, ValueErrors
from covey.rl.losses import deterministic_policy_loss, td_loss
from covey.rl.optimisers import linear_schedule
from covey.rl.q_critic import QCritic
from covey.rl.returns import one_step_returns, signed_root, signed_square
from covey.rl.state import LearnerState

_TARGET_NOISE_LIMIT = 2.5  # in standard deviations
_RECURRENT_SEQUENCE_LENGTH = 8


class Weights(NamedTuple):
    actor: DeterministicActor
    critic: QCritic


class DDPG(OffPolicy):
    """The base of IDDPG, MADDPG and MATD3. The critics are centralised if the method `reads_state`."""

    search_space = MappingProxyType(
        {
            "lr": "1e-4..5e-3",
            "critic_lr": "3e-4..1e-2",
            "tau": "0.003..0.1",
            "noise": "0.05..0.5",
            "gamma": [0.9, 0.95, 0.99],
        }
    )

    team_reward: Any = fixed("own")
    target_every: int = 1
    tau: float = 0.02
    sequence_length: int = setting(1, "Steps in a row in each sample; by default 8 with memory.", low=1)
    lr: float = setting(1e-3, "The actor's learning rate at the start.", above=0)
    critic_lr: float = setting(2e-3, "The critic's learning rate at the start.", above=0)
    ensemble: int = setting(
        1, "Policies in the team's ensemble, of which one is drawn for each episode.", low=1, high=MOST_COPIES
    )
    root_values: bool = setting(False, "Have critics learn the signed square root of a value: it is finer near 0.")
    twin_critics: bool = setting(False, "Train two critics, and take targets from the lower.")
    actor_every: int = setting(1, "Updates of the critic for each of the actor.", low=1, high=MOST_COUNTED)
    target_noise: float = setting(0.0, "The standard deviation of the noise on continuous target actions.", low=0)
    logit_penalty: float = setting(1e-3, "The weight of the actor's squared outputs, which keeps them small.", low=0)
    temperature: float = setting(1.0, "Of the Gumbel-softmax that gives discrete actions a gradient.", above=0)
    noise: float = setting(0.4, "The first standard deviation of continuous exploration; the bounds are ±1.", low=0)
    epsilon: float = setting(
        0.2, "The first chance of a random action after the warm-up, which is all random.", low=0, high=1
    )
    exploration_end: float = setting(0.2, "The last noise and epsilon, as a share of the first.", low=0, high=1)
    exploration_over: float = setting(0.8, "The share of the run over which they fall.", above=0)

    def networks(self, team: Team, key: PRNGKeyArray) -> Weights:
        actor_key, *critic_keys = split_key(key, 3 if self.twin_critics else 2)
        actor = DeterministicActor.build(team, self, actor_key, self.ensemble)
        return Weights(actor, QCritic(team, self, critic_keys, centralised=self.reads_state()))

    def policy(self, state: LearnerState, progress: Progress) -> NoisyPolicy:
        return NoisyPolicy(state.weights.actor, state.normaliser, *self._exploration(progress))

    def objectives(self) -> Sequence[Objective]:
        return [
            Objective(self.critic_loss, "critic", lr_factor=self.critic_lr / self.lr),
            Objective(self.actor_loss, "actor", every=self.actor_every),
        ]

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
        following, noise = batch.next, index(self._noise(batch), 0)
        smoothing = self.target_noise * noise.normal.clip(-_TARGET_NOISE_LIMIT, _TARGET_NOISE_LIMIT)
        actions = target.actor(following).differentiable_features(noise.gumbel, self.temperature, smoothing)
        next_values = self._as_values(target.critic(following, actions, actions).min(0))
        next_values = self._after_waiting(batch, batch.transitions, next_values)
        returns = one_step_returns(batch.transitions, next_values, self.gamma)
        return signed_root(returns) if self.root_values else returns

    def actor_loss(self, weights: Weights, target: Weights, batch: Batch) -> tuple[Array, Metrics]:
        """Eq. 5: −Q_i(x, a_1, …, μ_i(o_i), …, a_N). An ensemble's member learns from its own episodes alone."""
        current, output = batch.current, weights.actor(batch.current)
        values = weights.critic.first_critic_values(
            current, output.differentiable_features(self._noise(batch).gumbel[1], self.temperature)
        )
        acted = batch.transitions.valid & current.steps.acting
        loss = deterministic_policy_loss(values, output.mean_square(), acted, self.logit_penalty)
        return loss, {"actor_loss": loss}

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        changes: dict[str, Any] = {}
        if (self.recurrent or has_own_network(self)) and not was_chosen(self, "sequence_length"):
            changes["sequence_length"] = _RECURRENT_SEQUENCE_LENGTH
        # A critic that ignores the entities' order could not tell which of them an action is aimed at.
        if team.has_entity_actions and self.critic_network in ("attention", "graph"):
            raise InputError(
                "With actions that are aimed at entities, the critic must be an MLP. Leave critic_network out."
            )
        if team.has_entity_actions and self.critic_network == "auto" and self.network in ("attention", "graph"):
            changes["critic_network"] = "mlp"
        return OffPolicy.adapt_to_task(self.replace(**changes), team, shape, steps, memory)

    def _noise(self, batch: Batch) -> ActionNoise:
        """Two draws for each transition: one for the target's action, and one for the actor's."""
        return ActionNoise.draw(batch.team, batch.key, (2, *batch.transitions.valid.shape[:2]))

    def _as_values(self, outputs: Array) -> Array:
        return signed_square(outputs) if self.root_values else outputs

    def _exploration(self, progress: Progress) -> tuple[Array, Array]:
        """The standard deviation of the noise, and the chance of a random action."""
        share = linear_schedule(1, self.exploration_end, progress, self.exploration_over)
        return self.noise * share, jnp.where(progress.steps < float(self.warmup_steps), 1, self.epsilon * share)

    def _ineffective_settings(self, team: Team) -> dict[str, str]:
        ineffective = super()._ineffective_settings(team)
        ineffective |= {} if team.dims else dict.fromkeys(("noise", "target_noise"), "without continuous actions")
        return ineffective | ({} if team.heads else {"temperature": "without discrete actions"})

    def _schedule_metrics(self, progress: Progress) -> Metrics:
        noise, epsilon = self._exploration(progress)
        return {"epsilon": epsilon, "noise": noise}


class IDDPG(DDPG):
    """Independent DDPG: each agent's critic sees only its own observation and action."""

    name = "iddpg"


class MADDPG(DDPG):
    """DDPG with centralised critics, which see every agent's observation and action."""

    name = "maddpg"

    def reads_state(self) -> bool:
        return True


class MATD3(MADDPG):
    """MADDPG with twin critics, a delayed actor, and noise on the target actions."""

    name = "matd3"

    twin_critics: bool = True
    actor_every: int = 2
    target_noise: float = 0.2
