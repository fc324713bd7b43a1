"""From MAgent2's observations to those that policies are trained on, and their actions back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.core.specs import EnvSpec, ObservationSpec
from covey.core.steps import Observation
from covey.core.wrapper import TaskWrapper
from covey.envs.tasks.battle.features import WALL, Features, Sight
from covey.envs.tasks.battle.layout import EXTRA_FEATURES, FULL_HP, KILLS, MIRRORED, SIDES, SIGHT, WINDOW
from covey.errors import InputError

_SIZES = np.arange(12, 2000)


class BattleWrapper(TaskWrapper):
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
                    self._bodies[agent] = (*cell, observations[agent][SIGHT, SIGHT, 2] * FULL_HP)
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
        return np.array(
            [self._bodies[agent] if alive else (0, 0, 0) for agent, alive in agents.items()], np.float32
        ).ravel()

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
