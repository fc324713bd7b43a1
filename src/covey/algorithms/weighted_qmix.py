"""Weighted QMIX (Rashid et al. 2020)."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.core import MOST_WIDTH, Policy, Preset, Progress, Team, setting
from covey.parts import (
    Q_LEARNING_PRESETS,
    ActionValues,
    Batch,
    EpsilonGreedy,
    LearnerState,
    LossMetrics,
    MixerSettings,
    QLearning,
    QNetwork,
    QNetworkCritic,
    QWeights,
    StateNormaliser,
    UnrestrictedMixer,
    chosen_values,
    greedy_actions,
    masked_mean,
    mix,
    q_lambda_returns,
    td_loss,
)


class QStar(QNetworkCritic):
    """Q*(s, τ, u): agent networks of its own, under a mixer that need not be monotonic."""

    mixer: UnrestrictedMixer

    def __call__(self, batch: Batch, choices: Int[Array, "time sequence agent head"]) -> Float[Array, "time sequence"]:
        return mix(self.mixer, chosen_values(self.action_values(batch), choices, batch.steps), batch)


class WeightedQMIX(MixerSettings, QLearning):
    """QMIX that fits the best joint actions first, and takes its targets from an unrestricted Q*."""

    presets = Q_LEARNING_PRESETS

    alpha: float = setting(0.1, "α, the weight of the joint actions that matter less.", above=0, high=1)
    central_hidden: tuple[int, ...] = setting(
        (64, 64), "Widths of the hidden layers of Q*'s mixing network.", low=1, high=MOST_WIDTH
    )

    @abstractmethod
    def weighting(self, target: QWeights, current: Batch, q: ActionValues, q_total: Array, targets: Array) -> Array:
        """w(s, u) for each joint action in `current`, which is 1 or α. `q` and `q_total` are the online networks'."""

    def networks(self, team: Team, key: PRNGKeyArray) -> QWeights:
        factored_key, star_q_key, star_mixer_key = jax.random.split(key, 3)
        q_key, mixer_key = jax.random.split(factored_key)
        star_mixer = UnrestrictedMixer(team.size, StateNormaliser.spec(team), star_mixer_key, self.central_hidden)
        q_star = QStar(QNetwork(team, self.for_critic(), star_q_key), star_mixer)
        return QWeights(QNetwork(team, self, q_key), self.make_mixer(team, mixer_key), q_star)

    def policy(self, state: LearnerState, progress: Progress) -> Policy:
        greedy = EpsilonGreedy(state.weights.q_network, state.normaliser, self.epsilon_at(progress))
        return self.with_team_noise(greedy, progress)

    def loss(self, weights: QWeights, target: QWeights, batch: Batch) -> tuple[Array, LossMetrics]:
        """w·(Q_tot(s, u) − y)² + (Q*(s, u) − y)², with y = r + γ·Q*⁻(s′, u′), and u′ greedy for Q_tot."""
        current, following, valid = batch.current, batch.next, batch.transitions.valid
        q, next_q = self.online_utilities(weights.q_network, batch)
        best = greedy_actions(batch.team, next_q if self.double_q else target.q_network(following), following.steps)
        next_q_star = self.bootstrap_values(batch, target.critic(following, best))
        targets = q_lambda_returns(batch.transitions, next_q_star, self.gamma, self.traces(following, best))

        utilities = chosen_values(q, current.actions.discrete, current.steps)
        q_total = mix(weights.mixer, utilities, current)
        weighting = self.weighting(target, current, q, q_total, targets)
        loss = td_loss(q_total, targets, valid, weighting)
        central_loss = td_loss(weights.critic(current, current.actions.discrete), targets, valid)
        down_weighted = masked_mean((weighting < 1).astype(jnp.float32), valid)
        metrics = self.td_metrics(batch, loss, q_total, utilities, targets, weighting)
        return loss + central_loss, metrics | {"central_loss": central_loss, "down_weighted": down_weighted}

    def value_estimates(self, weights: QWeights, batch: Batch) -> Array:
        return batch.reward_scale * jnp.asarray(weights.critic(batch, batch.actions.discrete))


def central_weights(
    is_greedy: Bool[Array, "*batch"],
    greedy_q_star: Float[Array, "*batch"],
    targets: Float[Array, "*batch"],
    alpha: float,
) -> Array:
    """CW-QMIX's weighting (section 5): 1 where u = û or y > Q*(s, û), and α elsewhere.

    û is the joint action that is greedy for Q_tot.
    """
    return jnp.where(is_greedy | (targets > greedy_q_star), 1, alpha)


class CWQMIX(WeightedQMIX):
    """Centrally weighted QMIX: the loss gives full weight to the greedy joint action, and to any that did better."""

    name = "cw-qmix"
    # Few joint actions are the greedy one, so at 0.1 nearly all would be weighted down.
    presets = [Preset("spread", alpha=0.75)]

    def weighting(self, target: QWeights, current: Batch, q: ActionValues, q_total: Array, targets: Array) -> Array:
        best = greedy_actions(current.team, q, current.steps)
        is_greedy = (best == current.actions.discrete).all((-2, -1))  # an agent that did not act counts as matching
        return central_weights(is_greedy, target.critic(current, best), targets, self.alpha)


def optimistic_weights(q_total: Float[Array, "*batch"], targets: Float[Array, "*batch"], alpha: float) -> Array:
    """OW-QMIX's weighting (eq. 5): 1 where Q_tot(s, u) < y, and α elsewhere."""
    return jnp.where(q_total < targets, 1, alpha)


class OWQMIX(WeightedQMIX):
    """Optimistically weighted QMIX: the loss gives full weight wherever the team's value is below its target."""

    name = "ow-qmix"

    def weighting(self, target: QWeights, current: Batch, q: ActionValues, q_total: Array, targets: Array) -> Array:
        return optimistic_weights(q_total, targets, self.alpha)
