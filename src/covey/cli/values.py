"""From the words that follow a flag to values."""

import ast
import contextlib
import json
import re
from typing import Any

from covey.core.conversion import CommaSeparated, read_float, split_commas
from covey.errors import InputError


def joined_lists(words: list[str], at_commas: bool) -> list[str]:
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
