"""Tuned settings for an algorithm on a built-in task."""

import functools
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple

from covey.core.settings import Settings
from covey.user_code.origins import is_built_in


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


def preset_for(kind: type[Settings], task: str, chosen: Mapping[str, Any]) -> Preset:
    """The preset of an algorithm's class. `chosen` has the settings that were given, and the environment's options.

    A user's variant of a built-in method gets that method's preset, so that the two can be compared, but the defaults
    that it declares itself win. A class gets no preset for merely having a built-in one's name.
    """
    built_in = next((base for base in kind.__mro__ if is_built_in(base) and "name" in vars(base)), None)
    if built_in is None:
        return Preset({}, {})
    defaults = {name: option.default for name, option in kind.options().items()}
    preset = find_preset(vars(built_in)["name"], task, defaults | dict(chosen))
    declared = {name for base in kind.__mro__ if not is_built_in(base) for name in vars(base)}
    offered = defaults.keys() - declared
    return Preset(preset.run, {name: value for name, value in preset.algo.items() if name in offered})


@functools.cache
def entries() -> list[dict[str, Any]]:
    text = files(__package__).joinpath("presets.toml").read_text("utf-8")
    presets: list[dict[str, Any]] = tomllib.loads(text)["preset"]
    return presets
