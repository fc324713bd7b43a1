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
_STRING_OR_COMMENT = re.compile(
    r"""("{3}(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|#[^\n]*)""", re.DOTALL
)
# A count such as 2M, or Python's True, is not TOML, but is what people type.
_BARE_VALUE = re.compile(r"^(\s*[\w.\-]+\s*=\s*)(\d[\d_.]*[kKmMbBgG]|True|False|TRUE|FALSE)(?=\s*$)", re.MULTILINE)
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
    pieces = _STRING_OR_COMMENT.split(text.replace("\r\n", "\n").replace("\r", "\n"))
    pieces[::2] = map(_as_meant, pieces[::2])
    try:
        config: dict[str, Any] = _swap(tomllib.loads("".join(pieces)), _NONE, None)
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


def _as_meant(text: str) -> str:
    """Valid TOML for what people type, or paste from a web page, outside strings and comments."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    text = _BARE_VALUE.sub(lambda m: m[1] + (m[2].lower() if m[2].isalpha() else f'"{m[2]}"'), text)
    return _BARE_COUNTS.sub(lambda m: m[1] + str(m[2].replace(",", " ").split()), text)


def _swap(value: Any, old: Any, new: Any) -> Any:
    if value == old:
        return new
    if isinstance(value, Mapping):
        return {key: _swap(item, old, new) for key, item in value.items()}
    return [_swap(item, old, new) for item in value] if isinstance(value, list | tuple) else value
