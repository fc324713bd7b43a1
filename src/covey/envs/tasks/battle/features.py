"""What a policy reads of a battle. It works on NumPy and JAX arrays alike, so training and deployment share it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.core.specs import ImageSpec, ObservationSpec
from covey.core.steps import Observation
from covey.envs.tasks.battle.layout import (
    ACTIONS,
    DX,
    DY,
    EXTRA_FEATURES,
    ID_BITS,
    IN_SIGHT,
    MIRRORED,
    OFFSETS,
    SIGHT,
    WINDOW,
)

WALL = 3.0
NEAR = 3  # how far the compact view shows single cells
NEAR_CELLS = (2 * NEAR + 1) ** 2
_SECTORS, _BEARINGS = 8, 9
_COUNT_BITS = 4  # enough for the 8 cells of a sector
_NONE_NEAR = 2**20

_IS_NEAR = abs(OFFSETS).max(1) <= NEAR
_FAR = OFFSETS[IN_SIGHT.ravel() & ~_IS_NEAR]
_ANGLES = (np.arctan2(_FAR[:, 1], _FAR[:, 0]) + np.pi / _SECTORS) % (2 * np.pi)
_COMPACT = np.concatenate([OFFSETS[_IS_NEAR], _FAR[np.lexsort((abs(_FAR).sum(1), _ANGLES.round(6)))]])


class Sight(NamedTuple):
    """What one side's agents see. The last three come with the minimap, and lie as the map does."""

    cells: Any  # [agent, offset]: 1 + hp/10 for a friend, minus that for an enemy, `WALL`, or 0
    extras: Any  # [agent, extra feature]; maybe none
    minimaps: Any = None  # [(friends, enemies), y, x]: each army's share in each bin
    bins: Any = None  # [agent, (x, y)]
    places: Any = None  # [agent, (x, y)], as a share of the map's side


class Features(NamedTuple):
    """With `mirror`, left and right change places, so that blue sees the field as red does."""

    view: str
    minimap: bool
    extras: bool

    @property
    def spec(self) -> ObservationSpec:
        size = EXTRA_FEATURES * self.extras + 2 * self.minimap
        if self.view == "full":
            return ObservationSpec(size, (ImageSpec((WINDOW, WINDOW, 5 + 2 * self.minimap), "float32"),))
        return ObservationSpec(2 * NEAR_CELLS + 2 * _SECTORS + _BEARINGS * self.minimap + size)

    def offsets(self, mirror: bool) -> NDArray[np.int32]:
        """The cells that a `Sight` must hold, as (x, y) from the agent."""
        return (OFFSETS if self.view == "full" else _COMPACT) * _turn(mirror)

    def __call__(self, sight: Sight, mirror: bool) -> Observation:
        xp, count, extras = sight.cells.__array_namespace__(), len(sight.cells), sight.extras
        if mirror and self.extras:
            extras = extras[:, np.concatenate([np.arange(ID_BITS), ID_BITS + MIRRORED, [ID_BITS + ACTIONS]])]
        rest = [extras, *([(sight.places - 0.5) * _turn(mirror)] if self.minimap else [])]
        if self.view == "full":
            maps = [_marked(sight, army)[..., :: -1 if mirror else 1] for army in range(2 * self.minimap)]
            planes = [*_planes(sight.cells.reshape(count, WINDOW, WINDOW) * IN_SIGHT[None]), *maps]
            image = xp.stack(planes, axis=-1).astype(np.float32)
            return Observation(xp.concatenate(rest, axis=1).astype(np.float32), (image,))
        near, far = sight.cells[:, :NEAR_CELLS], sight.cells[:, NEAR_CELLS:].reshape(count, _SECTORS, -1)
        # A weak enemy gets a larger value, since it is the one to attack.
        parts = [xp.maximum(near, 0) / 2, xp.where(near < 0, 1.5 + near / 2, 0)]
        counts = xp.where(far < 0, 1 << _COUNT_BITS, (far > 0) & (far < WALL)).sum(-1)  # enemies and friends in one sum
        parts += [(counts & (1 << _COUNT_BITS) - 1) / 4, (counts >> _COUNT_BITS) / 4]
        parts += _bearings(sight, mirror) if self.minimap else []
        return Observation(xp.concatenate(parts + rest, axis=1).astype(np.float32))


def _turn(mirror: bool) -> NDArray[np.int32]:
    return np.array([[-1 if mirror else 1, 1]], np.int32)


def _planes(cells: Any) -> tuple[Any, ...]:
    """Walls, friends, their hp, enemies, and theirs."""
    friend, enemy = ((cells > 0) & (cells < WALL)).astype(np.float32), (cells < 0).astype(np.float32)
    return (cells == WALL).astype(np.float32), friend, friend * (cells - 1), enemy, enemy * (-cells - 1)


def _marked(sight: Sight, army: int) -> Any:
    x, y = (sight.bins[:, axis, None, None] for axis in range(2))
    return sight.minimaps[None, army] + ((x == DX[None] + SIGHT) & (y == DY[None] + SIGHT))


def _bearings(sight: Sight, mirror: bool) -> list[Any]:
    """The direction and distance, in bins, of each army's centre and of the nearest bin with an enemy."""
    xp, lines, (x, y) = sight.cells.__array_namespace__(), np.arange(WINDOW, dtype=np.int32), sight.bins.T
    centres = xp.stack([(sight.minimaps.sum(axis) * lines[None]).sum(1) for axis in (1, 2)], axis=1)
    # A bin's squared distance and its number share an integer, so that two minima find the nearest.
    squares, numbers = (lines[:, None] - lines[None]) ** 2 * WINDOW**2, WINDOW * lines[:, None] + lines[None]
    in_rows = (xp.where(sight.minimaps[1] > 0, numbers, _NONE_NEAR)[None] + squares[:, None]).min(-1)
    nearest = (in_rows[:, None] + squares[None]).min(-1).reshape(-1)[x * WINDOW + y] % WINDOW**2
    targets = [centres[None, 0], centres[None, 1], xp.stack([nearest % WINDOW, nearest // WINDOW], axis=1)]
    parts = []  # left apart, since XLA joins more than eight arrays by copying, and fewer by a slow loop
    for offset in (target - sight.bins for target in targets):
        length = xp.sqrt((offset**2).sum(-1, keepdims=True))
        parts += [offset * _turn(mirror) / (length + 0.5), length / SIGHT]
    return parts
