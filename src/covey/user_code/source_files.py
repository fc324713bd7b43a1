"""Reading the user's source files without running them: what they import, and their text as it was imported."""

import ast
import functools
import itertools
import os
import re
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

UNREADABLE = (OSError, SyntaxError, ValueError, RecursionError)
_first_seen: weakref.WeakKeyDictionary[ModuleType, tuple[object, bytes]] = weakref.WeakKeyDictionary()


class Import(NamedTuple):
    name: str  # with what is imported from the module, since that may be a module too
    level: int = 0  # the number of leading dots
    is_optional: bool = False  # it stands in a `try`
    is_statement: bool = True  # and not a text such as an entry point


class SourceLoader(SourceFileLoader):
    """Keeps the source that it runs. It uses no cached bytecode, which misses an edit made within the same second."""

    source = b""

    def get_code(self, fullname: str) -> CodeType:
        self.source = self.get_data(self.path)
        return compile(self.source, self.path, "exec", dont_inherit=True)


def own_file(module: object) -> Path | None:
    """The source of a module that is the user's to edit."""
    if not issubclass(type(module), ModuleType):  # a cffi library only claims to be a module
        return None
    attributes = object.__getattribute__(module, "__dict__")  # which leaves a lazy module as it is
    return _own_source(str(attributes.get("__file__")), str(attributes.get("__name__")))


@functools.cache
def _own_source(file: str, name: str) -> Path | None:
    package = name.partition(".")[0]
    is_own = not (re.search(r"[/\\](site|dist)-packages[/\\]", file) or package in sys.stdlib_module_names)
    return Path(file) if file.endswith(".py") and is_own and package != "covey" else None


def path_of(module: ModuleType) -> Path:
    return Path(str(module.__file__)).resolve()


def holds(file: Path, source: bytes) -> bool:
    return file.is_file() and file.read_bytes() == source


def is_edited(module: ModuleType) -> bool:
    return not holds(path_of(module), source_as_run(module))


def holds_installed_packages(folder: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(folder.parts)) or any(folder.glob("*.dist-info"))


def source_as_run(module: ModuleType) -> bytes:
    """Of a module that the program imported itself, this is the source as it was when Covey first saw the module."""
    spec = module.__spec__  # a reload makes a new one
    if spec and isinstance(spec.loader, SourceLoader):
        return spec.loader.source
    if module not in _first_seen or _first_seen[module][0] is not spec:
        _first_seen[module] = spec, path_of(module).read_bytes()
    return _first_seen[module][1]


@functools.lru_cache(maxsize=256)
def parse(source: str | bytes) -> ast.Module:
    """The file's syntax tree, without the part that runs only when it is a script."""
    tree = ast.parse(source)
    tree.body = [node for node in tree.body if not _is_main_guard(node)]
    return tree


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


@functools.lru_cache(maxsize=256)
def without_layout(source: str | bytes) -> str:
    """The source in a form that its comments and its formatting do not change."""
    return ast.unparse(parse(source))


@functools.cache
def imports_in(source: bytes) -> tuple[Import, ...]:
    """Nothing if the source is not valid, which running it will report."""
    try:
        nodes = list(ast.walk(parse(source)))
    except UNREADABLE:
        return ()
    optional = {id(inner) for node in nodes if isinstance(node, ast.Try) for inner in ast.walk(node)}
    found: list[Import] = []
    for node in nodes:
        if isinstance(node, ast.Import):
            found += [Import(alias.name, 0, id(node) in optional) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            found += [Import(name, node.level, id(node) in optional) for name in names]
        elif isinstance(node, ast.Call):
            found += [Import(name, 0, True, False) for name in _modules_named_in(node)]
    return tuple(found)


def _modules_named_in(call: ast.Call) -> Iterator[str]:
    """As in `import_module("rules")`, `register(id, entry_point="shop.sim:Market")` or `make("shop:Shop-v0")`."""
    function = getattr(call.func, "attr", getattr(call.func, "id", ""))
    if function in ("import_module", "__import__", "register", "make"):
        for argument in [*call.args, *(keyword.value for keyword in call.keywords)]:
            text = argument.value if isinstance(argument, ast.Constant) else None
            if isinstance(text, str) and ("import" in function or ":" in text):
                yield from re.findall(r"^\w[\w.]*(?=:|$)", text)


def files_named(folder: Path, name: str) -> list[Path]:
    """The files under `folder` that importing a dotted name could run."""
    stems = itertools.accumulate(name.split("."), lambda package, part: f"{package}/{part}")
    files = (f"{folder}/{stem}{ending}" for stem in stems for ending in ("/__init__.py", ".py"))
    return list(map(Path, filter(os.path.isfile, files)))


def with_imported_files(
    files: Sequence[Path],
    folders: Sequence[Path],
    read: Callable[[Path], bytes] = Path.read_bytes,
    statements_only: bool = False,
) -> dict[Path, bytes]:
    """The source of each file, and of each one under `folders` that they import, directly or not."""
    sources, pending = dict[Path, bytes](), list(files)
    while pending:
        if (path := pending.pop(0)) in sources:
            continue
        sources[path] = read(path)
        for name, level, _, is_statement in imports_in(sources[path]):
            if (is_statement or not statements_only) and (level or name.partition(".")[0] != "covey"):
                starts = path.parents[level - 1 : level] if level else folders
                pending += next(filter(None, (files_named(start, name) for start in starts)), [])
    return sources
