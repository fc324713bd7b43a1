"""What the actor-critic methods with replay share: MADDPG, FACMAC and SAC."""

from abc import abstractmethod
from typing import Any, Self

from jaxtyping import Array

from covey.core import MOST_COUNTED, Metrics, RolloutShape, Team, setting
from covey.parts.learners.architecture import with_critic_of_actions
from covey.parts.learners.gradient_step import LossMetrics
from covey.parts.learners.off_policy import OffPolicy
from covey.parts.presets import OFF_POLICY_ACTOR_CRITIC_PRESETS
from covey.parts.rl.batch import Batch
from covey.parts.rl.conservatism import cloning_penalty
from covey.parts.rl.distributions import ActionNoise


class OffPolicyActorCritic(OffPolicy):
    """The base class of a method in which an actor climbs a critic of action values, whose target follows it softly."""

    presets = OFF_POLICY_ACTOR_CRITIC_PRESETS
    bootstraps_past_waiting = imitates = True

    target_every: int = 1
    tau: float = 0.02
    sequence_length: int = setting(1, "Steps in a row in each sample; by default 8 with memory.", low=1, overrides=True)
    lr: float = setting(1e-3, "The actor's learning rate at the start.", above=0, overrides=True)
    critic_lr: float = setting(2e-3, "The critic's learning rate at the start.", above=0)
    actor_every: int = setting(1, "Updates of the critic for each of the actor.", low=1, high=MOST_COUNTED)

    @abstractmethod
    def critic_loss(self, weights: Any, target: Any, batch: Batch) -> tuple[Array, LossMetrics]:
        """Return the critic's loss on a sample from replay, and its metrics."""

    @abstractmethod
    def actor_loss(self, weights: Any, target: Any, batch: Batch) -> tuple[Array, Metrics]:
        """Return the actor's loss on the same sample, and its metrics."""

    def conservative_loss(self, weights: Any, batch: Batch) -> Array:
        """A cloning term on the actor, whose output must have `log_probs` and `mode()`."""
        current, output = batch.current, weights.actor(batch.current)
        return cloning_penalty(output.log_probs, output.mode().continuous, current.actions, current.acted)

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        return OffPolicy.adapt_to_task(with_critic_of_actions(self, team), team, shape, steps, memory)

    def action_noise(self, batch: Batch) -> ActionNoise:
        """Return two draws for each transition: one for the target's action, and one for the actor's."""
        return ActionNoise.draw(batch.team, batch.key, (2, *batch.transitions.valid.shape[:2]))
