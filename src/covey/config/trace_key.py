"""A key that covers everything on which a run's traced program depends."""

import dataclasses
import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax

from covey.config.plan import Plan
from covey.core.origins import BUILT_IN, is_built_in
from covey.core.user_code import names_code
from covey.envs.compiled import CompiledEnv
from covey.registry import TASKS

_PACKAGE = Path(__file__).parents[1]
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
    for name in sorted(name for name in sys.modules if name.startswith(_TRACED_PACKAGES)):
        digest.update(" ".join(_described(sys.modules[name], name)).encode())
    return digest.hexdigest()


def _described(thing: Any, module: str) -> Iterator[str]:
    """A module's code and constants, as text. What it imports is given by name."""
    if isinstance(thing, ModuleType | type) and getattr(thing, "__module__", thing.__name__) == module:
        for name, value in vars(thing).items():
            if not name.startswith("_abc") and (not name.startswith("__") or isinstance(value, FunctionType)):
                yield name
                yield from _described(value, module) if value is not thing else ()
    elif isinstance(thing, FunctionType) and (thing.__module__ == module or not is_built_in(thing)):
        yield from _described(thing.__code__, module)
        captured = (*(thing.__defaults__ or ()), *(cell.cell_contents for cell in thing.__closure__ or ()))
        yield from (repr(value) for value in captured if isinstance(value, int | float | str))
        yield from _described(getattr(thing, "__wrapped__", None), module)
    elif isinstance(thing, CodeType):
        yield from (thing.co_code.hex(), *thing.co_names)
        yield from (text for constant in thing.co_consts for text in _described(constant, module))
    elif isinstance(thing, staticmethod | classmethod | property):
        yield from _described(thing.fget if isinstance(thing, property) else thing.__func__, module)
    elif isinstance(thing, tuple | list | dict):
        items = thing.items() if isinstance(thing, dict) else thing
        yield from (text for item in items for text in _described(item, module))
    elif isinstance(thing, int | float | str | None):
        yield repr(thing)
    else:
        yield str(getattr(thing, "__qualname__", type(thing).__qualname__))
