"""The user's own measures of an episode, which are read from its infos, and the limits on them."""

import math
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, Self

from covey.errors import InputError

_KINDS = ("sum", "mean", "max", "min")


class Measure(NamedTuple):
    """One number for an episode, from the values that an info entry has on its steps."""

    name: str
    key: str
    kind: str  # one of `_KINDS`, or "" for the last value

    def after(self, total: Any, values: Any, count: Any, xp: Any) -> Any:
        """The measure after one more step, which is the `count`th with a value. `xp` is `numpy` or `jax.numpy`.

        The last axis of `values` is over the agents. Before the first value, `total` may be NaN.
        """
        if self.kind in ("max", "min"):
            extreme = getattr(values, self.kind)(-1)
            return xp.where(count > 1, (xp.maximum if self.kind == "max" else xp.minimum)(total, extreme), extreme)
        value = values.mean(-1)
        if not self.kind:
            return value
        total = xp.nan_to_num(total)
        return total + (value if self.kind == "sum" else (value - total) / count)


def split_measure(entry: str) -> tuple[str, str]:
    """The key and the kind in an entry of `--info`. A cost is reported as a sum."""
    key, _, kind = entry.rpartition(":")
    return (key, kind.replace("cost", "sum")) if key and kind in (*_KINDS, "cost") else (entry, "")


def read_measures(info: Iterable[str], taken: Collection[str] = ()) -> tuple[Measure, ...]:
    """A sum is named KEY, unless the last value is reported too, or that name is `taken`."""
    pairs = dict.fromkeys(map(split_measure, info))

    def name(key: str, kind: str) -> str:
        is_plain = not kind or (kind == "sum" and (key, "") not in pairs and key not in taken)
        return key if is_plain else f"{key}:{kind}"

    return tuple(Measure(name(*pair), *pair) for pair in pairs)


def cost_keys(info: Iterable[str]) -> tuple[str, ...]:
    """The entries that are also kept for each agent and step."""
    return tuple(dict.fromkeys(entry.removesuffix(":cost") for entry in info if entry.endswith(":cost")))


def reported_name(name: str, reported: Collection[str]) -> str:
    """The name under which a measure is reported, given one that the user may have written as KEY:sum."""
    return name if name in reported else name.removesuffix(":sum")


class Limit(NamedTuple):
    """The mean of a measure over episodes is to stay at or under `bound`."""

    name: str
    bound: float

    @classmethod
    def parse(cls, entry: str) -> Self:
        name, _, text = entry.rpartition("=")
        name = name.strip().removesuffix("<")
        try:
            bound = float(text)
        except ValueError:
            bound = math.nan
        if not name or name.endswith(">") or not math.isfinite(bound):
            raise InputError(
                f"Cannot read --limit {entry}. Give a measure and the most that it may be, as in --limit cost:sum=15. "
                "For a least value, report the measure's negative, and limit that."
            )
        return cls(name, bound)

    @property
    def running_total(self) -> str:
        """The measure whose increase on a step is that step's cost."""
        key, kind = split_measure(self.name)
        return f"{key}:sum" if kind == "mean" else self.name

    def excess(self, value: float) -> float:
        """How far a value lies above the bound, as a share of the bound. One that is unknown does not keep it."""
        if math.isnan(value):
            return math.inf
        return (
            0.0
            if math.isclose(value, self.bound, rel_tol=1e-6)
            else max(value - self.bound, 0) / (abs(self.bound) or 1)
        )
