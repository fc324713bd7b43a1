"""The score that `--metric` chooses, and whether more of it is better."""

from dataclasses import dataclass
from typing import Self

from covey.errors import InputError

_SIGNS = {"max": 1, "min": -1}
_KNOWN_SIGNS = dict.fromkeys(("wins", "kills/policy", "success"), 1) | {"losses": -1}


@dataclass(frozen=True)
class MetricChoice:
    name: str
    sign: int  # 1 if higher is better, −1 if lower is, and 0 if that is not known

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read NAME, min:NAME or max:NAME."""
        if not isinstance(text, str):
            raise InputError(f"metric must be a name, such as wins or min:waiting, not {text!r:.60}.")
        direction, _, name = text.partition(":")
        if direction in _SIGNS and name:
            return cls(name, _SIGNS[direction])
        stem, _, side = text.partition("/")
        return cls(text, 1 if stem in ("return", "won") and side != "opponent" else _KNOWN_SIGNS.get(text, 0))

    @property
    def advice(self) -> str:
        """For a metric whose direction is not known."""
        return f"Give --metric min:{self.name} if lower is better, or --metric max:{self.name} if higher is."
