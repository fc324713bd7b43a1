"""Traced programs in the user's cache folder. A run never fails, or changes, for want of one."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from covey.core.errors import InputError
from covey.storage.files import CannotWrite, load_arrays, save_arrays

_MOST_ENTRIES = 256


def traces_folder() -> Path:
    return platformdirs.user_cache_path("covey") / "traced"


class TraceFile:
    def __init__(self, key: str) -> None:
        self._path = traces_folder() / f"{key}.safetensors"

    def read(self) -> tuple[bytes, Mapping[str, Any]] | None:
        try:
            arrays, about = load_arrays(self._path)
        except InputError:  # absent or damaged
            return None
        return arrays["program"].tobytes(), about

    def write(self, program: bytes, names: Mapping[str, Any]) -> None:
        with contextlib.suppress(CannotWrite, OSError):
            save_arrays(self._path, {"program": np.frombuffer(program, np.uint8)}, names)
            entries = sorted(self._path.parent.glob(f"{'[0-9a-f]' * 64}.safetensors"), key=lambda p: p.stat().st_mtime)
            for old in entries[:-_MOST_ENTRIES]:
                old.unlink()
