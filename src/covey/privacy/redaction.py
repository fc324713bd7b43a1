"""Keeping secrets out of all that Covey stores or prints, and local paths out of files that are made for sharing."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from covey.privacy.secret_forms import is_secret, secrets_within, texts_in

SECRET = "<secret>"  # stands where a secret was
LOCAL_FOLDER = ".../"  # stands where the folder of an absolute path was

_FOLDER_NAME = r"[^/\\\s]+(?: [^/\\\s]+){0,3}(?<![=,;:'\"(\[])"
_ABSOLUTE_FOLDER = re.compile(rf"(?:(?<![\w./~>)\]])/|(?<=://)/+|\b[A-Za-z]:[/\\]|\\\\)(?:{_FOLDER_NAME}[/\\]+(?=\S))+")
_SHORTEST_MASKED = 4  # a shorter text would be found in any message

_IN_A_LIST = object()
_seen: set[str] = set()


def without_secrets(value: Any, name: object = "") -> Any:
    """Options, or a whole config, with `SECRET` in place of each secret.

    A secret is known by the name of its option, at any depth, or by its form, as is the password in a URL. The process
    remembers what it has removed, so that `masked` can remove it from messages too.
    """
    if is_secret(name, value):
        _seen.update(texts_in(value))
        return SECRET
    if isinstance(value, Mapping):
        kept = {without_secrets(key): without_secrets(item, key) for key, item in value.items()}
        return value if all(key in kept and kept[key] is item for key, item in value.items()) else kept
    if type(value) in (list, tuple):
        # An item is named by a flag that comes before it or, in a list of pairs, by the first item of its pair.
        is_pair = name is _IN_A_LIST and len(value) == 2
        names = [_IN_A_LIST, *(item if _is_label(item, is_pair) else _IN_A_LIST for item in value)]
        items = [without_secrets(item, name) for item, name in zip(value, names, strict=False)]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else type(value)(items)
    return _text_without_secrets(value) if isinstance(value, str) else value


def settings_without_secrets(values: Mapping[str, Any]) -> dict[str, Any]:
    """For settings that have declared types. Only a text can be a secret, since `SECRET` must fit in its place."""
    return {name: without_secrets(value, name) if type(value) is str else value for name, value in values.items()}


def for_sharing(value: Any) -> Any:
    """Options, a config or a text without secrets, and with only the last part of each absolute path."""
    return map_texts(lambda text: without_folders(masked(text)), without_secrets(value))


def without_folders(text: str) -> str:
    return _ABSOLUTE_FOLDER.sub(LOCAL_FOLDER, text)


def masked(text: str, secrets: Sequence[str] = ()) -> str:
    """A message without these secrets, which are by default all that this process has seen."""
    for secret in secrets or seen_secrets():
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", SECRET, text)
    return text


def seen_secrets() -> list[str]:
    """The longest comes first, since it may contain another."""
    lines = {line for text in _seen for line in (text, *text.splitlines())}  # a log is masked line by line
    return sorted((text for text in lines if len(text) >= _SHORTEST_MASKED and text != SECRET), key=len, reverse=True)


def options_holding(mark: str, options: Mapping[str, Any]) -> Iterator[str]:
    """The dotted names of the options in which `SECRET` or `LOCAL_FOLDER` stands."""
    for name, value in options.items():
        if isinstance(value, Mapping) and not any(mark in str(key) for key in value):
            yield from (f"{name}.{inner}" for inner in options_holding(mark, value))
        elif isinstance(value, Mapping) or any(mark in text for text in texts_in(value)):
            yield name


def map_texts(change: Callable[[str], str], value: Any) -> Any:
    """Plain data with each text in it changed, also where it is a key."""
    if isinstance(value, Mapping):
        return {map_texts(change, key): map_texts(change, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_texts(change, item) for item in value)
    return change(value) if isinstance(value, str) else value


def _is_label(item: object, is_in_pair: bool) -> bool:
    return isinstance(item, str) and bool(re.fullmatch(r"[\w-]+" if is_in_pair else r"-[\w.-]+", item))


def _text_without_secrets(text: str) -> str:
    spans = list(secrets_within(text))
    pieces, position = [], 0
    for start, end in sorted(spans):
        _seen.add(text[start:end])
        pieces += [text[position:start], SECRET] if start >= position else []
        position = max(position, end)
    return "".join([*pieces, text[position:]]) if spans else text
