"""Config files: a user's `--config`, and the resolved one in a run folder."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from covey.core.conversion import DottedFloat, read_float
from covey.core.limits import MOST_NESTING
from covey.errors import InputError
from covey.storage.files import cannot_read
from covey.user_code.names import CodeName

_NONE = {"none": True}  # TOML has no null, but an environment's option may be None
# What people type or paste that is not TOML: a count such as 2M, Python's True, and a space from a web page.
_SLIPS = re.compile(r"\b\d[\d_.]*[kKmMbBgG]\b|\b(?:True|False|TRUE|FALSE)\b|\xa0")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))  # UTF-8, or whatever a byte order mark says
    except OSError as error:
        raise cannot_read(path, error) from error
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    try:
        config = _parsed(re.split(r"\r\n?|\n", text))
        too_deep = _depth(config) > MOST_NESTING
    except RecursionError:
        too_deep = True
    except ValueError as error:
        advice = 'Write a setting as name = 3, or name = "text".'
        if re.search(r'".*\\', text):
            advice += " Write a path with forward slashes, because backslashes between double quotes are escapes."
        raise InputError(f"{path} is not valid TOML: {error}. {advice}") from None
    if too_deep:
        raise InputError(f"{path} has tables or lists nested more than {MOST_NESTING} deep. Flatten them.")
    with_nones: dict[str, Any] = _swap(config, _NONE, None)
    return with_nones


def toml_text(config: Mapping[str, Any]) -> str:
    return tomli_w.dumps(_swap(config, None, _NONE))


def is_storable(value: Any) -> bool:
    """Whether a config file can hold `value`. A tuple comes back as a list."""
    if isinstance(value, dict):
        return all(type(key) is str and is_storable(item) for key, item in value.items())
    if type(value) in (list, tuple):
        return all(map(is_storable, value))
    return value is None or type(value) in (bool, int, float, DottedFloat, str, CodeName)


def _parsed(lines: list[str]) -> dict[str, Any]:
    """Only a slip at which tomllib stops is corrected, so that valid TOML is always read as it stands."""
    while True:
        try:
            return tomllib.loads("\n".join([*lines, ""]), parse_float=read_float)
        except tomllib.TOMLDecodeError as error:
            if not (place := re.search(r"line (\d+), column (\d+)\)$", str(error))):
                raise
            row, column = int(place[1]) - 1, int(place[2]) - 1
            slip = next((each for each in _SLIPS.finditer(lines[row]) if each.start() <= column < each.end()), None)
            if slip is None:
                raise
            meant = " " if slip[0].isspace() else slip[0].lower() if slip[0].isalpha() else f'"{slip[0]}"'
            lines[row] = lines[row][: slip.start()] + meant + lines[row][slip.end() :]


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _swap(value: Any, old: Any, new: Any) -> Any:
    if value == old:
        return new
    if isinstance(value, Mapping):
        return {key: _swap(item, old, new) for key, item in value.items()}
    return [_swap(item, old, new) for item in value] if isinstance(value, list | tuple) else value
