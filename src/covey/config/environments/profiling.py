"""Drawing up a task's profile from its flags, from what it declares, and from the probe."""

import dataclasses
from typing import Any

from covey.core.specs import EnvSpec
from covey.envs.apis.openspiel import OpenSpielGame
from covey.envs.jax_env import JaxEnv
from covey.envs.probing.probe import Probe, Watcher
from covey.envs.probing.repeated_play import find_repeatability, finds_hidden_information, rows_to_repeat
from covey.envs.profile.sides import one_side, possible_sides
from covey.envs.profile.task_profile import FROM_PLAY, TaskProfile, read_assumptions
from covey.envs.python_env import keeping_global_random, releasing
from covey.envs.spaces.naming import sides_from_patterns
from covey.envs.tasks.task import Task
from covey.play.random_play import play_at_random
from covey.training.settings import EnvSettings

_BRIEF_ROWS = 4


def declared_profile(spec: EnvSpec, settings: EnvSettings, task: Task | None = None) -> TaskProfile:
    """The profile before any play. A built-in task declares all of it."""
    profile = TaskProfile(spec.sides, has_opponents=len(spec.sides) > 1, turn_based=spec.turn_based)
    if task:
        profile = profile.settle(*FROM_PLAY, discount=task.discount, hidden_information=False)
    if settings.keep_dead:
        profile = profile.settle(paid_after_leaving=True)
    if settings.teams:
        is_one = settings.teams == ("all",) and "all" not in spec.agents
        profile = profile.settle(sides=one_side(spec) if is_one else sides_from_patterns(settings.teams, spec.agents))
    elif len(spec.sides) > 1:
        profile = profile.settle("sides")
    return profile.settle(**read_assumptions(settings.assume))


def python_profile(found: Probe, built: Any, settings: EnvSettings, watcher: Watcher | None) -> TaskProfile:
    """`built` is the instance that was probed, which is played a little more. Only `covey check` has a `watcher`."""
    env, declared = found.env, declared_profile(found.env.spec, settings)
    profile = _probed(declared.found(shows_time=found.record.shows_time), env.spec, found.record)
    if env.is_vector:
        return profile
    is_brief = bool(watcher and watcher.is_out_of_time())
    with keeping_global_random(), releasing(env.start_game(built)) as game:
        if isinstance(game.innermost, OpenSpielGame):
            profile = profile.found(hidden_information=game.innermost.has_hidden_information)
            if not profile.has_opponents and built.get_type().utility.name.endswith(("ZERO_SUM", "CONSTANT_SUM")):
                profile = profile.found(sides=possible_sides(env.spec), has_opponents=env.spec.size > 1)
        elif env.spec.turn_based and (getattr(settings, "self_play", False) or (watcher and not is_brief)):
            profile = profile.found(hidden_information=finds_hidden_information(env, game))
        # Last, because a second instance may leave the first one broken.
        rows = _BRIEF_ROWS if is_brief else rows_to_repeat(found.lengths)
        repeatability = find_repeatability(env, game, rows, tries_another="one_per_process" not in profile.settled)
    return profile.found(**repeatability._asdict())


def jax_profile(env: JaxEnv, declared: TaskProfile) -> TaskProfile:
    played = play_at_random(env)
    profile = _probed(declared, env.spec, played)
    return profile.found(hidden_information=not env.spec.turn_based or played.hides_information)


def _probed(profile: TaskProfile, spec: EnvSpec, played: Any) -> TaskProfile:
    profile = profile.with_sides_from(spec, played.evidence(spec))
    return profile.probed(played.evidence(dataclasses.replace(spec, sides=profile.sides)))
