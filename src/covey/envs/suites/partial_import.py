"""Importing one module of a package whose `__init__` files import all the others, which can take seconds."""

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any


def import_alone(name: str) -> ModuleType:
    """Import a module, and put off the `__init__` files above it until something asks for a name that they define."""
    parts = name.split(".")
    for depth in range(1, len(parts)):
        if (package := ".".join(parts[:depth])) not in sys.modules:
            _put_off(package)
    return importlib.import_module(name)


def _put_off(name: str) -> None:
    if (spec := importlib.util.find_spec(name)) is None or (loader := spec.loader) is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    parent, _, last = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], last, package)

    def finish(attribute: str) -> Any:
        if attribute.isidentifier() and importlib.util.find_spec(f"{name}.{attribute}"):
            return importlib.import_module(f"{name}.{attribute}")
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = finish
