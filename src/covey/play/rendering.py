"""The pictures of a replay: from a Python environment, and with what the agents say."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.envs.python_env import build
from covey.errors import USER_CODE_ERRORS, InputError
from covey.play.assignment import Message
from covey.user_code.loading import explain

_MOST_CAPTIONS = 12


def with_messages(frame: NDArray[np.uint8], messages: dict[str, Message]) -> NDArray[np.uint8]:
    if not messages:
        return frame
    from PIL import Image, ImageDraw

    lines = [f"{agent} sends {''.join(map(str, message.bits))}" for agent, message in messages.items()]
    picture = Image.fromarray(frame)
    size = max(picture.height // 26, 10)
    ImageDraw.Draw(picture).multiline_text(
        (size // 2, picture.height - size // 2),
        "\n".join(lines[:_MOST_CAPTIONS]),
        "black",
        anchor="ld",
        font_size=size,
        stroke_width=2,
        stroke_fill="white",
    )
    return np.asarray(picture)


def take_picture(env: Any) -> NDArray[np.uint8]:
    """A copy, since some environments draw every frame into one array."""
    render = getattr(getattr(env, "unwrapped", env), "render", env.render)
    frame = render(mode="rgb_array") if "mode" in inspect.signature(render).parameters else env.render()
    frame = frame[0] if isinstance(frame, list) and frame and np.ndim(frame[0]) == 3 else frame  # one for each viewer
    if np.ndim(frame) != 3 or np.shape(frame)[2] not in (3, 4):
        raise InputError(
            f"render() gave {frame!r:.60}. With render_mode='rgb_array' it must give a height×width×3 array."
        )
    picture = np.asarray(frame)[..., :3]
    return np.array(picture * 255 if picture.dtype.kind == "f" and picture.max() <= 1 else picture, np.uint8)


def build_for_rendering(factory: Callable[..., Any]) -> Any:
    try:
        env = build(lambda: factory(render_mode="rgb_array"))
    except USER_CODE_ERRORS:
        try:
            env = build(factory)
            getattr(env, "unwrapped", env).render_mode = "rgb_array"
        except USER_CODE_ERRORS as error:
            raise InputError(f"The environment does not take render_mode='rgb_array': {explain(error)}") from error
    if not callable(getattr(env, "render", None)):
        raise InputError("The environment has no render(). It must return an RGB array for render_mode='rgb_array'.")
    return env
