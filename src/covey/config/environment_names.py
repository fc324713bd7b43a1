"""The ways in which a user can give an environment, and what a run folder calls each."""

import os
import re
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from covey.core.env import Env
from covey.envs.factories import lasting_name, module_name_of
from covey.envs.suites.base import SuiteEnv, SuiteRequest
from covey.envs.suites.jaxmarl import JaxMarlEnv, is_jaxmarl
from covey.envs.suites.jumanji import JumanjiEnv, is_jumanji
from covey.envs.suites.pgx import PgxEnv, is_pgx
from covey.envs.tasks.task import Task
from covey.errors import InputError
from covey.registry import TASKS, normalised_name, task_class
from covey.storage.named_code import trusted_name
from covey.user_code.loading import folder_of
from covey.user_code.origins import FROM_PYTHON, import_folder
from covey.user_code.projects import home_of, is_findable

EnvLike: TypeAlias = str | os.PathLike[str] | Callable[..., Any] | types.ModuleType | Env


def is_task_name(env: object) -> bool:
    """A bare word is a task, or a misspelt one, unless it is a module that can be found."""
    if not isinstance(env, str) or re.search(r"[:./\\]", env):
        return False
    return normalised_name(env) in TASKS or not (
        Path(f"{env}.py").exists() or (env.isidentifier() and (is_findable(env) or home_of(env, folder_of(env))))
    )


def is_known_to_be_compiled(env: object) -> bool:
    """Without building it. A factory may still turn out to give a compiled environment."""
    if isinstance(env, str):
        return is_task_name(env) or env.startswith(("jaxmarl:", "jumanji:", "pgx:"))
    return isinstance(env, Env) or (isinstance(env, type) and issubclass(env, Env))


def source_name(env: EnvLike) -> str:
    """What a run folder calls the environment."""
    if isinstance(env, str) and is_task_name(env):
        return normalised_name(env)
    if isinstance(env, Task) and (names := [name for name in TASKS if task_class(name) is type(env)]):
        return names[0]
    source = as_source(env)
    name = None if isinstance(source, Env) else lasting_name(source)
    return name or FROM_PYTHON + getattr(env, "__name__", type(env).__name__).strip("<>")


def stored_environment(name: str, run: Path | None, folder: str) -> str:
    """The environment that a run names, if its code may run. `folder` is the run's record of `import_folder_of`."""
    return name if name in TASKS else trusted_name(name, run, folder)


def import_folder_of(name: str) -> str:
    """The folder from which a module of the user's was imported by its name, so that it can be found again."""
    module = None if name in TASKS else sys.modules.get(module_name_of(name))
    return import_folder(module) if module else ""


def is_same_environment(env: EnvLike, name: str) -> bool:
    """Whether `env` is the task or factory that a run calls `name`, even if its file has moved."""
    if isinstance(env, Env) or suite_of(env):
        return False  # it has its own options
    return short_name(source_name(env)) == short_name(name)


def short_name(name: str) -> str:
    return re.split(r"[/\\]", name.removeprefix(FROM_PYTHON))[-1]


def suite_of(env: object) -> Callable[[Any, SuiteRequest], SuiteEnv] | None:
    """The adapter for a compiled environment of another package's, if `env` is one that has been built."""
    if isinstance(env, type | types.ModuleType):
        return None
    return JaxMarlEnv if is_jaxmarl(env) else JumanjiEnv if is_jumanji(env) else PgxEnv if is_pgx(env) else None


def as_source(env: Any) -> str | Callable[..., Any] | Env:
    if isinstance(env, os.PathLike | types.ModuleType):
        return env.__name__ if isinstance(env, types.ModuleType) else os.fspath(env)
    if isinstance(env, str | Env) or callable(env) or suite_of(env):
        source: str | Callable[..., Any] | Env = env
        return source
    raise InputError(
        f"Expected a name, or a function that builds the environment, but got a {type(env).__name__}. Several are "
        "played at once, so pass `make` or `lambda: make(...)`, and not the result of calling it."
    )
