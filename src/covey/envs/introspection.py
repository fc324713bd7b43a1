"""Looking at an environment that may be wrapped, and whose package Covey does not import."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

AGENT_COUNTS = (
    *("n_agents", "num_agents", "agent_num", "n_agent", "num_agent", "nb_agents", "nagents", "agent_count"),
    *("number_of_agents", "NUM_AGENTS", "N_AGENTS"),
)
OBSERVATION_SIZES = ("obs_dim", "obs_size", "observation_dim", "observation_size", "state_dim", "state_size")
PLAYER_COUNTS = ("n_players", "num_players")  # which may count bots too


def attribute(env: Any, name: str) -> Any:
    """That of the environment or of the one inside its wrappers, or None."""
    value = getattr(env, name, None)
    return getattr(getattr(env, "unwrapped", None), name, None) if value is None else value


def declared_count(env: Any, names: tuple[str, ...] = (*AGENT_COUNTS, "possible_agents", "agents")) -> int:
    """The number of agents that the environment states in an attribute, or 0."""
    for name in names:
        value = attribute(env, name)
        if isinstance(value, int | np.integer | list | tuple) and value:
            return len(value) if isinstance(value, list | tuple) else int(value)
    return 0


def has_methods(env: Any, *names: str) -> bool:
    return all(callable(getattr(env, name, None)) for name in names)


def is_a(thing: Any, *names: str) -> bool:
    """Whether an object or a class derives from a class with one of these names. Projects often keep a copy of it."""
    return any(base.__name__ in names for base in (thing if isinstance(thing, type) else type(thing)).__mro__)


def map_arrays(change: Callable[[Any], Any], value: Any) -> Any:
    """`jax.tree.map` for nested dicts and tuples, which keeps the order of keys and does not need JAX."""
    if isinstance(value, Mapping):
        return {key: map_arrays(change, item) for key, item in value.items()}
    return tuple(map_arrays(change, item) for item in value) if isinstance(value, tuple) else change(value)


def numbers_in(state: Any) -> Any:
    return np.concatenate(list(map(numbers_in, state.values()))) if isinstance(state, Mapping) else np.ravel(state)
