"""Looking at an environment that may be wrapped, and whose package Covey does not import."""

from collections.abc import Callable, Mapping
from typing import Any


def attribute(env: Any, name: str) -> Any:
    """That of the environment or of the one inside its wrappers, or None."""
    value = getattr(env, name, None)
    return getattr(getattr(env, "unwrapped", None), name, None) if value is None else value


def has_methods(env: Any, *names: str) -> bool:
    return all(callable(getattr(env, name, None)) for name in names)


def is_a(thing: Any, *names: str) -> bool:
    """Whether an object or a class derives from a class with one of these names. Projects often keep a copy of it."""
    return any(base.__name__ in names for base in (thing if isinstance(thing, type) else type(thing)).__mro__)


def map_arrays(change: Callable[[Any], Any], value: Any) -> Any:
    """`jax.tree.map` for nested dicts and tuples, which keeps the order of keys and does not need JAX."""
    if isinstance(value, Mapping):
        return {key: map_arrays(change, item) for key, item in value.items()}
    return tuple(map_arrays(change, item) for item in value) if isinstance(value, tuple) else change(value)
