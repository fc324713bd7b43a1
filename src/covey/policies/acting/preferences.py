"""An agent's probabilities and action values, arranged as its action space is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.core.algorithm import Preferences
from covey.envs.spaces.descriptions import Space, assemble, leaves, size


def probabilities_in(space: Space, place: int, preferences: Preferences) -> Any:
    """Those of the agent at this place in its team."""
    probabilities = np.asarray(preferences.probabilities[place], float)
    gaussian: dict[str, Any] = {}
    if preferences.mean is not None and preferences.std is not None:
        gaussian = {"mean": preferences.mean[place], "std": preferences.std[place]}
    squashed = {} if preferences.is_squashed is None else {"tanh": True}
    return _arranged(space, probabilities / probabilities.sum(-1, keepdims=True), gaussian, squashed)


def values_in(space: Space, values: NDArray[Any], legal: NDArray[np.bool_]) -> Any:
    heads, choices = np.minimum(values.shape, legal.shape)  # each is padded for its own set of agents
    return _arranged(space, np.where(legal[:heads, :choices], values[:heads, :choices], -np.inf), {}, {})


def _arranged(space: Space, by_head: NDArray[Any], by_dim: dict[str, Any], flags: dict[str, bool]) -> Any:
    """An array for a Discrete space, a list of them for a MultiDiscrete one, and a dict of arrays for a Box."""
    found, heads, dim = list[Any](), iter(by_head), 0
    for _, leaf in leaves(space):
        if leaf["kind"] == "box":
            own = slice(dim, dim := dim + size(leaf))
            found.append({name: array[own].reshape(leaf["shape"]) for name, array in by_dim.items()} | flags)
        else:
            rows = [next(heads)[:count] for count in leaf["counts"]]
            found.append(rows if leaf["shape"] else rows[0])
    return assemble(space, iter(found))
