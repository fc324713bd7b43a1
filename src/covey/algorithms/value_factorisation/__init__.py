"""The value-factorisation family: IQL, VDN, QMIX, and Weighted QMIX."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.algorithms.value_factorisation.learner import Batch, Estimator, QLearner, State, Weights
from covey.algorithms.value_factorisation.utilities import Utilities
from covey.core.algorithm import Metrics, Policy
from covey.core.arrays import index, masked_mean
from covey.core.limits import MOST_WIDTH
from covey.core.settings import setting
from covey.core.steps import Progress, Rollout, TimeStep
from covey.core.team import Team
from covey.nn.mixers import Additive, Independent, Mixer, Monotonic, Unrestricted
from covey.rl.action_values import greedy
from covey.rl.normalisers import StateNormaliser
from covey.rl.returns import Transitions, team_transitions
from covey.rl.rewards import share_unequal

_OPPOSED = -0.5  # a correlation between one agent's reward and the others'
_STEPS_TO_JUDGE = 200
_FOR_OPPONENTS = "For opposed sides, give each an algorithm of its own (a=qmix,b=qmix), or use iql or mappo."


class IQL(QLearner):
    """Independent Q-learning: each agent learns the value of its own reward."""

    name = "iql"

    def mixer(self, team: Team, key: PRNGKeyArray) -> Mixer:
        return Independent()


class TeamLearner(QLearner):
    """Learns one value for the whole team, which goes on when a member dies."""

    per_agent = False

    team_reward: Literal["mean", "sum"] = setting(
        "mean", "How the rewards of those who took part in a step are joined."
    )

    def transitions(self, steps: TimeStep) -> Transitions:
        return index(team_transitions(steps, mean=self.team_reward == "mean"), (..., None))

    def warnings(self, team: Team, metrics: Mapping[str, float]) -> list[str]:
        if len(sides := [side.name for side in team.env.sides if set(side.agents) & set(team.agents)]) > 1:
            return [f"{self.name} trains {' and '.join(sides)} toward one reward. {_FOR_OPPONENTS}"]
        joined = f"{self.name} trains them all on the {self.team_reward} of their rewards (--algo.team-reward)."
        if metrics["reward_correlation"] < _OPPOSED and metrics["steps"] >= _STEPS_TO_JUDGE:
            return [f"The agents' rewards are opposed: what one gains, others lose. But {joined} {_FOR_OPPONENTS}"]
        return [f"The agents are not always paid alike, and {joined}"] if metrics.get("unequal_rewards") else []

    def update(
        self, state: State, rollout: Rollout, policies: Mapping[str, Policy], progress: Progress, key: PRNGKeyArray
    ) -> tuple[State, Metrics]:
        assert state.agreement is not None
        steps = state.weights[0].utilities.team.view(rollout.steps)
        agreement = state.agreement.update(steps)
        state, metrics = super().update(state._replace(agreement=agreement), rollout, policies, progress, key)
        return state, metrics | {
            "unequal_rewards": share_unequal(steps),
            "reward_correlation": agreement.least_correlation,
        }


class VDN(TeamLearner):
    """Value decomposition: the team's value is the sum of the agents' utilities."""

    name = "vdn"

    def mixer(self, team: Team, key: PRNGKeyArray) -> Mixer:
        return Additive()


class QMIX(TeamLearner):
    """The team's value is a monotonic function of the agents' utilities, which depends on the state."""

    name = "qmix"

    mixer_width: int = setting(32, "The width of the mixing network's hidden layer.", low=1, high=MOST_WIDTH)
    hyper_width: int = setting(
        64, "The width of the networks that give its weights from the state.", low=1, high=MOST_WIDTH
    )

    def reads_state(self) -> bool:
        return True

    def mixer(self, team: Team, key: PRNGKeyArray) -> Mixer:
        return Monotonic(team.size, StateNormaliser.spec(team), self.mixer_width, self.hyper_width, key)


class WeightedQMIX(QMIX):
    """QMIX that fits the best joint actions first, and takes its targets from an unrestricted Q*."""

    estimator_count = 2

    alpha: float = setting(0.1, "α, the weight of the joint actions that matter less.", above=0, high=1)
    central_hidden: tuple[int, ...] = setting(
        (64, 64), "Widths of the hidden layers of Q*'s mixing network.", low=1, high=MOST_WIDTH
    )

    @abstractmethod
    def matters(self, target: Weights, batch: Batch, scores: Array, values: Array, returns: Array) -> Array:
        """Where the weight is 1."""

    def estimators(self, team: Team, key: PRNGKeyArray) -> Weights:
        factored_key, utilities_key, mixer_key = jax.random.split(key, 3)
        mixer = Unrestricted(team.size, StateNormaliser.spec(team), self.central_hidden, mixer_key)
        return *super().estimators(team, factored_key), Estimator(
            Utilities(team, self, utilities_key, self.encoder), mixer
        )

    def regression(
        self,
        weights: Weights,
        target: Weights,
        batch: Batch,
        scores: Array,
        values: Array,
        returns: Array,
        valid: Array,
    ) -> tuple[Array, Metrics]:
        """w·(Q_tot(s, u) − y)² + (Q*(s, u) − y)², both at the joint action u that was taken."""
        matters = self.matters(target, batch, scores, values, returns)
        loss = masked_mean(jnp.where(matters, 1, self.alpha) * (values - returns) ** 2, valid)
        central = weights[1].mix(weights[1].score(batch, 1), batch.rows.choices, batch)
        central_loss = masked_mean((central - returns) ** 2, valid)
        down_weighted = masked_mean((~matters).astype(jnp.float32), valid)
        return loss + central_loss, {"td_loss": loss, "central_loss": central_loss, "down_weighted": down_weighted}


class CWQMIX(WeightedQMIX):
    """Centrally weighted QMIX: full weight for the greedy joint action, and for any that did better than it."""

    name = "cw-qmix"

    def matters(self, target: Weights, batch: Batch, scores: Array, values: Array, returns: Array) -> Array:
        """u = û, or y > Q*⁻(s, û). An agent that did not act counts as matching."""
        best = greedy(target[0].utilities.team, scores, batch.rows.steps)
        was_greedy = (best == batch.rows.choices).all((-2, -1))[..., None]
        return was_greedy | (returns > target[1].mix(target[1].score(batch, 1), best, batch))


class OWQMIX(WeightedQMIX):
    """Optimistically weighted QMIX: full weight wherever the team's value is too low."""

    name = "ow-qmix"

    def matters(self, target: Weights, batch: Batch, scores: Array, values: Array, returns: Array) -> Array:
        """Q_tot(s, u) < y."""
        return values < returns
