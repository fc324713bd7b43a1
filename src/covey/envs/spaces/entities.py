"""`--entities`: marking the entries of an observation whose rows are entities.

A marked 2-D box has its name under "entities", and is "targeted" if actions are aimed at its rows. Under "mask" it may
have the path of an entry that says which rows are present. A sequence also has the greatest number of its items, as
the first number of its shape.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from covey.core.conversion import as_count
from covey.core.limits import MOST_AGENTS
from covey.envs.spaces.descriptions import Path, Space, follow, leaves
from covey.errors import InputError, unknown

_WHOLE = "observation"  # the name of an observation that is no Dict or Tuple


@dataclass(frozen=True)
class EntityRequest:
    """The entries that the user named, each with a greatest length if it was given one, and the one aimed at."""

    lengths: Mapping[str, int | None]
    targeted: str = ""

    @classmethod
    def parse(cls, entries: Sequence[str], targeted: str) -> Self:
        """From words such as `allies` and `enemies:8`."""
        lengths: dict[str, int | None] = {}
        for entry in filter(None, ",".join(entries).split(",")):
            name, has_length, length = entry.strip().partition(":")
            if name in lengths:
                raise InputError(f"--entities names {name!r} twice. Give each once.")
            lengths[name] = as_count(f"The length of {name}", length, high=MOST_AGENTS) if has_length else None
        if targeted and targeted not in lengths:
            raise InputError(f"--entity-actions names {targeted!r}, so --entities must name it too.")
        return cls(lengths, targeted)

    def marked(self, space: Space) -> Space:
        """An observation space with those of its entries marked that are named here."""
        space = copy.deepcopy(space)
        by_path = dict(leaves(space))
        for path, leaf in by_path.items():
            name = next((name for name in _names(path) if name in self.lengths), None)
            if leaf["kind"] == "sequence" and (name is None or not self.lengths[name]):
                name = name or _names(path)[0]
                raise InputError(
                    f"The observation's entry {name!r} is a Sequence, which has no fixed size. State its greatest "
                    f"length, as in --entities {name}:8."
                )
            if name is None:
                continue
            if leaf["kind"] == "sequence":
                leaf["shape"] = [self.lengths[name]]
            elif leaf["kind"] != "box" or len(leaf["shape"]) != 2:
                raise InputError(
                    f"--entities names {name!r}, which has shape {tuple(leaf['shape'])}. It must be a 2-D Box, with a "
                    "row for each entity, or a Sequence."
                )
            elif self.lengths[name] not in (None, leaf["shape"][0]):
                raise InputError(f"{name!r} is a Box of {leaf['shape'][0]} rows. Name it in --entities with no length.")
            elif path and (mask_path := (*path[:-1], f"{path[-1]}_mask")) in by_path:
                _require_mask(name, leaf, by_path[mask_path])
                leaf["mask"] = list(mask_path)
            leaf |= {"entities": name, "targeted": name == self.targeted}
        return space

    def require_found(self, marked: Iterable[Space]) -> None:
        """Refuse a name that no agent's observation has."""
        entries = [(path, leaf) for space in marked for path, leaf in leaves(space)]
        known = dict.fromkeys(_names(path)[0] for path, _ in entries)
        for name in self.lengths.keys() - {leaf.get("entities") for _, leaf in entries}:
            raise unknown("observation entry in --entities", name, known)


NO_ENTITIES = EntityRequest({})


def with_room_for(space: Space, action: Space, observations: Sequence[Any]) -> tuple[Space, Space]:
    """A role's two spaces, changed so that they hold as many entities as these observations have."""
    changes = {}
    for path, leaf in leaves(space):
        counts = [n for value in observations if "entities" in leaf and (n := _count(value, path)) is not None]
        if not counts:
            continue
        rows = leaf["shape"][0]
        if leaf["kind"] == "box" and counts[0] != rows:
            changes[path] = counts[0]
        elif leaf["kind"] == "sequence" and max(counts) > rows:
            changes[path] = max(*counts, 2 * rows)  # with room to spare, since each new length is compiled anew
    if not changes:
        return space, action

    space, action = copy.deepcopy((space, action))
    by_path = dict(leaves(space))
    for path, rows in changes.items():
        leaf = by_path[path]
        if leaf["targeted"]:
            first_head = next(each for _, each in leaves(action) if each["kind"] != "box")
            first_head["counts"][0] += rows - leaf["shape"][0]
        leaf["shape"][0] = rows
        if "mask" in leaf:
            by_path[tuple(leaf["mask"])]["shape"] = [rows]
    return space, action


def sequence_items(value: Any) -> Sequence[Any]:
    """The items of a Sequence's value. With `stack=True`, that is an array, or a dict of arrays."""
    if isinstance(value, Mapping):
        columns = {key: sequence_items(column) for key, column in value.items()}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return list(value)


def _count(observation: Any, path: Path) -> int | None:
    """The number of entities in an observation. If it is malformed, encoding it will say how."""
    try:
        return len(sequence_items(follow(observation, path)))
    except (LookupError, TypeError, ValueError):
        return None


def _names(path: Path) -> list[str]:
    """An entry is named by its path, with dots between the keys, or by its last key alone."""
    return [".".join(map(str, path)), str(path[-1])] if path else [_WHOLE]


def _require_mask(name: str, entities: Space, mask: Space) -> None:
    if mask["kind"] != "box" or mask["shape"] != entities["shape"][:1]:
        raise InputError(
            f"The entry {name}_mask says which rows of {name} are present, so it must be a Box or a MultiBinary of "
            f"shape ({entities['shape'][0]},). Change its space, or rename it."
        )
