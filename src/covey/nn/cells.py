"""The gated recurrent unit, over whole sequences."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.nn.layers import Dense


class GRU(eqx.Module):
    """All that does not need the step before runs outside the scan, as one large product."""

    project: Dense
    recur: Dense

    def __init__(self, inputs: int, size: int, key: PRNGKeyArray) -> None:
        project_key, recur_key = jax.random.split(key)
        self.project = Dense(inputs, 3 * size, project_key)
        self.recur = Dense(size, 3 * size, recur_key)

    def __call__(
        self,
        hidden: Float[Array, "... agent size"],
        x: Float[Array, "time ... agent inputs"],
        first: Bool[Array, "time ..."],
        acting: Bool[Array, "time ... agent"],
    ) -> tuple[Float[Array, "time ... agent size"], Float[Array, "time ... agent size"]]:
        """The state after each row, and the output on it. A state is zeroed on `first`, and moves only if `acting`.

        A network of one agent's own has no agent axis.
        """
        rows = (len(x), math.prod(hidden.shape[:-1]), -1)
        going_on = jnp.broadcast_to(jnp.expand_dims(~first, range(first.ndim, acting.ndim)), acting.shape)
        kept, moves = (flags.reshape(rows).astype(x.dtype) for flags in (going_on, acting))
        start, projected = hidden.reshape(rows[1:]), self.project(x).reshape(rows)
        if len(x) == 1:
            after, outputs, _ = _advance(self.recur, start, projected[0], kept[0], moves[0])
        else:
            after, outputs = _unroll(self.recur, start, projected, kept, moves)
        return after.reshape(len(x), *hidden.shape), outputs.reshape(len(x), *hidden.shape)


def _gated(hidden: Array, projected: Array, recurred: Array) -> Array:
    (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = jnp.split(projected, 3, -1), jnp.split(recurred, 3, -1)
    new = jnp.tanh(x_new + jax.nn.sigmoid(x_reset + h_reset) * h_new)
    return new + jax.nn.sigmoid(x_keep + h_keep) * (hidden - new)


def _advance(recur: Dense, hidden: Array, projected: Array, kept: Array, moves: Array) -> tuple[Array, Array, Array]:
    hidden *= kept
    recurred = recur(hidden)
    output = _gated(hidden, projected, recurred)
    return moves * output + (1 - moves) * hidden, output, recurred


def _forward(recur: Dense, start: Array, *rows: Array) -> tuple[tuple[Array, Array], Any]:
    def advance(hidden: Array, row: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array, Array]]:
        results = _advance(recur, hidden, *row)
        return results[0], results

    after, outputs, recurred = jax.lax.scan(advance, start, rows)[1]
    return (after, outputs), (recur, jnp.concatenate([start[None], after[:-1]]), recurred, *rows)


def _backward(saved: Any, cotangents: tuple[Array, Array]) -> tuple[Any, ...]:
    """Automatic differentiation would add up the weight's gradient step by step, which costs more than all the rest."""
    recur, before, recurred, projected, kept, moves = saved
    before, transposed = before * kept, jax.lax.optimization_barrier(recur.weight.T)
    # The gates act on each unit alone, so their slopes are the gradients of their sum.
    direct, *slopes = jax.grad(lambda *inputs: _gated(*inputs).sum(), (0, 1, 2))(before, projected, recurred)

    def retreat(later: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        d_after, d_output, direct, slope, kept, moves = row
        d_after += later
        d_output += moves * d_after
        through = _by_gate(d_output, slope) @ transposed
        return kept * (through + direct * d_output + (1 - moves) * d_after), d_output

    rows = (*cotangents, direct, slopes[1], kept, moves)
    d_start, d_outputs = jax.lax.scan(retreat, jnp.zeros_like(before[0]), rows, reverse=True)
    d_projected, d_recurred = (_by_gate(d_outputs, slope) for slope in slopes)
    return *jax.vjp(lambda recur: recur(before), recur)[1](d_recurred), d_start, d_projected, None, None


def _by_gate(d_output: Array, slopes: Array) -> Array:
    return jnp.concatenate([d_output * slope for slope in jnp.split(slopes, 3, -1)], -1)


@jax.custom_vjp
def _unroll(recur: Dense, start: Array, projected: Array, kept: Array, moves: Array) -> tuple[Array, Array]:
    return _forward(recur, start, projected, kept, moves)[0]


_unroll.defvjp(_forward, _backward)
