"""From a value as Python, TOML or a flag gives it, to a setting's type. What could mean two things is refused."""

import ast
import contextlib
import json
import math
import numbers
import os
import re
import typing
from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, NamedTuple, NewType, TypeAlias

from covey.errors import InputError, refuse_escapes
from covey.user_code.names import CodeName, absolute_name, names_code
from covey.user_code.origins import is_built_in

BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_MULTIPLES = {"k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
_WITH_COMMAS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")  # as in 12,500
_WITH_DOTS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")  # as in 12.500

StepCount = NewType("StepCount", int)
"""An entry of a list that is often in the thousands, so that 12,500 could be one entry as well as two."""

NameOrClass: TypeAlias = str | type
"""A built-in choice by its name, or the user's class, itself or as `file.py:Class`. It is held as a `CodeName`."""

RunOrRule = NewType("RunOrRule", str)
"""A path or a name. The user's code, itself or as `file.py:name`, is held as a `CodeName`."""


class Limits(NamedTuple):
    low: float | None = None
    high: float | None = None
    above: float | None = None

    def admit(self, value: float) -> bool:
        is_low = (self.low is not None and value < self.low) or (self.above is not None and value <= self.above)
        return not is_low and (self.high is None or value <= self.high)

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

    def flag(self, prefix: str = "") -> str:
        """The setting on the command line, where the prefix of an algorithm's setting is "algo."."""
        return f"--{prefix}{self.name.replace('_', '-')}"


class DottedFloat(float):
    """A number that was written like 500.000. It is 500, unless a whole number is wanted: then it may mean 500000."""

    def __str__(self) -> str:
        return f"{self:.3f}"


class CommaSeparated(tuple[Any, ...]):
    """Numbers that a grid's flag gave like 3,4. The setting's type decides whether they are one value or several."""

    text: str


def read_float(text: str) -> float:
    return DottedFloat(text) if re.fullmatch(r"[1-9]\d{0,2}\.000", text) else float(text)


def convert(option: Option, value: Any) -> Any:
    """`value` as the option's type, from Python, TOML or the text of a flag."""
    try:
        return _convert(option.type, option.limits, value)
    except ValueError as expected:
        raise InputError(f"{option.name} must be {expected}, not {value!r:.200}.") from None


def show_value(value: Any) -> str:
    """A value as a flag would give it."""
    if isinstance(value, list | tuple):
        return (";" if value and isinstance(value[0], list | tuple) else ",").join(map(show_value, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else f"{value:_}" if isinstance(value, int) and value >= 10_000 else str(value)


def as_count(name: str, value: Any, low: int = 1, high: int | None = None) -> int:
    """For an argument that is no setting, but is written as one would be."""
    count: int = convert(Option(name, int, low, "", Limits(low, high)), value)
    return count


def as_path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f'{name} must be a path, not {value!r:.60}. Put it in quotes, as in {name} = "{value!s:.60}".')
    refuse_escapes(name, os.fspath(value))
    return Path(value).expanduser()


def split_commas(word: str, may_be_large: bool) -> list[str]:
    """The numbers in a word such as 64,64 or 2,000,000. Raises `ValueError`, saying what is expected, if it is unclear.

    No number starts with a needless 0, so a group such as 000 or 024 shows that the commas separate thousands. Without
    one, a word such as 12,500 is unclear if its numbers `may_be_large`.
    """
    groups = [group for group in word.split(",") if group]
    is_one_number = bool(_WITH_COMMAS.fullmatch(word.strip(",")))
    if not any(re.fullmatch(r"0\d\d", group) for group in groups[1:]):
        if is_one_number and may_be_large:
            raise ValueError(f"unambiguous (write {''.join(groups)} for one number, or {' '.join(groups)} for several)")
        return groups
    if not is_one_number or re.search(r",000,[1-9]\d\d,000", word):
        raise ValueError("unambiguous (put spaces between numbers that have commas in them, as in 100,000 200,000)")
    return [word.strip(",")]


def _convert(kind: Any, limits: Limits, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind == NameOrClass:
        return _code_name(value)
    if kind is RunOrRule:
        is_text = isinstance(value, str | os.PathLike) and not (names_code(value) and not Path(value).is_dir())
        if is_text and not isinstance(value, CodeName):
            return os.fspath(value)
        if isinstance(value, str | os.PathLike):
            return _code_name(value)
        if is_built_in(value) or not (callable(value) or hasattr(value, "act")):
            raise ValueError("the folder of a run, or a rule")
        return CodeName.of(value)
    if origin is Literal:
        if str(value).lower() not in arguments:
            raise ValueError(f"one of {', '.join(arguments)}")
        return str(value).lower()
    if origin is tuple:
        items = _items(value, arguments[0])
        try:
            return tuple(_convert(arguments[0], limits, item) for item in items)
        except ValueError as expected:
            raise ValueError(f"a list in which each entry is {expected}") from None
    if kind is bool:
        if str(value).lower() not in BOOLEANS:
            raise ValueError("true or false")
        return BOOLEANS[str(value).lower()]
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise ValueError("text")
        return str(value)
    number = _number(value, whole=kind in (int, StepCount))
    if not limits.admit(number):
        raise ValueError(str(limits))
    return number


def _code_name(value: Any) -> CodeName:
    if isinstance(value, CodeName):
        return value
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value).strip()
        return CodeName(absolute_name(text) if names_code(text) else text.lower())
    if not isinstance(value, type):
        raise ValueError("a name, file.py:Class, or a class itself")
    return CodeName.of(value)


def _items(value: Any, kind: Any) -> Iterable[Any]:
    if isinstance(value, list) and kind is int and all(isinstance(word, str) for word in value):
        value = " ".join(value)  # as from --algo.hidden 128,128 64
    if isinstance(value, Mapping) and kind is str:
        return [f"{name}={_listed(own)}" for name, own in value.items()]
    if not isinstance(value, str):
        return value if isinstance(value, Iterable) else [value]
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(value, parse_float=read_float), list):
            return parsed
    if kind is str:
        return [value]
    inside = value.strip("()[] ")
    if typing.get_origin(kind) is tuple:
        return [row for row in inside.split(";") if row]
    may_be_large = kind is StepCount and inside == value.strip()  # brackets say that it is a list
    return [item for word in inside.split() for item in split_commas(word, may_be_large)]


def _listed(values: Any) -> str:
    """As they would follow NAME= in a flag. One text stays as it is, since it may be a list or a range already."""

    def shown(value: Any) -> str:
        value = os.fspath(value) if isinstance(value, os.PathLike) else getattr(value, "tolist", lambda: value)()
        is_plain = isinstance(value, str) and re.fullmatch(r"[\w./\\:*+-]+", value) and literal("", value) == value
        return value if is_plain else repr(value)

    if isinstance(values, str):
        return values
    return ",".join(map(shown, values if isinstance(values, Iterable) else [values]))


def _number(value: Any, whole: bool) -> float:
    expected = (
        "a whole number (such as 500, 2e6, 2M or 2_000_000)" if whole else "a finite number (such as 0.5 or 3e-4)"
    )
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise ValueError(expected)
    text = str(value).strip().lower().replace("_", "").replace("−", "-")
    if whole and _WITH_DOTS.fullmatch(text):
        raise ValueError(
            f"an unambiguous whole number (the dot in {text} may be a decimal point or separate thousands, so write "
            f"{text.partition('.')[0]} or {text.replace('.', '')})"
        )
    if whole and _WITH_COMMAS.fullmatch(text):
        text = text.replace(",", "")
    try:
        number = Decimal(text[:-1]) * _MULTIPLES[text[-1]] if whole and text[-1:] in _MULTIPLES else Decimal(text)
    except ArithmeticError:
        raise ValueError(expected) from None
    if not number.is_finite() or not math.isfinite(number) or (whole and number != int(number)):
        raise ValueError(expected)
    return int(number) if whole else float(number)


def literal(flag: str, text: str, in_grid: bool = False) -> Any:
    """A factory declares no types, so read what the text looks like: as Python would, or else as JSON."""
    if text.lower() in ("true", "false", "none", "null"):
        return json.loads(text.lower().replace("none", "null"))
    if re.fullmatch(r"\d+[eE]\+?\d\d?", text):  # 1e3 is how people write a count
        return int(float(text))
    if re.fullmatch(r"\d+\.\d+", text):
        return read_float(text)
    with contextlib.suppress(ValueError):
        if re.fullmatch(r"\d+(,\d+)+", text) and len(split_commas(text, may_be_large=False)) == 1:
            return int(text.replace(",", ""))
    value = _parsed(flag, text) if re.match(r"""[-+\d.\[({"']""", text) else text
    if in_grid and isinstance(value, tuple) and not text.startswith("("):
        value = CommaSeparated(value)
        value.text = text
    return value


def _parsed(flag: str, text: str) -> Any:
    is_broken = bool(re.fullmatch(r"\{.*:.*\}", text, re.DOTALL))  # it was surely meant to be a dict
    for parse in (ast.literal_eval, json.loads):
        try:
            return parse(text)
        except (TypeError, RecursionError, MemoryError):
            is_broken = True
        except (ValueError, SyntaxError):
            continue
    if is_broken:
        raise InputError(
            f"Cannot read --{flag} {text:.80} as Python or as JSON. Write a dict as '{{\"easy\": true}}', with the "
            f"quotes, or give one entry as --{flag}.easy true. To pass text, put it in a second pair of quotes."
        )
    return text
