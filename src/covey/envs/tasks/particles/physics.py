"""Discs on a plane, with damping and soft contacts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_DT = 0.1
_DAMPING = 0.25
_CONTACT_FORCE = 100.0
_CONTACT_MARGIN = 1e-3


class Body(NamedTuple):
    radius: float = 0.05
    solid: bool = False
    force: float = 5.0  # 0 for a body that cannot move
    top_speed: float = np.inf


def distances(a: Float[Array, "a 2"], b: Float[Array, "b 2"]) -> Float[Array, "a b"]:
    return length(a[:, None] - b[None])


def length(vectors: Float[Array, "... 2"]) -> Float[Array, "..."]:
    # Written out, because XLA's reduction over an axis of two is slow.
    return jnp.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)


def advance(
    agents: list[Body],
    landmarks: list[Body],
    positions: Float[Array, "agent 2"],
    velocities: Float[Array, "agent 2"],
    landmark_positions: Float[Array, "landmark 2"],
    pushes: Float[Array, "agent 2"],
) -> tuple[Array, Array]:
    """New positions and velocities. Positions move first, by the old velocities."""
    _, solid, force, top_speed = (np.array(column)[:, None] for column in zip(*agents, strict=True))
    forces = pushes * force
    if solid.any():
        obstacles = np.flatnonzero([body.solid for body in landmarks])
        bodies = agents + [landmarks[i] for i in obstacles]
        forces += _contacts(bodies, positions, jnp.concatenate([positions, landmark_positions[obstacles]]))
    moved = positions + velocities * _DT
    velocities = velocities * (1 - _DAMPING) + forces * _DT
    if np.isfinite(top_speed).any():
        velocities *= jnp.minimum(1, top_speed / length(velocities)[:, None])
    return moved, velocities


def _contacts(bodies: list[Body], positions: Array, everything: Array) -> Array:
    """The force on each agent from `bodies`, which list the agents first."""
    count = len(positions)
    radii, solid = np.array([body.radius for body in bodies]), np.array([body.solid for body in bodies])
    touchable = solid[:count, None] & solid[None] & ~np.eye(count, len(bodies), dtype=bool)
    offsets = positions[:, None] - everything[None]
    gaps = length(offsets)
    overlap = _CONTACT_MARGIN * jax.nn.softplus((radii[:count, None] + radii[None] - gaps) / _CONTACT_MARGIN)
    strength = jnp.where(touchable, _CONTACT_FORCE * overlap / jnp.maximum(gaps, 1e-12), 0)
    return (offsets * strength[..., None]).sum(1)
