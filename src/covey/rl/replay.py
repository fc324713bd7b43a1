"""Replay: a ring of rows on the device, in which each observation is stored once."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.core.algorithm import Metrics, Tally
from covey.core.arrays import random_below, size_in_bytes
from covey.core.errors import InputError, show_bytes
from covey.core.settings import Settings, setting
from covey.core.steps import Links, Progress, RolloutShape, TimeStep
from covey.core.team import Team
from covey.nn.many_roles import with_roles_padded

_DEFAULT_STEPS, _DEFAULT_WARMUP = 200_000, 2000


class Replay(NamedTuple):
    """Rollouts end to end, as [row, env, ...]. A row's next observation is simply the row after it."""

    rows: Any
    head: Array  # where the next rollout goes
    filled: Array  # how many rows before the head are in use

    @classmethod
    def empty(cls, row: Any, steps: int, shape: RolloutShape) -> Self:
        """Room for at least `steps` rows like `row`, over all environments."""
        size = (_capacity(steps, shape), shape.envs)
        zero = jnp.zeros((), jnp.int32)
        return cls(jax.tree.map(lambda x: jnp.zeros((*size, *x.shape), x.dtype), row), zero, zero)

    def add(self, rows: Any) -> "Replay":
        """Take in a rollout's rows, all but its last step, which is the first of the next rollout."""
        capacity, length = len(jax.tree.leaves(self.rows)[0]), len(jax.tree.leaves(rows)[0])

        def write(ring: Array, new: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(ring, new.astype(ring.dtype), self.head, 0)

        written = jax.tree.map(write, self.rows, rows)
        return Replay(written, (self.head + length) % capacity, jnp.minimum(self.filled + length, capacity))

    def sample(self, key: PRNGKeyArray, count: int, length: int) -> Any:
        """`count` random runs of `length` transitions, as [length + 1, count, ...]. Needs `filled > length`."""
        capacity, envs = jax.tree.leaves(self.rows)[0].shape[:2]
        age, env = jnp.divmod(random_below(key, (count,), (self.filled - length) * envs), envs)
        times = (self.head - length - 1 - age[None] + jnp.arange(length + 1)[:, None]) % capacity
        return jax.tree.map(lambda ring: ring.at[times, env[None]].get(mode="promise_in_bounds"), self.rows)


class ReplaySettings(Settings):
    replay_steps: int = setting(
        0, "Replay's size in steps; 0 for 200,000, or less to fit the budget and memory.", low=0
    )
    batch_steps: int = setting(256, "Steps drawn from replay for each update.", low=1)
    update_every: float = setting(
        32.0, "Environment steps for each update, however many environments there are.", above=0
    )
    warmup_steps: int = setting(0, "Steps before the first update; 0 for 2,000, or a tenth of a short run.", low=0)
    replay_ceiling: int = dataclasses.field(default=_DEFAULT_STEPS, repr=False)  # a preset's size, if there is one

    def with_replay_settled(self, row: Any, shape: RolloutShape, length: int, steps: int, memory: int) -> Self:
        """Choose the sizes that were left open, and refuse those that cannot work. `length` is a sample's."""
        step_bytes, least = size_in_bytes(row), max(self.batch_steps, (length + 1) * shape.envs)
        # Restoring a checkpoint holds replay twice; a default also leaves room for other runs.
        room, overhead = memory // 2 // step_bytes, math.prod(shape)
        size = self.replay_steps or max(min(self.replay_ceiling, steps, room // 2 - overhead), least)
        if size + overhead > room:
            raise InputError(
                f"A replay of {size:,} steps takes {show_bytes(replay_bytes(row, size, shape))}, twice that on "
                f"resuming, and {show_bytes(memory)} is free. Lower --algo.replay-steps to "
                f"{max(room - overhead, 0):,} or less, or shrink images with --image-size."
            )
        if size < least:
            raise InputError(
                f"A replay of {size:,} steps cannot hold a batch, or a sequence from each environment. Raise "
                f"--algo.replay-steps to {least:,} or more."
            )
        if self.warmup_steps >= steps:
            raise InputError(
                f"The warm-up of {self.warmup_steps:,} steps outlasts the run of {steps:,}, so nothing would be "
                "learned. Lower --algo.warmup-steps, or raise --steps."
            )
        return self.replace(
            replay_steps=size, warmup_steps=self.warmup_steps or max(min(_DEFAULT_WARMUP, steps // 10), 1)
        )

    def replay_note(self, row: Any, shape: RolloutShape) -> str:
        return f"Replay holds {self.replay_steps:,} steps in {show_bytes(replay_bytes(row, self.replay_steps, shape))}."

    def updates_due(self, credit: Array, taken: Array, ready: Array, progress: Progress) -> tuple[Array, Array]:
        """How many updates `taken` more steps have earned, and the fraction of one that is carried over."""
        counted = (progress.steps + taken - self.warmup_steps).clip(0, taken)
        whole, fraction = jnp.divmod(credit + jnp.where(ready, counted / self.update_every, 0), 1)
        return whole.astype(jnp.int32), fraction


def for_replay(team: Team, steps: TimeStep, with_state: bool) -> TimeStep:
    return with_roles_padded(team, steps)._replace(metrics={}, links=Links(), state=steps.state if with_state else None)


def repeat(update: Callable[..., tuple[Any, Metrics]], count: Array, carry: tuple[Any, ...]) -> tuple[Any, Metrics]:
    """Apply `update(i, *carry)` a traced number of times, maybe none, and average its metrics.

    Replay must be closed over and not carried, or it would be copied.
    """
    update = jax.jit(update, inline=True)  # so that it is traced once

    def body(i: Array, both: tuple[Any, Any]) -> tuple[Any, Any]:
        carry, metrics = update(i, *both[0])
        return carry, jax.tree.map(jnp.add, both[1], metrics)

    zeros = jax.tree.map(jnp.zeros_like, update.eval_shape(count, *carry)[1])
    carry, totals = jax.lax.fori_loop(jnp.zeros_like(count), count, body, (carry, zeros))
    return carry, {name: total if isinstance(total, Tally) else Tally(total, count) for name, total in totals.items()}


def replay_bytes(row: Any, steps: int, shape: RolloutShape) -> int:
    return size_in_bytes(row) * _capacity(steps, shape) * shape.envs


def _capacity(steps: int, shape: RolloutShape) -> int:
    """In rows: a whole number of rollouts, so that none is split by the end of the ring."""
    return max(-(-steps // math.prod(shape)), 1) * shape.length
