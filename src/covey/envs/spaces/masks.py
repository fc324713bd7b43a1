"""Action masks in their two forms: flags, and lists of the legal actions."""

from collections.abc import Collection, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from covey.envs.spaces.descriptions import Space, follow, leaves
from covey.envs.spaces.mask_names import MASK_KEY, PYMARL_KEY, MaskNames, meaning

Form = Literal["flags", "list", "either"]

_LOGIT_OF_ILLEGAL = -100  # or less, in a mask that is meant to be added to logits


@dataclass(frozen=True)
class MaskUse:
    """How an environment gives its masks. The defaults assume nothing, and stand for a policy file that does not say.

    Attributes:
        entry: The user's `--mask-entry`.
        keys: The names under which masks were seen.
        ignored: The names that look like a mask's, but hold something else.
        are_lists: Whether the masks list the legal actions. Only for two choices do the values not always tell.
        restricts: Whether a mask has ruled out an action.
        always: The roles that had a mask whenever they were to act.
        in_infos: Whether masks may come from outside the observations.
        at_reset: Whether they may do so on the first step.
        idle: What is sent for an agent that has no legal action: any action, its first one, or nothing.
    """

    entry: str = "auto"
    keys: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    are_lists: bool | None = None
    restricts: bool = False
    always: tuple[str, ...] = ()
    in_infos: bool = True
    at_reset: bool = True
    idle: Literal["any", "first", "nothing"] = "any"

    @property
    def names(self) -> MaskNames:
        return MaskNames(self.entry, self.ignored)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        values: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in data.items()}
        return cls(**values)


class JointAction(dict[Any, Any]):
    """The actions of the agents that act. Looking up an agent that has no legal action gives its first choice."""

    def __init__(self, actions: Mapping[Any, Any], idle: Collection[Hashable]) -> None:
        super().__init__({agent: action for agent, action in actions.items() if agent not in idle})
        self._all, self.was_read_by_position = actions, False

    def __missing__(self, agent: Hashable) -> Any:
        return self._all[agent]

    def values(self) -> Any:
        self.was_read_by_position = True
        return super().values()


def mask_form(key: str, value: Any, space: Space) -> Form | None:
    """The form in which `value` masks the described action space, or None if it has the shape of no mask."""
    if key == MASK_KEY or (meaning(key) != "vague" and is_for_logits(value)):  # the second is refused when it is read
        return "flags"
    heads = [leaf for _, leaf in leaves(space) if leaf["kind"] != "box"]
    try:
        are_flags = bool(heads) and all(((row == 0) | (row == 1)).all() for row in mask_rows(value, space))
    except (LookupError, TypeError, ValueError):
        are_flags = False
    is_one_choice = "counts" in space and len(space["counts"]) == 1
    listed = _listed(value, space) if is_one_choice and meaning(key) not in ("flags", "vague") else None
    if key == PYMARL_KEY:
        return "flags" if are_flags or listed is None else "list"
    if are_flags and listed is not None:  # a list is in order, and is not made of bytes
        return "either" if listed == sorted(listed) and getattr(value, "itemsize", 8) > 1 else "flags"
    return "flags" if are_flags else None if listed is None else "list"


def is_for_logits(value: Any) -> bool:
    """Whether it has 0 for a legal action and a very low number for an illegal one."""
    try:
        flat = _flattened(value).astype(float)
    except (TypeError, ValueError):
        return False
    is_low = flat <= _LOGIT_OF_ILLEGAL
    return bool(flat.size > 1 and is_low.any() and (is_low | (flat == 0)).all())


def as_flags(listed: Any, space: Space) -> NDArray[np.bool_]:
    """The mask for a list of legal actions."""
    flags = np.zeros(space["counts"][0], bool)
    flags[_listed(listed, space) or []] = True
    return flags


def mask_rows(mask: Any, space: Space) -> list[NDArray[Any]]:
    """A row of flags for each head of the described action space. The mask is nested as the space is, or flat."""
    if "items" not in space:
        return _leaf_mask(mask, space)
    discrete = [(path, leaf) for path, leaf in leaves(space) if leaf["kind"] != "box"]
    if not isinstance(mask, Mapping) and all(map(np.isscalar, mask)):
        return _leaf_mask(mask, {"kind": "discrete", "counts": [n for _, leaf in discrete for n in leaf["counts"]]})
    return [row for path, leaf in discrete for row in _leaf_mask(follow(mask, path), leaf)]


def mask_size(space: Space) -> int:
    return sum(sum(leaf.get("counts", ())) for _, leaf in leaves(space))


def split_masks(joint: Any, agents: Sequence[Hashable], sizes: Sequence[int]) -> Mapping[Any, Any]:
    """Each agent's mask, from a dict or a list by agent, from the masks laid end to end, or from one mask for all."""
    if isinstance(joint, Mapping) and any(agent in joint for agent in agents):
        return joint
    if len(agents) > 1 and (isinstance(joint, list | tuple) or np.ndim(joint)):
        is_flat = all(map(np.isscalar, joint))
        if len(joint) == len(agents) and not is_flat:
            return dict(zip(agents, joint, strict=True))
        if is_flat and len(joint) == sum(sizes):
            return dict(zip(agents, np.split(np.asarray(joint), np.cumsum(sizes[:-1])), strict=True))
    return dict.fromkeys(agents, joint)


def _listed(value: Any, space: Space) -> list[int] | None:
    """The indices of the choices that `value` lists, each once. It may be padded with −1."""
    try:
        array = np.asarray(sorted(value) if isinstance(value, Set) else value)
    except (TypeError, ValueError):
        return None
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        return None
    (start,), (count,) = space["starts"], space["counts"]
    if start >= 0 and array[:2].tolist() == [-1, 0]:  # the values of the actions, and no padding
        return None
    listed = [choice - start for choice in array.tolist() if choice != -1 or start < 0]
    return listed if len(set(listed)) == len(listed) and all(0 <= choice < count for choice in listed) else None


def _leaf_mask(mask: Any, leaf: Space) -> list[NDArray[Any]]:
    counts = leaf.get("counts", ())
    if mask is None or not counts:
        return [np.ones(count, bool) for count in counts]
    flat = _flattened(mask)
    if leaf["kind"] == "binary" and len(flat) == len(counts):  # 0 and 1 force that value, and 2 leaves it free
        return list(np.stack([flat != 1, flat != 0], -1))
    if len(flat) != sum(counts) or not (flat >= 0).all():
        raise ValueError
    return [flat] if len(counts) == 1 else np.split(flat, np.cumsum(counts[:-1]))


def _flattened(nested: Any) -> NDArray[Any]:
    if isinstance(nested, tuple | list) and not all(map(np.isscalar, nested)):
        return np.concatenate([_flattened(item) for item in nested])
    is_by_choice = isinstance(nested, Mapping) and list(nested) == list(range(len(nested)))
    return np.ravel(list(nested.values()) if is_by_choice else nested)
