"""The base of the built-in tasks."""

from covey.core.env import Env
from covey.core.settings import Settings


class Task(Settings, Env):
    """A compiled environment whose settings are its `--env.*` options."""
