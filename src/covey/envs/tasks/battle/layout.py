"""The fixed facts of the battle: its actions, its window and where the armies start."""

import math

import numpy as np
from numpy.typing import NDArray

SIDES = ("red", "blue")
KILLS = tuple(f"kills/{side}" for side in SIDES)
SIGHT, WINDOW = 6, 13
FULL_HP = 10.0
ID_BITS = 10

MOVES = np.array([(x, y) for y in range(-2, 3) for x in range(-2, 3) if abs(x) + abs(y) <= 2])
ATTACKS = np.array([(x, y) for y in range(-1, 2) for x in range(-1, 2) if x or y])
ACTIONS = len(MOVES) + len(ATTACKS)
STAY = len(MOVES) // 2
EXTRA_FEATURES = ID_BITS + ACTIONS + 1

DY, DX = np.mgrid[-SIGHT : SIGHT + 1, -SIGHT : SIGHT + 1]
OFFSETS = np.stack([DX.ravel(), DY.ravel()], 1).astype(np.int32)  # the window, row by row
IN_SIGHT = DX**2 + DY**2 <= SIGHT**2


def _mirrored(offsets: NDArray[np.int_]) -> NDArray[np.int_]:
    return np.array([offsets.tolist().index([-x, y]) for x, y in offsets.tolist()])


# Each action, with left and right exchanged.
MIRRORED = np.concatenate([_mirrored(MOVES), len(MOVES) + _mirrored(ATTACKS)])
MIRRORED_EXTRAS = np.concatenate([np.arange(ID_BITS), ID_BITS + MIRRORED, [ID_BITS + ACTIONS]])


def starting_cells(size: int) -> NDArray[np.int32]:
    """Where the agents start, as [agent, (x, y)], with red's first."""
    side = 2 * (size // 5)
    top = (size - side) // 2

    def block(left: int) -> list[tuple[int, int]]:
        cells = [(x, y) for x in range(left, left + side, 2) for y in range(top, top + side, 2)]
        return [cell for cell in cells if min(cell) > 0 and max(cell) < size - 1]

    red = block(size // 2 - 3 - side)
    return np.array(red + block(size // 2 + 3)[: len(red)], np.int32)


def bin_size(size: int) -> int:
    """The cells along a side of one entry of the minimap."""
    return math.ceil(size / WINDOW)
