"""The one place in which a run's settings are resolved.

The request has the arguments and the config. What they leave open is filled in by the policy of `--init`, then by the
preset, and then by the defaults for this task and budget. The general defaults remain for the rest.
"""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from covey.config.environments.source import EnvSource
from covey.config.identity import identify_run
from covey.config.self_play import require_no_opponent_settings, self_play_assignment, with_opponent
from covey.config.settings import task_defaults
from covey.config.settings.presets import preset_for
from covey.config.settings.request import Request
from covey.config.settings.sources import PRESET, TASK, Choices, ResolvedSetting
from covey.config.teams import Player, as_policy, split_into_teams
from covey.core.algorithm import Algorithm
from covey.core.limits import MOST_JAX_ENVS, MOST_PYTHON_ENVS, require_at_most
from covey.envs.profile.task_profile import USUAL_DISCOUNT
from covey.envs.spaces.rows import row_size
from covey.errors import InputError, log
from covey.parts.learners.learner import Learner
from covey.play.assignment import AssignedTeam, TeamAssignment
from covey.policies.trained import algorithms_of
from covey.policies.warm_start import WarmStart
from covey.registry import TASKS
from covey.runtime.memory import free_memory, require_memory
from covey.storage.folder import find_policy
from covey.training.settings import RunSettings
from covey.user_code.origins import origin_of

_SHORT_GAME = 100  # steps
_FROM_INIT = "the policy of --init has it"


@dataclass(frozen=True)
class Resolution:
    source: EnvSource
    assignment: TeamAssignment
    settings: RunSettings
    players: str | dict[str, str]  # as the config names them
    origins: Mapping[str, str]  # of each team's algorithm, unless the team is a saved policy
    digests: Mapping[str, str]  # the run's identity
    warm_start: WarmStart | None
    request: Request
    run_choices: Choices[RunSettings]
    algorithm_choices: Mapping[str, Choices[Algorithm[Any]]]  # of the teams that learn, by their settings' prefixes


def resolve(request: Request, source: EnvSource, may_split: bool) -> Resolution:
    """With `may_split`, a method that would train opposed sides toward one reward gets a team for each side."""
    source = source.keeping_dead() if source.profile.keeps_dead else source
    if may_split and _needs_own_teams(request, source):
        request = request.for_each_side([side.name for side in source.spec.sides])
    sides = request.players if request.is_by_side else None
    source = split_into_teams(source, sides)[0]

    run, algorithms = request.run.copy(), {team: choices.copy() for team, choices in request.algorithms.items()}
    warm = WarmStart.read(run["init"], request.encoder) if run["init"] and not request.is_resumed else None
    if warm:
        run.made["init"] = run.made["init"]._replace(value=str(warm.path))
        run.made.pop("observe_seat", None)
        run.adapt("observe_seat", warm.observes_seat, _FROM_INIT)
        for team, choices in algorithms.items():
            choices.fill(warm.architecture(choices.build(), team), TASK, _FROM_INIT)
    if not request.is_resumed:
        if run["self_play"]:
            task_defaults.adapt_opponent(run, source)
        _fill_from_presets(run, algorithms, source, starts_from_clone=bool(warm and warm.is_clone))
        if not any(task_defaults.follows_task(choices, "gamma") for choices in algorithms.values()):
            source = source.with_profile(source.profile.settle(discount=USUAL_DISCOUNT))
    task_defaults.adapt_run(run, source)
    if "eval_episodes" not in request.run.made:
        task_defaults.adapt_final_episodes(run, source)
    settings, built = run.build(), {}
    for team, choices in algorithms.items():
        task_defaults.adapt_algorithm(choices, source, settings.steps)
        built[team] = choices.build(encoder=request.encoder or choices["encoder"] or (warm and warm.encoder()))

    saved = {team: as_policy(player, request.encoder) for team, player in request.players.items() if team not in built}
    source, teams = split_into_teams(source.read_by([*built.values(), *algorithms_of(saved.values())]), sides)
    members = tuple(AssignedTeam(team, built.get(team.name) or saved[team.name]._playing(team)) for team in teams)
    if settings.self_play:
        source, assignment = self_play_assignment(source, built, settings)
        assignment = with_opponent(_adapted_by_methods(assignment, source, settings), settings)
    else:
        require_no_opponent_settings(settings)
        assignment = _adapted_by_methods(TeamAssignment(source.spec, members), source, settings)
    learning = {}
    for learner, adapted in assignment.learners:
        name = learner.name if sides else "all"
        _note_adaptations(algorithms[name], built[name], adapted, has_other_teams=len(assignment.learners) > 1)
        learning[request.prefix(name)] = algorithms[name]
    labels = {team: built[team].name if team in built else _reference(each) for team, each in request.players.items()}
    origins = {team: origin_of(type(algorithm)) for team, algorithm in built.items()}
    starts_from = [frozen for _, frozen in warm.file.members] if warm else []
    digests = identify_run(source.identity, {team.name: own for team, own in members}, settings.data, starts_from)
    players = labels if sides else labels["all"]
    return Resolution(source, assignment, settings, players, origins, digests, warm, request, run, learning)


def _needs_own_teams(request: Request, source: EnvSource) -> bool:
    if request.is_by_side or request.settings.self_play or len(source.spec.sides) == 1:
        return False
    return isinstance(algorithm := request.algorithms["all"].build(), Learner) and algorithm.is_cooperative()


def _fill_from_presets(
    run: Choices[RunSettings],
    algorithms: Mapping[str, Choices[Algorithm[Any]]],
    source: EnvSource,
    starts_from_clone: bool,
) -> None:
    profile = source.profile
    situation = {  # what a preset's condition may ask about, beside the algorithm's settings
        **source.options,
        "self_play": run["self_play"],
        "opponent_pool": run["opponent_pool"],
        "turn_based": source.spec.turn_based,
        "is_built_in": source.name in TASKS,
        "has_short_games": 0 < profile.episode_length <= _SHORT_GAME and not profile.has_time_limit,
        "starts_from_clone": starts_from_clone,
    }
    for_run: dict[str, Any] = {}
    for choices in algorithms.values():
        preset = preset_for(choices.kind, source.name, situation | choices.build().values())
        # Unlike a size of replay that the user gives, a preset's gives way to the budget and to the free memory.
        choices.fill({"replay_ceiling" if k == "replay_steps" else k: v for k, v in preset.algo.items()}, PRESET)
        longest = {"steps": max(for_run.get("steps", 0), preset.run["steps"])} if "steps" in preset.run else {}
        for_run |= preset.run | longest
    run.fill(for_run, PRESET)


def _adapted_by_methods(assignment: TeamAssignment, source: EnvSource, settings: RunSettings) -> TeamAssignment:
    """Each method checks that it can train on the task, and fills in the defaults that depend on its team."""
    shape = assignment.shape
    require_memory(row_size(assignment.env) * (math.prod(shape) + shape.envs))  # before anything that large is traced
    most = MOST_PYTHON_ENVS if source.probe else MOST_JAX_ENVS
    require_at_most("The number of environments", shape.envs, most, "Lower --algo.num-envs.")
    if shape.envs % settings.devices:
        even = math.ceil(shape.envs / settings.devices) * settings.devices
        raise InputError(
            f"{shape.envs} environments cannot be split evenly over {settings.devices} devices. Give --algo.num-envs "
            f"{even}."
        )
    share, members = free_memory() // len(assignment.learners), []
    for team, algorithm in assignment.members:
        if algorithm.learns and algorithm.rollout_shape != shape:
            algorithm = algorithm.replace(num_envs=shape.envs, rollout_steps=math.prod(shape))
            log.warning(
                f"Teams play the same rollouts, and the largest wins: team {team.name!r} gets {math.prod(shape):,} "
                f"steps from {shape.envs} environments at a time, in place of its own settings."
            )
        members.append(
            AssignedTeam(team, algorithm.adapt_to_task(team, assignment.learning_shape, settings.steps, share))
        )
    return TeamAssignment(assignment.env, tuple(members), assignment.side_swap)


def _note_adaptations(
    choices: Choices[Algorithm[Any]], before: Algorithm[Any], after: Algorithm[Any], has_other_teams: bool
) -> None:
    for name, value in after.values().items():
        if value == getattr(before, name):
            continue
        if name == "replay_steps" and (ceiling := choices.made.get("replay_ceiling")) and ceiling.value == value:
            choices.made[name] = ceiling
        elif name in ("num_envs", "rollout_steps") and has_other_teams:
            choices.made[name] = ResolvedSetting(value, TASK, "all teams learn from the same rollouts")
        else:
            choices.made[name] = ResolvedSetting(value, TASK, "the method fits it to the team and the budget")


def _reference(player: Player) -> str:
    if isinstance(player, str | os.PathLike):
        return str(find_policy(os.fspath(player))[1].resolve())
    return "./from Python"
