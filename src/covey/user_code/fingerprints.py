"""Digests of the user's code and of the Python values that it uses, by which two versions are told apart."""

import ast
import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.metadata
import inspect
import itertools
import sys
import textwrap
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from covey.privacy.redaction import SECRET, without_secrets
from covey.privacy.secret_forms import is_secret, is_secret_name
from covey.user_code.callers_modules import keeping_imports
from covey.user_code.origins import importable_name, is_built_in
from covey.user_code.projects import IMPORTED_BY_PATH, folders_for, own_modules, search_path
from covey.user_code.source_files import (
    UNREADABLE,
    holds_installed_packages,
    imports_in,
    own_file,
    parse,
    path_of,
    source_as_run,
    with_imported_files,
    without_layout,
)

UNKNOWN_DIGEST = "unknown-"  # starts a digest that equals no other, of code that cannot be identified
# These libraries serve any program. An environment or a method that merely imports one is not provided by it.
_GENERAL_LIBRARIES = (
    *("covey", "jax", "jaxlib", "jaxtyping", "equinox", "optax", "chex", "numpy", "scipy", "pandas", "gymnasium"),
    *("gym", "matplotlib", "PIL", "pygame", "rich", "tqdm", "pytest", "typing_extensions", "psutil", "wandb"),
    *("pettingzoo.utils", "pettingzoo.ParallelEnv", "pettingzoo.AECEnv"),
)
_FUNCTION_WRAPPERS = ("staticmethod", "classmethod", "_lru_cache_wrapper", "PjitFunction")
_SCALARS = (bool, int, float, complex, str, bytes, type(None))


def digest(*parts: object) -> str:
    return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()[:12]


def code_digest(thing: Any) -> str | None:
    """A digest of the user's code behind a module, a class or a function, which ignores comments and layout.

    It covers the whole file as it was imported, and the files of its package that it imports. For a definition in the
    main script or in a notebook, it covers that definition alone. An installed package and Covey itself have none.
    """
    if (module := module_of(thing)) is not None:
        file = own_file(module)
        return file_digest(file.resolve(), module.__package__ or "", _sources_as_run(module)) if file else None
    if getattr(thing, "__name__", "<lambda>") == "<lambda>":
        return None
    try:
        return digest(without_layout(textwrap.dedent(inspect.getsource(thing))))
    except (*UNREADABLE, TypeError):  # the source is not at hand, as for a class that was sent to a process
        return None


def file_digest(file: Path, package: str = "", known: Mapping[Path, bytes] | None = None) -> str | None:
    """`code_digest` for a file, which is not imported. `known` takes the place of what is on disk."""
    root, sources = file.parents[len(package.split(".")) if package else 0], known or {}
    try:
        files = with_imported_files([file], [root], lambda path: sources.get(path) or path.read_bytes(), True)
        return digest(*(without_layout(source) for source in files.values()))
    except UNREADABLE:
        return None


class Fingerprint:
    """All that decides what some Python values do: their contents, their code, and whatever that code refers to.

    Code that can be imported counts by its files, or by its package's version. Other code, such as a lambda, counts by
    its instructions and by the values that it closes over. No secret enters the digest.
    """

    def __init__(self, *values: Any) -> None:
        self._imported: set[str] = set()
        self._numbers: dict[int, tuple[int, Any]] = {}  # each value is kept, or another could take its id
        try:
            self.digest = digest(self._describe(values))
        except Exception:  # an open file, a lock or a connection has no value that could be compared
            self.digest = UNKNOWN_DIGEST + uuid.uuid4().hex[:12]

    @property
    def packages(self) -> set[str]:
        """The top-level names of the packages that the values' code belongs to or imports."""
        general = tuple(f"{name}." for name in _GENERAL_LIBRARIES)
        names = {name.partition(".")[0] for name in self._imported if not f"{name}.".startswith(general)}
        return names - sys.stdlib_module_names - {"__main__", ""}

    def _describe(self, value: Any) -> Any:
        if type(value) in _SCALARS or value is ...:
            return hashlib.sha256(value).hexdigest() if type(value) is bytes else without_secrets(value)
        if type(value) in (tuple, list):
            return [type(value).__name__, *map(self._describe, without_secrets(value))]
        if type(value) in (set, frozenset):
            return sorted(repr(self._describe(item)) for item in sorted(value, key=repr))
        if id(value) in self._numbers:
            return "as before", self._numbers[id(value)][0]
        self._numbers[id(value)] = len(self._numbers), value
        if type(value) is dict:
            return [(self._describe(k), self._describe(_unless_secret(k, v))) for k, v in value.items()]
        if isinstance(value, ModuleType):
            return self._describe_module(value)
        if isinstance(value, CodeType):
            self._imported |= {step.argval for step in dis.get_instructions(value) if step.opname == "IMPORT_NAME"}
            return value.co_code.hex(), value.co_names, self._describe(value.co_consts)
        if isinstance(value, FunctionType | type):
            return self._describe_code(value)
        if isinstance(value, property):
            return self._describe((value.fget, value.fset))
        if isinstance(value, functools.cached_property):
            return self._describe(value.func)
        if type(value).__name__ in _FUNCTION_WRAPPERS:
            return self._describe(value.__wrapped__)
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(2)  # the parts that pickle would store
        if isinstance(reduced, str):
            return reduced
        return [self._describe(list(part) if isinstance(part, Iterator) else part) for part in reduced]

    def _describe_code(self, thing: FunctionType | type) -> Any:
        module = module_of(thing)
        is_local = "<" in thing.__qualname__ or (isinstance(thing, FunctionType) and thing.__closure__)
        if module and (importable_name(thing) or not (own_file(module) or is_local)):
            return thing.__qualname__, None if is_built_in(thing) else self._describe(module)
        if isinstance(thing, type):
            members = {name: member for name, member in vars(thing).items() if _is_written(name, member)}
            return self._describe((thing.__bases__, members))
        code = thing.__code__
        cells = (cell.cell_contents for cell in thing.__closure__ or ())
        defaults = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(thing.__defaults__ or ()), strict=False)
        used = _values_used(code, thing.__globals__, dict(zip(code.co_freevars, cells, strict=True)))
        return self._describe((code, dict(defaults), thing.__kwdefaults__, used))

    def _describe_module(self, module: ModuleType) -> Any:
        self._imported.add("" if IMPORTED_BY_PATH in vars(module) else module.__name__)
        if not own_file(module) or module.__name__ == "__main__":
            return module.__name__.partition(".")[0]
        sources, loaded = _sources_as_run(module), _loaded(module)
        self._imported |= {found.name for text in sources.values() for found in imports_in(text) if not found.level}
        changes = [_changes_in_memory(loaded[file], text) for file, text in sources.items() if file in loaded]
        return [without_layout(text) for text in sources.values()], self._describe(list(filter(None, changes)))


def package_versions(names: Iterable[str]) -> str:
    """Such as "mpe2 1.2.0, sumo-rl 1.4.5", for those of these top-level packages that have a version."""
    return ", ".join(sorted({version for name in names for version in _versions(name)}))


def _versions(name: str) -> list[str]:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return [f"{name} {importlib.metadata.version(name)}"]
    if own_file(module := sys.modules.get(name)):
        return []
    if providers := _providers(tuple(entry for entry in sys.path if holds_installed_packages(Path(entry)))).get(name):
        return [f"{provider} {importlib.metadata.version(provider)}" for provider in providers]
    return [f"{name} {version}"] if (version := getattr(module, "__version__", None)) is not None else []


@functools.cache
def _providers(folders: tuple[str, ...]) -> Mapping[str, list[str]]:
    """The distributions behind each top-level package, while these folders hold them. Finding them reads every one."""
    return importlib.metadata.packages_distributions()


def module_of(thing: Any) -> ModuleType | None:
    """The imported module in which code was defined. The main script is none, nor is a later module of that name."""
    if isinstance(thing, ModuleType):
        return None if thing.__name__ == "__main__" else thing
    module = keeping_imports.module_defining(thing)
    if module is None or module.__name__ == "__main__":
        return None
    name = getattr(thing, "__qualname__", "")
    return None if own_file(module) and vars(module).get(name, thing) is not thing else module


def _unless_secret(name: object, value: Any) -> Any:
    """An object under a secret's name may hold one, whatever its attributes are called."""
    return SECRET if is_secret(name, value) or (is_secret_name(name) and type(value) not in _SCALARS) else value


def _loaded(module: ModuleType) -> dict[Path, ModuleType]:
    return {path_of(each): each for each in [*own_modules().values(), module]}


def _sources_as_run(module: ModuleType) -> dict[Path, bytes]:
    """The source of a module of the user's, and of all the user's files that it imports, as Python has them."""
    file, loaded = path_of(module), _loaded(module)
    known: Mapping[Path, bytes] = vars(module).get(IMPORTED_BY_PATH, {})

    def read(path: Path) -> bytes:
        return known[path] if path in known else source_as_run(loaded[path]) if path in loaded else path.read_bytes()

    try:
        return with_imported_files([file], search_path(folders_for(file)), read)
    except OSError:  # a file has been removed since
        return {}


def _changes_in_memory(module: ModuleType, source: bytes) -> dict[str, Any]:
    """The constants and functions of a module that are not as its source says.

    The program may have set a constant, or the file may have been edited after its import and before Covey read it.
    """
    constants, written = _as_written(source, str(module.__file__))
    live = [(name, value, vars(module).get(name, value)) for name, value in constants]
    changes = {name: now for name, value, now in live if type(now) in _SCALARS and now != value}
    for scope in [module, *(value for value in vars(module).values() if isinstance(value, type))]:
        for function in (member for member in vars(scope).values() if isinstance(member, FunctionType)):
            if function.__code__.co_filename == module.__file__ and function.__code__ not in written:
                changes[function.__qualname__] = function.__code__
    return changes


@functools.lru_cache(maxsize=256)
def _as_written(source: bytes, file: str) -> tuple[list[tuple[str, Any]], set[CodeType]]:
    """The constants that a source sets, apart from those that its functions change, and the code of its functions."""
    tree, constants = parse(source), []
    variables = {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}
    for node in tree.body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant):
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            constants += [] if name in variables else [(name, node.value.value)]
    return constants, set(_codes_in(compile(source, file, "exec", dont_inherit=True)))


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _values_used(code: CodeType, global_values: Mapping[str, Any], closure: Mapping[str, Any]) -> dict[str, Any]:
    """What a function reads from outside. Where it reads `args.size`, the rest of `args` is left out."""
    used = {}
    for inner in _codes_in(code):
        for step, following in itertools.pairwise(dis.get_instructions(inner)):
            is_global = step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
            scope = global_values if is_global else closure if step.opname.endswith("DEREF") else {}
            if not scope or step.argval not in scope or (is_global and step.argval.startswith("__")):
                continue
            name, value = step.argval, scope[step.argval]
            fields = {} if isinstance(value, ModuleType | type) else getattr(value, "__dict__", {})
            if following.opname == "LOAD_ATTR" and following.argval in fields:
                name, value = f"{name}.{following.argval}", fields[following.argval]
            used[name] = value
    return used


def _is_written(name: str, member: Any) -> bool:
    """Whether a class's member comes from its author, and not from Python, `abc` or `dataclasses`."""
    if name.startswith("__"):
        return isinstance(member, FunctionType) and inspect.unwrap(member).__code__.co_filename != "<string>"
    return not (name.startswith("_abc_") or inspect.ismemberdescriptor(member))
