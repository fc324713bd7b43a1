"""Taking an observation's vector apart into its entities, and putting it together again."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from covey.core import ObservationSpec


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
        if kind.presence is None:
            present.append(jnp.ones((*batch, kind.count), bool))
        else:
            present.append(vector[..., kind.presence : kind.presence + kind.count] > 0)
    return jnp.take(vector, spec.own_entries, -1, mode="clip"), rows, present


def join_entities(spec: ObservationSpec, own: Array, rows: list[Array], present: list[Array]) -> Array:
    """The inverse of `split_entities`."""
    parts, places = [own], [spec.own_entries]
    for kind, features, there in zip(spec.entities, rows, present, strict=True):
        parts.append(features.reshape(*own.shape[:-1], kind.count * kind.width))
        places.append(kind.entries.ravel())
        if kind.presence is not None:
            parts.append(there.astype(own.dtype))
            places.append(kind.presence + np.arange(kind.count))
    return jnp.take(jnp.concatenate(parts, -1), np.argsort(np.concatenate(places)), -1, mode="clip")
