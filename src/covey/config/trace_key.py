"""A key that covers everything on which a run's traced program depends."""

import dataclasses
import functools
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

from covey.config.plan import Plan
from covey.core.origins import BUILT_IN
from covey.core.user_code import names_code
from covey.envs.compiled import CompiledEnv
from covey.registry import TASKS

_PACKAGE = Path(__file__).parents[1]
_LIBRARY_FOLDERS = (str(_PACKAGE), sysconfig.get_path("stdlib"), str(Path(jax.__file__).parents[1]))
_WRAPPERS: list[tuple[Any, str]] = [
    (staticmethod | classmethod, "__func__"),
    (property, "fget"),
    (functools.cached_property | functools.partial, "func"),
    (functools.partial, "args"),
    (functools.partial, "keywords"),
    (jax.custom_jvp | jax.custom_vjp, "fun"),
]
_LIBRARIES = ("jax", "jaxlib", "equinox", "optax", "numpy", "scipy")
_TRACED_PACKAGES = tuple(f"covey.{name}." for name in ("core", "nn", "rl", "algorithms", "envs", "training"))
_NOT_IN_THE_PROGRAM = ("seed", "steps", "keep_at", "init", "tensorboard", "wandb")


def trace_key(plan: Plan) -> str | None:
    """None unless the task and all who play it are Covey's own, since no other code or data can be vouched for."""
    algorithms, env = [algorithm for _, algorithm in plan.assignment.members], plan.source.env
    is_own = (
        isinstance(env, CompiledEnv)
        and plan.source.name in TASKS
        and not plan.source.options.get("images")  # a file of pictures becomes a constant of the program
        and list(plan.origins.values()) == [BUILT_IN] * (len(algorithms) - bool(plan.assignment.side_swap))
        and not any(each.encoder or any(map(names_code, each.values().values())) for each in algorithms)
    )
    if not is_own or not jax.config.values["jax_enable_compilation_cache"]:
        return None
    config = {key: value for key, value in plan.config().items() if key not in _NOT_IN_THE_PROGRAM}
    fields = [[getattr(each, field.name) for field in dataclasses.fields(each)] for each in algorithms]
    versions = [getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES]
    jax_settings = sorted(jax.config.values.items())
    digest = hashlib.sha256(repr((config, fields, plan.assignment.env, versions, jax_settings)).encode())
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    # The code in memory counts too, since the files may have changed after they were imported, or it may be patched.
    try:
        for name in sorted(name for name in sys.modules if name.startswith(_TRACED_PACKAGES)):
            digest.update(" ".join(_described(sys.modules[name], name)).encode())
    except _Patched:
        return None
    return digest.hexdigest()


class _Patched(Exception):
    """A user's code has been put into Covey. What it depends on cannot be known."""


def _described(thing: Any, module: str) -> Iterator[str]:
    """A module's code and constants, as text. What it imports is given by name."""
    if isinstance(thing, int | float | str | None):
        yield repr(thing)
    elif isinstance(thing, CodeType):
        yield from (thing.co_code.hex(), *thing.co_names)
        yield from _described(thing.co_consts, module)
    elif isinstance(thing, tuple | list | dict):
        for item in thing.items() if isinstance(thing, dict) else thing:
            yield from _described(item, module)
    elif isinstance(thing, np.ndarray):
        yield from (str(thing.shape), thing.tobytes().hex())
    elif _is_the_users(thing):
        raise _Patched
    elif isinstance(thing, ModuleType | type) and getattr(thing, "__module__", thing.__name__) == module:
        for name, value in vars(thing).items():
            if value is not thing and (isinstance(value, FunctionType) or not name.startswith(("__", "_abc"))):
                yield name
                yield from _described(value, module)
    elif isinstance(thing, FunctionType) and thing.__module__ == module:
        defaults = [value for value in thing.__defaults__ or () if isinstance(value, int | float | str)]
        yield from _described((thing.__code__, defaults, getattr(thing, "__wrapped__", None)), module)
    elif wrapped := [getattr(thing, name) for kind, name in _WRAPPERS if isinstance(thing, kind)]:
        yield from _described(wrapped, module)
    else:
        yield str(getattr(thing, "__qualname__", type(thing).__qualname__))


def _is_the_users(thing: Any) -> bool:
    if isinstance(thing, FunctionType) and not thing.__code__.co_filename.startswith("<"):
        return not thing.__code__.co_filename.startswith(_LIBRARY_FOLDERS)
    home = thing if isinstance(thing, FunctionType | type) else type(thing)
    return home.__module__ in ("__main__", "unittest.mock") or _is_users_module(home.__module__)


@functools.cache
def _is_users_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return file is not None and not file.startswith(_LIBRARY_FOLDERS)
