"""Watches a Python environment play for `covey check`, and writes down each error and each harmless habit."""

import contextlib
import time
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from covey.envs.apis.dicts import DictGame
from covey.envs.apis.game import Game, GameWrapper, Outcome
from covey.envs.spaces.codecs import mismatch
from covey.envs.spaces.descriptions import Path, as_array, describe, squeezed
from covey.envs.spaces.entities import sequence_items
from covey.envs.spaces.links import LinkDetector, partial_link
from covey.envs.spaces.mask_names import meaning
from covey.errors import InputError


class Inspector(GameWrapper):
    """Wraps a game. A fault is recorded once for each agent and key, at its first sight.

    A violation is what would make training fail or go wrong. Anything else is a note.
    """

    def __init__(self, game: Game) -> None:
        super().__init__(game)
        self.violations: dict[tuple[Any, ...], str] = {}
        self.notes: dict[str, str] = {}
        self.steps, self.seconds = 0, 0.0  # in the environment's own code
        self.masked = False
        self._seed = self._time = 0
        self._gone: set[Hashable] = set()
        self._links = LinkDetector(1)

    def reset(self, seed: int) -> Outcome:
        self._seed, self._time, self._gone = seed, 0, set()
        began = time.perf_counter()
        outcome = self.game.reset(seed)
        self.seconds += time.perf_counter() - began
        self._inspect_observations(outcome)
        return outcome

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        acted, began = list(actions), time.perf_counter()
        outcome = self.game.step(actions)
        self.seconds += time.perf_counter() - began
        self.steps += 1
        self._time += 1
        self._inspect_observations(outcome)
        if isinstance(self.innermost, DictGame):
            self._inspect_signals(outcome, acted)
        return outcome

    def _note(
        self, topic: str, agent: Hashable, what: str, path: Path, expected: object, actual: object, so: str
    ) -> None:
        self.notes.setdefault(topic, f"{mismatch(f'agent {agent!r}, {what}', path, expected, actual)}. {so}")

    def _record(self, agent: Hashable, what: str, path: Path, expected: object, actual: object) -> None:
        violation = mismatch(f"agent {agent!r}, {what}", path, expected, actual)
        self.violations.setdefault(
            (agent, what, path), f"{violation} (step {self._time} of the episode with seed {self._seed})"
        )

    def _inspect_observations(self, outcome: Outcome) -> None:
        known = set(self.possible_agents())
        for agent in known.intersection(outcome.movers, outcome.agents):
            if (observation := outcome.observations.get(agent)) is None:
                if agent in outcome.observations and not self._time:
                    self.notes.setdefault("none", f"The first observation of {agent!r} is None. It is read as zeros.")
                continue
            info = outcome.infos.get(agent)
            self.masked |= self.traits.mask_names.find(observation, info) is not None
            if not outcome.has_ended(agent):
                self._links.observe([info])
            if _is_usable(space := self.spaces(agent)[0]):
                for path, part, value in _pairs(space, observation, ()):
                    self._inspect_value(agent, path, part, value)
        for name in self._links.partial():
            if name != "positions":  # many environments give a position for their own ends
                self.violations.setdefault((name,), f"{partial_link(name)}.")

    def _inspect_value(self, agent: Hashable, path: Path, space: Any, value: Any) -> None:
        try:
            array = as_array(value).astype(float)
        except (TypeError, ValueError):
            array = None
        if array is None or value is None:
            return self._record(agent, "observation", path, space, f"{value!r:.60}")
        if squeezed(array.shape) != squeezed(space.shape):
            return self._record(agent, "observation", path, f"shape {space.shape}", f"shape {array.shape}")
        if array.shape != space.shape and array.size > 1:
            shapes = f"shape {space.shape}", f"shape {array.shape}"
            self._note("shape", agent, "observation", path, *shapes, "It is reshaped.")
        low, high = (np.broadcast_to(bound, space.shape).ravel() for bound in _bounds(space))
        flat = array.astype(np.float32).ravel()
        if len(bad := np.flatnonzero(~np.isfinite(flat))):
            self._record(agent, "observation", path, "finite numbers", f"{flat[bad[0]]:g} at index {bad[0]}")
        elif len(bad := np.flatnonzero((flat < low) | (flat > high))):
            i = bad[0]
            expected, actual = f"{low[i]:g} to {high[i]:g}", f"{flat[i]:g} at index {i}"
            if hasattr(space, "low") or type(space).__name__ == "MultiBinary":
                self._note("bounds", agent, "observation", path, expected, actual, "Training does not use the bounds.")
            else:
                self._record(agent, "observation", path, expected, actual)
        elif hasattr(space, "dtype") and _is_narrowed(value, space.dtype):
            self._note("dtype", agent, "observation", path, f"dtype {space.dtype}", value.dtype, "It is converted.")
        return None

    def _inspect_signals(self, outcome: Outcome, acted: list[Hashable]) -> None:
        for agent in acted:
            if agent not in outcome.rewards and not self.turn_based:
                held = f"keys {list(outcome.rewards)!r:.80}"
                self._note("reward", agent, "rewards", (), "an entry", held, "A missing reward counts as 0.")
            if agent not in outcome.agents and not outcome.has_ended(agent) and agent not in self._gone:
                self.notes.setdefault("left", f"Agent {agent!r} leaves `agents` with no flag. It counts as terminated.")
        playing = [agent for agent in outcome.agents if not outcome.has_ended(agent)]
        for agent in self._gone.intersection(playing):
            self.notes.setdefault("revived", f"Agent {agent!r} comes back after its end. It counts as joining anew.")
        self._gone |= {agent for agent in acted if outcome.has_ended(agent)}


def _is_usable(space: Any) -> bool:
    """False for a space that was taken from the values, and for one that is about to be refused."""
    try:
        describe(space, action=False)
    except InputError:
        return False
    return hasattr(space, "sample")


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
        if meaning(key) not in ("flags", "legal"):
            yield from _pairs(part, item, (*path, key))


def _is_narrowed(value: Any, dtype: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0 and not np.can_cast(value.dtype, dtype)


def _bounds(space: Any) -> tuple[Any, Any]:
    if hasattr(space, "low"):
        return np.float32(space.low), np.float32(space.high)
    start = getattr(space, "start", 0)
    count = 2 if type(space).__name__ == "MultiBinary" else getattr(space, "nvec", None)
    return start, start + (space.n if count is None else count) - 1
