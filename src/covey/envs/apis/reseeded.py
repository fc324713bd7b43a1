"""Seeding the random generators that an environment keeps to itself."""

import random
from collections import deque
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from covey.envs.apis.game import GameWrapper, Outcome

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_MOST_OBJECTS, _MOST_ITEMS = 1000, 64  # that are searched in all, and in one list or dict


class Reseeded(GameWrapper):
    """Before each reset, every generator in the environment's attributes is seeded from the episode's seed.

    Many constructors make a generator from a fixed number, which reset() never seeds again. Every instance would then
    play the same episodes.
    """

    _generators: list[Any] | None = None

    def has_generators(self) -> bool:
        return bool(_find_generators(self.env))

    def reset(self, seed: int) -> Outcome:
        if self._generators is None:
            self.game.reset(0)  # what the first reset draws once and for all, such as a map, stays as its author has it
            self._generators = _find_generators(self.env)
        for number, generator in enumerate(self._generators, 1):  # from 1, or the first would repeat default_rng(seed)
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)([seed, number]).state
            else:
                generator.seed((seed * 1009 + number) % 2**32)
        return self.game.reset(seed)


def _find_generators(env: Any) -> list[Any]:
    """Breadth first, so that the order does not depend on how much is searched."""
    found, seen, pending = [], {id(env)}, deque([env])
    while pending:
        thing = pending.popleft()
        if isinstance(thing, _GENERATORS):
            found.append(thing)
            continue
        if isinstance(thing, dict | list | tuple):
            items = list(thing.values() if isinstance(thing, dict) else thing) if len(thing) <= _MOST_ITEMS else []
        else:
            items = list(getattr(thing, "__dict__", {}).values())
        for item in items:
            is_plain = isinstance(item, int | float | str | np.ndarray | type | ModuleType | FunctionType | None)
            if not is_plain and id(item) not in seen and len(seen) < _MOST_OBJECTS:
                seen.add(id(item))
                pending.append(item)
    return found
