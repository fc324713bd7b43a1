"""Importing the user's code by a name such as `file.py:Class` or `package.module:Class`."""

import contextlib
import importlib
import sys
import traceback
import warnings
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from covey.errors import USER_CODE_ERRORS, InputError, refuse_escapes, unknown
from covey.user_code.names import GIVEN_IN_PYTHON, attribute_of, folder_of, split_file
from covey.user_code.origins import FROM_PYTHON
from covey.user_code.projects import IMPORTED_BY_PATH, import_by_path, prepare_module
from covey.user_code.shipped_files import local_copy

_PACKAGE = str(Path(__file__).parents[1])


def load_code(name: str | type) -> Any:
    """The class or function that a name stands for. Its file or module is imported if need be."""
    if not isinstance(name, str):
        return name
    if (target := getattr(name, "target", None)) is not None:
        return target
    if name.startswith(FROM_PYTHON):
        if (target := find_imported(name)) is None:
            raise InputError(
                f"{name.removeprefix(FROM_PYTHON)} was defined in a script or a notebook, so it cannot be imported. "
                "Define it again and use Covey from Python, or keep it in a file of its own and name it as "
                "file.py:Class."
            )
        return target
    file, attribute = split_file(name)[0], attribute_of(name)
    if file:
        module = _imported_normally(file) or import_file(file)
    else:
        module = import_module(name.partition(":")[0], folder_of(name))
    classes = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    if not attribute:
        raise InputError(f"Name the class too, as in {name.removesuffix(':')}:{next(reversed(classes), 'Class')}.")
    try:
        return attrgetter(attribute)(module)
    except AttributeError:
        raise unknown(f"class in {file or module.__name__}", attribute, classes) from None


def find_imported(name: str) -> Any:
    """`load_code` with no import. It gives None unless the program has imported or defined that code already."""
    if name.startswith(FROM_PYTHON):
        return GIVEN_IN_PYTHON.get(str(name)) or getattr(sys.modules["__main__"], name.removeprefix(FROM_PYTHON), None)
    file = split_file(name)[0]
    module = next(reversed(modules_of(file)), None) if file else sys.modules.get(name.partition(":")[0])
    with contextlib.suppress(AttributeError):
        return module and attrgetter(attribute_of(name))(module)


def import_module(name: str, folder: str = "") -> ModuleType:
    """A module of the user's is looked for in `folder` first, and is imported afresh if it has been edited."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            prepare_module(name, folder)
            return importlib.import_module(name)
    except USER_CODE_ERRORS as error:
        is_missing = isinstance(error, ModuleNotFoundError) and name.startswith(error.name or "?")
        package, _, last = name.rpartition(".")
        if is_missing and isinstance(alias := getattr(sys.modules.get(package), last, None), ModuleType):
            return alias  # a package may offer a module that lies deeper under a short name
        is_missing = is_missing and name.partition(".")[0] not in sys.modules
        advice = " Is it installed?" if is_missing else ""
        raise InputError(f"Cannot import {name}: {explain(error)}{advice}") from error


def import_file(path: Path) -> ModuleType:
    """The file is imported afresh if it has been edited, or a module of the user's that it imports has been."""
    path = local_copy(path)
    if not path.is_file():
        refuse_escapes("The file", str(path))
        raise missing_file(path)
    try:
        return import_by_path(path.resolve())
    except USER_CODE_ERRORS as error:
        raise InputError(f"Cannot import {path.resolve()}: {explain(error)}") from error


def missing_file(path: Path) -> InputError:
    return InputError(
        f"There is no file {path}. Check the path. If a stored run names it, put it back, or copy it into the run "
        "folder and add --trust; an environment's new place can also be given with --env."
    )


def explain(error: BaseException) -> str:
    """An error in the user's code in one line, with the place where it was raised."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    theirs = [
        frame for frame in frames if not frame.filename.startswith(_PACKAGE) and "importlib" not in frame.filename
    ]
    # A line of the user's own says more than one in a library that it called.
    own = [frame for frame in theirs if "site-packages" not in frame.filename]
    place = own[-1] if own else frames[-1] if frames and frames[-1] in theirs else None
    return f"{type(error).__name__}: {error}" + (f" ({place.filename}, line {place.lineno})." if place else ".")


def modules_of(file: Path) -> list[ModuleType]:
    path = str(local_copy(file).resolve())
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    return [module for module in modules if vars(module).get("__file__") == path]


def _imported_normally(file: Path) -> ModuleType | None:
    """If the program imported a file itself, its classes are used, and not a second copy of them."""
    return next((module for module in modules_of(file) if IMPORTED_BY_PATH not in vars(module)), None)
