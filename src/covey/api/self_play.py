"""The lineups of `--self-play`: one to train, and one to measure progress."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from covey.algorithms.opponent import Opponent
from covey.api.names import TASKS, algorithm_class, task_class
from covey.api.sources import Source
from covey.bridges.naming import default_sides
from covey.core.algorithm import Algorithm
from covey.core.errors import InputError
from covey.core.team import Team
from covey.training.lineup import Lineup, Member
from covey.training.seating import LEARNER, OPPONENT, Seating
from covey.training.settings import RunSettings

_LOOKS = 100


def self_play_lineup(
    source: Source, chosen: Mapping[str, Algorithm[Any]], settings: RunSettings
) -> tuple[Source, Lineup]:
    """The source with its two sides, and a lineup of the learner alone."""
    if list(chosen) != ["all"]:
        raise InputError("Self-play trains one algorithm for both sides. Name it alone, or leave out --self-play.")
    if chosen["all"].num_envs < 2:
        raise InputError("Self-play gives the learner each seat in half of the environments. Raise --algo.num-envs.")
    if settings.opponent_pool > 1 and settings.opponent_tau != 1:
        raise InputError("--opponent-tau is for a single opponent, and a pool takes whole copies. Leave one out.")
    if len(source.spec.sides) == 1:
        source = source.with_sides(default_sides(source.spec.agents))
    seating = Seating(source.spec)
    learner = Member(Team.of(seating.spec, LEARNER, source.spec.sides[0].agents), chosen["all"])
    return source, Lineup(seating.spec, (learner,), seating)


def with_opponent(lineup: Lineup, settings: RunSettings) -> Lineup:
    (learner,), every = lineup.members, settings.opponent_every or max(settings.steps // _LOOKS, 1)
    opponent = Opponent(
        learner=learner.algorithm,
        seat=learner.team,
        every=every,
        size=settings.opponent_pool,
        tau=settings.opponent_tau,
    )
    team = Team.of(lineup.env, OPPONENT, lineup.env.sides[1].agents)
    return dataclasses.replace(lineup, members=(learner, Member(team, opponent)))


def against_fixed_opponent(lineup: Lineup, source: Source) -> Lineup:
    learner, (team, _) = lineup.members
    return dataclasses.replace(lineup, members=(learner, Member(team, algorithm_class(fixed_opponent(source.name))())))


def fixed_opponent(environment: str) -> str:
    """The task's script, or else random play."""
    return task_class(environment).opponent if environment in TASKS else "random"


def require_no_opponent_settings(settings: RunSettings) -> None:
    for name, option in settings.options().items():
        if name.startswith("opponent_") and getattr(settings, name) != option.default:
            raise InputError(f"--{name.replace('_', '-')} is a setting of self-play. Add --self-play, or leave it out.")
