"""Replay: a ring buffer on the device, in which each observation is stored once."""

import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.core.arrays import random_below
from covey.core.steps import RolloutShape


class Replay(eqx.Module):
    """Rollouts end to end, as a tree of [row, env, ...] arrays. A row's next observation is the row after it.

    Close over it in a loop of gradient steps. If it is carried through the loop, or through a `cond`, it is copied.

    Attributes:
        filled: How many rows are in use.
    """

    rows: Any
    head: Array  # the row at which the next rollout goes
    filled: Array

    @classmethod
    def empty(cls, row: Any, steps: int, shape: RolloutShape) -> Self:
        """Room for at least `steps` rows, over all environments. `row` has the arrays of one step, or their shapes."""
        size = (capacity(steps, shape), shape.envs)
        zero = jnp.zeros((), jnp.int32)
        return cls(jax.tree.map(lambda x: jnp.zeros((*size, *x.shape), x.dtype), row), zero, zero)

    def add(self, rows: Any) -> "Replay":
        """Take in a rollout's rows, as [time, env, ...]. Leave out its last step, which the next one starts with."""
        size, length = len(jax.tree.leaves(self.rows)[0]), len(jax.tree.leaves(rows)[0])
        if size % length:
            raise ValueError(f"Replay takes one rollout at a time, without its last step, and {length} rows are not.")

        def write(ring: Array, new: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(ring, new.astype(ring.dtype), self.head, 0)

        written = jax.tree.map(write, self.rows, rows)
        return Replay(written, (self.head + length) % size, jnp.minimum(self.filled + length, size))

    def sample(self, key: PRNGKeyArray, count: int, length: int) -> Any:
        """`count` random sequences of `length` transitions, as [length + 1, count, ...]. It needs `filled > length`."""
        size, envs = jax.tree.leaves(self.rows)[0].shape[:2]
        age, env = jnp.divmod(random_below(key, (count,), (self.filled - length) * envs), envs)
        times = (self.head - length - 1 - age[None] + jnp.arange(length + 1)[:, None]) % size
        return jax.tree.map(lambda ring: ring.at[times, env[None]].get(mode="promise_in_bounds"), self.rows)


def capacity(steps: int, shape: RolloutShape) -> int:
    """In rows. It is a whole number of rollouts, so that none is split by the end of the ring."""
    return max(math.ceil(steps / math.prod(shape)), 1) * shape.length
