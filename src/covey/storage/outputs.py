"""Files that Covey writes among the user's own, such as a report's tables or a replay.

A hidden file in each folder holds the checksums of what Covey wrote there. Any other file, and any that has been
edited since, is the user's. It is replaced only if `--out` names it.
"""

import contextlib
import json
import os
import shlex
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from covey.core.conversion import as_path
from covey.errors import InputError, log
from covey.storage.files import write_file

_CHECKSUMS = ".covey-files.json"


@contextlib.contextmanager
def output_file(out: str | os.PathLike[str] | None, default: str) -> Iterator[Path]:
    """The file for the block to write: the one that `--out` names, or else `default`, unless that is the user's."""
    path = as_path("out", default if out is None else out)
    if os.path.isdir(path):  # noqa: PTH112 (unlike `Path.is_dir`, it never raises)
        raise InputError(f"{path} is a folder. Name a file with --out.")
    if out is None and _is_users(path):
        raise InputError(
            f"{path} is there already, and {_why_it_is_users(path)}. Choose another file with --out or, "
            f"to replace this one, give --out {shlex.quote(str(path))}."
        )
    output_folder(path.parent)
    yield path
    if path.name == default:
        _record(path)


def output_folder(out: str | os.PathLike[str]) -> Path:
    """The folder that `--out` names, which need not exist yet. A file in its way is refused before any work is done."""
    path = as_path("out", out)
    nearest = next(folder for folder in (path, *path.absolute().parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, and the results need a folder there. Change --out.")
    return path


def write_output(path: Path, content: str | bytes) -> Path:
    """Write a file that `--out` does not name, and give its path. If NAME.EXT is the user's, it is NAME.new.EXT."""
    data = content.encode() if isinstance(content, str) else content
    free = path if _checksum(path) == zlib.crc32(data) else free_path(path)
    write_file(free, data)
    _record(free)
    if free != path:
        log.warning(f"{path} is kept, because {_why_it_is_users(path)}. See {free.name}.")
    return free


def free_path(path: Path) -> Path:
    """The first of NAME.EXT, NAME.new.EXT, NAME.new.new.EXT... that is not the user's."""
    return free_path(path.with_stem(f"{path.stem}.new")) if _is_users(path) else path


def remove_stale_outputs(folder: Path, patterns: Collection[str], current: Collection[Path]) -> None:
    """Remove Covey's own files that match one of the patterns, except for those that it has just written."""
    for path in {path for pattern in patterns for path in folder.glob(pattern)} - set(current):
        if not _is_users(path):
            with contextlib.suppress(OSError):
                path.unlink()


def adopt_output(path: Path, is_unedited: Callable[[bytes], bool]) -> None:
    """Count as Covey's own a file from a release that kept no checksum of it, if its contents show it to be that."""
    if path.name not in _recorded(path.parent) and _checksum(path) is not None and is_unedited(path.read_bytes()):
        _record(path)


def _why_it_is_users(path: Path) -> str:
    is_recorded = path.name in _recorded(path.parent)
    return "it has changed since Covey wrote it" if is_recorded else "Covey has no record of writing it"


def _record(path: Path) -> None:
    """Note that Covey has just written this file, so that it may be replaced for as long as it is not edited."""
    write_file(path.with_name(_CHECKSUMS), json.dumps(_recorded(path.parent) | {path.name: _checksum(path)}))


def _is_users(path: Path) -> bool:
    if not os.path.lexists(path):
        return False
    checksum = _checksum(path)
    return checksum is None or checksum != _recorded(path.parent).get(path.name)


def _checksum(path: Path) -> int | None:
    """None for what Covey cannot have written: a link, a folder, or a file that it cannot read."""
    try:
        return zlib.crc32(path.read_bytes()) if path.is_file() and not path.is_symlink() else None
    except OSError:
        return None


def _recorded(folder: Path) -> dict[str, int]:
    try:
        return dict(json.loads((folder / _CHECKSUMS).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        return {}
