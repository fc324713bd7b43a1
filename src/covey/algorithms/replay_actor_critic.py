"""What the actor-critic methods with replay share: MADDPG, FACMAC and SAC."""

from abc import abstractmethod
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array

from covey.core.algorithm import Metrics
from covey.core.arrays import index
from covey.core.limits import MOST_COPIES, MOST_COUNTED
from covey.core.settings import setting
from covey.core.steps import Progress, RolloutShape
from covey.core.team import Team
from covey.parts.agents.deterministic_actor import ActorOutput, DeterministicActor, NoisyPolicy
from covey.parts.learners.architecture import with_critic_of_actions
from covey.parts.learners.gradient_step import LossMetrics
from covey.parts.learners.objectives import Objective
from covey.parts.learners.off_policy import OffPolicy
from covey.parts.learners.state import LearnerState
from covey.parts.rl.batch import Batch
from covey.parts.rl.distributions import ActionNoise
from covey.parts.rl.optimisers import linear_schedule

_TARGET_NOISE_LIMIT = 2.5  # in standard deviations


class ReplayActorCritic(OffPolicy):
    """A critic of action values, with a target that follows it softly, and an actor that climbs it."""

    bootstraps_past_waiting = True
    target_every: int = 1
    tau: float = 0.02
    sequence_length: int = setting(1, "Steps in a row in each sample; by default 8 with memory.", low=1, overrides=True)
    lr: float = setting(1e-3, "The actor's learning rate at the start.", above=0, overrides=True)
    critic_lr: float = setting(2e-3, "The critic's learning rate at the start.", above=0)
    actor_every: int = setting(1, "Updates of the critic for each of the actor.", low=1, high=MOST_COUNTED)

    @abstractmethod
    def critic_loss(self, weights: Any, target: Any, batch: Batch) -> tuple[Array, LossMetrics]:
        """The critic's loss on a sample from replay, and its metrics."""

    @abstractmethod
    def actor_loss(self, weights: Any, target: Any, batch: Batch) -> tuple[Array, Metrics]:
        """The actor's loss on the same sample, and its metrics."""

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        return OffPolicy.adapt_to_task(with_critic_of_actions(self, team), team, shape, steps, memory)

    def _noise(self, batch: Batch) -> ActionNoise:
        """Two draws for each transition: one for the target's action, and one for the actor's."""
        return ActionNoise.draw(batch.team, batch.key, (2, *batch.transitions.valid.shape[:2]))


class Weights(NamedTuple):
    actor: DeterministicActor
    critic: Any


class DeterministicActorCritic(ReplayActorCritic):
    """The base of MADDPG and FACMAC, whose actors are deterministic, and explore by noise."""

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

    def policy(self, state: LearnerState, progress: Progress) -> NoisyPolicy:
        return NoisyPolicy(state.weights.actor, state.normaliser, *self._exploration(progress))

    def objectives(self) -> Sequence[Objective]:
        return [
            Objective(self.critic_loss, "critic", lr_factor=self.critic_lr / self.lr),
            Objective(self.actor_loss, "actor", every=self.actor_every),
        ]

    def _target_actions(self, target: Weights, batch: Batch) -> Array:
        """μ⁻(o′) for every agent, as a critic reads actions."""
        noise = index(self._noise(batch), 0)
        smoothing = self.target_noise * noise.normal.clip(-_TARGET_NOISE_LIMIT, _TARGET_NOISE_LIMIT)
        return target.actor(batch.next).differentiable_features(noise.gumbel, self.temperature, smoothing)

    def _present_actions(self, output: ActorOutput, batch: Batch) -> Array:
        """μ(o) for every agent, as a critic reads actions, and with a gradient."""
        gumbel = self._noise(batch).gumbel[1]
        return output.differentiable_features(gumbel, self.temperature, straight_through=self.straight_through)

    def _exploration(self, progress: Progress) -> tuple[Array, Array]:
        """The standard deviation of the noise, and the chance of a random action."""
        share = linear_schedule(1, self.exploration_end, progress, self.exploration_over)
        return self.noise * share, jnp.where(progress.steps < float(self.warmup_steps), 1, self.epsilon * share)

    def unused_settings(self, team: Team) -> dict[str, str]:
        ineffective = super().unused_settings(team)
        ineffective |= {} if team.dims else dict.fromkeys(("noise", "target_noise"), "without continuous actions")
        if not team.heads:
            ineffective |= dict.fromkeys(("temperature", "straight_through"), "without discrete actions")
        return ineffective

    def schedule_metrics(self, progress: Progress) -> Metrics:
        noise, epsilon = self._exploration(progress)
        return {"epsilon": epsilon, "noise": noise}
