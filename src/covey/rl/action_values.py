"""What the Q-learners share: a value for each choice of each head, and ε-greedy exploration."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.settings import Settings, setting
from covey.core.steps import Progress, TimeStep
from covey.core.team import Team
from covey.nn.distributions import mask_illegal
from covey.rl.optimisers import linear_schedule

Scores = Float[Array, "... agent head choice"]


def require_discrete(algorithm: str, team: Team) -> None:
    if continuous := [role.name for role in team.roles if role.action.low]:
        raise InputError(
            f"{algorithm} needs discrete actions, but those of {continuous[0]!r} are continuous. Use maddpg or mappo."
        )


def greedy(team: Team, scores: Scores, steps: TimeStep) -> Int[Array, "... agent head"]:
    """Each agent's best legal choices. One that is not acting has no choice, which is written as 0."""
    return mask_illegal(scores, team.legal(steps)).argmax(-1) * steps.acting[..., None]


def value_of(scores: Scores, choices: Int[Array, "... agent head"], steps: TimeStep) -> Float[Array, "... agent"]:
    """The sum over heads. An absent agent's is 0."""
    taken = jax.nn.one_hot(choices, scores.shape[-1], dtype=bool) & steps.alive[..., None, None]
    return jnp.where(taken, scores, 0).sum((-2, -1))


def own_inputs(steps: TimeStep, *others: Array | None) -> Float[Array, "... agent extra"]:
    """Whether each agent is waiting for its turn, since choice 0 then holds the value of waiting; then `others`."""
    waiting = (steps.alive & ~steps.acting)[..., None].astype(jnp.float32)
    return jnp.concatenate([waiting, *(other for other in others if other is not None)], -1)


class Exploration(NamedTuple):
    coin: Float[Array, "agent 1 1"]
    scores: Float[Array, "agent head choice"]

    @classmethod
    def draw(cls, shape: tuple[int, ...], key: PRNGKeyArray) -> Self:
        draws = jax.random.uniform(key, (shape[0], 1 + math.prod(shape[1:])))
        return cls(draws[:, :1, None], draws[:, 1:].reshape(shape))

    def over(self, scores: Scores, epsilon: Array) -> Scores:
        """`scores`, or random ones for each agent with chance ε."""
        return jnp.where(self.coin < epsilon, self.scores, scores)


class EpsilonSettings(Settings):
    epsilon: float = setting(1.0, "The chance of a random action at the start.", low=0, high=1)
    epsilon_end: float = setting(0.05, "That chance at the end of its schedule.", low=0, high=1)
    epsilon_over: float = setting(0.3, "The share of the run over which it falls.", above=0)

    def epsilon_at(self, progress: Progress) -> Float[Array, ""]:
        return linear_schedule(self.epsilon, self.epsilon_end, progress, self.epsilon_over)
