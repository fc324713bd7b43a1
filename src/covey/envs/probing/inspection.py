"""Watches a Python environment play for `covey check`, and writes down each error and each harmless habit."""

import contextlib
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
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

# What becomes of each harmless way in which an observation departs from its space.
_HABITS = {"shape": "It is reshaped.", "bounds": "Training does not use the bounds.", "dtype": "It is converted."}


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
        self._links = LinkDetector(1)

    def reset(self, seed: int) -> Outcome:
        self._seed, self._time, self._gone = seed, 0, set[Hashable]()
        return self._inspected(self.game.reset, seed)

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        acted = list(actions)
        self._time += 1
        outcome = self._inspected(self.game.step, actions)
        self.steps += 1
        if isinstance(self.innermost, DictGame):
            self._inspect_signals(outcome, acted)
        return outcome

    def _inspected(self, play: Callable[[Any], Outcome], argument: Any) -> Outcome:
        began = time.perf_counter()
        outcome = play(argument)
        self.seconds += time.perf_counter() - began
        for agent in set(self.possible_agents()).intersection(outcome.movers, outcome.agents):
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
        return outcome

    def _inspect_value(self, agent: Hashable, path: Path, space: Any, value: Any) -> None:
        for habit, expected, actual in _departures(space, value):
            fault = mismatch(f"agent {agent!r}, observation", path, expected, actual)
            if habit:
                self.notes.setdefault(habit, f"{fault}. {_HABITS[habit]}")
            else:
                place = f"step {self._time} of the episode with seed {self._seed}"
                self.violations.setdefault((agent, path), f"{fault} ({place})")

    def _inspect_signals(self, outcome: Outcome, acted: list[Hashable]) -> None:
        for agent in acted:
            if agent not in outcome.rewards and not self.turn_based:
                fault = mismatch(f"agent {agent!r}, rewards", (), "an entry", f"keys {list(outcome.rewards)!r:.80}")
                self.notes.setdefault("reward", f"{fault}. A missing reward counts as 0.")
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


def _departures(space: Any, value: Any) -> Iterator[tuple[str, object, object]]:
    """Each as its key in `_HABITS`, or "" for a violation, with what was expected and what came."""
    try:
        array = as_array(value).astype(float)
    except (TypeError, ValueError):
        array = None
    if array is None or value is None:
        yield "", space, f"{value!r:.60}"
        return
    if squeezed(array.shape) != squeezed(space.shape):
        yield "", f"shape {space.shape}", f"shape {array.shape}"
        return
    if array.shape != space.shape and array.size > 1:
        yield "shape", f"shape {space.shape}", f"shape {array.shape}"
    low, high = (np.broadcast_to(bound, space.shape).ravel() for bound in _bounds(space))
    flat, is_array = array.astype(np.float32).ravel(), isinstance(value, np.ndarray) and value.ndim > 0
    if len(bad := np.flatnonzero(~np.isfinite(flat))):
        yield "", "finite numbers", f"{flat[bad[0]]:g} at index {bad[0]}"
    elif len(bad := np.flatnonzero((flat < low) | (flat > high))):
        i, is_harmless = bad[0], hasattr(space, "low") or type(space).__name__ == "MultiBinary"
        yield "bounds" if is_harmless else "", f"{low[i]:g} to {high[i]:g}", f"{flat[i]:g} at index {i}"
    elif is_array and hasattr(space, "dtype") and not np.can_cast(value.dtype, space.dtype):
        yield "dtype", f"dtype {space.dtype}", value.dtype


def _bounds(space: Any) -> tuple[Any, Any]:
    if hasattr(space, "low"):
        return np.float32(space.low), np.float32(space.high)
    start = getattr(space, "start", 0)
    count = 2 if type(space).__name__ == "MultiBinary" else getattr(space, "nvec", None)
    return start, start + (space.n if count is None else count) - 1
