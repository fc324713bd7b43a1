"""Tuned settings for an algorithm on a built-in task."""

import functools
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple


class Preset(NamedTuple):
    run: dict[str, Any]
    algo: dict[str, Any]


def find_preset(algorithm: str, task: str, chosen: Mapping[str, Any]) -> Preset:
    """Every entry that applies, later ones winning. `chosen` has the settings that an entry's `when` may ask about."""
    preset = Preset({}, {})
    for entry in entries():
        applies = all(chosen.get(key) == value for key, value in entry.get("when", {}).items())
        if applies and algorithm in entry["algorithms"] and task in entry.get("tasks", [task]):
            preset.run.update(entry.get("run", {}))
            preset.algo.update(entry.get("algo", {}))
    return preset


@functools.cache
def entries() -> list[dict[str, Any]]:
    text = files(__package__).joinpath("presets.toml").read_text("utf-8")
    presets: list[dict[str, Any]] = tomllib.loads(text)["preset"]
    return presets
