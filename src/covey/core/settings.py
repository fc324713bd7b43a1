"""Settings: one frozen dataclass gives the flags, the help, the config file's keys and their checks."""

import contextlib
import dataclasses
import functools
import json
import math
import numbers
import os
import re
import typing
from collections.abc import Iterable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, NamedTuple, Self, dataclass_transform

from covey.core.errors import InputError, unknown

_MULTIPLES = {"k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class Limits(NamedTuple):
    low: float | None = None
    high: float | None = None
    above: float | None = None

    def admit(self, value: float) -> bool:
        return (
            (self.low is None or value >= self.low)
            and (self.high is None or value <= self.high)
            and (self.above is None or value > self.above)
        )

    def __str__(self) -> str:
        words = (("at least", self.low), ("above", self.above), ("at most", self.high))
        return " and ".join(f"{word} {limit:,}" for word, limit in words if limit is not None)


class Option(NamedTuple):
    """One setting, as the help and the docs show it."""

    name: str
    type: Any
    default: Any
    help: str
    limits: Limits


def setting(
    default: Any, help: str, *, low: float | None = None, high: float | None = None, above: float | None = None
) -> Any:
    """Declare a field of a `Settings` class, with its meaning and its range."""
    return dataclasses.field(default=default, metadata={"help": help, "limits": Limits(low, high, above)})


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,))
class Settings:
    """A frozen, keyword-only dataclass whose values are converted and checked as it is built.

    A subclass changes a default by declaring the field again, and inherits its meaning and range.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __new__(cls, **values: Any) -> Self:
        fields = [field.name for field in dataclasses.fields(typing.cast(Any, cls))]
        for name in values.keys() - fields:
            raise unknown(f"{cls.__name__} setting", name, cls.options())
        self = super().__new__(cls)
        object.__setattr__(self, "_given", tuple(values))
        return self

    def __post_init__(self) -> None:
        for option in self.options().values():
            object.__setattr__(self, option.name, convert(option, getattr(self, option.name)))

    @classmethod
    @functools.cache
    def options(cls) -> dict[str, Option]:
        """The fields that were declared with `setting`, by name."""
        declared: dict[str, Mapping[str, Any]] = {}
        for base in reversed(cls.__mro__):
            declared |= {
                name: f.metadata for name, f in vars(base).get("__dataclass_fields__", {}).items() if f.metadata
            }
        types = typing.get_type_hints(cls)
        return {
            name: Option(name, types[name], getattr(cls, name), about["help"], about["limits"])
            for name, about in declared.items()
        }

    @classmethod
    def spelled(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values` under the fields' own names, whatever their case, with dashes or underscores."""
        names = {name.lower(): name for name in cls.options()}
        for key in values:
            if plain_key(key) not in names:
                raise unknown(f"{cls.__name__} setting", key, names.values())
        return {names[plain_key(key)]: value for key, value in values.items()}

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.options()}

    def given(self) -> dict[str, Any]:
        """The values that the caller passed. Only these override a preset."""
        return {name: getattr(self, name) for name in vars(self)["_given"]}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(self.given() | changes))


def plain_key(key: object) -> str:
    return str(key).lower().replace("-", "_")


def convert(option: Option, value: Any) -> Any:
    """`value` as the option's type, from Python, TOML or the text of a flag."""
    try:
        return _convert(option.type, option.limits, value)
    except ValueError as expected:
        raise InputError(f"{option.name} must be {expected}, not {value!r}.") from None


def as_count(name: str, value: Any, low: int = 1) -> int:
    """For an argument that is no setting, but is written as one would be."""
    count: int = convert(Option(name, int, low, "", Limits(low)), value)
    return count


def _convert(kind: Any, limits: Limits, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        if str(value).lower() not in arguments:
            raise ValueError(f"one of {', '.join(arguments)}")
        return str(value).lower()
    if origin is tuple:
        try:
            return tuple(_convert(arguments[0], limits, item) for item in _items(value, arguments[0]))
        except ValueError as expected:
            raise ValueError(f"a list in which each entry is {expected}") from None
    if kind is bool:
        if str(value).lower() not in _BOOLEANS:
            raise ValueError("true or false")
        return _BOOLEANS[str(value).lower()]
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise ValueError("text")
        return str(value)
    number = _number(value, whole=kind is int)
    if not limits.admit(number):
        raise ValueError(str(limits))
    return number


def _items(value: Any, kind: Any) -> Iterable[Any]:
    if not isinstance(value, str):
        return value if isinstance(value, Iterable) else [value]
    with contextlib.suppress(ValueError):
        if isinstance(parsed := json.loads(value), list):
            return parsed
    if kind is str or re.fullmatch(r"\d{1,3}(,\d{3})*,000", value):
        return [value]
    separator = ";" if typing.get_origin(kind) is tuple else r"[,\s]+"
    return [item for item in re.split(separator, value.strip("()[] ")) if item]


def _number(value: Any, whole: bool) -> float:
    expected = (
        "a whole number (such as 500, 2e6, 2M or 2_000_000)" if whole else "a finite number (such as 0.5 or 3e-4)"
    )
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise ValueError(expected)
    text = str(value).strip().lower().replace("_", "").replace("−", "-")
    if whole and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):
        text = text.replace(",", "")
    try:
        number = Decimal(text[:-1]) * _MULTIPLES[text[-1]] if whole and text[-1:] in _MULTIPLES else Decimal(text)
    except InvalidOperation:
        raise ValueError(expected) from None
    if not number.is_finite() or not math.isfinite(number) or (whole and number != int(number)):
        raise ValueError(expected)
    return int(number) if whole else float(number)
