"""Where a run's code came from: a name that says so, and that finds the code again if any name can."""

from pathlib import Path
from types import ModuleType
from typing import Any

from covey.user_code.callers_modules import keeping_imports
from covey.user_code.projects import ADDED_FOLDERS, IMPORTED_BY_PATH, root_of
from covey.user_code.shipped_files import unshipped
from covey.user_code.source_files import own_file

BUILT_IN, UNKNOWN = "covey", "unknown"  # origins of an algorithm, beside the names that `origin_of` gives
FROM_PYTHON = "python:"  # marks a name that cannot bring the code back


def is_built_in(thing: Any) -> bool:
    """Whether a class or a function is one of Covey's own."""
    return str(getattr(thing, "__module__", "")).startswith("covey.")


def importable_name(thing: Any) -> str | None:
    """A name that finds the same class or function from another folder or process, if there is one."""
    module, name = keeping_imports.module_defining(thing), getattr(thing, "__qualname__", "")
    if module is None or module.__name__ == "__main__" or getattr(module, name, None) is not thing:
        return None
    file = own_file(module)
    if file is None or (module.__package__ and IMPORTED_BY_PATH not in vars(module)):
        return f"{module.__name__}:{name}"
    return f"{unshipped(file)}:{name}"


def import_folder(module: ModuleType) -> str:
    """The folder in which a module of the user's was found by its name, unless Python would find it from anywhere."""
    if not own_file(module) or IMPORTED_BY_PATH in vars(module):
        return ""
    root, here = root_of(module), Path.cwd().resolve()
    return str(unshipped(root)) if root in (here, here / "src") or str(root) in ADDED_FOLDERS else ""


def origin_of(thing: Any) -> str:
    if is_built_in(thing):
        return BUILT_IN
    return importable_name(thing) or FROM_PYTHON + getattr(thing, "__name__", type(thing).__name__).strip("<>")
