"""What the user has asked for, read and checked before any environment is opened."""

import dataclasses
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

from covey.config.environments.names import EnvLike, EnvReference
from covey.config.environments.stored_options import require_secrets
from covey.config.settings.layers import SettingsLayer
from covey.config.settings.sources import ARGUMENT, CONFIG, DEFAULT, TASK, Choices, ResolvedSetting, recorded_setting
from covey.config.settings.task_defaults import revised_by_play
from covey.config.teams import Player, Players, by_side, by_team, is_saved
from covey.core.algorithm import Algorithm, EncoderFactory
from covey.core.conversion import as_path
from covey.core.settings import plain_key
from covey.envs.tasks.task import Task
from covey.errors import InputError, unknown
from covey.registry import algorithm_class
from covey.storage.migrations import with_later_settings
from covey.training.settings import RunSettings
from covey.user_code.loading import load_code
from covey.user_code.names import names_code
from covey.user_code.origins import importable_name


@dataclass(frozen=True)
class Request:
    players: Mapping[str, Player]  # by team, or under "all"
    is_by_side: bool
    env: EnvReference
    algorithms: Mapping[str, Choices[Algorithm[Any]]]  # of the teams that are not saved policies
    run: Choices[RunSettings]
    settings: RunSettings  # those choices, with the general defaults for the rest
    encoder: EncoderFactory | None
    config: SettingsLayer
    arguments: SettingsLayer
    is_resumed: bool  # the config is then the run's own, and has been through the preset and any warm start

    @classmethod
    def read(
        cls,
        players: Players,
        env: EnvLike,
        config: SettingsLayer,
        arguments: SettingsLayer,
        encoder: EncoderFactory | str | None,
        is_resumed: bool,
    ) -> Self:
        sides, named = by_side(players), by_team(players)
        algorithms = {
            team: _algorithm_choices(team, player, named, config, arguments)
            for team, player in named.items()
            if not is_saved(player)
        }
        given = {team: choices.build() for team, choices in algorithms.items()}
        if not any(algorithm.learns for algorithm in given.values()):
            raise InputError(
                "No team would learn. Give at least one an algorithm; to score fixed teams, use `covey eval`."
            )
        known = [*named, *(name for algorithm in given.values() for name in algorithm.options())]
        for key in {*config.algo, *arguments.algo} if sides else ():
            if key not in named and plain_key(key) not in known:
                raise unknown("algorithm setting or team", key, known)

        run = Choices(RunSettings)
        if encoder is not None:  # one from Python is a setting too if it can be imported
            is_named = isinstance(encoder, str | os.PathLike)
            run.fill({"encoder": encoder if is_named else importable_name(encoder) or ""}, ARGUMENT)
        run.fill(arguments.run, ARGUMENT)
        run.fill(config.run, CONFIG)
        if not all(algorithm.bootstraps_past_waiting for algorithm in given.values() if algorithm.learns):
            run.adapt("observe_waiting", True, "the method needs an observation of each agent on every step")
        if run["data"]:  # as a path that holds from any folder
            run.made["data"] = run.made["data"]._replace(value=str(as_path("data", run["data"]).resolve()))
        settings = run.build()
        _check_data(given.values(), bool(sides), settings)
        if encoder is None or isinstance(encoder, str | os.PathLike):
            encoder = None if is_resumed else _named_encoder(settings.encoder)  # a resumed team has its own

        reference = EnvReference.of(env)
        request = cls(named, bool(sides), reference, algorithms, run, settings, encoder, config, arguments, is_resumed)
        if is_resumed:
            _restore_sources(run, "", config, arguments.run)
            for team, choices in algorithms.items():
                _restore_sources(choices, request.prefix(team), config)
        return request

    def prefix(self, team: str) -> str:
        """How the dotted names of a team's settings start."""
        return f"algo.{team}." if self.is_by_side else "algo."

    def for_each_side(self, sides: Collection[str]) -> Self:
        """The request with a team of its one algorithm on each side."""
        players, algorithms = dict.fromkeys(sides, self.players["all"]), dict.fromkeys(sides, self.algorithms["all"])
        return dataclasses.replace(self, players=players, is_by_side=True, algorithms=algorithms)

    def reopened(self) -> Self:
        """The request without the defaults that follow the task's profile, which a resumed run's config has fixed."""
        algorithms = {team: choices.copy() for team, choices in self.algorithms.items()}
        for choices in algorithms.values():
            for name in choices.made.keys() & revised_by_play(choices.kind):
                if choices.made[name].source in (DEFAULT, TASK):
                    del choices.made[name]
        return dataclasses.replace(self, algorithms=algorithms)

    def environment_option(self, name: str, value: Any) -> ResolvedSetting:
        if self.is_resumed:
            return recorded_setting(self.config.records, f"env.{name}", value, default=value)
        built_with = self.env.given.given() if isinstance(self.env.given, Task) else {}
        layers = [(ARGUMENT, self.arguments.env), (CONFIG, self.config.env), (ARGUMENT, built_with)]
        sources = (source for source, options in layers if plain_key(name) in map(plain_key, options))
        return ResolvedSetting(value, next(sources, DEFAULT))


def _algorithm_choices(
    team: str, player: Player, teams: Collection[str], config: SettingsLayer, arguments: SettingsLayer
) -> Choices[Algorithm[Any]]:
    if isinstance(player, type) and issubclass(player, Algorithm):
        player = player()
    kind = type(player) if isinstance(player, Algorithm) else algorithm_class(str(player))
    if "name" not in vars(kind):
        raise InputError(
            f'{kind.__name__} needs a name of its own, under which runs store it. Add: name = "my-algorithm"'
        )
    choices, stored = Choices(kind), _for_team(kind, config, team, teams)
    choices.fill(kind.spelled(_for_team(kind, arguments, team, teams)), ARGUMENT)
    choices.fill(player.given() if isinstance(player, Algorithm) else {}, ARGUMENT)
    choices.fill(kind.spelled(with_later_settings(kind, stored) if "format" in config.records else stored), CONFIG)
    require_secrets({name: choices[name] for name in choices.made}, "algo")
    return choices


def _for_team(kind: type[Algorithm[Any]], layer: SettingsLayer, team: str, teams: Collection[str]) -> dict[str, Any]:
    """A layer's settings for all teams, under those for this one."""
    common = {key: value for key, value in layer.algo.items() if key not in teams}
    if len(teams) > 1:  # a setting for all teams goes to those that have it
        common = {key: value for key, value in common.items() if plain_key(key) in kind.options()}
    own = layer.algo.get(team, {})
    if not isinstance(own, Mapping):
        raise InputError(f"{team} is a team. Set one of its settings, as in --algo.{team}.lr 1e-3.")
    for key in common.keys() & RunSettings.options().keys() - kind.options().keys():
        raise InputError(
            f"{key} is a setting of the run, not of the algorithm. Give it as --{key}, or at a config's top."
        )
    return {**common, **own}


def _named_encoder(name: Any) -> EncoderFactory | None:
    if name and not names_code(name):
        raise InputError(f"Give an encoder as file.py:Class or package.module:Class, not as {name!r}.")
    return load_code(name) if name else None


def _check_data(algorithms: Collection[Algorithm[Any]], is_by_side: bool, settings: RunSettings) -> None:
    cloning = next((algorithm.name for algorithm in algorithms if algorithm.learns_from_data), None)
    if cloning and (is_by_side or settings.self_play):
        raise InputError(
            f"{cloning} clones all of the agents in the data. Name it alone, without teams or --self-play."
        )
    if cloning and not settings.data:
        raise InputError(
            f"{cloning} learns from recorded episodes. Give their folder with --data; `covey record` writes one."
        )
    if settings.data and not cloning:
        raise InputError(
            "Only bc learns from --data. To start from recorded play, train bc, and give its run as --init."
        )


def _restore_sources(choices: Choices[Any], prefix: str, config: SettingsLayer, anew: Collection[str] = ()) -> None:
    """A resumed run's values come through its config, which has their first sources. Some may be given `anew`."""
    for name in choices.made.keys() & choices.kind.options().keys():
        recorded = recorded_setting(config.records, prefix + name, choices[name], choices.kind.options()[name].default)
        if recorded.source != CONFIG or name not in anew:
            choices.made[name] = recorded
