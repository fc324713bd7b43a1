"""Replay: a ring buffer on the device, in which each observation is stored once."""

import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.core import RolloutShape
from covey.core.arrays import random_below


class Replay(eqx.Module):
    """A replay buffer, which stores rollouts one after another in a tree of arrays with the axes `[row, env, ...]`.

    Each observation is stored only once, because the next observation of a row is in the following row. When the buffer
    is full, new rollouts overwrite the oldest.

    In a compiled loop of gradient steps, let the loop's body capture the buffer in a closure. If you pass it through
    the loop's carry, or through a `cond`, the whole buffer is copied.

    Attributes:
        filled: The number of rows that hold data.
    """

    rows: Any
    head: Array  # the row at which the next rollout goes
    filled: Array

    @classmethod
    def empty(cls, row: Any, steps: int, shape: RolloutShape) -> Self:
        """Create an empty buffer.

        Args:
            row: A tree with the arrays of one step of one environment, or with only their shapes and dtypes.
            steps: The smallest number of steps that the buffer must hold, counted over all environments.
            shape: The shape of the rollouts that will be added.
        """
        size = (capacity(steps, shape), shape.envs)
        zero = jnp.zeros((), jnp.int32)
        return cls(jax.tree.map(lambda x: jnp.zeros((*size, *x.shape), x.dtype), row), zero, zero)

    def add(self, rows: Any) -> "Replay":
        """Return the buffer with one more rollout, whose `rows` have the axes `[time, env, ...]`.

        Leave the rollout's last step out of `rows`, because the next rollout starts with that step.
        """
        size, length = len(jax.tree.leaves(self.rows)[0]), len(jax.tree.leaves(rows)[0])
        if size % length:
            raise ValueError(f"Replay takes one rollout at a time, without its last step, and {length} rows are not.")

        def write(ring: Array, new: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(ring, new.astype(ring.dtype), self.head, 0)

        written = jax.tree.map(write, self.rows, rows)
        return Replay(written, (self.head + length) % size, jnp.minimum(self.filled + length, size))

    def sample(self, key: PRNGKeyArray, count: int, length: int) -> Any:
        """Sample `count` random sequences, each of which has `length` transitions.

        The arrays in the result have the axes `[length + 1, count, ...]`. `filled` must be greater than `length`.
        """
        ages, envs = self._draw(key, count, length, range(self.envs))
        return self._read(ages, envs, length)

    @property
    def envs(self) -> int:
        """The number of environments, each of which has a column."""
        return int(jax.tree.leaves(self.rows)[0].shape[1])

    def _draw(self, key: PRNGKeyArray, count: int, length: int, envs: range) -> tuple[Array, Array]:
        """For each random sequence, the number of rows that are newer than its last, and its one of these `envs`."""
        ages, places = jnp.divmod(random_below(key, (count,), (self.filled - length) * len(envs)), len(envs))
        return ages, envs.start + places

    def _read(self, ages: Array, envs: Array, length: int) -> Any:
        size = len(jax.tree.leaves(self.rows)[0])
        times = (self.head - length - 1 - ages[None] + jnp.arange(length + 1)[:, None]) % size
        return jax.tree.map(lambda ring: ring.at[times, envs[None]].get(mode="promise_in_bounds"), self.rows)


def capacity(steps: int, shape: RolloutShape) -> int:
    """In rows. It is a whole number of rollouts, so that none is split by the end of the ring."""
    return max(math.ceil(steps / math.prod(shape)), 1) * shape.length
