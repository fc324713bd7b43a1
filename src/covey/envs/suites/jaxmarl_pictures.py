"""Pictures of JaxMARL's environments, whose own viewers need a window or a whole episode."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from covey.envs.canvas import Canvas
from covey.envs.introspection import is_a
from covey.errors import InputError
from covey.user_code.loading import import_module

_ALLY, _ENEMY = (0.25, 0.45, 0.9), (0.9, 0.3, 0.25)
_MPE_REACH = 1.5
_TILE_PIXELS = 64


def draw(env: Any, state: Any) -> NDArray[np.uint8]:
    if is_a(env, "SimpleMPE"):
        return _particles(env, state)
    if is_a(env, "SMAX", "EnemySMAX"):
        return _battlefield(env, getattr(state, "state", state))
    if is_a(env, "Overcooked"):
        return _kitchen(env, state)
    if is_a(env, "OvercookedV2"):
        viewer = import_module("jaxmarl.viz.overcooked_v2_visualizer").OvercookedV2Visualizer()
        return np.asarray(viewer._render_state(jax.tree.map(jnp.asarray, state), env.agent_view_size), np.uint8)
    picture = np.asarray(env.render(state) if hasattr(env, "render") and not is_a(env, "HanabiEnv") else None)
    if picture.ndim != 3:
        raise InputError(f"{type(env).__name__} cannot be rendered: it has no render(state) that gives a picture.")
    return picture[..., :3].astype(np.uint8)


def _particles(env: Any, state: Any) -> NDArray[np.uint8]:
    reach = max(_MPE_REACH, np.abs(state.p_pos).max())
    canvas = Canvas(-reach, reach)
    for i in reversed(range(env.num_entities)):  # the landmarks come last, and are drawn first
        canvas.disc(state.p_pos[i], float(env.rad[i]), np.divide(env.colour[i], 255), opacity=0.8)
    return canvas.pixels()


def _battlefield(env: Any, state: Any) -> NDArray[np.uint8]:
    """A unit fades as it loses health."""
    canvas, kinds = Canvas(0, max(env.map_width, env.map_height)), state.unit_types
    health = state.unit_health / np.asarray(env.unit_type_health)[kinds]
    for i in np.flatnonzero(state.unit_alive):
        radius, colour = float(env.unit_type_radiuses[kinds[i]]), _ALLY if i < env.num_allies else _ENEMY
        canvas.disc(state.unit_positions[i], radius, colour, opacity=0.15 + 0.85 * float(health[i]))
    return canvas.pixels()


def _kitchen(env: Any, state: Any) -> NDArray[np.uint8]:
    viewer, padding = import_module("jaxmarl.viz.overcooked_visualizer").OvercookedVisualizer, env.agent_view_size - 1
    grid = np.asarray(state.maze_map[padding:-padding, padding:-padding])
    picture = viewer._render_grid(grid, _TILE_PIXELS, agent_dir_idx=state.agent_dir_idx, agent_inv=state.agent_inv)
    return np.asarray(picture, np.uint8)
