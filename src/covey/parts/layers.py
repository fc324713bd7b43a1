"""Layers that take any number of leading batch axes."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray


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
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        return (rows @ self.weight + self.bias[None]).reshape(*x.shape[:-1], len(self.bias))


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


class GRU(eqx.Module):
    """A gated recurrent unit in two halves, so that `project` can run on a whole sequence outside the scan."""

    project: Dense
    recur: Dense

    def __init__(self, inputs: int, size: int, key: PRNGKeyArray) -> None:
        project_key, recur_key = jax.random.split(key)
        self.project = Dense(inputs, 3 * size, project_key)
        self.recur = Dense(size, 3 * size, recur_key)

    def __call__(self, hidden: Float[Array, "... size"], projected: Float[Array, "... 3*size"]) -> Array:
        x_reset, x_keep, x_new = jnp.split(projected, 3, -1)
        h_reset, h_keep, h_new = jnp.split(self.recur(hidden), 3, -1)
        new = jnp.tanh(x_new + jax.nn.sigmoid(x_reset + h_reset) * h_new)
        return new + jax.nn.sigmoid(x_keep + h_keep) * (hidden - new)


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
