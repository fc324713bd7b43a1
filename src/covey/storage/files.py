"""Files that are either whole or absent, and named arrays stored in them."""

import contextlib
import json
import os
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from covey.errors import InputError, RunError

FORMAT = 3
Arrays: TypeAlias = dict[str, NDArray[Any]]

PARTIAL_PREFIX = ".covey-partial-"  # of the folder in which a file is written before it takes its place
_SECONDS_BETWEEN_RENAMES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


class Damaged(InputError):
    """A stored file was read, and does not hold what was written."""


class CannotWrite(RunError):
    """The disk or the path is at fault, so the same work can be tried again once that is fixed."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once it is safely on the disk."""
    partial = path.parent / f"{PARTIAL_PREFIX}{secrets.token_hex(4)}" / path.name
    try:
        partial.parent.mkdir(parents=True)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        _rename(partial, path)
    except (OSError, safetensors.SafetensorError) as error:
        raise cannot_write(path, error) from error
    finally:
        shutil.rmtree(partial.parent, ignore_errors=True)


def _rename(source: Path, target: Path) -> None:
    """Windows refuses to replace a file while a reader or a virus scanner has it open, so wait for those."""
    for seconds in _SECONDS_BETWEEN_RENAMES:
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(seconds)
    source.replace(target)


def write_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def cannot_write(path: Path, error: Exception) -> CannotWrite:
    cause = getattr(error, "strerror", None) or error
    return CannotWrite(
        f"Cannot write {path}: {cause}. Make room on the disk, or correct the path. What was saved before is intact."
    )


def cannot_read(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror or error}. Check the path, its permissions and the disk.")


def require_format(number: object, path: Path) -> None:
    if type(number) is not int or number < 1:
        raise InputError(f"{path} has format {number!r:.40}, which Covey never wrote. It is a number, up to {FORMAT}.")
    if number > FORMAT:
        raise InputError(f"{path} has format {number}, and this Covey reads up to {FORMAT}. Upgrade Covey.")


def save_arrays(path: Path, arrays: Mapping[str, NDArray[Any]], about: Mapping[str, Any]) -> None:
    """Write a safetensors file whose metadata holds `about` as JSON, and a checksum of both."""
    ordered = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps({"format": FORMAT, **about})
    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode  # the library would leave the file readable by its owner alone
        # One entry, because several would be written in a different order each time.
        safetensors.numpy.save_file(ordered, partial, {"covey": f"{_checksum(ordered, text):08x}{text}"})
        partial.chmod(mode)


def load_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """The arrays and the metadata, in the file's own format. A file that cannot be read is not called damaged."""
    try:
        # Python opens it first, because safetensors reports every failure to open a file as a missing file.
        with path.open("rb"), safetensors.safe_open(path, "numpy") as file:
            entry = (file.metadata() or {})["covey"]
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise cannot_read(path, error) from error
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise Damaged(f"{path} is damaged, or is not Covey's ({error}).") from error
    if entry[:8] != f"{_checksum(arrays, entry[8:]):08x}":
        raise Damaged(f"{path} is damaged: its checksum does not match.")
    about: dict[str, Any] = json.loads(entry[8:])
    require_format(about["format"], path)
    return arrays, about


def _checksum(arrays: Mapping[str, NDArray[Any]], text: str) -> int:
    checksum = zlib.crc32(text.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, zlib.crc32(name.encode(), checksum))
    return checksum
