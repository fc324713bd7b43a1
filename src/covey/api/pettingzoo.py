"""`to_pettingzoo`."""

from typing import Any

from covey.config.environments.source import make_task
from covey.core.env import Env
from covey.envs.to_pettingzoo import JaxParallelEnv
from covey.errors import InputError


def to_pettingzoo(task: str | Env, *, render_mode: str | None = None, **options: Any) -> Any:
    """Wrap a built-in task, or any JAX `Env`, as a PettingZoo environment.

    Args:
        task: The name of a built-in task, or an instance of `Env`.
        render_mode: `"rgb_array"` to render images, or None.
        **options: Options of the built-in task. They can be given only if `task` is a name.

    Returns:
        A PettingZoo `ParallelEnv`. Any action masks and links are in its infos. If the `Env`'s `reset` has keyword
        parameters, `reset(options=...)` sets them for one episode.
    """
    if isinstance(task, str):
        return JaxParallelEnv(make_task(task, options), task, render_mode)
    if options:
        raise InputError("Options cannot be given to an environment that is already built.")
    return JaxParallelEnv(task, type(task).__name__, render_mode)
