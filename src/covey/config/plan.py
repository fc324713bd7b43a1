"""From what the user asked for to a run that is known to fit: defaults < preset < config < arguments."""

import importlib.metadata
import math
import os
import platform
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from covey.config.environments import EnvLike, EnvSource, open_source, overridden, short_name, with_later_options
from covey.config.presets import Preset, find_preset
from covey.config.self_play import (
    against_fixed_opponent,
    require_no_opponent_settings,
    self_play_assignment,
    with_opponent,
)
from covey.config.teams import Player, Players, as_policy, by_side, is_saved, split_into_teams
from covey.core.algorithm import Algorithm, EncoderFactory
from covey.core.conversion import as_path
from covey.core.errors import InputError, log, unknown, warn_once
from covey.core.limits import MOST_COMPILED_ENVS, MOST_HOSTED_ENVS, require_at_most
from covey.core.origins import code_digest, origin_of
from covey.core.settings import plain_key
from covey.envs.spaces.rows import row_size
from covey.policies.trained import algorithms_of
from covey.policies.warm_start import WarmStart
from covey.registry import ALGORITHMS, algorithm_class, built_in_algorithm, normalised_name
from covey.storage.config_files import read_toml
from covey.storage.files import FORMAT, require_format
from covey.storage.folder import find_policy
from covey.storage.migrations import migrate_config, with_later_settings
from covey.training.assignment import AssignedTeam, TeamAssignment
from covey.training.devices import describe_machine, on_device
from covey.training.memory import free_memory, require_memory
from covey.training.settings import RunSettings

_FEWEST_ROLLOUTS, _SHORTEST_ROLLOUT = 100, 256
_LOWEST_GAMMA, _HORIZONS_AN_EPISODE = 0.95, 1.5
_HOSTED_STEPS = 1_000_000
_HOSTED_EVAL_EPISODES = {False: 16, True: 4}  # by whether episodes are long
# In a run's config, but not settings.
RECORDS = ("format", "algorithm", "environment", "origins", "encoders", "digests", "machine", "versions")


@dataclass(frozen=True)
class SettingsLayer:
    """One layer of settings."""

    run: Mapping[str, Any] = field(default_factory=dict)
    algo: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, Any] = field(default_factory=dict)
    records: Mapping[str, Any] = field(default_factory=dict)  # what a config has beside its settings

    @classmethod
    def from_config(cls, config: str | os.PathLike[str] | Mapping[str, Any] | None) -> "SettingsLayer":
        values = dict(config or {}) if isinstance(config, Mapping | None) else read_toml(as_path("config", config))
        if "format" in values:
            require_format(values["format"], Path("The config"))
            values = migrate_config(values)
        tables = {name: values.pop(name, {}) for name in ("algo", "env")}
        for name, table in tables.items():
            if not isinstance(table, Mapping):
                raise InputError(
                    f"In a config, {name} is a table of settings, under [{name}]. Its name goes in the command."
                )
        for key, value in values.items():
            if isinstance(value, Mapping) and key not in RECORDS:
                raise unknown("config table", key, ["algo", "env"], "A run's own settings go at the top.")
        records = {key: values.pop(key) for key in RECORDS if key in values}
        run = run_values(values)
        if "format" in records:  # a run wrote it, and may be older than some settings
            run = with_later_settings(RunSettings, run)
            tables["env"] = with_later_options(str(records.get("environment")), tables["env"])
        return cls(run, records=records, **tables)

    def note_unused_names(self, algorithms: Collection[str], environments: Collection[str]) -> None:
        """A config may name an algorithm and an environment, but it is the command that chooses them."""
        for key, chosen in (("algorithm", algorithms), ("environment", environments)):
            named = show_players(self.records.get(key, ""))
            if named and normalised_name(short_name(named)) not in {
                normalised_name(short_name(name)) for name in chosen
            }:
                warn_once(
                    f"The config names the {key} {named}, but the command's {', '.join(chosen)} wins. Only the "
                    "config's settings are used."
                )


@dataclass(frozen=True)
class Plan:
    source: EnvSource
    assignment: TeamAssignment
    settings: RunSettings
    players: str | dict[str, str]  # as the config names them
    origins: Mapping[str, str]  # of each team's algorithm, unless the team is a saved policy
    digests: Mapping[str, str]  # of the user's code: the environment, the encoder, and each team's algorithm
    warm_start: WarmStart | None = None

    def config(self) -> dict[str, Any]:
        values = {team.name: algorithm.values() for team, algorithm in self.assignment.learners}
        versions = {
            name: importlib.metadata.version(name) for name in ("covey", "jax", "jaxlib", "equinox", "optax", "numpy")
        }
        return {
            "format": FORMAT,
            "algorithm": self.players,
            "environment": self.source.name,
            **self.settings.values(),
            "algo": values if isinstance(self.players, dict) else next(iter(values.values())),
            "env": dict(self.source.options),
            "origins": dict(self.origins),
            "encoders": {
                team.name: origin_of(algorithm.encoder)
                for team, algorithm in self.assignment.learners
                if algorithm.encoder
            },
            "digests": dict(self.digests),
            "machine": describe_machine(),
            "versions": {"python": platform.python_version(), **versions},
        }

    @property
    def evaluation_assignment(self) -> TeamAssignment:
        """Who plays in evaluations."""
        return against_fixed_opponent(self.assignment, self.source) if self.assignment.side_swap else self.assignment

    @property
    def title(self) -> str:
        if self.assignment.side_swap:
            return f"{self.players} self-play on {self.source.label}"
        names = [
            f"{team.name}={algo.name}" if team.name != "all" else algo.name for team, algo in self.assignment.members
        ]
        return f"{','.join(names)} on {self.source.label}"


def show_players(players: Any) -> str:
    """A config's `algorithm`, as the command takes it."""
    return (
        ",".join(f"{team}={name}" for team, name in players.items()) if isinstance(players, Mapping) else str(players)
    )


def run_values(values: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return RunSettings.spelled(values)
    except InputError:
        key = next(key for key in values if plain_key(key) not in RunSettings.options())
        if any(plain_key(key) in algorithm_class(name).options() for name in ALGORITHMS):
            raise InputError(f"{key} is an algorithm's setting. Put it under [algo], or in algo_options=.") from None
        raise unknown("run setting", key, RunSettings.options(), "Others go under [algo] or [env].") from None


def make_plan(
    players: Players,
    env: EnvLike,
    config: SettingsLayer,
    arguments: SettingsLayer,
    encoder: EncoderFactory | None = None,
    presets: bool = True,
) -> Plan:
    """Without `presets`, the config is a resumed run's, which has been through them and through any warm start."""
    sides = by_side(players)
    named: dict[str, Any] = sides or {"all": players}
    chosen = {
        name: _choose(name, player, named, (config, arguments))
        for name, player in named.items()
        if not is_saved(player)
    }
    if not any(algorithm.learns for algorithm in chosen.values()):
        raise InputError("No team would learn. Give at least one an algorithm; to score fixed teams, use `covey eval`.")
    for key in {*config.algo, *arguments.algo} - named.keys() if sides else ():
        if not any(plain_key(key) in algorithm.options() for algorithm in chosen.values()):
            raise unknown(
                "algorithm setting or team", key, [*named, *(k for a in chosen.values() for k in a.options())]
            )
    explicit = {**config.run, **arguments.run}
    source, teams = split_into_teams(
        open_source(env, overridden(config.env, arguments.env), RunSettings(**explicit)), sides
    )

    asked = RunSettings(**explicit)
    situation = {**source.options, "self_play": asked.self_play, "turn_based": source.spec.turn_based}
    warm = WarmStart.read(asked.init, encoder) if asked.init and presets else None
    explicit |= {"init": str(warm.path)} if warm else {}
    run: dict[str, Any] = {}
    if source.probe:
        run = {"steps": _HOSTED_STEPS, "eval_episodes": _HOSTED_EVAL_EPISODES[not source.probe.lengths]}
    for name, algorithm in chosen.items():
        preset = _preset(algorithm, source.name if presets else "", situation)
        values = preset.algo | (warm.architecture(algorithm, name) if warm else {}) | algorithm.given()
        chosen[name] = type(algorithm)(**values).replace(encoder=encoder or algorithm.encoder)
        run |= preset.run | ({"steps": max(run["steps"], preset.run.get("steps", 0))} if "steps" in run else {})
    settings = RunSettings(**run | explicit)
    chosen = {name: _for_episodes(_for_budget(algo, settings.steps), source) for name, algo in chosen.items()}
    if beyond := [mark for mark in settings.keep_at if mark > settings.steps]:
        log.warning(f"--keep-at {beyond[0]:,} lies beyond the budget of {settings.steps:,} steps.")
    saved = {name: as_policy(player, encoder) for name, player in named.items() if name not in chosen}
    readers = [*chosen.values(), *algorithms_of(saved.values())]
    source, teams = split_into_teams(source.read_by(readers), sides)

    members = tuple(AssignedTeam(team, chosen.get(team.name) or saved[team.name]._playing(team)) for team in teams)
    labels = {name: chosen[name].name if name in chosen else _reference(player) for name, player in named.items()}
    label = labels if sides else labels["all"]
    if presets:
        config.note_unused_names([show_players(label)], [source.name])
    with on_device(settings.device):
        if settings.self_play:
            source, assignment = self_play_assignment(source, chosen, settings)
            assignment = with_opponent(_adapted_to_task(assignment, source, settings), settings)
        else:
            require_no_opponent_settings(settings)
            assignment = _adapted_to_task(TeamAssignment(source.spec, members), source, settings)
        origins = {name: origin_of(type(algorithm)) for name, algorithm in chosen.items()}
        return Plan(source, assignment, settings, label, origins, _digests(source, chosen), warm)


def _preset(algorithm: Algorithm[Any], task: str, situation: Mapping[str, Any]) -> Preset:
    """A user's class gets none for merely having a built-in one's name."""
    if not isinstance(algorithm, built_in_algorithm(algorithm.name) or ()):
        return Preset({}, {})
    preset = find_preset(algorithm.name, task, {**situation, **algorithm.values()})
    if "replay_steps" in preset.algo:  # unlike the user's own size, it gives way to the budget and to memory
        preset.algo["replay_ceiling"] = preset.algo.pop("replay_steps")
    return preset


def _digests(source: EnvSource, chosen: Mapping[str, Algorithm[Any]]) -> dict[str, str]:
    digests = {"environment": source.digest}
    for team, algorithm in chosen.items():
        of_team = "" if team == "all" else f" of team {team}"
        digests[f"algorithm{of_team}"] = code_digest(type(algorithm))
        digests[f"encoder{of_team}"] = algorithm.encoder and code_digest(algorithm.encoder)
    return {what: digest for what, digest in digests.items() if digest}


def _reference(player: Player) -> str:
    return (
        str(find_policy(os.fspath(player))[1].resolve()) if isinstance(player, str | os.PathLike) else "./from Python"
    )


def _choose(
    side: str, player: Player, sides: Mapping[str, Any], layers: tuple[SettingsLayer, SettingsLayer]
) -> Algorithm[Any]:
    """The algorithm with the settings that the user gave it, and no preset yet."""
    if isinstance(player, type) and issubclass(player, Algorithm):
        player = player()
    kind = type(player) if isinstance(player, Algorithm) else algorithm_class(str(player))
    if "name" not in vars(kind):
        raise InputError(
            f'{kind.__name__} needs a name of its own, under which runs store it. Add: name = "my-algorithm"'
        )
    values = with_later_settings(kind, {}) if "format" in layers[0].records else {}
    for layer, typed in zip(layers, ({}, player.given() if isinstance(player, Algorithm) else {}), strict=True):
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
        values |= typed | kind.spelled(common) | kind.spelled(own)
    return kind(**values)


def _for_budget(algorithm: Algorithm[Any], steps: int) -> Algorithm[Any]:
    """A short run gets shorter rollouts than the default, or it would end after a handful of updates."""
    most = max(steps // _FEWEST_ROLLOUTS // _SHORTEST_ROLLOUT, 1) * _SHORTEST_ROLLOUT
    if algorithm.rollout_steps <= most or "rollout_steps" in algorithm.given():
        return algorithm
    return algorithm.replace(rollout_steps=most)


def _for_episodes(algorithm: Algorithm[Any], source: EnvSource) -> Algorithm[Any]:
    """With a short time limit, the default discount leaves agents no reason to hurry, and greedy play dithers."""
    lengths, default = source.probe.lengths if source.probe else (), algorithm.values().get("gamma")
    if default is None or "gamma" in algorithm.given() or len(lengths) < 2 or len(set(lengths)) > 1:
        return algorithm
    return algorithm.replace(gamma=min(default, max(_LOWEST_GAMMA, round(1 - _HORIZONS_AN_EPISODE / lengths[0], 3))))


def _adapted_to_task(assignment: TeamAssignment, source: EnvSource, settings: RunSettings) -> TeamAssignment:
    shape = assignment.shape
    require_memory(row_size(assignment.env) * (math.prod(shape) + shape.envs))  # before anything that large is traced
    most = MOST_HOSTED_ENVS if source.probe else MOST_COMPILED_ENVS
    require_at_most("The number of environments", shape.envs, most, "Lower --algo.num-envs.")
    share, members = free_memory() // len(assignment.learners), []
    for team, algorithm in assignment.members:
        if algorithm.learns and algorithm.rollout_shape != shape:
            algorithm = algorithm.replace(num_envs=shape.envs, rollout_steps=math.prod(shape))
            log.warning(
                f"Teams play the same rollouts, and the largest wins: team {team.name!r} gets {math.prod(shape):,} "
                f"steps from {shape.envs} environments at a time, in place of its own settings."
            )
        members.append(AssignedTeam(team, algorithm.fitted(team, shape, settings.steps, share)))
    return TeamAssignment(assignment.env, tuple(members), assignment.side_swap)
