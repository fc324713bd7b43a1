"""Exploration by a whole team at once."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.core.algorithm import Mode, Policy
from covey.core.arrays import select
from covey.core.settings import Settings, setting
from covey.core.steps import Action, TimeStep


class TeamNoiseSettings(Settings):
    team_noise: float = setting(
        0.0, "The share of training steps on which a random part of the team uses one random draw.", low=0, high=1
    )

    def with_team_noise(self, policy: Policy) -> Policy:
        return CorrelatedExploration(policy, self.team_noise) if self.team_noise else policy


class CorrelatedExploration(Policy):
    """Each agent's own chances stay as they were. But a crowd's own draws average out, and shared ones do not."""

    policy: Policy
    share: float = eqx.field(static=True)

    def initial_memory(self) -> Any:
        return self.policy.initial_memory()

    def noise(self, key: PRNGKeyArray) -> tuple[Any, Array]:
        own_key, coin_key = jax.random.split(key)
        own = self.policy.noise(own_key)
        (coin, joining), draws = jnp.split(jax.random.uniform(coin_key, (2 + len(jax.tree.leaves(own)[0]),)), [2])
        return own, (coin < self.share) & (draws < joining)

    def act(self, memory: Any, step: TimeStep, noise: tuple[Any, Array], mode: Mode) -> tuple[Any, Action, Any]:
        own, shared = noise
        own = select(shared, jax.tree.map(lambda x: x[:1], own), own) if mode == "explore" else own
        return self.policy.act(memory, step, own, mode)
