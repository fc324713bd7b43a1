"""Independent streams of randomness, so that no one of them can disturb another."""

import hashlib

import numpy as np
from numpy.typing import NDArray


def derive_key(*labels: int | str) -> NDArray[np.uint32]:
    """The data of a JAX key, made without touching the device."""
    digest = hashlib.blake2b(" ".join(map(str, labels)).encode(), digest_size=8).digest()
    return np.frombuffer(digest, "<u4")


def derive_seed(*labels: int | str) -> int:
    """A Python int below 2³¹ − 1, which every environment accepts."""
    return int(derive_key(*labels)[0]) % (2**31 - 1)
