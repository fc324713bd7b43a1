"""Independent streams of randomness, so that no one of them can disturb another."""

import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import NDArray


def derive_key(*labels: int | str) -> NDArray[np.uint32]:
    """The data of a JAX key, made without touching the device."""
    digest = hashlib.blake2b(" ".join(map(str, labels)).encode(), digest_size=8).digest()
    return np.frombuffer(digest, "<u4")


def derive_seed(*labels: int | str) -> int:
    """A Python int below 2³¹ − 1, which every environment accepts."""
    return int(derive_key(*labels)[0]) % (2**31 - 1)


def as_key(data: Any) -> PRNGKeyArray:
    key: PRNGKeyArray = jax.random.wrap_key_data(jnp.asarray(data), impl="threefry2x32")
    return key


def policy_key(episode: PRNGKeyArray, time: Any) -> PRNGKeyArray:
    """The key with which the teams act on a step, outside training."""
    return jax.random.fold_in(episode, 2 * time + 1)


def environment_key(episode: PRNGKeyArray, time: Any) -> PRNGKeyArray:
    """The key with which the environment arrives at a step, outside training. At time 0, it is that of the reset."""
    return jax.random.fold_in(episode, 2 * time)
