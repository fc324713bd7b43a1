"""Target networks, which follow the trained ones from a distance."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from covey.core.arrays import Tree
from covey.core.limits import MOST_COUNTED
from covey.core.settings import Settings, setting


class TargetSettings(Settings):
    target_every: int = setting(100, "Updates between moves of the target network.", low=1, high=MOST_COUNTED)
    tau: float = setting(1.0, "The share of the way that the target then moves: 1 is a hard copy.", above=0, high=1)

    def follow(self, target: Tree, weights: Tree, updates: Array) -> Tree:
        """The target after update number `updates`, counted from 1."""
        tau = jnp.where(updates % self.target_every == 0, self.tau, 0)
        moved: Tree = jax.tree.map(lambda old, new: (1 - tau) * old + tau * new, target, weights)
        return moved
