"""Two games in which each of two agents must tell the other about a digit that only it sees, and their MNIST files."""

import gzip
import math
import re
import zipfile
import zlib
from abc import abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray
from numpy.typing import NDArray

from covey.core import Action, Observation, TimeStep, setting
from covey.core.specs import ActionSpec, EnvSpec, ImageSpec, LinkSpec, ObservationSpec, Role
from covey.envs.canvas import Canvas, Picture
from covey.envs.tasks.task import Task
from covey.errors import InputError

_DIGITS = 10
_TINTS = ((0.8, 0.15, 0.15), (0.1, 0.55, 0.2))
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


class DigitsState(NamedTuple):
    shown: Int[Array, " agent"]  # which picture each has or, with no pictures, which digit
    colours: Int[Array, " agent"]
    time: Int[Array, ""]
    answers: Int[Array, " agent"]


class DigitGame(Task):
    """Agents speak on every step but the last, and act only on the last."""

    length: ClassVar[int]
    colours: ClassVar[int]
    answers: ClassVar[int]

    images: str = setting("", "An MNIST file, IDX or npz, or its folder. With none, agents see digits as labels.")
    labels: str = setting("", "An IDX file's labels, if they are not beside it under the usual name.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.labels and not self.images:
            raise InputError("labels belong to a file of pictures. Name that with --env.images.")
        for name in ("images", "labels"):  # so that a run finds them from any folder
            if path := getattr(self, name):
                object.__setattr__(self, name, str(Path(path).expanduser().resolve()))

    @abstractmethod
    def reward(self, digits: Array, colours: Array, answers: Array) -> Array: ...

    @cached_property
    def spec(self) -> EnvSpec:
        seen = ObservationSpec(self.colours * _DIGITS)
        if self._data_set:
            _, height, width = self._data_set[0].shape
            seen = ObservationSpec(0, (ImageSpec((height, width, self.colours)),))
        role = Role("agent", ("agent_0", "agent_1"), seen, ActionSpec((self.answers,)))
        return EnvSpec((role,), masked=True, links=LinkSpec(can_send=True))

    def reset(self, key: PRNGKeyArray) -> tuple[DigitsState, TimeStep]:
        count = len(self._data_set[1]) if self._data_set else _DIGITS
        shown, colours = jnp.divmod(jax.random.randint(key, (2,), 0, count * self.colours), self.colours)
        state = DigitsState(shown, colours, jnp.zeros((), jnp.int32), jnp.zeros(2, jnp.int32))
        return state, self._timestep(state, jnp.zeros(()))

    def step(self, state: DigitsState, actions: Action, key: PRNGKeyArray) -> tuple[DigitsState, TimeStep]:
        state = state._replace(time=state.time + 1, answers=actions.discrete[:, 0])
        digits = jnp.asarray(self._data_set[1])[state.shown] if self._data_set else state.shown
        reward = self.reward(digits, state.colours, state.answers) * (state.time == self.length)
        return state, self._timestep(state, reward)

    def render(self, state: DigitsState) -> Picture:
        canvas = Canvas(-1, 1)
        for x, shown_index, colour, answer in zip((-0.5, 0.5), state.shown, state.colours, state.answers, strict=True):
            tint = _TINTS[colour] if self.colours > 1 else (0, 0, 0)
            canvas.square((x, 0.2), 0.42, (0.95, 0.95, 0.93))
            if self._data_set:
                canvas.stamp((x, 0.2), 0.4, self._data_set[0][shown_index], tint)
            else:
                canvas.label((x, 0.2), str(shown_index), 0.6, tint)
            if state.time == self.length:
                canvas.label((x, -0.4), f"answers {answer}", 0.12)
        canvas.caption([f"Step {state.time + 1} of {self.length}" if state.time < self.length else "The end"])
        return canvas.pixels()

    @cached_property
    def _data_set(self) -> tuple[NDArray[np.uint8], NDArray[np.int32]] | None:
        """The pictures and their digits."""
        return read_digits(Path(self.images), Path(self.labels) if self.labels else None) if self.images else None

    def _timestep(self, state: DigitsState, reward: Array) -> TimeStep:
        if self._data_set:
            channels = jax.nn.one_hot(state.colours, self.colours, dtype=jnp.uint8)
            pictures = jnp.asarray(self._data_set[0])[state.shown, ..., None] * channels[:, None, None]
            seen = Observation(jnp.zeros((2, 0)), (pictures,))
        else:
            seen = Observation(jax.nn.one_hot(state.colours * _DIGITS + state.shown, self.colours * _DIGITS))
        answering = state.time == self.length - 1
        mask = jnp.tile(answering | (jnp.arange(self.answers) == 0), (2, 1))
        return self.timestep([seen], mask=mask, reward=reward, terminal=state.time == self.length, can_send=~answering)


class ColourDigit(DigitGame):
    """Each agent has one bit to tell of a coloured digit: its parity is worth twice its colour."""

    length, colours, answers = 2, 2, 2

    def reward(self, digits: Array, colours: Array, answers: Array) -> Array:
        def sign(exponent: Array) -> Array:
            return 1 - 2 * (exponent % 2)

        return (2 * sign(answers + colours + digits[::-1]) + sign(answers + digits + colours[::-1])).sum()


class MultiStepDigits(DigitGame):
    """Each agent must spell out its digit in four messages of one bit."""

    length, colours, answers = 5, 1, _DIGITS

    def reward(self, digits: Array, colours: Array, answers: Array) -> Array:
        return (answers == digits[::-1]).mean()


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
