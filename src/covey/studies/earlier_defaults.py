"""A study or a search that an earlier release began goes on with that release's defaults, so that its runs compare."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from covey.core.errors import InputError
from covey.storage.folder import RunFolder
from covey.storage.migrations import DEFAULTS_VERSION, defaults_version_of
from covey.storage.named_code import require_trusted_settings
from covey.studies.design import WITHOUT_EFFECT, flattened, with_dotted


def find_earlier_config(runs: Iterable[Path]) -> dict[str, Any]:
    """The config of the first of these runs that was trained with an earlier release's defaults, or an empty one."""
    for run in runs:
        try:
            config = RunFolder(run).read_config()
        except InputError:  # it has not started, or it is damaged, which resuming it will report
            continue
        if defaults_version_of(config) < DEFAULTS_VERSION:
            require_trusted_settings(config | {"env": {}}, run)  # a new run has its own options
            return {key: value for key, value in config.items() if key not in WITHOUT_EFFECT}
    return {}


def with_earlier_defaults(config: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    """A new run's config, with the earlier run's value for each setting that it leaves open."""
    if not earlier:
        return dict(config)
    return with_dotted({**earlier, **config, "algo": earlier["algo"]}, flattened({"algo": config["algo"]}))
