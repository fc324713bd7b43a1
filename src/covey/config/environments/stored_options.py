"""Options that a run could not store, such as secrets, and that the user must therefore give again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from covey.core.settings import plain_key
from covey.errors import InputError, MissingSecret
from covey.privacy.redaction import LOCAL_FOLDER, SECRET, options_holding, without_secrets
from covey.registry import TASKS
from covey.user_code.named_code import require_trusted_options


def overridden(options: Mapping[str, Any], by: Mapping[str, Any]) -> dict[str, Any]:
    """A table replaces the one of its name, unless it fills in a gap that was left in that table."""
    earlier, later = {plain_key(key): value for key, value in options.items()}, dict(by)
    for key, value in by.items():
        if isinstance(value, Mapping) and isinstance(table := earlier.get(plain_key(key)), Mapping):
            gaps = {name.partition(".")[0] for mark in (SECRET, LOCAL_FOLDER) for name in options_holding(mark, table)}
            later[key] = overridden(table, value) if set(map(plain_key, gaps)) & set(map(plain_key, value)) else value
    return {**{key: value for key, value in options.items() if plain_key(key) not in map(plain_key, by)}, **later}


def reused_options(name: str, stored: Mapping[str, Any], given: Mapping[str, Any], run: Path | None) -> dict[str, Any]:
    """The options of the environment that a run calls `name`, under those that the user gives now."""
    options = overridden(stored, given)
    kept = _other_than(options, given)
    require_trusted_options({} if name in TASKS else kept, "env.", run)
    if paths := list(options_holding(LOCAL_FOLDER, kept)):
        raise InputError(f"A policy file holds no paths of the machine that trained it. {_asking_for('env', paths)}")
    return options


def require_secrets(options: Mapping[str, Any], group: str) -> None:
    """`group` starts the options' flags."""
    if missing := list(options_holding(SECRET, options)):
        raise MissingSecret(
            "Covey never stores a secret, so the run can be played only by a command that takes it, such as "
            f"`covey eval` or `covey resume`. {_asking_for(group, missing)}"
        )


def secrets_among(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that a run does not store, and so needs again when it resumes."""
    return {name: value for name, value in options.items() if without_secrets(value, name) is not value}


def require_only_secrets(settings: Mapping[str, Any]) -> None:
    if settings.keys() - secrets_among(settings).keys():
        raise InputError("A resumed run keeps the settings in its config.toml. Give only its secrets again.")


def _other_than(options: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    by_key = {plain_key(key): value for key, value in given.items()}
    return {
        key: _other_than(value, by_key[plain_key(key)]) if plain_key(key) in by_key else value
        for key, value in options.items()
        if plain_key(key) not in by_key or isinstance(by_key[plain_key(key)], Mapping)
    }


def _asking_for(group: str, names: list[str]) -> str:
    flags = " ".join(f"--{group}.{name} ..." for name in names)
    return f"Give {' and '.join(names)} again, as {flags}, or in Python in {group.partition('.')[0]}_options=."
