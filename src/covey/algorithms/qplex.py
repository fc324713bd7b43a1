"""QPLEX (Wang et al. 2021)."""

from typing import Any, Literal

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.algorithms.q_learning import QLearning, Weights
from covey.algorithms.qmix import TEAM_REWARD
from covey.core.algorithm import Policy
from covey.core.arrays import masked_mean
from covey.core.limits import MOST_WIDTH
from covey.core.settings import fixed, setting
from covey.core.steps import Progress
from covey.core.team import Team
from covey.nn.mixers import DuplexMixer
from covey.rl.action_values import ActionValues, chosen_values, greedy_actions
from covey.rl.batch import Batch
from covey.rl.gradient_step import LossMetrics, ValueErrors
from covey.rl.losses import qmix_loss
from covey.rl.normalisers import StateNormaliser
from covey.rl.q_network import QNetwork
from covey.rl.returns import q_lambda_returns
from covey.rl.state import LearnerState


class QPLEX(QLearning):
    """Each agent's advantage is weighted by a function of the joint action, so that any joint values can be fitted."""

    name = "qplex"

    gamma: float = 0.95
    critic_network: Any = fixed("auto")
    team_reward: Literal["mean", "sum"] = setting("mean", TEAM_REWARD)
    hyper_width: int = setting(
        64, "The width of the networks that give the mixer's weights from the state.", low=1, high=MOST_WIDTH
    )

    def reads_state(self) -> bool:
        return True

    def networks(self, team: Team, key: PRNGKeyArray) -> Weights:
        q_key, mixer_key = jax.random.split(key)
        state = StateNormaliser.spec(team)
        mixer = DuplexMixer(team.size, team.action_size, state, mixer_key, self.hyper_width)
        return Weights(QNetwork(team, self, q_key), mixer)

    def exploring_policy(self, state: LearnerState, progress: Progress) -> Policy:
        return self.epsilon_greedy(state, progress)

    def loss(self, weights: Weights, target: Weights, batch: Batch) -> tuple[Array, LossMetrics]:
        """QMIX's loss with the duplex mixer. The target network takes advantages against its own best actions."""
        current, following, valid = batch.current, batch.next, batch.transitions.valid
        q, next_q = self.online_utilities(weights.q_network, batch)
        next_target_q = target.q_network(following)
        best = greedy_actions(batch.team, next_q if self.double_q else next_target_q, following.steps)

        q_total = duplex_value(weights.mixer, q, current.actions.discrete, current)
        next_q_total = duplex_value(target.mixer, next_target_q, best, following)
        next_q_total = self._after_waiting(batch, batch.transitions, next_q_total)
        traces = self.traces(following, best)
        loss = qmix_loss(q_total, next_q_total, batch.transitions, self.gamma, traces)

        td_errors = q_lambda_returns(batch.transitions, next_q_total, self.gamma, traces) - q_total
        return loss, {
            "td_loss": loss,
            "q_total": batch.reward_scale * masked_mean(q_total, valid),
            "errors": ValueErrors(chosen_values(q, current.actions.discrete, current.steps), td_errors, valid),
        }


def duplex_value(
    mixer: DuplexMixer, q: ActionValues, choices: Int[Array, "time sequence agent head"], batch: Batch
) -> Float[Array, "time sequence"]:
    """Q_tot of these choices. Each agent's advantage is against its best legal action."""
    steps = batch.steps
    utilities, best = (chosen_values(q, each, steps) for each in (choices, greedy_actions(batch.team, q, steps)))
    one_hot = jax.nn.one_hot(choices, batch.team.choices) * steps.acting[..., None, None]
    return mixer(utilities, best, one_hot.reshape(*choices.shape[:-2], -1), batch.state)
