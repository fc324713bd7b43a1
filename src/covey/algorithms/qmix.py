"""IQL (Tan 1993), VDN (Sunehag et al. 2018) and QMIX (Rashid et al. 2018), which differ only in their mixer."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.core.algorithm import Policy
from covey.core.arrays import masked_mean
from covey.core.conversion import NameOrClass
from covey.core.limits import MOST_WIDTH
from covey.core.settings import Settings, fixed, setting
from covey.core.steps import Progress
from covey.core.team import Team
from covey.parts.agents.q_network import QNetwork
from covey.parts.layers.mixers import Mixer, MonotonicMixer, SumMixer, UnrestrictedMixer, UserMixer
from covey.parts.learners.gradient_step import LossMetrics, ValueErrors
from covey.parts.learners.q_learning import QLearning, Weights
from covey.parts.learners.state import LearnerState
from covey.parts.rl.action_values import ActionValues, chosen_values, greedy_actions
from covey.parts.rl.batch import Batch
from covey.parts.rl.losses import qmix_loss
from covey.parts.rl.normalisers import StateNormaliser
from covey.parts.rl.returns import q_lambda_returns
from covey.user_code.loading import require_name_or_code

TEAM_REWARD = "How the agents' rewards are joined into the team's."


def mixed_value(
    mixer: Mixer | None, q: ActionValues, choices: Int[Array, "time sequence agent head"], batch: Batch
) -> Array:
    """Q_tot of these choices, from each agent's utility of its own."""
    return mix(mixer, chosen_values(q, choices, batch.steps), batch)


class ValueFactorisation(QLearning):
    """Each agent has utilities q_i(τ_i, u_i), and a mixer turns those of the chosen actions into Q_tot."""

    _joint_value: ClassVar[Callable[..., Array]] = staticmethod(mixed_value)

    critic_network: Any = fixed("auto")

    @abstractmethod
    def make_mixer(self, team: Team, key: PRNGKeyArray) -> Any:
        """The mixer's first weights, or None if each agent is to learn a value of its own."""

    def networks(self, team: Team, key: PRNGKeyArray) -> Weights:
        q_key, mixer_key = jax.random.split(key)
        return Weights(QNetwork(team, self, q_key), self.make_mixer(team, mixer_key))

    def exploring_policy(self, state: LearnerState, progress: Progress) -> Policy:
        return self.epsilon_greedy(state, progress)

    def loss(self, weights: Weights, target: Weights, batch: Batch) -> tuple[Array, LossMetrics]:
        """(Q_tot(τ, u, s) − y)², with y = r + γ·Q_tot⁻(τ′, u′, s′), and u′ each agent's own best action."""
        current, following, valid = batch.current, batch.next, batch.transitions.valid
        q, next_q = self.online_utilities(weights.q_network, batch)
        next_target_q = target.q_network(following)
        best = greedy_actions(batch.team, next_q if self.double_q else next_target_q, following.steps)

        q_total = self._joint_value(weights.mixer, q, current.actions.discrete, current)
        next_q_total = self._joint_value(target.mixer, next_target_q, best, following)
        next_q_total = self.bootstrap_values(batch, batch.transitions, next_q_total)
        traces = self.traces(following, best)
        loss = qmix_loss(q_total, next_q_total, batch.transitions, self.gamma, traces)

        td_errors = q_lambda_returns(batch.transitions, next_q_total, self.gamma, traces) - q_total
        return loss, {
            "td_loss": loss,
            "q_total": batch.reward_scale * masked_mean(q_total, valid),
            "errors": ValueErrors(chosen_values(q, current.actions.discrete, current.steps), td_errors, valid),
        }


def mix(mixer: Mixer | None, utilities: Float[Array, "time sequence agent"], batch: Batch) -> Array:
    """Q_tot of these utilities, or with no mixer each agent's own value."""
    if mixer is None:
        return utilities
    return mixer(utilities) if isinstance(mixer, SumMixer) else mixer(utilities, batch.state)


class IQL(ValueFactorisation):
    """Independent Q-learning: each agent learns its own action values, from its own reward."""

    name = "iql"

    team_reward: Any = fixed("own")

    def make_mixer(self, team: Team, key: PRNGKeyArray) -> None:
        return None


class VDN(ValueFactorisation):
    """Value decomposition: the team's value is the sum of the agents' utilities."""

    name = "vdn"

    team_reward: Literal["mean", "sum"] = setting("mean", TEAM_REWARD, overrides=True)

    def make_mixer(self, team: Team, key: PRNGKeyArray) -> Mixer:
        return SumMixer()


class MixerSettings(Settings):
    """The settings that QMIX, Weighted QMIX and FACMAC share."""

    _mixers: ClassVar[tuple[str, ...]] = ("monotonic",)  # the built-in ones that the method can use

    team_reward: Literal["mean", "sum"] = setting("mean", TEAM_REWARD, overrides=True)
    mixer: NameOrClass = setting("monotonic", "monotonic, which is QMIX's own, or file.py:Class.")
    mixer_width: int = setting(32, "The width of the mixing network's hidden layer.", low=1, high=MOST_WIDTH)
    hyper_width: int = setting(
        64, "The width of the networks that give the mixer's weights from the state.", low=1, high=MOST_WIDTH
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_name_or_code("mixer", self.mixer, self._mixers)


def configured_mixer(settings: MixerSettings, team: Team, key: PRNGKeyArray) -> Mixer:
    state = StateNormaliser.spec(team)
    if settings.mixer == "monotonic":
        return MonotonicMixer(team.size, state, key, settings.mixer_width, settings.hyper_width)
    if settings.mixer == "sum":
        return SumMixer()
    if settings.mixer == "unrestricted":
        return UnrestrictedMixer(team.size, state, key, (settings.hyper_width, settings.mixer_width))
    return UserMixer(settings.mixer, team.size, state, key)


def ineffective_mixer_settings(settings: MixerSettings) -> dict[str, str]:
    if settings.mixer in ("monotonic", "unrestricted"):
        return {}
    reason = "with a sum for the mixer" if settings.mixer == "sum" else "with a mixer of your own"
    return dict.fromkeys(("mixer_width", "hyper_width"), reason)


class QMIX(MixerSettings, ValueFactorisation):
    """The team's value is a monotonic function of the agents' utilities, with weights that depend on the state."""

    name = "qmix"

    def reads_state(self) -> bool:
        return True

    def make_mixer(self, team: Team, key: PRNGKeyArray) -> Mixer:
        return configured_mixer(self, team, key)

    def unused_settings(self, team: Team) -> dict[str, str]:
        return super().unused_settings(team) | ineffective_mixer_settings(self)
