"""Whether a task's sides are opponents or partners."""

from covey.config.environments import EnvSource


def has_opponents(source: EnvSource) -> bool:
    """False where the agents work together, even if `--teams` or a saved policy has divided them."""
    return source.profile.has_opponents
