"""Exploration: ε-greedy choices, and noise that a team shares."""

import math
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core import Action, Mode, Policy, Preferences, Progress, Settings, TimeStep, select, setting
from covey.parts.rl.action_values import ActionValues
from covey.parts.rl.optimisers import linear_schedule


class EpsilonSettings(Settings):
    """The settings of ε-greedy exploration, in which ε changes linearly and then stays constant."""

    epsilon: float = setting(1.0, "The chance of a random action at the start.", low=0, high=1)
    epsilon_end: float = setting(0.05, "The chance of a random action after ε has fallen.", low=0, high=1)
    epsilon_over: float = setting(0.3, "The exploration fraction: the share of the run over which ε falls.", above=0)

    def epsilon_at(self, progress: Progress) -> Float[Array, ""]:
        """Return ε at the given point of the run."""
        return linear_schedule(self.epsilon, self.epsilon_end, progress, self.epsilon_over)


class EpsilonNoise(NamedTuple):
    """Uniform draws: one that decides whether each agent explores, and a random score for each of its choices."""

    coin: Float[Array, "agent 1 1"]
    scores: Float[Array, "agent head choice"]

    @classmethod
    def draw(cls, shape: tuple[int, ...], key: PRNGKeyArray) -> Self:
        draws = jax.random.uniform(key, (shape[0], 1 + math.prod(shape[1:])))
        return cls(draws[:, :1, None], draws[:, 1:].reshape(shape))

    def applied_to(self, q: ActionValues, epsilon: Array) -> ActionValues:
        """`q`, or with chance ε for each agent the random scores, whose best is a uniform choice."""
        return jnp.where(self.coin < epsilon, self.scores, q)


class TeamNoiseSettings(Settings):
    """The settings of exploration in which part of a team acts on one random draw."""

    team_noise: float = setting(
        0.0, "The share of training steps on which a random part of the team uses one random draw.", low=0, high=1
    )
    team_noise_end: float = setting(
        1.0,
        "The largest share of the team that team_noise moves together, soon after the first fifth of the run.",
        low=0,
        high=1,
    )

    def with_team_noise(self, policy: Policy, progress: Progress) -> Policy:
        """Return the policy with the shared noise that these settings ask for, which by default is none."""
        if not self.team_noise:
            return policy
        end = self.team_noise_end
        largest_part = None if end == 1 else jnp.interp(progress.fraction, jnp.array([0.2, 0.3]), jnp.array([1, end]))
        return CorrelatedExploration(policy, self.team_noise, largest_part)


class CorrelatedExploration(Policy):
    """On a `share` of training steps, a random part of the team acts on the first agent's noise.

    Each agent's own probabilities stay as they were. But in a crowd, independent draws average out, so that the crowd
    as a whole never tries anything new, and shared draws do not.
    """

    policy: Policy
    share: float = eqx.field(static=True)
    largest_part: Float[Array, ""] | None = None  # as a share of the team, by default all of it

    def initial_memory(self) -> Any:
        return self.policy.initial_memory()

    def noise(self, key: PRNGKeyArray) -> tuple[Any, Array]:
        """The policy's own noise, and which agents use the shared draw."""
        own_key, sharing_key = jax.random.split(key)
        own = self.policy.noise(own_key)
        draws = jax.random.uniform(sharing_key, (2 + len(jax.tree.leaves(own)[0]),))
        is_shared_step, sharing_fraction = draws[0] < self.share, draws[1]
        if self.largest_part is not None:
            sharing_fraction *= self.largest_part
        return own, is_shared_step & (draws[2:] < sharing_fraction)

    def act(self, memory: Any, step: TimeStep, noise: tuple[Any, Array], mode: Mode) -> tuple[Any, Action, Any]:
        own, sharing = noise
        if mode == "explore":
            own = select(sharing, jax.tree.map(lambda x: x[:1], own), own)
        return self.policy.act(memory, step, own, mode)

    def preferences(self, memory: Any, step: TimeStep, noise: tuple[Any, Array]) -> Preferences | None:
        return self.policy.preferences(memory, step, noise[0])
