"""One layer of settings: those of a config file, or those of the arguments."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from covey.config.environments.names import short_name
from covey.config.environments.source import with_later_options
from covey.core.conversion import as_path
from covey.core.scenario_flags import SCENARIO_SETTINGS, values_by_flag
from covey.core.settings import Settings, plain_key
from covey.errors import InputError, unknown, warn_once
from covey.registry import ALGORITHMS, algorithm_class, normalised_name
from covey.storage.config_files import read_toml
from covey.storage.files import require_format
from covey.storage.migrations import migrate_config, with_later_settings
from covey.training.settings import RunSettings
from covey.user_code.named_code import require_trusted_config
from covey.user_code.names import beside

# A run's config has these beside its settings.
RECORDS = (
    "format",
    "algorithm",
    "auto",
    "environment",
    "import_folder",
    "defaults_version",  # of format 2
    "sources",
    "chooses_sampling",
    "profile",
    "origins",
    "encoders",
    "digests",
    "machine",
    "versions",
)


def read_config_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A config or a study file. Code that it names as `file.py:Class` may lie beside it."""
    path = as_path("config", path)

    def resolved(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(resolved, value))
        if isinstance(value, dict):  # an environment's options are the user's own text
            return {
                key: item if plain_key(key).partition(".")[0] in ("env", *SCENARIO_SETTINGS) else resolved(item)
                for key, item in value.items()
            }
        if isinstance(value, str) and "=" in value and ".py:" in value:  # an algorithm for each team
            pairs = (entry.rpartition("=") for entry in value.split(","))
            return ",".join(team + sign + beside(path.parent, player) for team, sign, player in pairs)
        return beside(path.parent, value)

    config: dict[str, Any] = resolved(read_toml(path))
    written = {key: own for key, own in config.items() if plain_key(key) in SCENARIO_SETTINGS}
    require_trusted_config(config | {"scenarios": values_by_flag(RunSettings(**run_values(written)).values())}, path)
    return config


@dataclass(frozen=True)
class SettingsLayer:
    """Settings of the run, of the algorithm and of the environment."""

    run: Mapping[str, Any] = field(default_factory=dict)
    algo: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, Any] = field(default_factory=dict)
    records: Mapping[str, Any] = field(default_factory=dict)  # what a config has beside its settings

    @classmethod
    def from_config(cls, config: str | os.PathLike[str] | Mapping[str, Any] | None) -> "SettingsLayer":
        values = dict(config or {}) if isinstance(config, Mapping | None) else read_config_file(config)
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
            if (
                isinstance(value, Mapping)
                and key not in RECORDS
                and plain_key(key) not in (*SCENARIO_SETTINGS, "limit")
            ):
                raise unknown("config table", key, ["algo", "env"], "A run's own settings go at the top.")
        records = {key: values.pop(key) for key in RECORDS if key in values}
        run = run_values(values)
        if "format" in records:  # a run wrote it, and may be older than some settings
            run = with_later_settings(RunSettings, run)
            tables["env"] = with_later_options(str(records.get("environment")), tables["env"])
        if records.get("chooses_sampling"):
            tables["algo"] = _with_sampling_left_open(tables["algo"])
        return cls(run, records=records, **tables)

    def for_team(self, kind: type[Settings], team: str, teams: Collection[str]) -> dict[str, Any]:
        """The algorithm's settings for all teams, under those for this one."""
        common = {key: value for key, value in self.algo.items() if key not in teams}
        if len(teams) > 1:  # a setting for all teams goes to those that have it
            common = {key: value for key, value in common.items() if plain_key(key) in kind.options()}
        if not isinstance(own := self.algo.get(team, {}), Mapping):
            raise InputError(f"{team} is a team. Set one of its settings, as in --algo.{team}.lr 1e-3.")
        for key in common.keys() & RunSettings.options().keys() - kind.options().keys():
            raise InputError(
                f"{key} is a setting of the run, not of the algorithm. Give it as --{key}, or at a config's top."
            )
        return {**common, **own}

    def note_unused_names(self, algorithms: Collection[str], environments: Collection[str]) -> None:
        """A config may name an algorithm and an environment, but it is the command that chooses them."""
        for key, chosen in (("algorithm", algorithms), ("environment", environments)):
            named = show_players(self.records.get(key, ""))
            if named and normalised_name(short_name(named)) not in map(normalised_name, map(short_name, chosen)):
                warn_once(
                    f"The config names the {key} {named}, but the command's {', '.join(chosen)} wins. Only the "
                    "config's settings are used."
                )


def _with_sampling_left_open(algo: Mapping[str, Any]) -> dict[str, Any]:
    """A run's config has every setting, so it has `sample = false` even if the choice was left to the run."""
    return {
        key: _with_sampling_left_open(value) if isinstance(value, Mapping) else value
        for key, value in algo.items()
        if not (key == "sample" and value is False)
    }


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
