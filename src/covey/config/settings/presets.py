"""The settings that a method's presets give a run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from covey.core.algorithm import Algorithm
from covey.core.settings import declared_by_variant
from covey.errors import unknown

_RUN_SETTINGS = ("steps", "eval_episodes")


class PresetValues(NamedTuple):
    run: dict[str, Any]
    algo: dict[str, Any]


def preset_for(kind: type[Algorithm[Any]], task: str, chosen: Mapping[str, Any]) -> PresetValues:
    """All the presets of a class that apply. `chosen` has the settings that were given, and the facts of the run.

    A variant of a method gets that method's presets, so that the two can be compared, but its own defaults win. A
    setting that the class has fixed stays as it is.
    """
    defaults = {name: option.default for name, option in kind.options().items()}
    presets = [preset for base in reversed(kind.__mro__) for preset in vars(base).get("presets", ())]
    values: dict[str, Any] = {}
    for preset in sorted(presets, key=lambda each: not each.tasks):
        values |= preset.settings if preset.applies(task, defaults | dict(chosen)) else {}
    run = {name: values.pop(name) for name in _RUN_SETTINGS if name in values}
    for name in values:
        if not hasattr(kind, name):
            raise unknown(f"setting in a preset of {kind.__name__}", name, [*defaults, *_RUN_SETTINGS])
    offered = defaults.keys() - declared_by_variant(kind)
    return PresetValues(run, {name: value for name, value in values.items() if name in offered})
