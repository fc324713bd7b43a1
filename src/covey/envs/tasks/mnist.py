"""Reading labelled pictures of digits, from MNIST's IDX files or from an npz."""

import gzip
import math
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError

_NPZ_KEYS = (
    ("x_train", "y_train"),
    ("train_images", "train_labels"),
    ("images", "labels"),
    ("images", "target"),
    ("data", "target"),
    ("x", "y"),
    ("arr_0", "arr_1"),
)
_IDX_BYTES = b"\0\0\x08"


def read_digits(images: Path, labels: Path | None) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Pictures as [picture, height, width] with the brightest pixel at 255, and their digits."""
    if images.is_dir():
        found = sorted(path for path in images.glob("**/train-images*") if path.is_file())
        images = found[0] if found else images / "train-images-idx3-ubyte"
    try:
        if zipfile.is_zipfile(images):
            pictures, digits = _read_npz(images)
        else:
            pictures, digits = _read_idx(images), _read_idx(labels or _labels_beside(images))
        return _as_pictures(pictures), _as_digits(digits, len(pictures))
    except (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read digits from {images}: {error}. Give --env.images an npz of pictures and labels, or an IDX "
            "file such as train-images-idx3-ubyte.gz. Leave it out to play on the labels alone."
        ) from error


def _read_npz(path: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    with np.load(path, allow_pickle=False) as file:
        names = {name.lower(): name for name in file.files}
        for pictures, digits in _NPZ_KEYS:
            if pictures in names and digits in names:
                return file[names[pictures]], file[names[digits]]
        raise ValueError(f"it has {', '.join(file.files)}, and not x_train and y_train, or images and labels")


def _read_idx(path: Path) -> NDArray[np.uint8]:
    data = path.read_bytes()
    data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    if len(data) < 4 or not data.startswith(_IDX_BYTES):
        raise ValueError(f"{path.name} is neither an npz nor an IDX file of bytes")
    shape, values = np.frombuffer(data, ">u4", data[3], 4).tolist(), data[4 + 4 * data[3] :]
    if len(values) != math.prod(shape):
        raise ValueError(f"{path.name} should hold {math.prod(shape):,} values, and has {len(values):,}")
    return np.frombuffer(values, np.uint8).reshape(shape)


def _labels_beside(images: Path) -> Path:
    path = images.with_name(re.sub("idx3", "idx1", images.name.replace("images", "labels")))
    if path == images or not path.exists():
        raise ValueError("its labels were not found beside it, so name them with --env.labels")
    return path


def _as_pictures(array: NDArray[Any]) -> NDArray[np.uint8]:
    if array.ndim == 2 and (side := math.isqrt(array.shape[1])) ** 2 == array.shape[1]:
        array = array.reshape(-1, side, side)
    if array.ndim == 4 and 1 in (array.shape[1], array.shape[3]):
        array = array.squeeze(3 if array.shape[3] == 1 else 1)
    if array.ndim != 3 or not array.size or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"expected grey pictures of finite numbers, but got {array.dtype} of shape {array.shape}")
    low, high = float(array.min()), float(array.max())
    scaled: NDArray[np.uint8] = np.rint((array.astype(np.float32) - low) * (255 / (high - low or 1))).astype(np.uint8)
    return scaled


def _as_digits(array: NDArray[Any], count: int) -> NDArray[np.int32]:
    digits = (array.argmax(1) if array.shape == (count, 10) else array.ravel()).astype(float)
    if len(digits) != count or not np.isin(digits, range(10)).all():
        raise ValueError(
            f"expected {count:,} labels from 0 to 9, but got {len(digits):,} such as {digits[:5].tolist()}"
        )
    return digits.astype(np.int32)
