"""The mean-field family: each agent also reads the mean of the actions that its neighbours last took."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from covey.algorithms.actor_critic import SNAC
from covey.algorithms.value_factorisation import IQL
from covey.algorithms.value_factorisation.learner import Batch, Weights
from covey.core.errors import InputError
from covey.core.settings import setting
from covey.core.steps import Progress, RolloutShape
from covey.core.team import Team
from covey.nn.distributions import mask_illegal
from covey.rl.memory import ActionInputs, RecallSettings


class MeanField(RecallSettings):
    agent_ids: bool = False
    radius: float = setting(0.0, "Average over team-mates this near, where there are positions; 0 for all.", low=0)

    def recall(self) -> ActionInputs:
        return ActionInputs(self.previous_action, mean=True, radius=self.radius)

    def reads_links(self) -> tuple[str, ...]:
        return ("neighbours", "positions") if self.radius else ("neighbours",)

    def neighbourhood_note(self, team: Team) -> str:
        links = team.env.links
        if self.radius and links.positions:
            return f"The mean action is over team-mates within {self.radius:g}."
        whom = "the neighbours that the environment names" if links.neighbours else "the whole team"
        return (
            f"The mean action is over {whom}" + ", since there are no positions for a radius" * bool(self.radius) + "."
        )


class MFQ(MeanField, IQL):
    """Mean-field Q-learning: Q(o, a, ā), with Boltzmann exploration and targets."""

    name = "mfq"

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

    def notes(self, team: Team, shape: RolloutShape) -> list[str]:
        return [*super().notes(team, shape), self.neighbourhood_note(team)]

    def softness(self, progress: Progress) -> Array:
        marks = self.temperature_at or np.linspace(0, 1, len(self.temperature))
        return jnp.interp(progress.fraction, jnp.array(marks), jnp.array(self.temperature))

    def bootstrap(self, target: Weights, following: Batch, chooser: Array, best: Array, progress: Progress) -> Array:
        """Σ_a π⁻(a | o′, ā′)·Q⁻(o′, a, ā′), with π ∝ exp(Q / T)."""
        if self.greedy_target:
            return super().bootstrap(target, following, chooser, best, progress)
        steps, scores = following.rows.steps, target[0].score(following, 0)
        chances = jax.nn.softmax(mask_illegal(chooser / self.softness(progress), target[0].utilities.team.legal(steps)))
        return jnp.where(steps.acting, (chances * scores).sum((-2, -1)), target[0].mix(scores, best, following))


class MFAC(MeanField, SNAC):
    """Mean-field actor-critic, in its on-policy form: SNAC with π(a | o, ā) and V(o, ā)."""

    name = "mfac"

    def notes(self, team: Team, shape: RolloutShape) -> list[str]:
        return [self.neighbourhood_note(team)]
