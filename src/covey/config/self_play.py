"""Who plays whom in `--self-play`: in training, and in the evaluations that measure progress."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from covey.config.environments.source import EnvSource
from covey.core import Algorithm, Team
from covey.envs.apis.openspiel import OpenSpielGame
from covey.envs.python_env import PythonEnv
from covey.envs.spaces.naming import default_sides
from covey.errors import InputError
from covey.play.assignment import AssignedTeam, TeamAssignment
from covey.play.players import Opponent
from covey.play.side_swap import LEARNER, OPPONENT, SamePolicy, SideSwap
from covey.registry import TASKS, algorithm_class, task_class
from covey.training.settings import RunSettings

_CHECKS = 100


def self_play_assignment(
    source: EnvSource, chosen: Mapping[str, Algorithm[Any]], settings: RunSettings
) -> tuple[EnvSource, TeamAssignment]:
    """The source with its two sides, and a team assignment that has no past version of the learner yet."""
    if list(chosen) != ["all"]:
        raise InputError("Self-play trains one algorithm for both sides. Name it alone, or leave out --self-play.")
    if chosen["all"].num_envs < 2:
        raise InputError("Self-play gives the learner each side in half of the environments. Raise --algo.num-envs.")
    if settings.opponent_pool > 1 and settings.opponent_tau != 1:
        raise InputError("--opponent-tau is for a single opponent, and a pool takes whole copies. Leave one out.")
    if not settings.opponent_pool and (settings.opponent_tau != 1 or settings.opponent_every):
        raise InputError("With --opponent-pool 0 there is no past version to move. Give --opponent-pool 1 or more.")
    if len(source.spec.sides) == 1:
        source = source.with_sides(default_sides(source.spec.agents))
    # Many OpenSpiel games give every player the same tensor, and none says whether it does.
    is_openspiel = isinstance(source.env, PythonEnv) and source.env.api.adapter is OpenSpielGame
    side_swap = SideSwap(source.spec, shows_seat=is_openspiel and settings.observe_seat)
    learner = AssignedTeam(Team.of(side_swap.spec, LEARNER, source.spec.sides[0].agents), chosen["all"])
    opponent = AssignedTeam(Team.of(side_swap.spec, OPPONENT, source.spec.sides[1].agents), SamePolicy())
    members = (learner,) if settings.opponent_pool else (learner, opponent)
    return source, TeamAssignment(side_swap.spec, members, side_swap)


def with_opponent(assignment: TeamAssignment, settings: RunSettings) -> TeamAssignment:
    if assignment.plays_itself:
        return assignment
    ((team, learner),), every = assignment.members, settings.opponent_every or max(settings.steps // _CHECKS, 1)
    past = Opponent(
        learner=learner, learner_team=team, every=every, size=settings.opponent_pool, tau=settings.opponent_tau
    )
    return _against(assignment, past)


def against_fixed_opponent(assignment: TeamAssignment, source: EnvSource) -> TeamAssignment:
    return _against(assignment, algorithm_class(fixed_opponent(source.name))())


def _against(assignment: TeamAssignment, opponent: Algorithm[Any]) -> TeamAssignment:
    team = Team.of(assignment.env, OPPONENT, assignment.env.sides[1].agents)
    return replace(assignment, members=(assignment.members[0], AssignedTeam(team, opponent)))


def fixed_opponent(environment: str) -> str:
    """The opponent in evaluations: the task's script, or else random play."""
    return task_class(environment).opponent if environment in TASKS else "random"


def require_no_opponent_settings(settings: RunSettings) -> None:
    for name, option in settings.options().items():
        if name.startswith("opponent_") and getattr(settings, name) != option.default:
            raise InputError(f"{option.flag()} is a setting of self-play. Add --self-play, or leave it out.")
