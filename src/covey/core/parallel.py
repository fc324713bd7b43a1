"""What lets one update run on several devices, each with its own part of the data.

Outside `data_parallel`, and so in any run on one device, each function here leaves its argument as it is.
"""

import contextlib
import contextvars
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

DEVICE_AXIS = "device"
_IS_PARALLEL = contextvars.ContextVar("data parallel", default=False)


@contextlib.contextmanager
def data_parallel() -> Iterator[None]:
    """For tracing an update inside a `shard_map` over `DEVICE_AXIS`."""
    token = _IS_PARALLEL.set(True)
    try:
        yield
    finally:
        _IS_PARALLEL.reset(token)


def is_data_parallel() -> bool:
    return _IS_PARALLEL.get()


def sum_over_devices(array: Array) -> Array:
    return jax.lax.psum(array, DEVICE_AXIS) if is_data_parallel() else array


def mean_over_devices(array: Array) -> Array:
    return jax.lax.pmean(array, DEVICE_AXIS) if is_data_parallel() else array


def max_over_devices(array: Array) -> Array:
    return jax.lax.pmax(array, DEVICE_AXIS) if is_data_parallel() else array


def own_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key that differs between the devices."""
    return jax.random.fold_in(key, jax.lax.axis_index(DEVICE_AXIS)) if is_data_parallel() else key


def weighted_by_count(mean: Array, count: Array) -> Array:
    """A device's mean of `count` entries. The average of the devices' gradients is that of the mean of all entries."""
    return _weighted_by_count(mean, count.astype(jnp.float32)) if is_data_parallel() else mean


@jax.custom_jvp
def _weighted_by_count(mean: Array, count: Array) -> Array:
    return mean


@_weighted_by_count.defjvp
def _weighted_tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Only the gradient is weighted, so a mean that is merely logged makes no device wait for another."""
    mean, count = primals
    share = jnp.where(count > 0, count / jax.lax.pmean(count, DEVICE_AXIS), 0)
    return mean, tangents[0] * share
