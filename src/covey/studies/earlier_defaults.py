"""A study or a search that an earlier release began goes on with that release's defaults, so that its runs compare."""

import contextlib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from covey.errors import InputError
from covey.storage.config_files import toml_text
from covey.storage.folder import RunFolder
from covey.storage.migrations import DEFAULTS_VERSION, defaults_version_of
from covey.storage.named_code import require_trusted_settings
from covey.storage.outputs import adopt_output
from covey.studies.design import WITHOUT_EFFECT, flattened, with_dotted
from covey.studies.manifest import MANIFEST, read_record_file


def find_earlier_config(runs: Iterable[Path]) -> dict[str, Any]:
    """The config of the first of these runs that was trained with an earlier release's defaults, or an empty one."""
    configs = {}
    for run in runs:
        with contextlib.suppress(InputError):  # it has not started, or it is damaged, which resuming it will report
            configs[run] = RunFolder(run).read_config()
    # A seed that was added later may have been given a team for each side, and then its settings are by team.
    for run, config in sorted(configs.items(), key=lambda pair: isinstance(pair[1]["algorithm"], dict)):
        if defaults_version_of(config) < DEFAULTS_VERSION:
            require_trusted_settings(config | {"env": {}}, run)  # a new run has its own options
            return {key: value for key, value in config.items() if key not in WITHOUT_EFFECT}
    return {}


def adopt_earlier_winner(best: Path, check: Path) -> None:
    """Let an earlier release's best.toml be replaced, if it holds nothing but settings that the search has checked."""

    def is_as_written(data: bytes) -> bool:
        try:
            settings = tomllib.loads(text := data.decode())
        except ValueError:
            return False
        requests = [record.get("request", {}) for record in read_record_file(check / MANIFEST, "cells").values()]
        checked = [{key: x for key, x in own.items() if key not in ("seed", "algorithm")} for own in requests]
        return settings in checked and text == toml_text(settings)

    adopt_output(best, is_as_written)


def with_earlier_defaults(config: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    """A new run's config, with the earlier run's value for each setting that it leaves open."""
    if not earlier:
        return dict(config)
    return with_dotted({**earlier, **config, "algo": earlier["algo"]}, flattened({"algo": config["algo"]}))
