"""Config files: a user's `--config`, and the resolved one in a run folder."""

import codecs
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from covey.core.errors import InputError

_NONE = {"none": True}  # TOML has no null, but an environment's option may be None
_BEFORE_QUOTES = re.compile(r"^[^\"'\n]+", re.MULTILINE)  # where text from a web page may have no-break spaces
# A count such as 2M, or Python's True, is not TOML, but is what people type.
_BARE_VALUE = re.compile(r"^(\s*[\w.\-]+\s*=\s*)(\d[\d_.]*[kKmMbBgG]|True|False|TRUE|FALSE)(?=\s*(#|$))", re.MULTILINE)
_BARE_COUNTS = re.compile(r"^(\s*[\w.\-]+\s*=\s*)\[([\d\s_.,]*\d[kKmMbBgG][\dkKmMbBgG\s_.,]*)\]", re.MULTILINE)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = _BEFORE_QUOTES.sub(lambda m: m[0].replace("\N{NO-BREAK SPACE}", " "), text)
    text = _BARE_VALUE.sub(lambda m: m[1] + (m[2].lower() if m[2].isalpha() else f'"{m[2]}"'), text)
    text = _BARE_COUNTS.sub(lambda m: m[1] + str(m[2].replace(",", " ").split()), text)
    try:
        config: dict[str, Any] = _swap(tomllib.loads(text), _NONE, None)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'{path} is not valid TOML: {error}. Write a setting as name = 3, or name = "text".') from None
    return config


def toml_text(config: Mapping[str, Any]) -> str:
    return tomli_w.dumps(_swap(config, None, _NONE))


def is_storable(value: Any) -> bool:
    """Whether a config file can hold `value`. A tuple comes back as a list."""
    if isinstance(value, dict):
        return all(type(key) is str and is_storable(item) for key, item in value.items())
    if type(value) in (list, tuple):
        return all(map(is_storable, value))
    return value is None or type(value) in (bool, int, float, str)


def _swap(value: Any, old: Any, new: Any) -> Any:
    if value == old:
        return new
    if isinstance(value, Mapping):
        return {key: _swap(item, old, new) for key, item in value.items()}
    return [_swap(item, old, new) for item in value] if isinstance(value, list | tuple) else value
