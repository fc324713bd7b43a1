"""`to_pettingzoo`."""

from typing import Any

from covey.api.sources import make_task
from covey.bridges.as_pettingzoo import CompiledParallelEnv
from covey.core.env import Env
from covey.core.errors import InputError


def to_pettingzoo(task: str | Env, *, render_mode: str | None = None, **options: Any) -> Any:
    """A built-in task with these options, or any compiled `Env`, as a PettingZoo `ParallelEnv`."""
    if isinstance(task, str):
        return CompiledParallelEnv(make_task(task, options), task, render_mode)
    if options:
        raise InputError("Options cannot be given to an environment that is already built.")
    return CompiledParallelEnv(task, type(task).__name__, render_mode)
