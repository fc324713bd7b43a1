"""What a job needs on a machine with another disk. Files keep their paths there, under a temporary root."""

import dataclasses
import importlib.metadata
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from covey.config.environments.names import EnvReference, import_folder_of
from covey.config.teams import by_side, by_team, is_saved
from covey.errors import InputError, show_bytes
from covey.storage.folder import find_policy
from covey.studies.design import Cell
from covey.studies.executors.job import Job
from covey.user_code.names import file_of, names_code
from covey.user_code.projects import folders_for
from covey.user_code.shipped_files import SHIPPED_ROOT, shipped_path
from covey.user_code.source_files import with_imported_files

_LARGEST_BUNDLE = 2**30

_RUN_SETTINGS = ("init", "baseline")  # which may name a saved run


class Bundle(NamedTuple):
    job: bytes
    version: str  # of Covey
    files: dict[Path, bytes]
    cwd: Path
    roots: list[Path]  # from which the user's own modules are imported

    @classmethod
    def for_job(cls, job: Job, extra: Sequence[str]) -> Self:
        """The files that the job names and their neighbours, the user's imported modules, saved players, `extra`."""
        cell, environment = job.cell, EnvReference.of(job.cell.env).name
        roots, files = [Path.cwd(), Path(sys.path[0]).resolve()], set[Path]()
        names = [environment, *filter(names_code, by_team(cell.algo).values()), *cell.code_settings.values()]
        for file in (named.resolve() for name in names if (named := file_of(str(name)))):
            roots[:0] = folders_for(file)
            files |= {*with_imported_files([file], folders_for(file)), *file.parent.glob("*.py")}
        roots += [Path(folder) for folder in [import_folder_of(environment)] if folder]
        files |= set(_own_modules(roots))
        for folder, policy in map(find_policy, _saved(cell)):  # its config has the paths of its code
            files |= set(filter(Path.exists, (policy, folder.config_path)))
        for path in (Path(name).expanduser() for name in extra):
            if not path.exists():
                raise InputError(f"--ship names {path}, which does not exist. Check the path.")
            files |= {each for each in [path, *path.rglob("*")] if each.is_file()}
        if (size := sum(path.stat().st_size for path in files)) > _LARGEST_BUNDLE:
            raise InputError(f"{show_bytes(size)} is too much to ship with each run. Put the data on the nodes.")
        contents = {Path(os.path.abspath(path)): path.read_bytes() for path in files}  # noqa: PTH100
        packed = dataclasses.replace(job, cell=_portable(cell)).packed()
        return cls(packed, importlib.metadata.version("covey"), contents, Path.cwd(), roots)

    def unpack(self, root: Path) -> tuple[Path, dict[str, str]]:
        """Gives the working folder and the variables of a process that is to find the files."""
        if (own := importlib.metadata.version("covey")) != self.version:
            raise InputError(f"A node has Covey {own}, and this machine {self.version}. Install one version on all.")
        for path, data in self.files.items():
            shipped_path(path, root).parent.mkdir(parents=True, exist_ok=True)
            shipped_path(path, root).write_bytes(data)
        (cwd := shipped_path(self.cwd, root)).mkdir(parents=True, exist_ok=True)
        paths = [*(str(shipped_path(path, root)) for path in self.roots), os.environ.get("PYTHONPATH", "")]
        return cwd, {SHIPPED_ROOT: str(root), "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def _portable(cell: Cell) -> Cell:
    """With the environment by its lasting name, and saved runs by paths that hold from the shipped working folder."""
    relative = {saved: os.path.join(".", os.path.relpath(find_policy(saved)[1])) for saved in _saved(cell)}  # noqa: PTH118
    algo = {side: relative.get(str(player), player) for side, player in (by_side(cell.algo) or {}).items()}
    env = EnvReference.of(cell.env).name if isinstance(cell.env, str | os.PathLike) else cell.env
    config = cell.config | {name: relative[run] for name in _RUN_SETTINGS if (run := cell.config.get(name)) in relative}
    return dataclasses.replace(cell, algo=algo or cell.algo, env=env, config=config)


def _saved(cell: Cell) -> list[str]:
    players = [*(by_side(cell.algo) or {}).values(), *filter(None, map(cell.config.get, _RUN_SETTINGS))]
    return [str(player) for player in players if is_saved(player) and isinstance(player, str | os.PathLike)]


def _own_modules(roots: Sequence[Path]) -> Iterator[Path]:
    """Every source file of each module or package that has been imported straight from one of `roots`."""
    for name in {name.partition(".")[0] for name in list(sys.modules)} - {"covey"}:
        for root in roots:
            if root.name != "site-packages" and name.isidentifier():
                yield from (path for path in (root / f"{name}.py", *(root / name).rglob("*.py")) if path.is_file())
