"""IQL (Tan 1993), VDN (Sunehag et al. 2018), QMIX (Rashid et al. 2018) and QPLEX (Wang et al. 2021).

Each agent has utilities q_i(τ_i, u_i), and acts on them alone. The methods differ only in the mixer that turns the
utilities of the chosen actions into the value Q_tot, which is trained. Arrays have the axes [time, sequence, agent].
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.core import MOST_WIDTH, Observation, ObservationSpec, Policy, Progress, Team, fixed, setting
from covey.parts import (
    CROWD_Q_LEARNING_PRESETS,
    HYPERNETWORK_SCALE,
    MLP,
    Q_LEARNING_PRESETS,
    ActionValues,
    Batch,
    EpsilonGreedy,
    LearnerState,
    LossMetrics,
    Mixer,
    MixerSettings,
    QLearning,
    QNetwork,
    QWeights,
    StateNormaliser,
    SumMixer,
    TeamValueSettings,
    chosen_values,
    greedy_actions,
    make_encoder,
    mix,
    q_lambda_returns,
    td_loss,
)


class ValueFactorisation(QLearning):
    """Double Q-learning of Q_tot from replay, with λ-returns along short sequences."""

    # These are declared, with their help, in the base classes. `covey train qmix --help` lists the rest.
    lr: float = 1e-3
    gamma: float = 0.99
    td_lambda: float = 0.6
    batch_steps: int = 256
    update_every: float = 32.0
    target_every: int = 100
    critic_network: Any = fixed("auto")

    # Where a preset applies, it replaces the defaults above. `covey train qmix spread --help` shows the result.
    presets = Q_LEARNING_PRESETS

    @abstractmethod
    def make_mixer(self, team: Team, key: PRNGKeyArray) -> Any:
        """Build the mixer, or return None if each agent is to learn a value of its own."""

    def networks(self, team: Team, key: PRNGKeyArray) -> QWeights:
        q_key, mixer_key = jax.random.split(key)
        return QWeights(QNetwork(team, self, q_key), self.make_mixer(team, mixer_key))

    def policy(self, state: LearnerState, progress: Progress) -> Policy:
        policy = EpsilonGreedy(state.weights.q_network, state.normaliser, self.epsilon_at(progress))
        return self.with_team_noise(policy, progress)

    def q_total(self, mixer: Any, q: ActionValues, choices: Int[Array, "... agent head"], batch: Batch) -> Array:
        """Q_tot of these choices, from each agent's utility of its own."""
        return mix(mixer, chosen_values(q, choices, batch.steps), batch)

    def loss(self, weights: QWeights, target: QWeights, batch: Batch) -> tuple[Array, LossMetrics]:
        """(Q_tot(τ, u, s) − y)², with y = r + γ·Q_tot⁻(τ′, u′, s′), and u′ each agent's own best action."""
        current, following = batch.current, batch.next
        q, next_q = self.online_utilities(weights.q_network, batch)
        next_target_q = target.q_network(following)
        best = greedy_actions(batch.team, next_q if self.double_q else next_target_q, following.steps)

        q_total = self.q_total(weights.mixer, q, current.actions.discrete, current)
        # `bootstrap_values` bounds the next values, and `traces` is λ, or 0 after an exploratory action.
        next_q_total = self.bootstrap_values(batch, self.q_total(target.mixer, next_target_q, best, following))
        targets = q_lambda_returns(batch.transitions, next_q_total, self.gamma, self.traces(following, best))
        loss = td_loss(q_total, targets, batch.transitions.valid)

        utilities = chosen_values(q, current.actions.discrete, current.steps)
        return loss, self.td_metrics(batch, loss, q_total, utilities, targets)

    def value_estimates(self, weights: QWeights, batch: Batch) -> Array:
        return batch.reward_scale * self.q_total(weights.mixer, weights.q_network(batch), batch.actions.discrete, batch)


class IQL(ValueFactorisation):
    """Independent Q-learning: each agent learns its own action values, from its own reward."""

    name = "iql"
    presets = CROWD_Q_LEARNING_PRESETS

    team_reward: Any = fixed("own")

    def make_mixer(self, team: Team, key: PRNGKeyArray) -> None:
        return None


class VDN(TeamValueSettings, ValueFactorisation):
    """Value decomposition: the team's value is the sum of the agents' utilities."""

    name = "vdn"

    def make_mixer(self, team: Team, key: PRNGKeyArray) -> Mixer:
        return SumMixer()


class QMIX(MixerSettings, ValueFactorisation):
    """The team's value is a monotonic function of the agents' utilities, with weights that depend on the state.

    Its `MonotonicMixer` is Q_tot = |w₂(s)|·ELU(|W₁(s)|·q + b₁(s)) + V(s), which is a part because Weighted QMIX and
    FACMAC use it too. For another, name a class in the setting `mixer`, or define `make_mixer` as VDN does.
    """

    name = "qmix"


class DuplexMixer(eqx.Module):
    """QPLEX's mixer (Wang et al. 2021). It also reads each agent's best utility, and the joint action.

    Q_tot is `duplex_total` of q_i = |w_i(s)|·Q_i, plus b(s). It starts out near VDN's sum. Unlike in the paper, λ is
    at least 1. A λ near 0 would cut the feedback from Q_tot to a utility, which would then drift without limit.
    """

    encoder: Callable[[Observation], Array]
    transformation: MLP  # w and b, from the state
    weighting: MLP  # λ and the margins, from the state and the joint action

    def __init__(self, agents: int, action_size: int, state: ObservationSpec, key: PRNGKeyArray, width: int) -> None:
        keys = jax.random.split(key, 3)
        self.encoder, features = make_encoder(state, keys[0])
        self.transformation = MLP((features, width, agents + 1), keys[1], gain=0.1)
        self.weighting = MLP((features + agents * action_size, width, width, 2 * agents), keys[2], gain=0.1)

    def __call__(
        self,
        utilities: Float[Array, "... agent"],
        best_utilities: Float[Array, "... agent"],
        joint_action: Float[Array, "... agent*action_size"],
        state: Observation,
    ) -> Float[Array, "..."]:
        features = self.encoder(state)
        w, b = jnp.split(self.transformation(features), [utilities.shape[-1]], -1)
        for_weights, for_margins = jnp.split(self.weighting(jnp.concatenate([features, joint_action], -1)), 2, -1)
        # The offsets make λ start near 1, and the margins near 0.
        weights, margins = 1 + jax.nn.softplus(for_weights - 2), jax.nn.softplus(4 * (for_margins - 1))
        scale = jnp.abs(1 + HYPERNETWORK_SCALE * w)
        return duplex_total(scale * utilities, scale * best_utilities, weights, margins) + b[..., 0]


def duplex_total(
    utilities: Float[Array, "... agent"],
    best_utilities: Float[Array, "... agent"],
    weights: Float[Array, "... agent"],
    margins: Float[Array, "... agent"],
) -> Float[Array, "..."]:
    """Q_tot = Σ q_i + Σ (λ_i − 1)·A_i − Σ m_i·[A_i < 0], where A_i = q_i − max q_i, and has no gradient.

    As λ > 0 and m ≥ 0, each agent's own best action is best for the team. The paper has no margin m. It is a weight
    of m / |A| that stays finite as A passes 0, so that an action can overtake the best while some of its joint
    actions are still valued far lower.
    """
    advantages = jax.lax.stop_gradient(utilities - best_utilities)
    falls_short = utilities < best_utilities  # a compiled difference of two equal products need not be exactly 0
    return (utilities + (weights - 1) * advantages - margins * falls_short).sum(-1)


class QPLEX(TeamValueSettings, ValueFactorisation):
    """Each agent's advantage is weighted by a function of the joint action, so that any Q-function can be fitted."""

    name = "qplex"

    gamma: float = 0.95
    hyper_width: int = setting(
        64, "The width of the networks that give the mixer's weights from the state.", low=1, high=MOST_WIDTH
    )

    def reads_state(self) -> bool:
        return True

    def make_mixer(self, team: Team, key: PRNGKeyArray) -> DuplexMixer:
        return DuplexMixer(team.size, team.action_size, StateNormaliser.spec(team), key, self.hyper_width)

    def q_total(self, mixer: Any, q: ActionValues, choices: Int[Array, "... agent head"], batch: Batch) -> Array:
        """Each agent's advantage is against its best legal action."""
        steps = batch.steps
        utilities, best = (chosen_values(q, each, steps) for each in (choices, greedy_actions(batch.team, q, steps)))
        one_hot = jax.nn.one_hot(choices, batch.team.choices) * steps.acting[..., None, None]
        total: Array = mixer(utilities, best, one_hot.reshape(*choices.shape[:-2], -1), batch.state)
        return total
