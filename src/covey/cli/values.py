"""From the words that follow a flag to values."""

import ast
import contextlib
import json
import re
from itertools import takewhile
from typing import Any, get_origin

from covey.core.conversion import CommaSeparated, Option, as_count, convert, read_float, split_commas
from covey.core.limits import MOST_NESTING
from covey.core.settings import plain_key
from covey.errors import InputError
from covey.privacy.redaction import without_secrets


def read_flag(option: Option, value: Any) -> Any:
    """The value of a declared flag. One that takes a list has come as a list of words."""
    if get_origin(option.type) is not tuple:
        return convert(option, value)
    words = value if option.type == tuple[str, ...] else _joined_lists(value, at_commas=False)
    return tuple(item for word in words for item in convert(option, word))


def read_seeds(words: list[str]) -> tuple[int | list[str], list[str]]:
    """One number says how many seeds, and several say which. Also gives any later words, such as a file."""
    count = 1 + len(list(takewhile(lambda word: word.strip("[](),").isdigit(), words[1:])))
    text = " ".join(words[:count])
    try:
        seeds = [seed for word in text.strip("[]() ").split() for seed in split_commas(word, may_be_large=True)]
    except ValueError as expected:
        raise InputError(f"--seeds must be {expected}, not {text!r}.") from None
    is_count = len(seeds) == 1 and not text.startswith(("[", "("))
    return as_count("seeds", seeds[0]) if is_count else seeds, words[count:]


def read_dotted(flag: str, words: list[str], table: dict[str, Any]) -> None:
    """Put the value of a flag such as algo.adversary.lr into the table of its group."""
    group, *path, name = flag.split(".")
    if len(path) > MOST_NESTING:
        raise InputError(f"--{flag:.40}... is nested more than {MOST_NESTING} deep. Flatten it.")
    is_grid = group in ("grid", "search")  # in which a comma may stand between the values to try
    values: list[Any] = _joined_lists(words, at_commas=not is_grid)
    without_secrets(values, name)  # from here on, messages mask them
    if is_grid:
        if not values:
            raise InputError(f"--{flag} needs the values to try.")
        values = [[literal(flag, value, in_grid=True) if path[:1] == ["env"] else value for value in values]]
    elif not values:
        name, values = (name[3:], [False]) if plain_key(name).startswith("no_") else (name, [True])
    elif group == "env":
        values = [literal(flag, value) for value in values]
    value = values[0] if len(values) == 1 else values
    for depth, key in enumerate(path, 1):
        if not isinstance(table := table.setdefault(key, {}), dict):
            raise InputError(f"--{'.'.join([group, *path[:depth]])} has a value, so --{flag} cannot. Leave one out.")
    if isinstance(table.get(name), dict) and not isinstance(value, dict):
        raise InputError(f"--{flag}.{next(iter(table[name]), '')} has a value, so --{flag} cannot. Leave one out.")
    table[name] = table.get(name, {}) | value if isinstance(table.get(name), dict) else value


def _joined_lists(words: list[str], at_commas: bool) -> list[str]:
    """Join the words into which the shell split a list such as [128, 128] or, with `at_commas`, 128, 128."""
    joined: list[str] = []
    for word in words:
        last = joined[-1] if joined else ""
        is_open = last.startswith(("[", "(", "{")) and sum(map(last.count, "[({")) > sum(map(last.count, "])}"))
        if is_open or (at_commas and re.search(r"\d,$", last)):
            joined[-1] = f"{last} {word}"
        else:
            joined.append(word)
    return joined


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
