"""Names that are imported on first use, so that `--help` and worker processes never load JAX."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module


def lazy_names(package: str, names_by_module: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """A module-level `__getattr__` for `package`."""
    homes = {name: module for module, names in names_by_module.items() for name in names}

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return find
