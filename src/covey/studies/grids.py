"""Settings by their dotted names, and the values of them that a grid or a search tries."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_origin

from covey.config.environments.names import short_name
from covey.config.environments.stored_options import overridden
from covey.core.conversion import CommaSeparated, split_commas
from covey.errors import InputError
from covey.user_code.names import names_code


def flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as one, with dotted keys."""
    if not isinstance(table, Mapping):
        raise InputError(f'Expected a table of settings, such as {{"algo.lr": [1e-3, 3e-3]}}, but got {table!r:.60}.')
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def with_dotted(table: Mapping[str, Any], dotted: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(table)
    for key, value in dotted.items():
        first, _, rest = key.partition(".")
        if rest and not isinstance(result.get(first, {}), Mapping):
            raise InputError(f"{first} has a value, so {key} cannot. Leave one out.")
        result = overridden(result, {first: with_dotted(result.get(first, {}), {rest: value}) if rest else value})
    return result


def show_setting(value: Any) -> str:
    """A value as a label shows it. The folders of stored studies are named by it."""
    if isinstance(value, str) and names_code(value):
        return short_name(value)
    if isinstance(value, list | tuple):
        return ",".join(map(show_setting, value))
    return str(value).lower() if isinstance(value, bool) else f"{value:.6g}" if isinstance(value, float) else str(value)


def show_settings(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={show_setting(value)}" for name, value in settings.items())


def values_to_try(key: str, values: Sequence[Any], kind: Any) -> list[Any]:
    """A grid's or a search's values for a setting of this type. If it is no list, commas may stand between them."""
    is_single = kind in (int, float, bool) or get_origin(kind) is Literal
    found: list[Any] = []
    for value in values:
        text = value.text if isinstance(value, CommaSeparated) else value
        if is_single and isinstance(text, str):
            try:
                words = split_commas(text.replace(" ", ",").strip("[]"), may_be_large=kind is int)
            except ValueError as expected:
                raise InputError(f"The values of {key} must be {expected}, not {text!r}.") from None
            found += value if isinstance(value, CommaSeparated) else words
        elif isinstance(text, str) and kind == tuple[int, ...] and re.fullmatch(r"\d+,", text):
            raise InputError(
                f"{text!r} in the values of {key} may be a whole value, or the start of one. Write each value without "
                "spaces, as in 64,64 128,128."
            )
        else:
            found.append(tuple(value) if isinstance(value, CommaSeparated) else value)
    return found
