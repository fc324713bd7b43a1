"""From a named algorithm and the layers of settings to the algorithm that a run trains."""

from collections.abc import Mapping
from typing import Any

from covey.config.layers import SettingsLayer
from covey.config.stored_options import require_secrets
from covey.config.teams import Player
from covey.core.algorithm import Algorithm
from covey.core.settings import plain_key
from covey.core.team import Team
from covey.errors import InputError, warn_once
from covey.parts.learners.learner import Learner
from covey.registry import algorithm_class
from covey.storage.migrations import with_later_settings
from covey.training.settings import RunSettings


def choose_algorithm(
    side: str, player: Player, sides: Mapping[str, Any], config: SettingsLayer, arguments: SettingsLayer
) -> Algorithm[Any]:
    """The algorithm with the settings that the user gave it, and no preset yet."""
    if isinstance(player, type) and issubclass(player, Algorithm):
        player = player()
    kind = type(player) if isinstance(player, Algorithm) else algorithm_class(str(player))
    if "name" not in vars(kind):
        raise InputError(
            f'{kind.__name__} needs a name of its own, under which runs store it. Add: name = "my-algorithm"'
        )
    values = with_later_settings(kind, {}) if "format" in config.records else {}
    values |= _from_layer(kind, config, side, sides)
    values |= player.given() if isinstance(player, Algorithm) else {}
    values |= _from_layer(kind, arguments, side, sides)
    require_secrets(values, "algo")
    return kind(**values)


def _from_layer(
    kind: type[Algorithm[Any]], layer: SettingsLayer, side: str, sides: Mapping[str, Any]
) -> dict[str, Any]:
    common = {key: value for key, value in layer.algo.items() if key not in sides}
    if len(sides) > 1:  # a setting for all teams goes to those that have it
        common = {key: value for key, value in common.items() if plain_key(key) in kind.options()}
    own = layer.algo.get(side, {})
    if not isinstance(own, Mapping):
        raise InputError(f"{side} is a team. Set one of its settings, as in --algo.{side}.lr 1e-3.")
    for key in common.keys() & RunSettings.options().keys() - kind.options().keys():
        raise InputError(
            f"{key} is a setting of the run, not of the algorithm. Give it as --{key}, or at a config's top."
        )
    return kind.spelled(common) | kind.spelled(own)


def looks_past_waiting(algorithm: Algorithm[Any]) -> bool:
    """Whether its values pass over the steps on which an agent waits unobserved. Those of a user's own may not."""
    return not algorithm.learns or algorithm.bootstraps_past_waiting


def warn_of_ineffective_settings(asked: Algorithm[Any], settled: Algorithm[Any], team: Team) -> None:
    """Tell the user of each setting that they changed, in `asked`, and that does nothing in this run."""
    ineffective = settled.unused_settings(team) if isinstance(settled, Learner) else {}
    for name, value in asked.given().items():
        if name in ineffective and value != asked.options()[name].default:
            warn_once(f"--algo.{name.replace('_', '-')} does nothing {ineffective[name]}.")
