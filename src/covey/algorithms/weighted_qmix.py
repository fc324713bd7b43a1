"""Weighted QMIX (Rashid et al. 2020)."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.algorithms.qmix import QMIX, MixerSettings, configured_mixer, ineffective_mixer_settings, mix
from covey.core.algorithm import Policy
from covey.core.arrays import masked_mean
from covey.core.limits import MOST_WIDTH
from covey.core.settings import setting
from covey.core.steps import Progress
from covey.core.team import Team
from covey.parts.agents.q_network import ActionValueCritic, QNetwork
from covey.parts.layers.mixers import UnrestrictedMixer
from covey.parts.learners.gradient_step import LossMetrics, ValueErrors
from covey.parts.learners.q_learning import QLearning, Weights
from covey.parts.learners.state import LearnerState
from covey.parts.rl.action_values import ActionValues, chosen_values, greedy_actions
from covey.parts.rl.batch import Batch
from covey.parts.rl.losses import central_weights, optimistic_weights, td_loss
from covey.parts.rl.normalisers import StateNormaliser
from covey.parts.rl.returns import q_lambda_returns


class QStar(ActionValueCritic):
    """Q*(s, τ, u): agent networks of its own, under a mixer that need not be monotonic."""

    mixer: UnrestrictedMixer

    def __call__(self, batch: Batch, choices: Int[Array, "time sequence agent head"]) -> Float[Array, "time sequence"]:
        return mix(self.mixer, chosen_values(self.action_values(batch), choices, batch.steps), batch)


@QMIX.register  # so that `isinstance` holds; nothing is inherited
class WeightedQMIX(MixerSettings, QLearning):
    """QMIX that fits the best joint actions first, and takes its targets from an unrestricted Q*."""

    alpha: float = setting(0.1, "α, the weight of the joint actions that matter less.", above=0, high=1)
    central_hidden: tuple[int, ...] = setting(
        (64, 64), "Widths of the hidden layers of Q*'s mixing network.", low=1, high=MOST_WIDTH
    )

    @abstractmethod
    def weighting(self, target: Weights, current: Batch, q: ActionValues, q_total: Array, targets: Array) -> Array:
        """w(s, u) for each joint action in `current`, which is 1 or α. `q` and `q_total` are the online networks'."""

    def reads_state(self) -> bool:
        return True

    def networks(self, team: Team, key: PRNGKeyArray) -> Weights:
        factored_key, star_q_key, star_mixer_key = jax.random.split(key, 3)
        q_key, mixer_key = jax.random.split(factored_key)
        star_mixer = UnrestrictedMixer(team.size, StateNormaliser.spec(team), star_mixer_key, self.central_hidden)
        q_star = QStar(QNetwork(team, self.for_critic(), star_q_key), star_mixer)
        return Weights(QNetwork(team, self, q_key), configured_mixer(self, team, mixer_key), q_star)

    def exploring_policy(self, state: LearnerState, progress: Progress) -> Policy:
        return self.epsilon_greedy(state, progress)

    def loss(self, weights: Weights, target: Weights, batch: Batch) -> tuple[Array, LossMetrics]:
        """w·(Q_tot(s, u) − y)² + (Q*(s, u) − y)², with y = r + γ·Q*⁻(s′, u′), and u′ greedy for Q_tot."""
        current, following, valid = batch.current, batch.next, batch.transitions.valid
        q, next_q = self.online_utilities(weights.q_network, batch)
        best = greedy_actions(batch.team, next_q if self.double_q else target.q_network(following), following.steps)
        next_q_star = self.bootstrap_values(batch, batch.transitions, target.critic(following, best))
        targets = q_lambda_returns(batch.transitions, next_q_star, self.gamma, self.traces(following, best))

        utilities = chosen_values(q, current.actions.discrete, current.steps)
        q_total = mix(weights.mixer, utilities, current)
        weighting = self.weighting(target, current, q, q_total, targets)
        loss = td_loss(q_total, targets, valid, weighting)
        central_loss = td_loss(weights.critic(current, current.actions.discrete), targets, valid)
        return loss + central_loss, {
            "td_loss": loss,
            "central_loss": central_loss,
            "down_weighted": masked_mean((weighting < 1).astype(jnp.float32), valid),
            "q_total": batch.reward_scale * masked_mean(q_total, valid),
            "errors": ValueErrors(utilities, targets - q_total, valid, weighting),
        }

    def unused_settings(self, team: Team) -> dict[str, str]:
        return super().unused_settings(team) | ineffective_mixer_settings(self)


class CWQMIX(WeightedQMIX):
    """Centrally weighted QMIX: the loss gives full weight to the greedy joint action, and to any that did better."""

    name = "cw-qmix"

    def weighting(self, target: Weights, current: Batch, q: ActionValues, q_total: Array, targets: Array) -> Array:
        best = greedy_actions(current.team, q, current.steps)
        is_greedy = (best == current.actions.discrete).all((-2, -1))  # an agent that did not act counts as matching
        return central_weights(is_greedy, target.critic(current, best), targets, self.alpha)


class OWQMIX(WeightedQMIX):
    """Optimistically weighted QMIX: the loss gives full weight wherever the team's value is below its target."""

    name = "ow-qmix"

    def weighting(self, target: Weights, current: Batch, q: ActionValues, q_total: Array, targets: Array) -> Array:
        return optimistic_weights(q_total, targets, self.alpha)
