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
from covey.user_code.loading import CodeName

_NONE = {"none": True}  # TOML has no null, but an environment's option may be None
_STRING_OR_COMMENT = re.compile(
    r"""("{3}(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|#[^\n]*)""", re.DOTALL
)
# A count such as 2M, or Python's True, is not TOML, but is what people type.
_BARE_VALUE = re.compile(r"^(\s*[\w.\-]+\s*=\s*)(\d[\d_.]*[kKmMbBgG]|True|False|TRUE|FALSE)(?=\s*$)", re.MULTILINE)
_BARE_COUNTS = re.compile(r"^(\s*[\w.\-]+\s*=\s*)\[([\d\s_.,]*\d[kKmMbBgG][\dkKmMbBgG\s_.,]*)\]", re.MULTILINE)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))  # UTF-8, or whatever a byte order mark says
    except OSError as error:
        raise cannot_read(path, error) from error
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    pieces = _STRING_OR_COMMENT.split(text.replace("\r\n", "\n").replace("\r", "\n"))
    pieces[::2] = map(_as_meant, pieces[::2])
    try:
        config = tomllib.loads("".join(pieces), parse_float=read_float)
        too_deep = _depth(config) > MOST_NESTING
    except RecursionError:
        too_deep = True
    except ValueError as error:
        advice = 'Write a setting as name = 3, or name = "text".'
        if any(piece.startswith('"') and "\\" in piece for piece in pieces[1::2]):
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


def _as_meant(text: str) -> str:
    """Valid TOML for what people type, or paste from a web page, outside strings and comments."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    text = _BARE_VALUE.sub(lambda m: m[1] + (m[2].lower() if m[2].isalpha() else f'"{m[2]}"'), text)
    return _BARE_COUNTS.sub(lambda m: m[1] + str(m[2].replace(",", " ").split()), text)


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
