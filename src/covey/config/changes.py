"""What differs between a run's checkpoint and the way in which it is about to be resumed."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax

from covey.config.identity import changes
from covey.config.settings.layers import RECORDS
from covey.errors import log
from covey.privacy.redaction import without_secrets
from covey.runtime.devices import THREADS_VARIABLE

_FREE_TO_CHANGE = (*RECORDS, "steps", "workers", "device")
_ROUNDING_LIBRARIES = ("jax", "jaxlib")


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any], path: str = "") -> Iterator[str]:
    """The dotted names of the settings in which two of a run's configs differ."""
    for key, value in new.items():
        if path + key in _FREE_TO_CHANGE:
            continue
        if isinstance(value, Mapping) and isinstance(old.get(key), Mapping):
            yield from changed_settings(old[key], value, f"{path}{key}.")
        elif _leaves(key, old.get(key, value)) != _leaves(key, value):
            yield path + key


def announce_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Warn of each reason why the resumed run will not equal one that was left alone."""
    if settings := ", ".join(changed_settings(old, new)):
        log.warning(f"config.toml has changed since the checkpoint. From here on the run uses the new {settings}.")
    if old["steps"] != new["steps"]:
        log.warning(
            f"The budget goes from {old['steps']:,} to {new['steps']:,} steps, which stretches the schedules from "
            "here on."
        )
    for change in changes(old.get("digests", {}), new["digests"], new["environment"]):
        log.warning(f"{change} since the checkpoint. The run goes on with it as it is now.")
    if not old.get("digests", {}).get("environment") and old["environment"] != new["environment"]:
        log.warning(f"The run was trained on {old['environment']}, and goes on with {new['environment']}.")
    before, now = _rounding(old), _rounding(new)
    if changed := [key for key in now if before.get(key, now[key]) != now[key]]:  # an older run may lack a record
        differences = ", and ".join(f"{key} was {before[key]!r} and is now {now[key]!r}" for key in changed)
        advice = f" To repeat it exactly, set {THREADS_VARIABLE}={before['threads']}." if changed == ["threads"] else ""
        log.warning(
            f"The resumed run will round differently, and so will not be bit for bit the one left alone: "
            f"{differences}. Nothing learned is lost.{advice}"
        )


def _leaves(name: str, value: Any) -> list[Any]:
    """A run of format 1 or 2 stored its secrets."""
    return jax.tree.leaves(without_secrets(value, name))


def _rounding(config: Mapping[str, Any]) -> dict[str, Any]:
    return {**config.get("machine", {}), **{name: config["versions"][name] for name in _ROUNDING_LIBRARIES}}
