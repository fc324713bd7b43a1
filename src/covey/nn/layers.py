"""Layers that take any number of leading batch axes."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

_NARROW = 24  # outputs, up to which a transposed copy makes a weight's gradient several times quicker
_as_written: Callable[[Array], Array] = jax.lax.optimization_barrier


class Dense(eqx.Module):
    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    def __init__(self, inputs: int, outputs: int, key: PRNGKeyArray, gain: float = 1.0) -> None:
        limit = gain * math.sqrt(3 / max(inputs, 1))
        drawn = limit * jax.random.uniform(key, (inputs + 1, outputs), minval=-1)
        # With zero biases, a constant input, which is normalised to 0, would leave a ReLU no gradient.
        self.weight, self.bias = drawn[:-1], drawn[-1] / 4

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        # With one batch axis, the weight's gradient is a plain matrix product.
        rows = _as_written(x).reshape(math.prod(x.shape[:-1]), x.shape[-1])
        narrow = len(self.bias) <= min(_NARROW, x.shape[-1] // 2)
        outputs = _as_written((_narrow_product if narrow else jnp.matmul)(rows, self.weight) + self.bias[None])
        # Left to move the reshapes, XLA would apply activations in place, which it does not vectorise.
        return _as_written(outputs.reshape(*x.shape[:-1], len(self.bias)))


@jax.custom_jvp
def _narrow_product(rows: Array, weight: Array) -> Array:
    return rows @ weight


@_narrow_product.defjvp
def _narrow_tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """So that the weight's gradient comes from a transposed copy. A spare row keeps one output off a slow kernel."""
    (rows, weight), (d_rows, d_weight) = primals, tangents
    by_weight = _as_written(jnp.inner(_as_written(jnp.pad(d_weight.T, ((0, 1), (0, 0)))), rows))
    return rows @ weight, d_rows @ weight + by_weight[:-1].T


class MLP(eqx.Module):
    """Dense layers with ReLU between them. `gain` scales the last layer's first weights."""

    layers: tuple[Dense, ...]

    def __init__(self, sizes: tuple[int, ...], key: PRNGKeyArray, gain: float = 1.0) -> None:
        gains = [math.sqrt(2)] * (len(sizes) - 2) + [gain]
        self.layers = tuple(map(Dense, sizes, sizes[1:], jax.random.split(key, len(gains)), gains))

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        for layer in self.layers[:-1]:
            x = jax.nn.relu(layer(x))
        return self.layers[-1](x)


class Convolution(eqx.Module):
    """A zero-padded convolution as slices and one matrix product: inside a scan, XLA's own is many times slower."""

    dense: Dense
    kernel: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)

    def __init__(self, channels: int, filters: int, kernel: int, stride: int, key: PRNGKeyArray) -> None:
        self.dense = Dense(kernel * kernel * channels, filters, key, math.sqrt(2))
        self.kernel, self.stride = kernel, stride

    def __call__(self, image: Float[Array, "... height width channel"]) -> Float[Array, "... rows columns filter"]:
        *batch, height, width, _ = image.shape
        k, s = self.kernel, self.stride
        rows, columns = -(-height // s), -(-width // s)
        padding = [(0, 0)] * len(batch) + [(0, (rows - 1) * s + k - height), (0, (columns - 1) * s + k - width), (0, 0)]
        padded = jnp.pad(image, padding)
        if k == s:
            patches = padded.reshape(*batch, rows, k, columns, -1).swapaxes(-2, -3)
            return self.dense(patches.reshape(*batch, rows, columns, -1))
        shifts = [padded[..., y::s, x::s, :][..., :rows, :columns, :] for y in range(k) for x in range(k)]
        return self.dense(jnp.concatenate(shifts, -1))


def layer_norm(x: Float[Array, "... size"]) -> Float[Array, "... size"]:
    """Zero mean and unit variance over the last axis. The next layer supplies the scale and offset."""
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)
