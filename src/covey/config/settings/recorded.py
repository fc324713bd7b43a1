"""The settings of a run that learns from recorded episodes: `--data`, and `--offline`."""

from collections.abc import Collection
from typing import Any

from covey.config.settings.sources import TASK, AlgorithmChoices, ResolvedSetting, RunChoices
from covey.core import Algorithm
from covey.core.conversion import as_path
from covey.errors import InputError
from covey.parts import OffPolicy, QLearning
from covey.training.settings import RunSettings

_OFFLINE_STEPS = 400_000
_LOGGED_STEPS, _MOST_LOGS_PER_STEP = 400_000, 16  # that a run with play draws in all, and for each of its own
_CQL_WEIGHT, _CLONING_WEIGHT = 1.0, 0.05


def read_data(run: RunChoices, algorithms: Collection[Algorithm[Any]], is_by_side: bool) -> None:
    """Check what can be checked before the method is known, which with `auto` it is not yet."""
    clone = next((algorithm.name for algorithm in algorithms if algorithm.learns_from_data), None)
    if clone and (is_by_side or run["self_play"]):
        raise InputError(f"{clone} clones all of the agents in the data. Name it alone, without teams or --self-play.")
    if not run["data"]:
        if clone or run.build().offline:
            raise InputError(
                f"{clone or 'With --offline, a run'} learns from recorded episodes. Give their folder with --data; "
                "`covey record` writes one."
            )
        return
    run.respell("data", str(as_path("data", run["data"]).resolve()))  # as a path that holds from any folder
    if clone:
        run.made["offline"] = ResolvedSetting(True, TASK, "cloning needs no play")


def require_replay(learners: Collection[Algorithm[Any]], settings: RunSettings) -> None:
    for algorithm in learners:
        if not isinstance(algorithm, OffPolicy):
            raise InputError(
                f"{algorithm.name} has no replay, so it cannot learn from other play than its own. Use auto, or a "
                "method such as vdn or masac. Or else train bc on the data, and give its run as --init."
            )
    if settings.self_play:
        raise InputError("Self-play cannot learn from recorded episodes. Give each side a team of its own.")


def adapt_to_data(run: RunChoices, algorithms: Collection[AlgorithmChoices], has_teacher: bool) -> None:
    """`has_teacher` says whether the run starts from a rule."""
    learners, settings = [algo for algo in algorithms if algo.kind.learns], run.build()
    if any(algo.kind.learns_from_data for algo in learners):
        return
    if (not settings.data or settings.offline) and any(getattr(algo.build(), "logs_per_step", 0) for algo in learners):
        raise InputError("--algo.logs-per-step mixes --data with play, and this run does not have both. Leave it out.")
    if not settings.data:
        return
    require_replay([algo.build() for algo in learners], settings)
    refused = {
        "--limit, whose multipliers follow the policy's own episodes": settings.limit,
        "--init with a rule, which is asked only in play": has_teacher,
        "--devices, unless it is --offline": settings.devices > 1 and not settings.offline,
    }
    for what in filter(refused.get, refused):
        raise InputError(f"--data does not go with {what}. Leave one of them out.")
    if settings.offline:
        run.fill({"steps": _OFFLINE_STEPS}, TASK, "they are drawn from the logs")
        for algo in learners:
            weight = _CQL_WEIGHT if issubclass(algo.kind, QLearning) else _CLONING_WEIGHT
            algo.adapt("conservatism", weight, "no play will correct its values")


def share_logs(algorithms: Collection[AlgorithmChoices], steps: int) -> None:
    """All teams learn from the same rollouts, so the one that asks for the most logs sets their number."""
    learners = [algo for algo in algorithms if algo.kind.learns]
    asked = max(algo["logs_per_step"] for algo in learners)
    count = asked or min(max(_LOGGED_STEPS // steps, 1), _MOST_LOGS_PER_STEP)
    for algo in learners:
        if algo["logs_per_step"] != count:
            algo.made["logs_per_step"] = ResolvedSetting(count, TASK, "so that the run sees much of the logs")
