"""Taking an observation's vector apart into its entities, and putting it together again."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from covey.core import ObservationSpec


def take_entries(vector: Float[Array, "... size"], places: Sequence[int] | np.ndarray) -> Float[Array, "... place"]:
    """`vector[..., places]`, from slices. A gather is slower, and its gradient is a scatter, which is slower still."""
    runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1) if len(places) else []
    return jnp.concatenate([vector[..., :0], *(vector[..., run[0] : run[-1] + 1] for run in runs)], -1)


def split_entities(
    spec: ObservationSpec, vector: Float[Array, "... size"]
) -> tuple[Float[Array, "... own"], list[Float[Array, "... entity width"]], list[Bool[Array, "... entity"]]]:
    """The entries that belong to no entity and, for each kind in `spec.entities`, its rows and which are present."""
    batch, rows, present = vector.shape[:-1], [], []
    for kind in spec.entities:
        blocks = [
            vector[..., start : start + kind.count * width].reshape(*batch, kind.count, width)
            for start, width in kind.blocks
        ]
        rows.append(jnp.concatenate(blocks, -1))
        if kind.presence is not None:
            present.append(vector[..., kind.presence : kind.presence + kind.count] > 0)
        elif kind.zeros_are_absent:
            present.append((rows[-1] != 0).any(-1))
        else:
            present.append(jnp.ones((*batch, kind.count), bool))
    return take_entries(vector, spec.own_entries), rows, present


def join_entities(spec: ObservationSpec, own: Array, rows: list[Array], present: list[Array]) -> Array:
    """The inverse of `split_entities`."""
    parts, places = [own], [spec.own_entries]
    for kind, features, there in zip(spec.entities, rows, present, strict=True):
        ends = np.cumsum([width for _, width in kind.blocks])
        for (start, width), block in zip(kind.blocks, jnp.split(features, ends[:-1], -1), strict=True):
            parts.append(block.reshape(*own.shape[:-1], kind.count * width))
            places.append(start + np.arange(kind.count * width))
        if kind.presence is not None:
            parts.append(there.astype(own.dtype))
            places.append(kind.presence + np.arange(kind.count))
    return take_entries(jnp.concatenate(parts, -1), np.argsort(np.concatenate(places)))
