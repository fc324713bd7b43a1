"""MF-Q and MF-AC (Yang et al. 2018). Each agent also reads ā, the mean of its neighbours' last actions."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from covey.algorithms.learner import Objective
from covey.algorithms.ppo import SNAC
from covey.algorithms.q_learning import QLearning, Weights
from covey.algorithms.qmix import IQL
from covey.core.algorithm import Metrics
from covey.core.arrays import masked_mean
from covey.core.errors import InputError
from covey.core.settings import fixed, setting
from covey.core.steps import Progress
from covey.core.team import Team
from covey.rl.action_values import boltzmann_values, chosen_values, greedy_actions
from covey.rl.batch import Batch
from covey.rl.losses import td_loss
from covey.rl.memory import MeanFieldSettings
from covey.rl.q_network import QNetwork
from covey.rl.returns import q_lambda_returns

_SEARCH_SPACE = {"lr": "3e-4..1e-2", "gamma": [0.8, 0.9, 0.95]}


@IQL.register  # so that `isinstance` holds; nothing is inherited
class MFQ(MeanFieldSettings, QLearning):
    """Mean-field Q-learning: Q(o, a, ā), with Boltzmann exploration and targets."""

    name = "mfq"
    search_space = MappingProxyType(
        _SEARCH_SPACE | {"temperature": ["0.3,0.03,0.01", "0.1,0.02,0.01", "0.03,0.01,0.003"]}
    )

    team_reward: Any = fixed("own")
    critic_network: Any = fixed("auto")
    sequence_length: int = 1
    double_q: bool = False
    epsilon: float = 0.0
    epsilon_end: float = 0.0
    temperature: tuple[float, ...] = setting((0.3, 0.03, 0.01), "T of the softmax over Q, through the run.", above=0)
    temperature_at: tuple[float, ...] = setting(
        (), "The shares of the run at which T has those values; by default evenly spread.", low=0, high=1
    )
    greedy_target: bool = setting(False, "Bootstrap from the best action, and not from the softmax's expectation.")

    def __post_init__(self) -> None:
        super().__post_init__()
        marks = self.temperature_at
        if not self.temperature or (marks and (len(marks) != len(self.temperature) or (np.diff(marks) <= 0).any())):
            raise InputError("temperature needs one or more values, and temperature_at none, or a rising one for each.")

    def networks(self, team: Team, key: PRNGKeyArray) -> Weights:
        return Weights(QNetwork(team, self, jax.random.split(key)[0]), mixer=None)

    def exploration_temperature(self, progress: Progress) -> Float[Array, ""]:
        marks = self.temperature_at or np.linspace(0, 1, len(self.temperature))
        return jnp.interp(progress.fraction, jnp.array(marks), jnp.array(self.temperature))

    def objectives(self) -> Sequence[Objective]:
        return [Objective(self.loss)]

    def loss(self, weights: Weights, target: Weights, batch: Batch) -> tuple[Array, Metrics]:
        """(Q(o, a, ā) − y)², with y = r + γ·Σ_a′ π(a′ | o′, ā′)·Q⁻(o′, a′, ā′), and π ∝ exp(Q / T)."""
        team, current, following = batch.team, batch.current, batch.next
        q, next_q = self.online_utilities(weights.q_network, batch)
        next_target_q = target.q_network(following)
        preferences = next_q if self.double_q else next_target_q
        best = greedy_actions(team, preferences, following.steps)
        next_values = chosen_values(next_target_q, best, following.steps)
        if not self.greedy_target:
            temperature = self.exploration_temperature(batch.progress)
            expected = boltzmann_values(next_target_q, preferences, team.legal(following.steps), temperature)
            next_values = jnp.where(following.steps.acting, expected, next_values)  # a waiting agent has no choice

        values, valid = chosen_values(q, current.actions.discrete, current.steps), batch.transitions.valid
        targets = q_lambda_returns(batch.transitions, next_values, self.gamma, self.traces(following, best))
        loss = td_loss(values, targets, valid)
        return loss, {"td_loss": loss, "q_total": batch.reward_scale * masked_mean(values, valid)}

    def _schedule_metrics(self, progress: Progress) -> Metrics:
        return super()._schedule_metrics(progress) | {"temperature": self.exploration_temperature(progress)}


class MFAC(MeanFieldSettings, SNAC):
    """Mean-field actor-critic, in its on-policy form: SNAC with π(a | o, ā) and V(o, ā)."""

    name = "mfac"
    search_space = MappingProxyType(_SEARCH_SPACE | {"entropy_coef": "3e-3..0.1"})
