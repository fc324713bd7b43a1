"""The settings in a run's config, in a form in which those of two runs can be compared."""

from collections.abc import Mapping
from typing import Any

from covey.config.environments.source import with_later_options
from covey.config.settings.layers import RECORDS
from covey.config.settings.sources import ResolvedSetting, recorded_setting
from covey.envs.spaces.mapping import Adapter
from covey.registry import built_in_algorithm
from covey.storage.migrations import migrate_policy, with_later_settings
from covey.studies.design import WITHOUT_EFFECT
from covey.training.settings import RunSettings
from covey.user_code.origins import BUILT_IN

_NOT_THE_METHOD = (*WITHOUT_EFFECT, *RECORDS, "seed", "env", "algo", "keep_at", "watch_every", "allow_other_env")
_ONLY_THE_CURVE = ("report_every", "eval_every", "eval_episodes", "final_episodes")


def task_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    options = with_later_options(config["environment"], config["env"])
    return {**dict(sorted(options.items())), "time_limit": config.get("time_limit", 0)}


def method_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings. Its own come before the algorithm's, since some of those, like replay's size, follow."""
    teams = _algorithm_settings(config)
    algo = teams if isinstance(config["algorithm"], dict) else teams["all"]
    chooses_sampling = config.get("chooses_sampling", False)
    return {"algorithm": config["algorithm"], **_run_settings(config), **algo, "chooses_sampling": chooses_sampling}


def settings_by_name(config: Mapping[str, Any]) -> dict[str, list[ResolvedSetting]]:
    """Each setting that can affect training, with its source, once for each team that has it.

    A run of format 1 or 2 did not record its sources, and all of its settings count as defaults.
    """
    tables = {"": _run_settings(config)}
    for team, values in _algorithm_settings(config).items():
        tables[f"algo.{team}." if isinstance(config["algorithm"], dict) else "algo."] = values
    found: dict[str, list[ResolvedSetting]] = {}
    for prefix, values in tables.items():
        for name, value in values.items():
            setting = recorded_setting({"sources": {}, **config}, prefix + name, value, default=value)
            found.setdefault(name, []).append(setting)
    return found


def effects_of(policy: Mapping[str, Any]) -> dict[str, Any]:
    """What a policy file shows of each setting that changes the spaces of some tasks, and does nothing on others."""
    about = migrate_policy(dict(policy))
    adapter = Adapter.from_json(about["adapter"])
    return {
        "state_entry": adapter.state_entry,
        "join_states": adapter.spec.state,
        "split_agents": adapter.joint is not None,
        "observe_seat": any(team["trained_as"]["env"].get("observes_seat") for team in about["teams"]),
    }


def _run_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    values = {**config, **with_later_settings(RunSettings, config)}
    return {name: value for name, value in values.items() if name not in (*_NOT_THE_METHOD, *_ONLY_THE_CURVE)}


def _algorithm_settings(config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By team. The settings of a user's class stay as they are stored, since a report does not import it."""
    players, algo = config["algorithm"], config["algo"]
    if not isinstance(players, dict):
        players, algo = {"all": players}, {"all": algo}
    teams = {}
    for team, stored in algo.items():
        kind = built_in_algorithm(players[team]) if config["origins"].get(team) == BUILT_IN else None
        values = with_later_settings(kind, stored) if kind else stored
        teams[team] = {name: values[name] for name in (*stored, *values) if name in values}  # in the stored order
    return teams
