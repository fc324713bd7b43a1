"""Files that are either whole or absent, and trees of arrays stored in them."""

import contextlib
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from covey.core.errors import InputError, RunError
from covey.parts.arrays import is_key

FORMAT = 1
Arrays: TypeAlias = dict[str, NDArray[Any]]


class Damaged(InputError):
    """A stored file cannot be read back as it was written."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once it is safely on the disk."""
    partial = path.with_name(f".{path.stem}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise cannot_write(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def cannot_write(path: Path, error: Exception) -> RunError:
    return RunError(f"Cannot write {path}: {error}. Make room or mend the path; what was saved before is intact.")


def require_format(number: object, path: Path) -> None:
    if not isinstance(number, int) or number > FORMAT:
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
    try:
        with safetensors.safe_open(path, "numpy") as file:
            entry = (file.metadata() or {})["covey"]
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, KeyError, TypeError) as error:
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


def to_arrays(tree: Any, prefix: str) -> Arrays:
    """A tree's leaves, named by their paths."""
    return {
        name: np.asarray(jax.random.key_data(x) if is_key(x) else x) for name, x in named_leaves(tree, prefix).items()
    }


def from_arrays(template: Any, arrays: Mapping[str, NDArray[Any]], prefix: str) -> Any:
    """Fill a tree of shapes with stored arrays. Raises `InputError`, naming the first that does not fit."""
    wanted, leaves = named_leaves(template, prefix), []
    for name in arrays.keys() - wanted.keys():
        if name.startswith(f"{prefix}/"):
            raise InputError(f"{name} is stored, but not wanted")
    for name, like in wanted.items():
        if name not in arrays:
            raise InputError(f"{name} is wanted, but not stored")
        leaf = jax.device_put(arrays[name])
        leaf = jax.random.wrap_key_data(leaf, dtype=like.dtype) if is_key(like) else leaf
        if (leaf.shape, leaf.dtype) != (like.shape, like.dtype):
            raise InputError(
                f"{name} is stored as {leaf.dtype}{list(leaf.shape)}, but wanted as {like.dtype}{list(like.shape)}"
            )
        leaves.append(leaf)
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def named_leaves(tree: Any, prefix: str) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {f"{prefix}/{jax.tree_util.keystr(path, simple=True, separator='/')}": leaf for path, leaf in leaves}
