"""Keys by which code that the user has named is known again in a folder that was renamed, copied or restored."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

CODE_SUFFIXES = r"\.(py[cdwz]?|ipynb|so|dll|dylib|exe|sh|bat|ps1|jar|lua|pkl|pickle|dill|joblib|pth?)\b"
_MOST_ENTRIES, _MOST_BYTES = 5000, 2**24  # of a project that is read whole


def keys_of(name: str, file: Path, folders: Sequence[Path]) -> tuple[str, str | None]:
    """The keys of the very file, and of any copy, for code in a file whose project imports from `folders`.

    The first stays the same when a folder above the file is renamed. No copy or download can have it.
    """
    own, contents = file.lstat(), _digest_of_project(file, folders)
    place = own.st_dev, own.st_ino, own.st_ctime_ns, [folder.stat().st_ino for folder in folders]
    return f"{name} in the file {place}", contents and f"{name} in the contents {contents}"


def _digest_of_project(file: Path, folders: Sequence[Path]) -> str | None:
    """It covers all code in the folders, since any file there could stand in for a module that a library imports."""
    digest, size = hashlib.sha256(), 0
    try:
        for count, path in enumerate(_entries(folders)):
            is_code = re.fullmatch(CODE_SUFFIXES, path.suffix.lower()) and path.is_file()
            size += path.stat().st_size if is_code else 0
            if count > _MOST_ENTRIES or size > _MOST_BYTES:
                return None
            if is_code:
                digest.update(os.fsencode(os.path.relpath(path, file)) + hashlib.sha256(path.read_bytes()).digest())
    except (OSError, RecursionError):
        return None
    return digest.hexdigest()


def _entries(folders: Sequence[Path]) -> Iterator[Path]:
    """Python imports nothing from a hidden folder, and Covey uses no cached bytecode."""
    for folder in folders:
        for path in sorted(folder.iterdir()):
            yield path
            if not path.name.startswith(".") and path.name != "__pycache__" and path.is_dir():
                yield from _entries([path])
