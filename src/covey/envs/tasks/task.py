"""The base of the built-in tasks."""

from typing import ClassVar

from covey.core.env import Env
from covey.core.settings import Settings


class Task(Settings, Env):
    """A compiled environment whose settings are its `--env.*` options."""

    opponent: ClassVar[str] = "random"  # against which self-play is measured

    def as_trained(self) -> Env:
        """The form that policies meet. If it is another, its `wrapper` names what leads there from this one."""
        return self
