"""What a job needs on a machine with another disk. Files keep their paths there, under a temporary root."""

import dataclasses
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from covey.config.environments.names import EnvReference, import_folder_of
from covey.config.teams import by_side, by_team, is_saved
from covey.core.algorithm import Algorithm
from covey.errors import InputError, show_bytes
from covey.storage.folder import find_policy
from covey.studies.executors.jobs import Job
from covey.studies.grids import flattened
from covey.user_code.names import file_of, names_code
from covey.user_code.projects import folders_for
from covey.user_code.shipped_files import SHIPPED_ROOT, shipped_path
from covey.user_code.source_files import with_imported_files

_LARGEST_BUNDLE = 2**30


class FileBundle(NamedTuple):
    files: dict[Path, bytes]
    cwd: Path
    roots: list[Path]  # from which the user's own modules are imported

    @classmethod
    def for_job(cls, job: Job, extra: Sequence[str]) -> Self:
        """The files that the job names and their neighbours, the user's imported modules, saved players, `extra`."""
        roots, files = [Path.cwd(), Path(sys.path[0]).resolve()], set[Path]()
        for file in _named_files(job):
            roots[:0] = folders_for(file)
            files |= {*with_imported_files([file], folders_for(file)), *file.parent.glob("*.py")}
        roots += [Path(folder) for folder in [import_folder_of(EnvReference.of(job.env).name)] if folder]
        files |= set(_own_modules(roots))
        for folder, policy in map(find_policy, _saved(job)):  # its config has the paths of its code
            files |= set(filter(Path.exists, (policy, folder.config_path)))
        for path in (Path(name).expanduser() for name in extra):
            if not path.exists():
                raise InputError(f"--ship names {path}, which does not exist. Check the path.")
            files |= {each for each in [path, *path.rglob("*")] if each.is_file()}
        if (size := sum(path.stat().st_size for path in files)) > _LARGEST_BUNDLE:
            raise InputError(f"{show_bytes(size)} is too much to ship with each run. Put the data on the nodes.")
        return cls({Path(os.path.abspath(path)): path.read_bytes() for path in files}, Path.cwd(), roots)  # noqa: PTH100

    def unpack(self, root: Path) -> tuple[Path, dict[str, str]]:
        """Gives the working folder and the variables of a process that is to find the files."""
        for path, data in self.files.items():
            shipped_path(path, root).parent.mkdir(parents=True, exist_ok=True)
            shipped_path(path, root).write_bytes(data)
        (cwd := shipped_path(self.cwd, root)).mkdir(parents=True, exist_ok=True)
        paths = [*(str(shipped_path(path, root)) for path in self.roots), os.environ.get("PYTHONPATH", "")]
        return cwd, {SHIPPED_ROOT: str(root), "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def portable(job: Job) -> Job:
    """With the environment by its lasting name, and saved runs by paths that hold from the shipped working folder."""
    relative = {reference: os.path.join(".", os.path.relpath(find_policy(reference)[1])) for reference in _saved(job)}  # noqa: PTH118
    sides, config = by_side(job.algo), dict(job.config)
    if config.get("init"):
        config["init"] = relative[config["init"]]
    algo = sides and {side: relative.get(str(player), player) for side, player in sides.items()}
    env = EnvReference.of(job.env).name if isinstance(job.env, str | os.PathLike) else job.env
    return dataclasses.replace(job, algo=algo or job.algo, env=env, config=config)


def _named_files(job: Job) -> list[Path]:
    """Those of the environment, of the algorithms, and of any setting such as an encoder or a network."""
    players = list(by_team(job.algo).values())
    typed = [value for player in players if isinstance(player, Algorithm) for value in player.given().values()]
    settings = flattened({"encoder": job.config.get("encoder"), "algo": job.config.get("algo", {})}).values()
    names = [EnvReference.of(job.env).name, *filter(names_code, [*players, *typed, *settings])]
    return [file.resolve() for name in names if (file := file_of(str(name)))]


def _saved(job: Job) -> list[str]:
    players = [*(by_side(job.algo) or {}).values()]
    saved = [str(player) for player in players if is_saved(player) and isinstance(player, str | os.PathLike)]
    return [*saved, *filter(None, [job.config.get("init")])]


def _own_modules(roots: Sequence[Path]) -> Iterator[Path]:
    """Every source file of each module or package that has been imported straight from one of `roots`."""
    for name in {name.partition(".")[0] for name in list(sys.modules)} - {"covey"}:
        for root in roots:
            if root.name != "site-packages" and name.isidentifier():
                yield from (path for path in (root / f"{name}.py", *(root / name).rglob("*.py")) if path.is_file())
