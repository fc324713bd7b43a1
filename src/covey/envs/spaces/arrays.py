"""The mapping between values in a space and a policy's arrays, for whole batches, in NumPy or inside JAX.

`codecs.py` does the same for one value of a Python environment at a time, and checks it on the way.
"""

from typing import Any

import numpy as np

from covey.core.steps import Observation
from covey.envs.spaces import descriptions
from covey.envs.spaces.codecs import ObservationCodec, channels_last


def encode_arrays(space: descriptions.Space, value: Any, batch: tuple[int, ...], xp: Any) -> Observation:
    """`xp` is `numpy` or `jax.numpy`, and every array of `value` has the leading axes `batch`."""
    vectors, images = [xp.zeros((*batch, 0), np.float32)], []
    for path, leaf in descriptions.leaves(space):
        array = xp.asarray(descriptions.follow(value, path))
        if "entities" not in leaf and ObservationCodec(leaf).spec.images:
            images.append(channels_last(array.reshape(*batch, *leaf["shape"]), leaf))
            continue
        array = array.reshape(*batch, descriptions.size(leaf))
        if leaf["kind"] == "box":
            vectors.append(array)
            continue
        for entry, (start, count) in enumerate(zip(leaf["starts"], leaf["counts"], strict=True)):
            vectors.append(array[..., entry, None] == np.arange(start, start + count))
    return Observation(xp.concatenate(vectors, -1), tuple(images))


def decode_arrays(space: descriptions.Space, discrete: Any, continuous: Any) -> Any:
    """One agent's action, from its heads and its vector, which may have leading axes."""
    values, head, dim = [], 0, 0
    for _, leaf in descriptions.leaves(space):
        if leaf["kind"] == "box":
            value = continuous[..., dim : (dim := dim + descriptions.size(leaf))]
            value = value if np.dtype(leaf["dtype"]).kind == "f" else value.round().astype(np.int32)
        else:
            value = discrete[..., head : (head := head + descriptions.size(leaf))] + np.array(leaf["starts"])
        values.append(value.reshape((*value.shape[:-1], *leaf["shape"])))
    return descriptions.assemble(space, iter(values))
