"""Recurrent cells, which run over whole sequences."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core import index, select, zero_unless
from covey.core.platform import on_cpu
from covey.parts.layers import cpu
from covey.parts.layers.dense import Dense


def unroll(
    step: Callable[[Any, Any], tuple[Any, Array]],
    start: Any,
    inputs: Any,
    continues: Bool[Array, "time ..."],
    advances: Bool[Array, "time ..."],
) -> tuple[Any, Array]:
    """Apply `step(state, input)` over time. Gives the state after each row, and the output on each.

    The state is zeroed on a row that does not `continue` an episode, and is kept as it is where it does not `advance`.
    Both flags cover the leading axes of the state's arrays.
    """

    def advance(state: Any, row: tuple[Any, Array, Array]) -> tuple[Any, tuple[Any, Array]]:
        own_inputs, continues, advances = row
        state = zero_unless(continues, state)
        stepped, output = step(state, own_inputs)
        state = select(advances, stepped, state)
        return state, (state, output)

    rows = (inputs, continues, advances)
    if len(continues) == 1:  # acting takes one row, and is quicker with no loop
        return index(advance(start, index(rows, 0))[1], None)
    results: tuple[Any, Array] = jax.lax.scan(advance, start, rows)[1]
    return results


class Cell(eqx.Module):
    """A recurrent layer. Its inputs are projected for all rows at once, outside the loop over time."""

    gates: ClassVar[int]
    states: ClassVar[int]  # its state is this many vectors of its own size, end to end

    input_layer: Dense
    recurrent_layer: Dense

    def __init__(self, inputs: int, size: int, key: PRNGKeyArray) -> None:
        input_key, recurrent_key = jax.random.split(key)
        self.input_layer = Dense(inputs, self.gates * size, input_key)
        self.recurrent_layer = Dense(size, self.gates * size, recurrent_key)

    def __call__(
        self,
        state: Float[Array, "... agent state"],
        x: Float[Array, "time ... agent inputs"],
        first: Bool[Array, "time ..."],
        acting: Bool[Array, "time ... agent"],
    ) -> tuple[Float[Array, "time ... agent state"], Float[Array, "time ... agent size"]]:
        """The state after each row, and the output on each. The state is zeroed on `first`, and moves if `acting`.

        A network that belongs to a single agent has no agent axis.
        """
        time, batch = len(x), state.shape[:-1]
        rows = math.prod(batch)
        continues = jnp.broadcast_to(jnp.expand_dims(~first, range(first.ndim, acting.ndim)), acting.shape)
        after, outputs = self._unroll(
            state.reshape(rows, -1),
            self.input_layer(x).reshape(time, rows, -1),
            continues.reshape(time, rows),
            acting.reshape(time, rows),
        )
        return after.reshape(time, *batch, -1), outputs.reshape(time, *batch, -1)

    @abstractmethod
    def _unroll(self, start: Array, projected: Array, continues: Array, advances: Array) -> tuple[Array, Array]:
        """`unroll` with this cell's step, on arrays that have a time axis and one batch axis."""


class GRU(Cell):
    """The gated recurrent unit (Cho et al. 2014)."""

    gates, states = 3, 1

    def _unroll(self, start: Array, projected: Array, continues: Array, advances: Array) -> tuple[Array, Array]:
        layer = self.recurrent_layer
        if on_cpu() and len(projected) > 1:
            flags = continues[..., None], advances[..., None]
            return cpu.unroll_gru(_gru_gates, layer.weight, layer.bias, start, projected, *flags)

        def step(hidden: Array, projected: Array) -> tuple[Array, Array]:
            hidden = _gru_gates(hidden, projected, layer(hidden))
            return hidden, hidden

        return unroll(step, start, projected, continues, advances)


def _gru_gates(hidden: Array, projected: Array, recurrent: Array) -> Array:
    x_reset, x_update, x_candidate = jnp.split(projected, 3, -1)
    h_reset, h_update, h_candidate = jnp.split(recurrent, 3, -1)
    candidate = jnp.tanh(x_candidate + jax.nn.sigmoid(x_reset + h_reset) * h_candidate)
    return candidate + jax.nn.sigmoid(x_update + h_update) * (hidden - candidate)


class LSTM(Cell):
    """Long short-term memory (Hochreiter and Schmidhuber 1997), with a forget gate that starts out mostly open."""

    gates, states = 4, 2

    def _unroll(self, start: Array, projected: Array, continues: Array, advances: Array) -> tuple[Array, Array]:
        def step(state: Array, projected: Array) -> tuple[Array, Array]:
            hidden, cell = jnp.split(state, 2, -1)
            forget, write, read, candidate = jnp.split(projected + self.recurrent_layer(hidden), 4, -1)
            cell = jax.nn.sigmoid(forget + 1) * cell + jax.nn.sigmoid(write) * jnp.tanh(candidate)
            hidden = jax.nn.sigmoid(read) * jnp.tanh(cell)
            return jnp.concatenate([hidden, cell], -1), hidden

        return unroll(step, start, projected, continues, advances)


CELLS: dict[str, type[Cell]] = {"gru": GRU, "lstm": LSTM}
"""The recurrent layers, by the names that the setting `cell` takes."""
