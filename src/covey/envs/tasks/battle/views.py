"""What a policy reads of a battle, in training and from MAgent2's own observations. It takes NumPy or JAX arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.core import EnvSpec, ImageSpec, Observation, ObservationSpec
from covey.core.wrapper import TaskWrapper
from covey.envs.tasks.battle import layout
from covey.envs.tasks.battle.layout import EXTRA_FEATURES, IN_SIGHT, KILLS, MIRRORED, OFFSETS, SIDES, SIGHT, WINDOW
from covey.errors import InputError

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
_SIZES = np.arange(12, 2000)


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
            extras = extras[:, layout.MIRRORED_EXTRAS]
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
    return sight.minimaps[None, army] + ((x == layout.DX[None] + SIGHT) & (y == layout.DY[None] + SIGHT))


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


class BattleWrapper(TaskWrapper):
    """From MAgent2's observations to those that policies are trained on, and their actions back."""

    metrics = KILLS

    def __init__(self, view: str, minimap: bool, extras: bool) -> None:
        self._features = Features(view, minimap, extras)
        self._size = int(_SIZES[0])
        self._bodies: dict[str, Any] = {}

    @property
    def observation(self) -> ObservationSpec:
        return self._features.spec

    @property
    def original_space(self) -> dict[str, Any]:
        return {"kind": "box", "shape": self._shape(self._features.extras), "dtype": "float32"}

    def observe_arrays(self, role: int, seen: Any, present: Any, spec: EnvSpec) -> tuple[Observation, Any]:
        xp, sight = seen.__array_namespace__(), self._sight(seen, present.argmax(), mirror=bool(role))
        positions = xp.round(sight.places * spec.links.grid) if self._features.minimap else None
        return self._features(sight, mirror=bool(role)), positions

    def act_arrays(self, role: int, choices: Any) -> Any:
        return choices.__array_namespace__().asarray(MIRRORED)[choices] if role else choices

    def observe(self, observations: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        names = [[agent for agent in observations if str(agent).startswith(side)] for side in SIDES]
        stacks = {side: self._stacked(observations, agents) for side, agents in enumerate(names) if agents}
        sights = {side: self._sight(stack, 0, mirror=bool(side)) for side, stack in stacks.items()}
        if self._features.minimap and sights:
            self._find_size(np.concatenate([sight.places for sight in sights.values()]))
        infos: dict[str, Any] = {}
        seen, self._bodies = {}, {}
        for side, sight in sights.items():
            vectors, images = self._features(sight, mirror=bool(side))
            for i, agent in enumerate(names[side]):
                parts = ([vectors[i]] if vectors.size else []) + [image[i] for image in images]
                seen[agent], infos[agent] = parts[0] if len(parts) == 1 else tuple(parts), {}
                if self._features.minimap:
                    infos[agent]["position"] = cell = np.rint(sight.places[i] * self._size)
                    self._bodies[agent] = (*cell, observations[agent][SIGHT, SIGHT, 2] * layout.FULL_HP)
        return seen, infos

    def act(self, actions: Mapping[str, Any]) -> dict[str, Any]:
        return {agent: int(MIRRORED[a]) if agent.startswith(SIDES[1]) else a for agent, a in actions.items()}

    def measure(self, observations: Mapping[str, Any], agents: int) -> dict[str, float]:
        # A wipe-out terminates the winners too. The living see themselves, though a friend may stand where one fell.
        living = [agent for agent, seen in observations.items() if seen[SIGHT, SIGHT, 1]]
        standing = [{self._bodies.get(a, a) for a in living if a.startswith(side)} for side in SIDES[::-1]]
        return {name: agents // 2 - len(enemies) for name, enemies in zip(KILLS, standing, strict=True)}

    def state(self, agents: Mapping[str, bool]) -> NDArray[np.float32]:
        if not self._features.minimap:
            raise NotImplementedError
        bodies = [self._bodies[agent] if alive else (0, 0, 0) for agent, alive in agents.items()]
        return np.array(bodies, np.float32).ravel()

    def _shape(self, extras: bool) -> tuple[int, int, int]:
        return WINDOW, WINDOW, 5 + 4 * self._features.minimap + EXTRA_FEATURES * extras

    def _stacked(self, observations: Mapping[str, Any], agents: list[str]) -> NDArray[np.float32]:
        _, minimap, extras = self._features
        shapes = [self._shape(True), self._shape(extras)]
        if strange := [agent for agent in agents if np.shape(observations[agent]) not in shapes]:
            with_extras = ", extra_features=True" if extras else ""
            raise InputError(
                f"This policy takes MAgent2's battle with minimap_mode={minimap}{with_extras}, "
                f"whose observations have shape {min(shapes)}, but {strange[0]!r} has one of shape "
                f"{np.shape(observations[strange[0]])}."
            )
        return np.array([observations[agent] for agent in agents], np.float32)

    def _sight(self, seen: Any, witness: Any, mirror: bool) -> Sight:
        """The minimaps are read from agent number `witness`, who must be alive."""
        xp, (_, minimap, extras) = seen.__array_namespace__(), self._features
        local = 5 + 2 * minimap
        x, y = self._features.offsets(mirror).T + SIGHT
        cells = seen[:, y, x]
        friend, enemy = cells[..., 1:3].sum(-1), cells[..., 3 + minimap : 5 + minimap].sum(-1)
        sight = Sight(WALL * cells[..., 0] + friend - enemy, seen[:, 0, 0, local : local + EXTRA_FEATURES * extras])
        if not minimap:
            return sight
        own = seen[..., 3].reshape(len(seen), -1).argmax(1)  # an agent's own bin has 1 added
        added = (np.arange(WINDOW**2, dtype=np.int32) == own[witness]).reshape(1, WINDOW, WINDOW)
        maps = xp.stack([seen[witness, ..., 3], seen[witness, ..., 6]]) - added
        return sight._replace(minimaps=maps, bins=xp.stack([own % WINDOW, own // WINDOW], 1), places=seen[:, 0, 0, -2:])

    def _find_size(self, places: NDArray[np.float32]) -> None:
        """Places come as shares of the map's side. That is the least which makes them all whole cells."""
        for sizes in (np.array([self._size]), _SIZES):
            cells = np.unique(places)[None] * sizes[:, None]
            if (fits := np.abs(cells - np.rint(cells)).max(1) < 2e-4).any():
                self._size = int(sizes[fits.argmax()])
                return
