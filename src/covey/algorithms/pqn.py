"""PQN (Gallici et al. 2025): Q(λ) on fresh rollouts, with no replay and no target network."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core import Metrics, Policy, Preset, Progress, RolloutShape, Team, fixed, setting
from covey.parts import (
    PARTICLE_TASKS,
    Batch,
    EpsilonGreedy,
    EpsilonSettings,
    LearnerState,
    LossMetrics,
    Objective,
    OnPolicy,
    QNetwork,
    ValueErrors,
    chosen_values,
    greedy_actions,
    margin_imitation,
    masked_mean,
    q_lambda_returns,
    require_discrete,
    td_loss,
)


class Targets(NamedTuple):
    returns: Float[Array, "time sequence *agent"]  # with no agent axis if the team has one value
    valid: Bool[Array, "time sequence *agent"]


class PQN(EpsilonSettings, OnPolicy):
    """Q(λ) on fresh rollouts, which uses layer normalisation in place of a replay buffer and a target network.

    The agents' values are summed as in VDN. With `team_reward="own"`, the agents learn independently.
    """

    name = "pqn"
    imitates = True
    bootstraps_past_waiting = True
    presets = [
        Preset(*PARTICLE_TASKS, steps=6_000_000, num_envs=64, rollout_steps=64 * 26, epochs=4, agent_ids=False),
        Preset(*PARTICLE_TASKS, gamma=0.8, td_lambda=0.3, lr=4e-3, epsilon_over=0.1),
        Preset(*PARTICLE_TASKS, layer_norm=False),  # it blurs distances
    ]
    search_space = MappingProxyType(
        {"lr": "3e-4..5e-3", "td_lambda": "0.2..0.9", "epsilon_over": "0.1..0.8", "gamma": [0.9, 0.95, 0.99]}
    )

    critic_network: Any = fixed("auto")
    window: int = fixed(1)  # a stored rollout would keep its old targets
    window_draws: int = fixed(1)
    rollout_steps: int = 1024
    lr: float = 2e-3
    max_grad_norm: float = 10.0
    layer_norm: bool = True
    previous_action: bool = False
    team_reward: Literal["own", "mean", "sum"] = setting(
        "mean",
        "How the agents' rewards are joined into the team's; in pqn, own for independent learners.",
        overrides=True,
    )
    td_lambda: float = setting(0.6, "λ of the targets: 0 for one-step targets.", low=0, high=1)

    def networks(self, team: Team, key: PRNGKeyArray) -> QNetwork:
        return QNetwork(team, self, key)

    def policy(self, state: LearnerState, progress: Progress) -> Policy:
        return EpsilonGreedy(state.weights, state.normaliser, self.epsilon_at(progress))

    def imitation_losses(self, weights: QNetwork, batch: Batch) -> Array:
        return margin_imitation(weights(batch), batch.team, batch.steps)

    def objectives(self) -> Sequence[Objective]:
        return [Objective(self.loss)]

    def prepare(self, state: LearnerState, batch: Batch) -> tuple[Batch, None]:
        """G = r + γ·((1 − λ)·V′ + λ·G′), with V = Σ_i max q_i. Exploration does not cut the trace."""
        q, steps = state.weights(batch), batch.steps
        values = self.team_values(chosen_values(q, greedy_actions(batch.team, q, steps), steps))
        next_values = self.bootstrap_values(batch, values[1:])
        returns = q_lambda_returns(batch.transitions, next_values, self.gamma, self.td_lambda)
        return batch.current.replace(targets=Targets(returns, batch.transitions.valid)), None

    def loss(self, weights: QNetwork, target: Any, batch: Batch) -> tuple[Array, LossMetrics]:
        """(Σ_i q_i(τ_i, u_i) − G)², or the same for each agent alone."""
        returns, valid = batch.targets
        utilities = chosen_values(weights(batch), batch.actions.discrete, batch.steps)
        q_total = self.team_values(utilities)
        loss = td_loss(q_total, returns, valid)
        return loss, {
            "td_loss": loss,
            "q_total": batch.reward_scale * masked_mean(q_total, valid),
            "errors": ValueErrors(utilities, returns - q_total, valid),
        }

    def team_values(self, utilities: Float[Array, "... agent"]) -> Array:
        """VDN's sum, or for independent learners the utilities as they are."""
        return utilities if self.team_reward == "own" else utilities.sum(-1)

    def value_estimates(self, weights: QNetwork, batch: Batch) -> Array:
        return batch.reward_scale * self.team_values(chosen_values(weights(batch), batch.actions.discrete, batch.steps))

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        require_discrete(self.name, team)

    def schedule_metrics(self, progress: Progress) -> Metrics:
        return {"epsilon": self.epsilon_at(progress)}
