"""Spaces as plain data, which can be stored with a policy.

A description is one of:
    {"kind": "box", "shape", "dtype"}, with "low" and "high" for actions
    {"kind": "discrete" or "binary", "shape", "dtype", "counts", "starts"}, with "one_hot" if an action has that form
    {"kind": "tuple" or "dict", "keys", "items"}
    {"kind": "sequence", "shape", "dtype", "item"}, which `entities.py` gives its greatest length
"""

import enum
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from covey.core import ActionSpec, ObservationSpec
from covey.core.limits import MOST_ACTION_SIZE, MOST_NESTING, require_at_most
from covey.envs.spaces.mask_names import MASK_KEY, meaning
from covey.errors import InputError

Space: TypeAlias = dict[str, Any]
Path: TypeAlias = tuple[Any, ...]

_MOST_INTEGER_CHOICES = 32  # an integer Box with a wider range is continuous, and rounded


def describe(space: Any, *, action: bool, depth: int = 0) -> Space:
    """Describe a Gymnasium space, or one from Gym or JaxMARL, which use the same class names."""
    if type(space) is dict and "kind" in space:  # described already
        return space
    if depth > MOST_NESTING:
        raise InputError(f"it is nested more than {MOST_NESTING} deep. Flatten it.")
    kinds = {base.__name__ for base in type(space).__mro__}
    if kinds & {"Box", "MultiBinary"} and not _is_shape(getattr(space, "shape", None)):
        raise InputError(f"{space!r:.80} has no shape. Give it one that is the same on every step.")
    if "Dict" in kinds:
        keys = [key for key, part in space.spaces.items() if action or not _is_only_a_mask(key, part)]
        items = [describe(space.spaces[key], action=action, depth=depth + 1) for key in keys]
        return {"kind": "dict", "keys": keys, "items": items}
    if "Tuple" in kinds:
        return tuple_of([describe(item, action=action, depth=depth + 1) for item in space.spaces])
    if "Discrete" in kinds:
        return discrete("discrete", space.n, getattr(space, "start", 0), getattr(space, "dtype", np.int64))
    if "MultiDiscrete" in kinds and hasattr(space, "num_discrete_space"):  # the first Gym's, which has bounds
        return discrete("discrete", space.high - space.low + 1, space.low, np.int64)
    if "MultiDiscrete" in kinds:
        counts = space.nvec if hasattr(space, "nvec") else space.num_categories
        return discrete("discrete", counts, getattr(space, "start", 0), space.dtype)
    if "MultiBinary" in kinds:
        return discrete("binary", np.full(space.shape, 2), 0, space.dtype) if action else box(space.shape, space.dtype)
    if "Box" in kinds:
        dtype = getattr(space, "dtype", np.float32)  # the first Gym's boxes have none, and hold floats
        return _action_box(space, dtype) if action else box(space.shape, dtype)
    if "Sequence" in kinds and not action:
        item = describe(space.feature_space, action=False, depth=depth + 1)
        if any(leaf["kind"] == "sequence" for _, leaf in leaves(item)):
            raise InputError("it has a Sequence inside a Sequence. Give the inner one a fixed size.")
        return {"kind": "sequence", "shape": [0], "dtype": "float32", "item": item}
    raise InputError(
        f"{space!r:.80} has no fixed size, or is not a Gymnasium space. Use Box, Discrete, MultiDiscrete or "
        "MultiBinary, or a Tuple or Dict of those; pad anything else to its greatest size. An observation may also "
        "have a Sequence."
    )


def describe_value(value: Any) -> Space:
    """The space of an example, where none is declared or the values do not follow it."""
    if isinstance(value, Mapping):
        return {"kind": "dict", "keys": list(value), "items": [describe_value(item) for item in value.values()]}
    is_ragged = isinstance(value, list) and len({np.shape(item) for item in value}) > 1
    if is_ragged or (isinstance(value, tuple) and not all(map(np.isscalar, value))):
        return tuple_of([describe_value(item) for item in value])
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"it gave a {type(value).__name__}, not numbers")
    return box(array.shape, array.dtype)


def space_in_place_of(declared: Any, value: Any) -> Space | None:
    """The space of an observation that does not follow the declared one. None if it does, or is no better, as text."""
    try:
        space = describe(declared, action=False)
    except InputError:
        if hasattr(declared, "sample") and not _is_shape(getattr(declared, "shape", None)):  # it is refused
            return None
    else:
        if any(leaf["kind"] == "sequence" for _, leaf in leaves(space)) or _follows(space, value):
            return None
    if isinstance(value, Mapping):
        value = {key: item for key, item in value.items() if not _is_only_a_mask(key, item)}
    try:
        is_bare = isinstance(value, Mapping) and list(value) == ["observation"]
        return describe_value(value["observation"] if is_bare else value)
    except (TypeError, ValueError):
        return None


def describe_observation(spec: ObservationSpec) -> Space:
    """How a JAX environment's observation looks from outside."""
    items = [box((spec.size,), np.float32)] if spec.size or not spec.images else []
    return _together(items + [box(image.shape, image.dtype) | {"image": True} for image in spec.images])


def describe_action(spec: ActionSpec) -> Space:
    """How a JAX environment's action looks from outside."""
    items = []
    if spec.choices:
        items.append(discrete("discrete", spec.choices if len(spec.choices) > 1 else spec.choices[0], 0, np.int64))
    if spec.low:
        items.append(box((len(spec.low),), np.float32) | {"low": list(spec.low), "high": list(spec.high)})
    return _together(items)


def to_gymnasium(space: Space) -> Any:
    """For the descriptions of JAX environments."""
    from gymnasium import spaces

    if space["kind"] == "tuple":
        return spaces.Tuple([to_gymnasium(item) for item in space["items"]])
    if space["kind"] == "discrete":
        return spaces.MultiDiscrete(space["counts"]) if space["shape"] else spaces.Discrete(space["counts"][0])
    if space["dtype"] == "uint8":
        return spaces.Box(0, 255, tuple(space["shape"]), np.uint8)
    low, high = (np.full(space["shape"], space.get(k, v), np.float32) for k, v in (("low", -np.inf), ("high", np.inf)))
    return spaces.Box(low, high)


def leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    """The arrays in a space, in the space's own order, each with the keys that lead to it."""
    if "items" not in space:
        yield path, space
    for key, item in zip(space.get("keys", ()), space.get("items", ()), strict=True):
        yield from leaves(item, (*path, key))


def follow(value: Any, path: Path) -> Any:
    """The entry of a nested value that `path` leads to, or None if there is a None on the way."""
    for key in path:
        value = None if value is None else value[key]
    return value


def assemble(space: Space, values: Iterator[Any]) -> Any:
    """The inverse of `leaves`: nest one value for each of them."""
    if "items" not in space:
        return next(values)
    items = [assemble(item, values) for item in space["items"]]
    return tuple(items) if space["kind"] == "tuple" else dict(zip(space["keys"], items, strict=True))


def box(shape: Any, dtype: Any) -> Space:
    return {"kind": "box", "shape": [int(side) for side in shape], "dtype": np.dtype(dtype).name}


def tuple_of(items: list[Space]) -> Space:
    return {"kind": "tuple", "keys": list(range(len(items))), "items": items}


def in_order(space: Space, keys: Sequence[Any]) -> Space:
    """A Dict that has just these keys, with its entries in their order. Any other space stays as it is."""
    return _with_keys(space, keys) if space["kind"] == "dict" and set(space["keys"]) == set(keys) else space


def without_entry(space: Space, entry: str) -> Space:
    return _with_keys(space, [key for key in space["keys"] if key != entry]) if space["kind"] == "dict" else space


def _with_keys(space: Space, keys: Sequence[Any]) -> Space:
    return space | {"keys": list(keys), "items": [space["items"][space["keys"].index(key)] for key in keys]}


def size(leaf: Space) -> int:
    return int(math.prod(leaf["shape"]))


def as_array(value: Any) -> NDArray[Any]:
    """A member of an enum stands for its value."""
    array = np.asarray(value)
    if array.dtype == object and array.size and all(isinstance(item, enum.Enum) for item in array.flat):
        return np.reshape([item.value for item in array.flat], array.shape)
    return array


def squeezed(shape: Sequence[int]) -> list[int]:
    """Axes of length 1 make no difference to how an array is read."""
    return [side for side in shape if side != 1]


def _is_shape(shape: Any) -> bool:
    return isinstance(shape, Sequence) and all(isinstance(side, int | np.integer) and side >= 0 for side in shape)


def _is_only_a_mask(key: Any, entry: Any) -> bool:
    """`action_mask` is no input of the policy, and nor is a list of legal actions, whose length varies."""
    if meaning(key) != "legal":
        return bool(key == MASK_KEY)
    if isinstance(entry, list | tuple | set | range | np.ndarray):
        return len(set(map(str, entry))) == len(entry) and getattr(entry, "dtype", np.dtype(int)) == np.dtype(int)
    return hasattr(entry, "feature_space")


def _follows(space: Space, value: Any) -> bool:
    if space["kind"] != "dict" and isinstance(value, Mapping):
        value = value.get("observation", value)
    for path, leaf in leaves(space):
        try:
            array = as_array(follow(value, path)).astype(float)
        except (LookupError, TypeError, ValueError):
            return False
        if squeezed(array.shape) != squeezed(leaf["shape"]) or (leaf["kind"] != "box" and (array % 1).any()):
            return False
    return True


def _action_box(space: Any, dtype: Any) -> Space:
    require_at_most("its number of dimensions", math.prod(space.shape), MOST_ACTION_SIZE)
    low, high = (np.broadcast_to(np.asarray(bound, float), space.shape) for bound in (space.low, space.high))
    if np.dtype(dtype).kind != "f" and (high - low < _MOST_INTEGER_CHOICES).all():
        return discrete("discrete", high - low + 1, low, dtype) | {"array": True}
    return box(space.shape, dtype) | {"low": low.ravel().tolist(), "high": high.ravel().tolist()}


def discrete(kind: str, counts: Any, starts: Any, dtype: Any) -> Space:
    counts = np.asarray(counts).astype(int)
    starts = np.broadcast_to(starts, counts.shape).astype(int)
    numbers = {"counts": counts.ravel().tolist(), "starts": starts.ravel().tolist()}
    return box(counts.shape, dtype) | {"kind": kind} | numbers


def _together(items: list[Space]) -> Space:
    return items[0] if len(items) == 1 else tuple_of(items)
