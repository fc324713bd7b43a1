"""`Links` as entries of the agents' infos: `can_send`, `neighbours` (a list of ids) and `position`."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from covey.bridges.codecs import mismatch
from covey.bridges.naming import agent_name
from covey.core.specs import LinkSpec
from covey.core.steps import Links

_KEYS = {"can_send": "can_send", "neighbours": "neighbours", "positions": "position"}
_EXPECTED = {
    "can_send": "true or false",
    "neighbours": "a list of at most {} agents",
    "positions": "{} finite coordinates",
}


class LinkWatch:
    """Finds the links that every agent's info gives, whenever that agent is to act."""

    def __init__(self, agents: int) -> None:
        self._sizes: dict[str, Any] = {"can_send": True, "neighbours": agents, "positions": None}

    def look(self, infos: Iterable[Any]) -> None:
        for info in infos:
            for name in list(self._sizes):
                if (value := _entry(info, name)) is None:
                    del self._sizes[name]
                elif name == "positions":
                    self._sizes[name] = len(value) if isinstance(value, Sequence | np.ndarray) else 1

    @property
    def spec(self) -> LinkSpec:
        return LinkSpec(**self._sizes)


def read_links(info: Any, links: Any, agent: int, places: Mapping[str, int]) -> None:
    """Copy one agent's entries into a row's `links`."""
    for name, array in links._asdict().items():
        if array is None:
            continue
        value = _entry(info, name)
        with contextlib.suppress(KeyError, TypeError, ValueError):
            if name == "neighbours":
                known = [places[agent_name(other) or ""] for other in value]
                array[agent] = known + [-1] * (array.shape[1] - len(known))
            else:
                array[agent] = np.reshape(value, array.shape[1:])
            if value is not None and np.isfinite(array[agent]).all():
                continue
        expected = _EXPECTED[name].format(array.shape[-1])
        raise mismatch("info", (_KEYS[name],), expected, "no such entry" if value is None else f"{value!r:.60}")


def links_as_info(links: Links, agent: int, names: Sequence[str]) -> dict[str, Any]:
    info = {_KEYS[name]: array[agent].tolist() for name, array in links._asdict().items() if array is not None}
    if links.neighbours is not None:
        info["neighbours"] = [names[other] for other in info["neighbours"] if other >= 0]
    return info


def _entry(info: Any, name: str) -> Any:
    if not isinstance(info, Mapping):
        return None
    return info.get(_KEYS[name], info.get("neighbors") if name == "neighbours" else None)
