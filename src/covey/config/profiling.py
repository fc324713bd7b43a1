"""Drawing up a task's profile from its flags, from what it declares, and from the probe."""

import dataclasses
from typing import Any

from covey.core.specs import EnvSpec
from covey.envs.adapters.openspiel import OpenSpielGame
from covey.envs.compiled import CompiledEnv
from covey.envs.hosted import keeping_global_random, releasing
from covey.envs.probe import Probe
from covey.envs.profile.sides import one_side
from covey.envs.profile.task_profile import FROM_PLAY, TaskProfile, read_assumptions
from covey.envs.repeated_play import find_repeatability, finds_hidden_information
from covey.envs.spaces.naming import sides_from_patterns
from covey.envs.tasks.task import Task
from covey.training.random_play import play_at_random
from covey.training.settings import EnvSettings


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


def hosted_profile(found: Probe, built: Any, settings: EnvSettings) -> TaskProfile:
    """`built` is the instance that was probed, which is played a little more."""
    env = found.env
    profile = _probed(declared_profile(env.spec, settings), env.spec, found.record)
    if env.is_vector:
        return profile
    with keeping_global_random(), releasing(env.start_game(built)) as game:
        if isinstance(game.innermost, OpenSpielGame):
            profile = profile.found(hidden_information=game.innermost.has_hidden_information)
        elif env.spec.turn_based and "hidden_information" not in profile.settled:
            profile = profile.found(hidden_information=finds_hidden_information(env, game))
        # Last, because a second instance may leave the first one broken.
        repeatability = find_repeatability(env, game, tries_another="one_per_process" not in profile.settled)
    return profile.found(**repeatability._asdict())


def compiled_profile(env: CompiledEnv, declared: TaskProfile) -> TaskProfile:
    played = play_at_random(env)
    profile = _probed(declared, env.spec, played)
    return profile.found(hidden_information=not env.spec.turn_based or played.hides_information)


def _probed(profile: TaskProfile, spec: EnvSpec, played: Any) -> TaskProfile:
    profile = profile.with_sides_from(spec, played.evidence(spec))
    return profile.probed(played.evidence(dataclasses.replace(spec, sides=profile.sides)))
