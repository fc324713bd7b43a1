"""Where a run's code came from: a name that says so, and a digest that shows whether the code has changed."""

import ast
import hashlib
import inspect
import os
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

BUILT_IN, UNKNOWN = "covey", "unknown"  # origins of an algorithm, beside the names that `origin_of` gives
FROM_PYTHON = "python:"  # marks a name that cannot bring the code back
IMPORTED_BY_PATH = "__covey_imported_by_path__"  # an attribute of a module that Covey made from a file
# On a cluster's node, this variable has the folder under which the job's files lie, with their original paths.
SHIPPED_ROOT = "_COVEY_SHIPPED_ROOT"
FOLDERS_OF_RUNS: set[str] = set()  # those that are on the path because a run names them
# These names meant Covey's own classes in the first release, and always will. A name that Covey has taken since then
# may have been a user's first.
FIRST_BUILT_IN_NAMES = (
    *("ippo", "mappo", "iac", "snac", "seac", "iddpg", "maddpg", "matd3"),
    *("iql", "vdn", "qmix", "cw-qmix", "ow-qmix", "rial", "dial", "mfq", "mfac"),
    *("chaser", "evader", "rusher", "random"),
)


def is_built_in(thing: Any) -> bool:
    """Whether a class or a function is one of Covey's own."""
    return str(getattr(thing, "__module__", "")).startswith("covey.")


def importable_name(thing: Any) -> str | None:
    """A name that finds the same class or function from another folder or process, if there is one."""
    module, name = sys.modules.get(getattr(thing, "__module__", "")), getattr(thing, "__qualname__", "")
    if module is None or module.__name__ == "__main__" or getattr(module, name, None) is not thing:
        return None
    file = _own_file(module)
    if file is None or (module.__package__ and IMPORTED_BY_PATH not in vars(module)):
        return f"{module.__name__}:{name}"
    return f"{_unshipped(file)}:{name}"


def import_folder(module: ModuleType) -> str:
    """The working folder, if that is where a module of the user's was found by its name, and otherwise nothing."""
    file = _own_file(module)
    if file is None or IMPORTED_BY_PATH in vars(module):
        return ""
    root = file.resolve().parents[module.__name__.count(".") + (file.name == "__init__.py")]
    return str(_unshipped(root)) if root == Path.cwd().resolve() or str(root) in FOLDERS_OF_RUNS else ""


def _unshipped(path: Path) -> Path:
    """On a cluster's node, where the original of a copy lies."""
    if SHIPPED_ROOT in os.environ and path.is_relative_to(root := Path(os.environ[SHIPPED_ROOT]).resolve()):
        return path.anchor / path.relative_to(root)
    return path


def origin_of(thing: Any) -> str:
    if is_built_in(thing):
        return BUILT_IN
    return importable_name(thing) or FROM_PYTHON + getattr(thing, "__name__", type(thing).__name__).strip("<>")


def code_digest(thing: Any) -> str | None:
    """A digest of the user's code behind a module, a class or a function, which ignores comments and layout.

    It covers the whole file, and the files around it that it imports. For a definition in the main script or in a
    notebook, it covers that definition alone. A lambda, an installed package and Covey itself have none.
    """
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(getattr(thing, "__module__", ""))
    if module is not None and module.__name__ != "__main__":
        file = _own_file(module)
        return file_digest(file, module.__package__ or "") if file else None
    if getattr(thing, "__name__", "<lambda>") == "<lambda>":
        return None
    try:
        return _digest([_parse(textwrap.dedent(inspect.getsource(thing)))])
    except (OSError, TypeError, SyntaxError):  # the source is not at hand, as for a class that was sent to a process
        return None


def file_digest(file: Path, package: str = "") -> str | None:
    """`code_digest` for a file, which is not imported. None if it cannot be read."""
    try:
        return _digest(_with_local_imports(file, package))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def _digest(trees: list[ast.Module]) -> str:
    return hashlib.sha256("\n".join(map(ast.unparse, trees)).encode()).hexdigest()[:12]


def _own_file(module: ModuleType) -> Path | None:
    """The source of a module that is the user's to edit."""
    file = Path(getattr(module, "__file__", None) or "")
    installed = {"site-packages", "dist-packages"} & set(file.parts) or module.__name__.startswith("covey.")
    is_standard = module.__name__.partition(".")[0] in sys.stdlib_module_names
    return file if file.suffix == ".py" and not installed and not is_standard else None


def _with_local_imports(file: Path, package: str) -> list[ast.Module]:
    root = file.parents[len(package.split(".")) if package else 0]
    trees, pending = dict[Path, ast.Module](), [file]
    while pending:
        if (path := pending.pop(0)) not in trees:
            trees[path] = _parse(path.read_bytes())
            pending += _imported_files(trees[path], path, root)
    return list(trees.values())


def _parse(source: str | bytes) -> ast.Module:
    """The file's syntax tree, without the part that runs only when it is a script."""
    tree = ast.parse(source)
    tree.body = [
        node
        for node in tree.body
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'")
    ]
    return tree


def _imported_files(tree: ast.Module, path: Path, root: Path) -> Iterator[Path]:
    """The files under `root` that the import statements in the file at `path` could name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            start, names = root, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            start = path.parents[node.level - 1] if node.level else root
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        else:
            continue
        for name in names:
            folder = start
            for part in name.split("."):
                folder /= part
                yield from filter(Path.is_file, (folder / "__init__.py", folder.with_name(f"{part}.py")))
