"""The forms in which code is named: `file.py:Class`, `package.module:factory`, or an id such as `gymnasium:ID`."""

import re
import weakref
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

from covey.errors import unknown
from covey.user_code.origins import FROM_PYTHON, importable_name, origin_of

USUAL_FACTORIES = ("parallel_env", "env", "make", "make_env", "raw_env")
SUITES = ("jaxmarl", "jumanji", "pgx", "openspiel", "vmas")
GIVEN_IN_PYTHON: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()  # classes that have no file


class CodeName(str):
    """The value of a setting that may name a class. If the class itself is at hand, that is its `target`."""

    target: Any = None

    @classmethod
    def of(cls, target: Any, name: str | None = None) -> Self:
        self = cls(name or importable_name(target) or origin_of(target))
        self.target = target
        if self.startswith(FROM_PYTHON):
            GIVEN_IN_PYTHON[str(self)] = target
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process imports the class by its name, where that is possible."""
        if self.startswith(FROM_PYTHON) and self.target is not None:
            return _with_target, (self.target, str(self))
        return CodeName, (str(self),)


def _with_target(target: Any, name: str) -> CodeName:
    """cloudpickle would copy a class method, with all the globals that it uses."""
    return CodeName.of(target, name)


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


def attribute_of(name: str) -> str:
    """What follows the file or the module in a name."""
    file, attribute = split_file(name)
    return attribute if file else name.partition(":")[2]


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


def is_registry_id(name: str) -> bool:
    """Whether it is an id in a package's registry, such as `gymnasium:ID`. But `pgx:make` names a function."""
    scheme, _, rest = name.partition(":")
    return scheme in ("pettingzoo", "gymnasium", *SUITES) and not (scheme in SUITES and rest in USUAL_FACTORIES)


def file_of(name: str) -> Path | None:
    """The Python file that a name points to, be it a factory's or a VMAS scenario's."""
    if is_registry_id(name):
        return split_file(name.removeprefix("vmas:"))[0] if re.fullmatch(r"vmas:.+\.py", name) else None
    return split_file(name)[0]


def module_name_of(name: str) -> str:
    """The module that a name imports. Of an id in a registry, that is the package which is named as registering it."""
    if file_of(name):
        return ""
    return name.partition(":")[2].rpartition(":")[0] if is_registry_id(name) else name.partition(":")[0]
