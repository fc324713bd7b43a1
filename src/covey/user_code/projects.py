"""Importing from the user's own folders, so that each file gets its own project's modules, as they are on disk now.

Python keeps one module of each name for the life of a process. Before Covey imports from a project, it therefore
forgets the user's modules that have been edited, and those whose names this project has too.
`callers_modules.py` gives the program its own back afterwards.
"""

import hashlib
import importlib.util
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from importlib import machinery
from itertools import starmap
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from covey.user_code.source_files import (
    SourceLoader,
    files_named,
    holds,
    holds_installed_packages,
    imports_in,
    is_edited,
    own_file,
    path_of,
    source_as_run,
    with_imported_files,
)

IMPORTED_BY_PATH = "__covey_sources__"  # of a module that Covey made from a file: its own and its helpers' sources
ADDED_FOLDERS: set[str] = set()  # those that Covey put on `sys.path`
_MOST_LEVELS_UP = 5


class _Finder(machinery.FileFinder):
    """Finds the modules in one of the user's folders, except for the names in `hidden`."""

    def __init__(self, folder: str, hidden: Iterable[str] = ()) -> None:
        super().__init__(
            folder,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (SourceLoader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )
        self.hidden: set[str] = {*hidden, *getattr(sys.path_importer_cache.get(folder), "hidden", ())}

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        spec = None if fullname in self.hidden else super().find_spec(fullname, target)
        for folder in (spec and spec.submodule_search_locations) or ():
            sys.path_importer_cache[folder] = _Finder(folder)
        return spec


class Layout(NamedTuple):
    """Where a file's imports are to be found."""

    folders: list[Path]  # in the order in which they are searched
    hidden: Mapping[Path, Collection[str]]  # files in a folder that would hide the package which is meant


def import_by_path(path: Path) -> ModuleType:
    """A module made from the file. It is made again if the file or one that it imports has been edited."""
    packages = package_folders(path)
    layout = _layout_of(path, packages)
    sources = with_imported_files([path], search_path(layout.folders))
    _enter(layout, sources)
    name = f"{_package_name(packages)}{path.stem}_{_hash(bytes(path), *sources.values())}"
    if name in sys.modules and all(starmap(holds, vars(sys.modules[name])[IMPORTED_BY_PATH].items())):
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path, loader=SourceLoader(name, str(path)))
    assert spec is not None and spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    setattr(module, IMPORTED_BY_PATH, sources)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    sources |= {file: source_as_run(helper) for file, helper in _loaded_from(layout.folders).items()}
    return module


def prepare_module(name: str, folder: str = "") -> None:
    """Make a module of the user's ready to be imported by its name."""
    if home := home_of(name, folder):
        _enter(Layout([home], {}), with_imported_files(files_named(home, name), search_path([home])))


def home_of(name: str, folder: str = "") -> Path | None:
    """The user's folder from which a module would be imported. An installed or a missing module has none.

    `folder` comes first, then Python's own search, then the working folder and its `src`.
    """
    package = name.partition(".")[0]
    if folder and files_named(Path(folder), name):
        return Path(folder).resolve()
    if package == "covey" or package in sys.stdlib_module_names:
        return None
    # A namespace package has no file, so only the module itself can tell where it came from.
    if loaded := next((sys.modules[x] for x in (package, name) if getattr(sys.modules.get(x), "__file__", None)), None):
        if not own_file(loaded) or _is_for_installed_packages(root_of(loaded)):
            return None
        # One that Covey found in a folder which it added may be another project's.
        if not (_is_loaded_by_covey(loaded) and str(root_of(loaded)) in ADDED_FOLDERS):
            return root_of(loaded)
    spec = found_by_python(package)
    if spec and spec.origin:
        places = [Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]] if spec.has_location else []
    else:
        places = [Path(portion).parent for portion in (spec and spec.submodule_search_locations) or ()]
        places += [Path.cwd(), Path.cwd() / "src", *(Path(entry) for entry in sys.path if entry in ADDED_FOLDERS)]
    home = next((place for place in places if files_named(place, name)), None)
    return None if home is None or _is_for_installed_packages(home) else home.resolve()


def is_findable(package: str) -> bool:
    """Whether Python could import a top-level package without Covey's help."""
    return package in sys.modules or found_by_python(package) is not None


def root_of(module: ModuleType) -> Path:
    """The folder from which a module, or the package that it lies in, is imported."""
    package = module.__package__ or ""
    return path_of(module).parents[len(package.split(".")) if package else 0]


def search_path(folders: Sequence[Path]) -> list[Path]:
    """`folders`, and after them the user's own folders that are on Python's path."""
    entries = [Path(entry).resolve() for entry in sys.path if entry not in ADDED_FOLDERS]
    standard = Path(importlib.__file__).resolve().parents[1]
    own = [entry for entry in entries if not (entry.is_relative_to(standard) or holds_installed_packages(entry))]
    return list(dict.fromkeys([*folders, *own]))


def own_modules() -> dict[str, ModuleType]:
    """The user's modules that were imported by their names."""
    return {
        name: module
        for name, module in list(sys.modules.items())
        if own_file(module) and IMPORTED_BY_PATH not in vars(module) and name not in ("__main__", "__mp_main__")
    }


def package_folders(path: Path) -> list[Path]:
    """The packages that a file lies in, from the outermost. They have an `__init__.py`, or its imports imply them."""
    dots = re.findall(rb"^\s*from\s+(\.+)", path.read_bytes(), re.MULTILINE)
    implied, folders = max(map(len, dots), default=0), list[Path]()
    for folder in path.parents[:-1]:
        if len(folders) >= implied and ("." in folder.name or not (folder / "__init__.py").exists()):
            break
        folders.insert(0, folder)
    return folders


def folders_for(path: Path) -> list[Path]:
    """The folders from which a file imports its project's other modules."""
    return _layout_of(path, package_folders(path)).folders


def _layout_of(path: Path, packages: Sequence[Path]) -> Layout:
    """The file's own folder, as when it is run, and whichever folders above it its imports call for."""
    folders = [*(outermost.parent for outermost in packages[:1]), path.parent]
    hidden = {folder.name for folder in packages}
    above = [place for folder in path.parents[:_MOST_LEVELS_UP] for place in (folder, folder / "src")]
    while True:
        known, sources = len(folders), with_imported_files([path], folders)
        wanted = [found for source in sources.values() for found in imports_in(source) if not found.level]
        for name, _, is_optional, _ in wanted:
            top, _, rest = name.partition(".")
            around = [folder for folder in path.parents if folder.name == top]
            if package := next((f for f in around if (f / "__init__.py").exists() or files_named(f, rest)), None):
                hidden.add(top)
                folders[:0] = [] if package.parent in folders else [package.parent]
            elif not is_optional and not any(files_named(folder, name) for folder in folders):
                root = next((folder for folder in above if files_named(folder, name)), None)
                folders += [root] if root and not getattr(found_by_python(top), "origin", None) else []
        if len(folders) == known:
            break
    # No file means itself by an import, and a standard module is hidden only from a project that imports its namesake.
    hidden |= {path.stem} & {found.name.partition(".")[0] for found in imports_in(sources[path]) if not found.level}
    standard = sys.stdlib_module_names - ({found.name.partition(".")[0] for found in wanted} - {path.stem})
    return Layout(folders, dict.fromkeys(folders, standard) | {path.parent: standard | hidden})


def _enter(layout: Layout, sources: Mapping[Path, bytes]) -> None:
    """Put a project first on the path, and forget the modules that would stand in for its own."""
    folders = [folder for folder in layout.folders if not _is_for_installed_packages(folder)]
    for folder in reversed(folders):
        entry = str(folder)
        if entry not in sys.path and not ("" in sys.path and folder == Path.cwd()):
            ADDED_FOLDERS.add(entry)
        sys.path[:] = [entry, *(other for other in sys.path if other != entry)]
        sys.path_importer_cache[entry] = _Finder(entry, layout.hidden.get(folder, sys.stdlib_module_names))
    modules = own_modules()
    files = {name: path_of(module) for name, module in modules.items()}
    helpers = {*sources, *_loaded_from(folders)}
    used = {name: module for name, module in modules.items() if files[name] in helpers}
    edited = {root_of(module) for name, module in used.items() if is_edited(module)}
    stale = {name for name, module in used.items() if edited and root_of(module) in {*edited, *folders}}
    displaced = {name for name, file in files.items() if _is_displaced(name, file, layout)}
    forget({name.partition(".")[0] for name in stale | displaced})


def forget(packages: Collection[str]) -> None:
    """Make Python import these top-level modules and packages anew."""
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        if IMPORTED_BY_PATH not in getattr(sys.modules[name], "__dict__", ()):
            del sys.modules[name]


def _is_displaced(name: str, file: Path, layout: Layout) -> bool:
    """Whether the project means another file by this module's name."""
    for folder in layout.folders:
        place = folder.joinpath(*name.split("."))
        found = next(filter(Path.is_file, (place / "__init__.py", place.parent / f"{place.name}.py")), None)
        if found and name in layout.hidden.get(folder, ()):
            return found == file
        if found:
            return found.resolve() != file
    return False


def _loaded_from(folders: Collection[Path]) -> dict[Path, ModuleType]:
    """The modules that were imported from these folders after Covey had entered them, by their files."""
    modules = filter(_is_loaded_by_covey, own_modules().values())
    return {path_of(module): module for module in modules if root_of(module) in folders}


def _is_loaded_by_covey(module: ModuleType) -> bool:
    return isinstance(getattr(module.__spec__, "loader", None), SourceLoader)


def _is_for_installed_packages(folder: Path) -> bool:
    on_path = {Path(entry).resolve() for entry in sys.path if entry not in ADDED_FOLDERS}
    return holds_installed_packages(folder) and folder.resolve() in on_path


def found_by_python(package: str) -> machinery.ModuleSpec | None:
    """What Python would find without the folders that Covey has added. Nothing is imported."""
    path = [entry for entry in sys.path if entry not in ADDED_FOLDERS]
    specs = (finder.find_spec(package, path if finder is machinery.PathFinder else None) for finder in sys.meta_path)
    return next(filter(None, specs), None)


def _package_name(packages: Sequence[Path]) -> str:
    """The start of a module's name. A folder that Python could not import under its own name is given another."""
    names = [folder.name for folder in packages]
    if names and ("." in names[0] or names[0] in sys.stdlib_module_names):
        names[0] = f"package_{_hash(bytes(packages[0]))}"
        spec = machinery.ModuleSpec(names[0], None, is_package=True)
        spec.submodule_search_locations = [str(packages[0])]
        sys.path_importer_cache[str(packages[0])] = _Finder(str(packages[0]))
        sys.modules.setdefault(names[0], importlib.util.module_from_spec(spec))
    return "".join(f"{name}." for name in names)


def _hash(*contents: bytes) -> str:
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:8]
