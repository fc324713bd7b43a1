"""The settings that say what a run starts from and is judged by: a rule, a baseline, a metric, limits and scenarios."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from covey.config.environments.source import EnvSource
from covey.config.settings.sources import RunChoices
from covey.config.teams import by_side, is_contest
from covey.core import Algorithm
from covey.core.measures import Limit, read_measures, split_measure
from covey.core.scenario_flags import values_by_flag
from covey.core.settings import plain_key
from covey.errors import InputError
from covey.play.assignment import TeamAssignment
from covey.play.rules import Rule
from covey.training.metric_choice import MetricChoice
from covey.training.settings import RunSettings
from covey.user_code.names import names_code

_FEWEST_PAIRED_EPISODES = 10


def read_teacher(settings: RunSettings, algorithms: Collection[Algorithm[Any]]) -> Rule | None:
    """The rule of `--init`, unless that names a run."""
    teacher = Rule.of(settings.init)
    if not teacher and names_code(settings.init) and not Path(settings.init).is_dir():
        raise InputError(f"{settings.init} is no rule. --init takes a function, a class with act(), or a run.")
    for algorithm in algorithms if teacher else ():
        if algorithm.learns and not algorithm.imitates:
            raise InputError(f"{algorithm.name} cannot start from a rule. Use a method such as mappo, masac or qmix.")
    return teacher


def require_one_player(baseline: str) -> None:
    """A list of players by side could also hide code in a stored run."""
    if by_side(baseline) is not None:
        raise InputError("A run's baseline takes the place of all teams that learn. Name one rule, script or run.")


def read_limits(settings: RunSettings, algorithms: Collection[Algorithm[Any]]) -> list[Limit]:
    limits = [Limit.parse(entry) for entry in settings.limit]
    for algorithm in algorithms if limits else ():
        if algorithm.learns and (algorithm.learns_from_data or not algorithm.keeps_limits):
            raise InputError(f"{algorithm.name} cannot keep a --limit. Use a method such as mappo or masac.")
    if limits and settings.self_play:
        raise InputError("In self-play, a measure is of both sides, so it cannot be limited. Train each as a team.")
    return limits


def implied_info(settings: RunSettings) -> tuple[str, ...]:
    """The measures that the limits and the metric need, and that `--info` does not name."""
    names = [name for limit in map(Limit.parse, settings.limit) for name in (limit.name, limit.running_total)]
    names += [name for name in [MetricChoice.parse(settings.metric).name] if split_measure(name)[1]]
    reported = {*settings.info, *(measure.name for measure in read_measures(settings.info))}
    return tuple(name for name in dict.fromkeys(names) if name not in reported)


def require_unvaried(options: Iterable[str], settings: RunSettings) -> None:
    varied = (name for flag, own in values_by_flag(settings.values()).items() if flag != "test_on" for name in own)
    for name in set(map(plain_key, varied)) & set(map(plain_key, options)):
        raise InputError(f"--env.{name} gives one value to an option that the scenarios vary. Leave one out.")


def with_baseline(run: RunChoices, source: EnvSource, assignment: TeamAssignment, teacher: Rule | None) -> RunSettings:
    """The settings, once it is known who learns."""
    has_no_fixed_opponent = is_contest(source, assignment) or assignment.side_swap
    if has_no_fixed_opponent and run["baseline"]:
        raise InputError(
            "Opposed sides both learn here, so a baseline would not meet the same opponents. Give the other side a "
            "fixed player, as in SIDE=random, or compare afterwards with `covey eval --against`."
        )
    if teacher and not has_no_fixed_opponent:
        run.adapt("baseline", teacher.code, "the run starts from this rule")
    is_free = run["baseline"] and not ("eval_episodes" in run.made and run.made["eval_episodes"].is_given)
    if is_free and max(run["eval_episodes"], run["final_episodes"]) < _FEWEST_PAIRED_EPISODES:
        run.adapt("final_episodes", _FEWEST_PAIRED_EPISODES, "the difference to the baseline needs an interval")
    return run.build()
