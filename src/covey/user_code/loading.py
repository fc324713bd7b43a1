"""Importing the user's code by a name such as `file.py:Class` or `package.module:Class`."""

import functools
import importlib
import os
import re
import sys
import traceback
import warnings
import weakref
from collections.abc import Collection
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from covey.errors import USER_CODE_ERRORS, InputError, refuse_escapes, unknown
from covey.user_code.origins import FROM_PYTHON, SHIPPED_ROOT, importable_name
from covey.user_code.projects import IMPORTED_BY_PATH, import_by_path, prepare_module

_PACKAGE = str(Path(__file__).parents[1])
_given_in_python: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


class CodeName(str):
    """The value of a setting that may name a class. If the class itself is at hand, that is its `target`."""

    target: Any = None

    @classmethod
    def of(cls, target: Any, name: str | None = None) -> Self:
        self = cls(name or importable_name(target) or FROM_PYTHON + target.__name__)
        self.target = target
        if self.startswith(FROM_PYTHON):
            _given_in_python[str(self)] = target
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process imports the class by its name, where that is possible."""
        if self.startswith(FROM_PYTHON) and self.target is not None:
            return CodeName.of, (self.target, str(self))
        return CodeName, (str(self),)


class NameInFolder(str):
    """A name such as `package.module:factory`, whose module is to be looked for in `folder` first."""

    folder = ""

    @classmethod
    def of(cls, name: str, folder: str) -> Self:
        self = cls(name)
        self.folder = folder
        return self


def folder_of(name: str) -> str:
    return name.folder if isinstance(name, NameInFolder) else ""


def names_code(text: object) -> bool:
    """Whether `text` has the form of a name of the user's code."""
    return isinstance(text, str) and bool(re.fullmatch(r"(.+\.py(:[\w.]*)?|[^\W\d][\w.]*:[^\W\d][\w.]*)", text))


def require_name_or_code(what: str, value: str | type, built_in: Collection[str]) -> None:
    if value not in built_in and not names_code(value):
        raise unknown(what, str(value), built_in, "For one of your own, give file.py:Class.")


def split_file(name: str) -> tuple[Path | None, str]:
    """The file and the attribute in `file.py:attribute`. The file is None for any other kind of name."""
    path, _, attribute = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    return (Path(path).expanduser(), attribute) if path.endswith(".py") else (None, "")


def absolute_name(name: str) -> str:
    """A name that finds the same code from any folder."""
    if name.startswith("vmas:") and name.endswith(".py"):  # a scenario's file
        return f"vmas:{absolute_name(name.removeprefix('vmas:'))}"
    file, attribute = split_file(name)
    return name if file is None else f"{file.resolve()}:{attribute}".removesuffix(":")


def beside(folder: Path, name: Any) -> Any:
    """A name from a config file, with its file taken from the config's own `folder` if it lies there."""
    file = split_file(name)[0] if isinstance(name, str) else None
    return str(folder / name) if file and (folder / file).exists() else name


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
    file, attribute = split_file(name)
    if file is None:
        module_name, _, attribute = name.partition(":")
        module = import_module(module_name, folder_of(name))
    else:
        module = _imported_normally(file) or import_file(file)
    classes = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    if not attribute:
        raise InputError(f"Name the class too, as in {name.removesuffix(':')}:{next(reversed(classes), 'Class')}.")
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise unknown(f"class in {file or module.__name__}", attribute, classes) from None


def find_imported(name: str) -> Any:
    """`load_code` with no import. It gives None unless the program has imported or defined that code already."""
    if name.startswith(FROM_PYTHON):
        return _given_in_python.get(str(name)) or getattr(sys.modules["__main__"], name.removeprefix(FROM_PYTHON), None)
    file, attribute = split_file(name)
    if file is None:
        module_name, _, attribute = name.partition(":")
        found: Any = sys.modules.get(module_name)
    else:
        found = next(reversed(modules_of(file)), None)
    for part in attribute.split("."):
        found = getattr(found, part, None)
    return found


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


def shipped_path(path: Path, root: Path) -> Path:
    """Where another machine's file lies on this one."""
    return root / path.relative_to(path.anchor)


def local_copy(path: Path) -> Path:
    """On a cluster's node, the copy of a file that was sent with the job."""
    if SHIPPED_ROOT in os.environ and (copy := shipped_path(path, Path(os.environ[SHIPPED_ROOT]))).exists():
        return copy
    return path


def modules_of(file: Path) -> list[ModuleType]:
    path = str(local_copy(file).resolve())
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    return [module for module in modules if vars(module).get("__file__") == path]


def _imported_normally(file: Path) -> ModuleType | None:
    """If the program imported a file itself, its classes are used, and not a second copy of them."""
    return next((module for module in modules_of(file) if IMPORTED_BY_PATH not in vars(module)), None)
