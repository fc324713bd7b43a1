"""From a named algorithm and the layers of settings to the algorithm that a run trains."""

from collections.abc import Mapping
from typing import Any

from covey.algorithms.learner import Learner
from covey.config.environments import EnvSource
from covey.config.layers import SettingsLayer
from covey.config.teams import Player
from covey.core.algorithm import Algorithm
from covey.core.errors import InputError, warn_once
from covey.core.origins import is_built_in
from covey.core.settings import plain_key, was_chosen
from covey.core.team import Team
from covey.registry import algorithm_class
from covey.storage.migrations import with_later_settings
from covey.training.settings import RunSettings

_FEWEST_ROLLOUTS, _SHORTEST_ROLLOUT = 100, 256
_MOST_BATCHED_ENVS, _SHORTEST_BATCHED_ROLLOUT = 128, 16
_LOWEST_GAMMA, _HORIZONS_AN_EPISODE = 0.95, 1.5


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
    return kind(**values | _from_layer(kind, arguments, side, sides))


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


def for_budget(algorithm: Algorithm[Any], steps: int) -> Algorithm[Any]:
    """A short run gets shorter rollouts than the default, or it would end after a handful of updates."""
    most = max(steps // _FEWEST_ROLLOUTS // _SHORTEST_ROLLOUT, 1) * _SHORTEST_ROLLOUT
    if algorithm.rollout_steps <= most or "rollout_steps" in algorithm.given():
        return algorithm
    return algorithm.replace(rollout_steps=most)


def for_source(algorithm: Algorithm[Any], source: EnvSource) -> Algorithm[Any]:
    """The defaults that depend on what the first look at a hosted environment showed."""
    return _for_episodes(_for_batched_simulator(algorithm, source), source)


def looks_past_waiting(algorithm: Algorithm[Any]) -> bool:
    """Whether its values pass over the steps on which an agent waits unobserved. Those of a user's own may not."""
    return not algorithm.learns or any(is_built_in(base) and "name" in vars(base) for base in type(algorithm).__mro__)


def _for_batched_simulator(algorithm: Algorithm[Any], source: EnvSource) -> Algorithm[Any]:
    """A step of a batched simulator takes about as long for many environments as for a few."""
    if not (source.probe and source.probe.env.is_vector) or "num_envs" in algorithm.given():
        return algorithm
    count = min(_MOST_BATCHED_ENVS, algorithm.rollout_steps // _SHORTEST_BATCHED_ROLLOUT)
    return algorithm.replace(num_envs=count) if count > algorithm.num_envs else algorithm


def _for_episodes(algorithm: Algorithm[Any], source: EnvSource) -> Algorithm[Any]:
    """With a short time limit, the default discount leaves agents no reason to hurry, and greedy play dithers."""
    lengths, default = source.probe.lengths if source.probe else (), algorithm.values().get("gamma")
    is_chosen = was_chosen(algorithm, "gamma") if isinstance(algorithm, Learner) else "gamma" in algorithm.given()
    if default is None or is_chosen or len(lengths) < 2 or len(set(lengths)) > 1:
        return algorithm
    return algorithm.replace(gamma=min(default, max(_LOWEST_GAMMA, round(1 - _HORIZONS_AN_EPISODE / lengths[0], 3))))


def warn_of_ineffective_settings(asked: Algorithm[Any], settled: Algorithm[Any], team: Team) -> None:
    """Tell the user of each setting that they changed, in `asked`, and that does nothing in this run."""
    ineffective = settled._ineffective_settings(team) if isinstance(settled, Learner) else {}
    for name, value in asked.given().items():
        if name in ineffective and value != asked.options()[name].default:
            warn_once(f"--algo.{name.replace('_', '-')} does nothing {ineffective[name]}.")
