"""The ways in which a user can give an environment, and what a run folder calls each."""

import os
import re
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from covey.core import Env
from covey.envs.factories import lasting_name
from covey.envs.suites.base import SuiteEnv, SuiteRequest
from covey.envs.suites.jaxmarl import JaxMarlEnv, is_jaxmarl
from covey.envs.suites.jumanji import JumanjiEnv, is_jumanji
from covey.envs.suites.pgx import PgxEnv, is_pgx
from covey.envs.tasks.task import Task
from covey.errors import InputError
from covey.registry import TASKS, normalised_name, task_class
from covey.user_code.named_code import trusted_name
from covey.user_code.names import folder_of, module_name_of
from covey.user_code.origins import FROM_PYTHON, import_folder
from covey.user_code.projects import home_of, is_findable

EnvLike: TypeAlias = str | os.PathLike[str] | Callable[..., Any] | types.ModuleType | Env


@dataclass(frozen=True)
class EnvReference:
    """An environment as the user gave it, before anything is built."""

    name: str  # what a run folder calls it
    given: Any  # a name, a factory, or a JAX environment itself
    kind: Literal["task", "factory", "built"]

    @classmethod
    def of(cls, env: "EnvLike | Self") -> Self:
        if isinstance(env, cls):
            return env
        if isinstance(env, str) and env.startswith(FROM_PYTHON):
            raise InputError(
                f"This run's environment, {env.removeprefix(FROM_PYTHON)}, came from Python, and a folder cannot hold "
                "it. Give it again, as env= in Python or as --env file.py:factory."
            )
        if isinstance(env, str) and _is_task_name(env):
            return cls(normalised_name(env), env, "task")
        if isinstance(env, Task) and (names := [name for name in TASKS if task_class(name) is type(env)]):
            return cls(names[0], env, "task")
        from_python = FROM_PYTHON + getattr(env, "__name__", type(env).__name__).strip("<>")
        if isinstance(env, Env) or suite_of(env):
            return cls(from_python, env, "built")
        given: Any = env.__name__ if isinstance(env, types.ModuleType) else env
        given = os.fspath(given) if isinstance(given, os.PathLike) else given
        if not isinstance(given, str) and not callable(given):
            raise InputError(
                f"Expected a name, or a function that builds the environment, but got a {type(env).__name__}. Several "
                "are played at once, so pass `make` or `lambda: make(...)`, and not the result of calling it."
            )
        return cls(lasting_name(given) or from_python, given, "factory")

    @property
    def label(self) -> str:
        return short_name(self.name)

    @property
    def is_known_to_be_jax(self) -> bool:
        """Without building it. Any other factory may still turn out to give a JAX environment."""
        if isinstance(self.given, str):
            return self.kind == "task" or self.given.startswith(("jaxmarl:", "jumanji:", "pgx:"))
        return isinstance(self.given, Env) or (isinstance(self.given, type) and issubclass(self.given, Env))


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
    return EnvReference.of(env).label == short_name(name)


def short_name(name: str) -> str:
    return re.split(r"[/\\]", name.removeprefix(FROM_PYTHON))[-1]


def suite_of(env: object) -> Callable[[Any, SuiteRequest], SuiteEnv] | None:
    """The adapter for a JAX environment of another package's, if `env` is one that has been built."""
    if isinstance(env, type | types.ModuleType):
        return None
    return JaxMarlEnv if is_jaxmarl(env) else JumanjiEnv if is_jumanji(env) else PgxEnv if is_pgx(env) else None


def _is_task_name(name: str) -> bool:
    """A bare word is a task, or a misspelt one, unless it is a module that can be found."""
    if re.search(r"[:./\\]", name):
        return False
    return normalised_name(name) in TASKS or not (
        Path(f"{name}.py").exists() or (name.isidentifier() and (is_findable(name) or home_of(name, folder_of(name))))
    )
