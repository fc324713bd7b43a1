"""Optuna's record of a search, kept readable through kills and full disks."""

import json
from pathlib import Path
from typing import Any

from covey.storage.files import write_file
from covey.studies.manifest import JOURNAL


class _FolderLock:
    """Takes the place of Optuna's lock, which Windows cannot make. The folder's own lock is held already."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def open_journal(optuna: Any, folder: Path) -> Any:
    """Optuna's storage for the search in `folder`, which the caller has locked."""
    path = folder / JOURNAL
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    # A line that was cut short never took effect, so the search goes on from the lines that are whole.
    if len(whole := list(filter(_is_whole, lines))) < len(lines):
        write_file(path, b"".join(whole))
    backend = optuna.storages.journal.JournalFileBackend(str(path), lock_obj=_FolderLock())
    return optuna.storages.JournalStorage(backend)


def _is_whole(line: bytes) -> bool:
    try:
        return line.endswith(b"\n") and isinstance(json.loads(line), dict)
    except ValueError:
        return False
