"""A rule as a player. The environment asks it for its actions, and its policy passes them on."""

import inspect
import os
from collections.abc import Iterable
from typing import Any, Self

import equinox as eqx
from jaxtyping import PRNGKeyArray

from covey.core import Action, Algorithm, Mode, NameOrClass, Policy, RolloutShape, Team, TimeStep, setting
from covey.core.script import Fixed
from covey.envs.python_env import RuleFor
from covey.errors import InputError
from covey.user_code.loading import load_code
from covey.user_code.names import CodeName, absolute_name, names_code
from covey.user_code.origins import origin_of


class RulePolicy(Policy):
    team: Team = eqx.field(static=True)

    def act(self, memory: None, step: TimeStep, noise: None, mode: Mode) -> tuple[None, Action, None]:
        if step.rule_actions is None:
            raise InputError(f"Team {self.team.name!r} is played by a rule in Python, which has no pure form. Use act.")
        return None, step.rule_actions, None


class Rule(Fixed):
    """A controller in plain Python: a function of the observations and the infos, or an object with `act`."""

    name = "rule"

    code: NameOrClass = setting("", "The rule, as file.py:name.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not names_code(self.code):
            raise InputError("Name a rule by its file and its name there, as in rule.py:rule.")

    @classmethod
    def of(cls, player: Any) -> Self | None:
        """The rule that `player` is or names, if any."""
        if isinstance(player, cls):
            return player
        is_name = names_code(player) and not os.path.isdir(player)  # noqa: PTH112
        target = load_code(player) if is_name else player
        kind = target if inspect.isclass(target) else type(target)
        is_ours = issubclass(kind, Algorithm) or kind.__module__.startswith("covey.")
        if is_ours or not (hasattr(target, "act") or (callable(target) and not inspect.isclass(target))):
            return None
        name = absolute_name(player) if is_name else origin_of(target)
        return cls(code=player if isinstance(player, CodeName) else CodeName.of(target, name))

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> Policy:
        return RulePolicy(team)


def rules_among(members: Iterable[tuple[Team, Algorithm[Any]]]) -> list[RuleFor]:
    """A rule may also have been saved, as one of a run's teams."""
    played = ((team, own.trained.algorithm if hasattr(own, "trained") else own) for team, own in members)
    return [RuleFor(own.code, team.agents) for team, own in played if isinstance(own, Rule)]
