"""The one way in which an environment is opened, with or without scenarios."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from covey.config.environments.building import open_with_options
from covey.config.environments.identity import files_in, identify_files
from covey.config.environments.names import EnvLike, EnvReference
from covey.config.environments.scenarios import open_with_scenarios
from covey.config.environments.source import EnvSource
from covey.core.scenario_flags import values_by_flag
from covey.envs.probing.probe import Watcher
from covey.envs.stepping.counting import StepCount, counting
from covey.storage.config_files import is_storable
from covey.training.settings import EnvSettings
from covey.user_code.named_code import remember_options


def open_source(
    env: EnvLike | EnvReference,
    options: Mapping[str, Any],
    settings: EnvSettings,
    watcher: Watcher | None = None,
    wrapper: Mapping[str, Any] | None = None,
) -> EnvSource:
    """Build the environment and, if it is a Python environment, probe it.

    `wrapper` is that of a saved policy which is to play it.
    """
    reference = EnvReference.of(env)
    remember_options(values := values_by_flag(settings.values()))

    def open_one(own: Mapping[str, Any]) -> EnvSource:
        return open_with_options(reference, own, settings, watcher, wrapper)

    with counting(StepCount()) as count:
        if settings.train_on or settings.curriculum:
            files = files_in({flag: own for flag, own in values.items() if flag != "test_on"})
            source = open_with_scenarios(reference, options, settings, open_one)
            source = replace(source, identity=source.identity | identify_files(files))
        else:
            source = open_one(options)
    is_named = isinstance(reference.given, str) and all(map(is_storable, options.values()))
    return replace(source, probe_count=count, is_named=is_named)
