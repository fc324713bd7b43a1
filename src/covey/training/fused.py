"""Many iterations on a JAX environment as one program, which comes back to Python every second or so."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from covey.core import index
from covey.core.parallel import DEVICE_AXIS
from covey.training.state import RunState
from covey.training.statistics import Stats

_MOST_ITERATIONS = 512  # in one call, which keeps a row of stats for each
_MOST_STEPS = 2**30


def fused_loop(
    iterate: Callable[[RunState, Array], tuple[RunState, Stats]], devices: int = 1, is_packed: bool = False
) -> Callable[..., Any]:
    """A function of the state, the budget and the `limits`, which gives the new state and what `filled_rows` reads.

    The limits are traced, and only decide where the same sequence of iterations is paused. If it `is_packed`, it takes
    several seeds' states, stacked, and pauses as soon as one has taken its steps. A seed that is given 0 steps has
    ended, and never causes a pause.
    """

    def loop(state: RunState, total: Array, steps: Array, iterations: Array) -> tuple[RunState, tuple[Stats, Array]]:
        def one_iteration(state: RunState) -> tuple[RunState, Stats, Array]:
            state, stats = iterate(state, total)
            return state, stats, jax.lax.pmax(stats.failed, DEVICE_AXIS) if devices > 1 else stats.failed

        advance = jax.jit(jax.vmap(one_iteration) if is_packed else one_iteration, inline=True)

        def unfinished(carry: tuple[RunState, Stats, Array, Array]) -> Array:
            *_, done, remaining = carry
            return (done < iterations) & ((remaining > 0) | (steps == 0)).all()

        def body(carry: tuple[RunState, Stats, Array, Array]) -> tuple[RunState, Stats, Array, Array]:
            state, history, done, remaining = carry
            state, stats, failed = advance(state)
            history = jax.tree.map(lambda rows, row: rows.at[done].set(row), history, stats)
            return state, history, done + 1, jnp.where(failed, 0, remaining - stats.steps)

        history = jax.tree.map(lambda x: jnp.zeros((_MOST_ITERATIONS, *x.shape), x.dtype), advance.eval_shape(state)[1])
        state, history, done, _ = jax.lax.while_loop(
            unfinished, body, (state, history, jnp.zeros((), jnp.int32), steps)
        )
        return state, (history, done)

    return loop


def limits(steps: Any, iterations: int) -> tuple[Any, Any]:
    """The steps after which the loop is to pause, or one such number for each seed, and the most iterations."""
    return np.minimum(steps, _MOST_STEPS).astype(np.int32), np.int32(min(iterations, _MOST_ITERATIONS))


def filled_rows(results: tuple[Stats, Array]) -> Stats:
    history, done = jax.device_get(results)
    stats: Stats = index(history, slice(int(done)))
    return stats
