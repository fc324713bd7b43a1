"""The base of the built-in tasks."""

from collections.abc import Mapping
from typing import ClassVar, Self

from covey.core import ActionSpec, Env, ObservationSpec, Role, Settings
from covey.envs.profile.task_profile import USUAL_DISCOUNT


def discount_for(steps: int) -> float:
    """A low discount that still looks ahead for most of an episode of this length."""
    return min(USUAL_DISCOUNT, max(0.95, round(1 - 1.5 / steps, 3)))


def numbered_role(name: str, agents: int, size: int, choices: int) -> Role:
    """The agents `name_0` and so on, who each see `size` numbers and make one choice."""
    return Role(name, tuple(f"{name}_{i}" for i in range(agents)), ObservationSpec(size), ActionSpec((choices,)))


class Task(Settings, Env):
    """A JAX environment whose settings are its `--env.*` options."""

    opponent: ClassVar[str] = "random"  # the script against which self-play is evaluated
    has_dense_reward: ClassVar[bool] = False  # one that changes on most steps, and that team-mates largely share

    @property
    def discount(self) -> float:
        """The highest default discount. A task declares a low one if no good behaviour needs to look far ahead."""
        return USUAL_DISCOUNT

    def resized(self, sizes: Mapping[str, tuple[int, int]]) -> Self | None:
        """This task with the options under which each role has this number of agents, and this size of observation.

        A task whose number of entities can change defines it, so that a policy can play an outside copy at any size.
        """
        return None

    def as_trained(self) -> Env:
        """The environment that policies are trained on. If it is not this one, its `wrapper` turns this one into it."""
        return self
