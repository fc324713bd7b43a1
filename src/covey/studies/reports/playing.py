"""Whether a report may play a run, and what it says where it cannot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from covey.api.matches import as_in_training
from covey.config import identity
from covey.config.environments.identity import identify_unbuilt
from covey.config.environments.names import short_name
from covey.errors import InputError, MissingSecret, UntrustedCode
from covey.policies.trained import load_with_imports
from covey.privacy.redaction import SECRET, options_holding
from covey.studies.labels import has_opaque_environment


class ChangedSinceTraining(InputError):
    """What a run would score today is no result of the version that it was trained with."""


def require_unchanged(run: Path, config: Mapping[str, Any]) -> None:
    """Compare the identity of the run's environment and methods with that of the code which would play it."""
    if has_opaque_environment(config):
        raise InputError(
            "A run's folder cannot hold an environment or an option that came from Python. Runs that you train with "
            "`covey.study` get a score on fresh episodes for their reports."
        )
    policy = load_with_imports(run)
    env, options, _ = as_in_training(policy, None, {}, {})
    environment = identify_unbuilt(env, options)
    has_teams = isinstance(config["algorithm"], dict)
    learners = {name if has_teams else "all": trained.algorithm for name, trained in policy._file.learned.items()}
    today = identity.identify_run(environment, learners, data="")
    if changes := identity.changes(config.get("digests", {}), today, short_name(config["environment"])):
        raise ChangedSinceTraining(f"{changes[0]} since training. Restore that version, and report again.")


def why_not_played(error: Exception, config: Mapping[str, Any]) -> str:
    """The error, with other advice wherever its own names a flag that `covey report` does not have."""
    if isinstance(error, UntrustedCode):
        return (
            "That needs code which you have not named on this machine, and a report runs no such code. If you trust "
            "its author, name it once yourself, and report again: give `covey check` the environment with its options, "
            "or `covey train` a method of theirs."
        )
    if isinstance(error, MissingSecret):
        flags = " and ".join(f"`--env.{name}`" for name in options_holding(SECRET, config["env"]))
        return (
            f"Covey never stores a secret, and a report takes none. For a score on fresh episodes, use `covey eval` "
            f"with {flags}. Runs that you train in a study get such a score for their reports."
        )
    return str(error)
