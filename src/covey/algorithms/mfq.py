"""Mean-field Q-learning (Yang et al. 2018). Each agent also reads ā, the mean of its neighbours' actions."""

from types import MappingProxyType
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from covey.algorithms.qmix import IQL
from covey.core.algorithm import Metrics, Policy
from covey.core.arrays import masked_mean
from covey.core.settings import fixed, setting
from covey.core.steps import Progress, RolloutShape
from covey.core.team import Team
from covey.errors import InputError
from covey.parts.agents.mean_field import FixedPointPolicy, same_step_inputs
from covey.parts.agents.memory import MeanFieldSettings
from covey.parts.agents.q_network import QNetwork
from covey.parts.learners.gradient_step import LossMetrics, ValueErrors
from covey.parts.learners.q_learning import QLearning, Weights
from covey.parts.learners.state import LearnerState
from covey.parts.rl.action_values import boltzmann_policy, chosen_values, expected_values, greedy_actions
from covey.parts.rl.batch import Batch
from covey.parts.rl.losses import munchausen_terms, td_loss
from covey.parts.rl.returns import q_lambda_returns


@IQL.register  # so that `isinstance` holds; nothing is inherited
class MFQ(MeanFieldSettings, QLearning):
    """Mean-field Q-learning: each agent learns Q(o, a, ā), where ā is the mean action of its neighbours.

    A Boltzmann policy is used both for exploration and in the targets.
    """

    name = "mfq"
    search_space = MappingProxyType(
        {
            "lr": "3e-4..1e-2",
            "gamma": [0.8, 0.9, 0.95],
            "temperature": ["0.3,0.03,0.01", "0.1,0.02,0.01", "0.03,0.01,0.003"],
        }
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
    mean_action: Literal["previous", "same", "none"] = setting(
        "previous",
        "The step whose mean action Q is trained on. same is the paper's form. none leaves it out, which gives IQL "
        "with this exploration.",
    )
    iterations: int = setting(
        0, "Rounds in which agents update the mean action from each other's policies, before they act.", low=0, high=100
    )
    munchausen: float = setting(
        0.0, "The weight of T·log π in the targets, which lets a crowd settle on a mixture of actions.", low=0, high=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        marks = self.temperature_at
        if not self.temperature or (marks and (len(marks) != len(self.temperature) or (np.diff(marks) <= 0).any())):
            raise InputError("temperature needs one or more values, and temperature_at none, or a rising one for each.")
        if self.iterations and self.mean_action != "same":
            raise InputError("iterations look for this step's mean action, so they need --algo.mean-action same.")
        if self.munchausen and self.greedy_target:
            raise InputError("munchausen bootstraps from the softmax. Leave it out, or leave greedy_target out.")

    def reads_mean_action(self) -> bool:
        return self.mean_action != "none"

    def networks(self, team: Team, key: PRNGKeyArray) -> Weights:
        return Weights(QNetwork(team, self, jax.random.split(key)[0]), mixer=None)

    def exploration_temperature(self, progress: Progress) -> Float[Array, ""]:
        marks = self.temperature_at or np.linspace(0, 1, len(self.temperature))
        return jnp.interp(progress.fraction, jnp.array(marks), jnp.array(self.temperature))

    def exploring_policy(self, state: LearnerState, progress: Progress) -> Policy:
        policy = self.epsilon_greedy(state, progress, self.exploration_temperature(progress))
        return FixedPointPolicy(policy, self.iterations) if self.iterations else policy

    def loss(self, weights: Weights, target: Weights, batch: Batch) -> tuple[Array, LossMetrics]:
        """(Q(o, a, ā) − y)², with y = r + γ·Σ_a′ π(a′ | o′, ā′)·Q⁻(o′, a′, ā′), and π ∝ exp(Q / T).

        ā′ is the mean action that the agent has seen when it comes to o′.
        """
        team, current, following = batch.team, batch.current, batch.next
        q, next_q = self.online_utilities(weights.q_network, batch)
        if self.mean_action == "same":
            current = current.replace(previous_actions=same_step_inputs(batch, on_first_steps=self.iterations > 0))
            q = weights.q_network(current)
        values = chosen_values(q, current.actions.discrete, current.steps)

        temperature, next_target_q = self.exploration_temperature(batch.progress), target.q_network(following)
        preferences = next_q if self.double_q else next_target_q
        best = greedy_actions(team, preferences, following.steps)
        next_policy = boltzmann_policy(preferences, team.legal(following.steps), temperature)
        if self.greedy_target:
            next_values = chosen_values(next_target_q, best, following.steps)
        else:
            next_values = expected_values(next_target_q, next_policy, following.steps)

        transitions = batch.transitions
        if self.munchausen:
            policy = boltzmann_policy(target.q_network(current), team.legal(current.steps), temperature)
            bonus, next_entropy = munchausen_terms(policy, next_policy, current.actions.discrete, temperature)
            transitions = transitions._replace(
                rewards=transitions.rewards + self.munchausen * bonus * current.steps.acting
            )
            next_values += next_entropy * following.steps.acting

        next_values = self.bootstrap_values(batch, transitions, next_values)
        targets = q_lambda_returns(transitions, next_values, self.gamma, self.traces(following, best))
        loss = td_loss(values, targets, transitions.valid)
        return loss, {
            "td_loss": loss,
            "q_total": batch.reward_scale * masked_mean(values, transitions.valid),
            "errors": ValueErrors(values, targets - values, transitions.valid),
        }

    def notes(self, team: Team, shape: RolloutShape) -> list[str]:
        exchange = "This policy needs communication when it acts: on every step, neighbours exchange probabilities."
        return super().notes(team, shape) + ([exchange] if self.iterations else [])

    def communicates(self) -> bool:
        return self.iterations > 0 or super().communicates()

    def unused_settings(self, team: Team) -> dict[str, str]:
        ineffective = super().unused_settings(team)
        if not self.reads_mean_action():
            ineffective["radius"] = "without a mean action"
        return ineffective

    def schedule_metrics(self, progress: Progress) -> Metrics:
        return super().schedule_metrics(progress) | {"temperature": self.exploration_temperature(progress)}
