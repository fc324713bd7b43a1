"""Helpers that shorten the time that Covey takes to start."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Importing and tracing make many objects that last, and looking them over takes a fifth of the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def lazy_names(package: str, names_by_module: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """A module-level `__getattr__` that imports on first use, so that `--help` and workers never load JAX."""
    homes = {name: module for module, names in names_by_module.items() for name in names}

    @without_garbage_collection()
    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return find
