"""A project's modules stand in for the calling program's namesakes only while a call to Covey lasts."""

import contextlib
import sys
import threading
import weakref
from types import ModuleType
from typing import Any

from covey.user_code.projects import ADDED_FOLDERS, forget, found_by_python, own_modules, root_of
from covey.user_code.source_files import is_edited, own_file


class _KeepingImports(contextlib.ContextDecorator):
    """Imports belong to the whole process, so the first call to start notes them and the last to end puts them back."""

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0
        self._path: list[str] = []
        self._modules: dict[str, ModuleType] = {}
        self._imported_by_covey: weakref.WeakSet[ModuleType] = weakref.WeakSet()

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._path = [entry for entry in sys.path if entry not in ADDED_FOLDERS]
                self._modules = dict(sys.modules)
            self._calls += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._put_back()
                self._modules = {}

    def module_defining(self, thing: Any) -> ModuleType | None:
        """The module that a class or a function names as its own, even while a project's namesake has its place."""
        name = getattr(thing, "__module__", "")
        earlier = self._modules.get(name)
        is_single_file = earlier is not None and own_file(earlier) and not earlier.__package__
        if is_single_file and vars(earlier).get(getattr(thing, "__qualname__", "")) is thing:
            return earlier
        return sys.modules.get(name)

    def _put_back(self) -> None:
        """Projects stay at the end of the path, since an environment that outlives the call may still import."""
        sys.path.sort(key=lambda entry: self._path.index(entry) if entry in self._path else len(self._path))
        new = {name: module for name, module in own_modules().items() if self._modules.get(name) is not module}
        self._imported_by_covey.update(new.values())
        forget({name for name, module in new.items() if "." not in name and _hides_another(name, module)})
        lost = {n: m for n, m in self._modules.items() if sys.modules.get(n) is not m and own_file(m)}
        packages = {name.partition(".")[0] for name in lost}
        # An edited module is left out, unless the program imported it, and it is thus the program's to reload.
        packages -= {n.partition(".")[0] for n, m in lost.items() if m in self._imported_by_covey and is_edited(m)}
        forget(packages)
        sys.modules.update({n: m for n, m in self._modules.items() if n.partition(".")[0] in packages})


def _hides_another(name: str, module: ModuleType) -> bool:
    """Whether the program would get another file by this name, had Covey imported nothing."""
    spec = found_by_python(name) if str(root_of(module)) in ADDED_FOLDERS else None
    return bool(spec and spec.has_location and spec.origin != module.__file__)


keeping_imports = _KeepingImports()
