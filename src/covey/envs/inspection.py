"""Watches a hosted environment play, and writes down each breach of the contract."""

import contextlib
import time
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from covey.envs.adapters.games import Game, Outcome, ParallelGame
from covey.envs.spaces.codecs import mismatch
from covey.envs.spaces.descriptions import MASK_KEY, Path
from covey.envs.spaces.entities import sequence_items
from covey.envs.spaces.mapping import find_mask


class Inspector(Game):
    """Wraps a game. A fault is recorded once for each agent and key, at its first sight."""

    def __init__(self, game: Game) -> None:
        super().__init__(game.env)
        self._game, self.kind, self.turn_based = game, game.kind, game.turn_based
        self.violations: dict[tuple[Any, ...], str] = {}
        self.notes: dict[str, str] = {}
        self.steps, self.seconds = 0, 0.0  # in the environment's own code
        self.masked = False
        self._seed = self._time = 0
        self._gone: set[Hashable] = set()

    def reset(self, seed: int) -> Outcome:
        self._seed, self._time, self._gone = seed, 0, set()
        began = time.perf_counter()
        outcome = self._game.reset(seed)
        self.seconds += time.perf_counter() - began
        self._inspect_observations(outcome)
        return outcome

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        acted, began = list(actions), time.perf_counter()
        outcome = self._game.step(actions)
        self.seconds += time.perf_counter() - began
        self.steps += 1
        self._time += 1
        self._inspect_observations(outcome)
        if isinstance(self._game, ParallelGame):
            self._inspect_signals(outcome, acted)
        return outcome

    def possible_agents(self) -> list[Hashable]:
        return self._game.possible_agents()

    def spaces(self, agent: Hashable) -> tuple[Any, Any]:
        return self._game.spaces(agent)

    def state(self) -> Any:
        return self._game.state()

    def _record(self, agent: Hashable, what: str, path: Path, expected: object, actual: object) -> None:
        violation = mismatch(f"agent {agent!r}, {what}", path, expected, actual)
        self.violations.setdefault(
            (agent, what, path), f"{violation} (step {self._time} of the episode with seed {self._seed})"
        )

    def _inspect_observations(self, outcome: Outcome) -> None:
        known = set(self.possible_agents())
        for agent in known.intersection(outcome.movers, outcome.agents):
            if (observation := outcome.observations.get(agent)) is None:
                continue
            if (mask := find_mask(observation, outcome.infos.get(agent))) is not None:
                self.masked = True
                if isinstance(mask, np.ndarray) and not mask.any() and not _ended(outcome, agent):
                    self._record(agent, MASK_KEY, (), "at least one legal action", "all zeros")
            for path, space, value in _pairs(self.spaces(agent)[0], observation, ()):
                self._inspect_value(agent, path, space, value)

    def _inspect_value(self, agent: Hashable, path: Path, space: Any, value: Any) -> None:
        try:
            array = np.asarray(value, float)
        except (TypeError, ValueError):
            array = None
        if array is None or value is None:
            return self._record(agent, "observation", path, space, f"{value!r:.60}")
        if array.shape != space.shape and not array.size == np.prod(space.shape) == 1:
            return self._record(agent, "observation", path, f"shape {space.shape}", f"shape {array.shape}")
        low, high = (np.broadcast_to(bound, space.shape).ravel() for bound in _bounds(space))
        flat = array.astype(np.float32).ravel()
        if len(bad := np.flatnonzero(~(np.isfinite(flat) & (low <= flat) & (flat <= high)))):
            i = bad[0]
            expected = f"{low[i]:g} to {high[i]:g}" if np.isfinite(flat[i]) else "finite numbers"
            self._record(agent, "observation", path, expected, f"{flat[i]:g} at index {i}")
        elif isinstance(value, np.ndarray) and value.ndim and not np.can_cast(value.dtype, space.dtype):
            note = mismatch(f"agent {agent!r}, observation", path, f"dtype {space.dtype}", value.dtype)
            self.notes.setdefault("dtype", f"{note}. It is converted.")
        return None

    def _inspect_signals(self, outcome: Outcome, acted: list[Hashable]) -> None:
        for agent in acted:
            for name in ("observations", "rewards", "terminations", "truncations"):
                if agent not in (values := getattr(outcome, name)):
                    self._record(agent, name, (), "an entry for every agent that acted", f"keys {list(values)!r:.80}")
            if agent not in outcome.agents and not _ended(outcome, agent):
                self._record(agent, "agents", (), "a termination or truncation as it leaves", "neither")
        for agent in outcome.agents:
            if _ended(outcome, agent):
                self.notes.setdefault("listed", f"Agent {agent!r} stays in `agents` after its end. It counts as gone.")
            elif agent in self._gone:
                self.notes.setdefault(
                    "revived", f"Agent {agent!r} comes back after its end. It counts as joining anew."
                )
        self._gone |= {agent for agent in acted if _ended(outcome, agent)}


def _ended(outcome: Outcome, agent: Hashable) -> bool:
    return bool(outcome.terminations.get(agent) or outcome.truncations.get(agent))


def _pairs(space: Any, value: Any, path: Path) -> Iterator[tuple[Path, Any, Any]]:
    """Each array space with its value, which is None where it is missing."""
    parts = getattr(space, "spaces", None)
    if isinstance(value, Mapping) and not isinstance(parts, Mapping) and "observation" in value:
        value = value["observation"]
    if hasattr(space, "feature_space"):  # a Sequence; one that is malformed is reported as it is encoded
        with contextlib.suppress(TypeError, ValueError):
            for item in sequence_items(value):
                yield from _pairs(space.feature_space, item, path)
        return
    if parts is None:
        yield path, space, value
        return
    for key, part in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
        try:
            item = value[key]
        except (LookupError, TypeError):
            item = None
        if key != MASK_KEY:
            yield from _pairs(part, item, (*path, key))


def _bounds(space: Any) -> tuple[Any, Any]:
    if hasattr(space, "low"):
        return np.float32(space.low), np.float32(space.high)
    start = getattr(space, "start", 0)
    count = 2 if type(space).__name__ == "MultiBinary" else getattr(space, "nvec", None)
    return start, start + (space.n if count is None else count) - 1
