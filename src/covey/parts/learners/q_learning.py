"""What the Q-learners with replay share: their settings, and the parts of their targets."""

from abc import abstractmethod
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from covey.core import Metrics, Progress, RolloutShape, Team, setting
from covey.core.arrays import masked_mean
from covey.parts.agents.exploration import EpsilonSettings, TeamNoiseSettings
from covey.parts.agents.q_network import QNetwork
from covey.parts.learners.gradient_step import LossMetrics, ValueErrors
from covey.parts.learners.objectives import Objective
from covey.parts.learners.off_policy import OffPolicy
from covey.parts.rl.action_values import ActionValues, require_discrete
from covey.parts.rl.batch import Batch
from covey.parts.rl.conservatism import cql_penalty
from covey.parts.rl.imitation import margin_imitation


class QWeights(NamedTuple):
    """The weights of a Q-learner.

    Attributes:
        q_network: The agents' utilities.
        mixer: What turns them into the team's value, or None where each agent learns a value of its own.
        critic: Any further network that is used only in training, such as Weighted QMIX's Q*.
    """

    q_network: QNetwork
    mixer: Any = None
    critic: Any = None


class QLearning(EpsilonSettings, TeamNoiseSettings, OffPolicy):
    """The base class of Q-learning from replay. A subclass defines `networks`, `policy` and `loss`."""

    search_space = MappingProxyType(
        {
            "lr": "2e-4..5e-3",
            "target_every": "10..400",
            "td_lambda": "0..0.9",
            "epsilon_over": "0.1..0.8",
            "gamma": [0.9, 0.95, 0.99],
        }
    )
    bootstraps_past_waiting = imitates = True

    max_grad_norm: float = 10.0
    td_lambda: float = setting(0.6, "λ of the targets, along a sequence: 0 for one-step targets.", low=0, high=1)
    cut_traces: bool = setting(
        True, "End a λ-trace at an action that is not greedy (Watkins), so exploring adds no bias."
    )
    double_q: bool = setting(True, "Let the online network, not the target, choose the next action.")

    @abstractmethod
    def loss(self, weights: QWeights, target: QWeights, batch: Batch) -> tuple[Array, LossMetrics]:
        """Return the loss on a sample from replay, which trains all the weights, and its metrics."""

    def objectives(self) -> Sequence[Objective]:
        return [Objective(self.loss)]

    def imitation_losses(self, weights: QWeights, batch: Batch) -> Array:
        return margin_imitation(weights.q_network(batch), batch.team, batch.steps)

    def conservative_loss(self, weights: QWeights, batch: Batch) -> Array:
        """CQL's penalty on each agent's utilities."""
        current, q = batch.current, self.online_utilities(weights.q_network, batch)[0]
        return masked_mean(cql_penalty(q, batch.team.legal(current.steps), current.actions.discrete), current.acted)

    def online_utilities(self, q_network: QNetwork, batch: Batch) -> tuple[ActionValues, ActionValues]:
        """Return the online network's utilities on `batch.current` and on `batch.next`."""
        if self.sequence_length == 1:  # two passes, so that no gradient is computed for the second row
            return q_network(batch.current), jax.lax.stop_gradient(q_network)(batch.next)
        q = q_network(batch)
        return q[:-1], q[1:]

    def traces(self, following: Batch, best: Int[Array, "time sequence agent head"]) -> Float[Array, "time ..."]:
        """Return the λ with which each return goes on past the next step, where `best` are the greedy actions."""
        is_greedy = (best == following.actions.discrete).all(-1)
        if self.team_reward != "own":
            is_greedy = is_greedy.all(-1)
        return self.td_lambda * (is_greedy if self.cut_traces else jnp.ones_like(is_greedy))

    def td_metrics(
        self, batch: Batch, loss: Array, q_total: Array, utilities: Array, targets: Array, weights: Any = 1.0
    ) -> LossMetrics:
        """Return the metrics of a TD loss, in which `q_total` is made of `utilities` and moves toward `targets`."""
        valid = batch.transitions.valid
        return {
            "td_loss": loss,
            "q_total": batch.reward_scale * masked_mean(q_total, valid),
            "errors": ValueErrors(utilities, targets - q_total, valid, weights),
        }

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        require_discrete(self.name, team)

    def unused_settings(self, team: Team) -> dict[str, str]:
        unused = super().unused_settings(team)
        if not self.team_noise:
            unused["team_noise_end"] = "without --algo.team-noise"
        if self.sequence_length == 1:
            unused |= dict.fromkeys(("td_lambda", "cut_traces"), "unless --algo.sequence-length is above 1")
        return unused

    def schedule_metrics(self, progress: Progress) -> Metrics:
        return {"epsilon": self.epsilon_at(progress)}
