"""`Links` as entries of the agents' infos: `can_send`, `neighbours` (a list of ids) and `position`."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from covey.core import Links, LinkSpec
from covey.envs.spaces.codecs import ContractError, mismatch
from covey.envs.spaces.naming import agent_name
from covey.errors import InputError

_KEYS = {"can_send": "can_send", "neighbours": "neighbours", "positions": "position"}


class LinkDetector:
    """Finds the links that every agent's info gives, in a form that will do, whenever that agent is to act."""

    def __init__(self, agents: int) -> None:
        self._agents = agents
        self._sizes: dict[str, set[int]] = {name: set() for name in _KEYS}  # with 0 for one that was missing

    def observe(self, infos: Iterable[Any]) -> None:
        for info in infos:
            for name, sizes in self._sizes.items():
                sizes.add(_size(name, _entry(info, name), self._agents))

    def spec(self) -> LinkSpec:
        if len(sizes := self._sizes["can_send"] - {0}) > 1:
            raise InputError(
                f"The infos' 'can_send' has {' or '.join(map(str, sorted(sizes)))} entries. Give every agent a single "
                "flag, or every agent a flag for each message."
            )
        found = {name: next(iter(sizes)) if len(sizes) == 1 else 0 for name, sizes in self._sizes.items()}
        messages = found["can_send"] if found["can_send"] > 1 else 0
        return LinkSpec(bool(found["can_send"]), found["neighbours"], found["positions"], messages=messages)

    def partial(self) -> tuple[str, ...]:
        """The links that only some infos give. They are left out of the spec, and cannot be read."""
        return tuple(name for name, sizes in self._sizes.items() if len(sizes) > 1)


def partial_link(name: str) -> str:
    return (
        f"Only some infos have {_KEYS[name]!r}, or its size varies. Give it to every agent that is to act, on every "
        "step from the reset on"
    )


def require_no_links(info: Any, names: Iterable[str]) -> None:
    """The probe saw none of these links, so the policy was built without them."""
    for name in names:
        if _size(name, _entry(info, name), 1):
            raise ContractError(partial_link(name))


def _size(name: str, value: Any, agents: int) -> int:
    if value is None:
        return 0
    if name == "neighbours":
        return agents * (isinstance(value, list | tuple | Set) or np.ndim(value) == 1)
    try:
        array = np.asarray(value)
    except ValueError:
        return 0
    return array.size if array.dtype.kind in "biuf" else 0


def read_links(info: Any, links: Any, agent: int, places: Mapping[str, int], acting: bool) -> None:
    """Copy one agent's entries into a row's `links`. One that is not to act need give none."""
    for name, array in links._asdict().items():
        value: Any = None if array is None else _entry(info, name)
        if array is None or (value is None and not acting):
            continue
        try:
            array[agent] = _as_row(name, value, array.shape[1:], places)
        except (KeyError, TypeError, ValueError):
            got = "no such entry" if value is None else f"{value!r:.60}"
            raise mismatch("info", (_KEYS[name],), _expected(name, array.shape[1:]), got) from None


def _expected(name: str, shape: tuple[int, ...]) -> str:
    if name == "can_send":
        return f"true or false for each of {shape[0]} messages" if shape else "true or false"
    return f"a list of at most {shape[0]} agents" if name == "neighbours" else f"{shape[0]} finite coordinates"


def _as_row(name: str, value: Any, shape: tuple[int, ...], places: Mapping[str, int]) -> Any:
    if name == "neighbours":
        known = [places[agent_name(other) or ""] for other in value]
        return (sorted(known) if isinstance(value, Set) else known) + [-1] * (shape[0] - len(known))
    row = np.asarray(value, np.float32).reshape(shape)  # in which None is NaN
    if not np.isfinite(row).all():
        raise ValueError
    return row


def links_as_info(links: Links, agent: int, names: Sequence[str]) -> dict[str, Any]:
    info = {_KEYS[name]: array[agent].tolist() for name, array in links._asdict().items() if array is not None}
    if links.neighbours is not None:
        info["neighbours"] = [names[other] for other in info["neighbours"] if other >= 0]
    return info


def _entry(info: Any, name: str) -> Any:
    if not isinstance(info, Mapping):
        return None
    return info.get(_KEYS[name], info.get("neighbors") if name == "neighbours" else None)


def has_links(info: Any) -> bool:
    return isinstance(info, Mapping) and any(_entry(info, name) is not None for name in _KEYS)
