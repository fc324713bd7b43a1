"""The names under which environments give action masks, and what each name says of its value."""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

MASK_KEY = "action_mask"
PYMARL_KEY = "avail_agent_actions"  # for the results of PyMARL's methods, which must be masks
VAGUE_NAMES = ("mask", "masks", "valid_mask", "valid_masks")  # which may as well mask something else

Meaning = Literal["vague", "legal", "flags", "illegal"]

_LEGAL = "(avail|available|legal|valid|allowed|feasible|possible|permitted|admissible)"
_ILLEGAL = "(unavail|unavailable|illegal|invalid|disallowed|infeasible|forbidden|banned|masked)"
_ACTIONS = "(agent_)?(act|action|move)s?"
_PATTERNS: dict[Meaning, str] = {
    "vague": "|".join(VAGUE_NAMES),
    "legal": f"{_LEGAL}_{_ACTIONS}(_as_int|_list|_ids|_indices)?",  # flags, or a list of the legal actions
    "flags": f"({_LEGAL}_{_ACTIONS}|{_LEGAL}|{_ACTIONS})_?masks?|masks?_{_ACTIONS}",
    "illegal": f"{_ILLEGAL}_{_ACTIONS}(_masks?)?",
}


@functools.lru_cache(maxsize=2**17)
def meaning(name: Any) -> Meaning | None:
    """What an entry of this name holds, if it has to do with action masks. `actionMask` is read as `action_mask`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[ -]", "_", name).lower() if isinstance(name, str) else ""
    if words in VAGUE_NAMES and words != name:
        return None
    return next((kind for kind, pattern in _PATTERNS.items() if re.fullmatch(pattern, words)), None)


@dataclass(frozen=True)
class MaskNames:
    """The names that may hold one environment's masks.

    Attributes:
        entry: The user's `--mask-entry`. Unless it is "auto", no other name is read but the two standard ones.
        ignored: The names that look like a mask's, but hold something else.
    """

    entry: str = "auto"
    ignored: tuple[str, ...] = ()

    def __contains__(self, key: Any) -> bool:
        if key in (MASK_KEY, PYMARL_KEY):
            return True
        if self.entry == "auto":
            return meaning(key) is not None and key not in self.ignored
        return bool(key == self.entry != "none")

    def candidates(self, observation: Any, info: Any) -> list[tuple[str, Any]]:
        """The entries under these names. The surest name comes first, and the observation before the info."""
        found = [*self._entries(observation), *self._entries(info)]
        if not any(key == MASK_KEY for key, _ in found) and isinstance(observation, Mapping):
            inner = [entry for entry in self._inner_entries(observation) if meaning(entry[0]) != "vague"]
            found += inner if len(inner) == 1 else []  # several would be those of several agents
        return sorted(found, key=lambda entry: rank(entry[0])) if len(found) > 1 else found

    def find(self, observation: Any, info: Any) -> Any:
        return next((value for key, value in self.candidates(observation, info) if meaning(key) != "illegal"), None)

    def _entries(self, held: Any) -> list[tuple[str, Any]]:
        if type(held) is not dict and not isinstance(held, Mapping):
            return []
        return [(key, value) for key, value in held.items() if value is not None and key in self]

    def _inner_entries(self, held: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
        for part in held.values():
            if isinstance(part, dict):
                yield from self._entries(part)
                yield from self._inner_entries(part)


def rank(key: str) -> int:
    """The lower it is, the surer it is that the name is that of an action mask."""
    return 0 if key in (MASK_KEY, PYMARL_KEY) else 2 if meaning(key) in ("vague", "illegal") else 1
