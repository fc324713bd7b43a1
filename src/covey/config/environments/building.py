"""Building an environment with one set of options, and probing it to draw up its profile."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from covey.config.environments.identity import files_in, identify_environment, identify_files
from covey.config.environments.known_entities import with_known_entities
from covey.config.environments.names import EnvReference, suite_of
from covey.config.environments.source import NOT_STORED, EnvSource, with_evidence
from covey.config.environments.stored_options import require_secrets
from covey.core import Env, EnvSpec, VectorEnv
from covey.core.limits import LONGEST_EPISODE, MOST_COUNTED, require_sizes
from covey.core.measures import Measure, read_measures
from covey.envs.apis.openspiel import OpenSpielGame
from covey.envs.apis.wrapped import WrappedEnv, WrappedFactory
from covey.envs.factories import Factory
from covey.envs.jax_env import JaxEnv
from covey.envs.probing.probe import PlayRequest, Probe, Watcher, probe
from covey.envs.probing.repeated_play import find_repeatability, finds_hidden_information, rows_to_repeat
from covey.envs.profile.sides import one_side, possible_sides
from covey.envs.profile.task_profile import FROM_PLAY, TaskProfile, read_assumptions
from covey.envs.python_env import build, close_env, keeping_global_random, releasing
from covey.envs.spaces.codecs import ContractError
from covey.envs.spaces.entities import EntityRequest
from covey.envs.spaces.mapping import Adapter
from covey.envs.spaces.naming import sides_from_patterns
from covey.envs.suites.base import SuiteEnv, SuiteRequest
from covey.envs.tasks.task import Task
from covey.errors import USER_CODE_ERRORS, InputError, unknown, warn_once
from covey.privacy.redaction import without_secrets
from covey.registry import TASKS, make_wrapper, task_class
from covey.runtime.jax_settings import is_x64_asked_for
from covey.storage.config_files import is_storable
from covey.training.settings import EnvSettings
from covey.user_code.loading import explain

_EPISODE_LENGTH_NAMES = ("max_cycles", "max_steps", "max_episode_steps", "time_limit")
_BRIEF_ROWS = 4
_SHARE_OF_PROBE = 0.02  # of a run's budget


def make_task(name: str, options: Mapping[str, Any]) -> Task:
    task = task_class(name)
    return task(**task.spelled(options))


def open_with_options(
    reference: EnvReference,
    options: Mapping[str, Any],
    settings: EnvSettings,
    watcher: Watcher | None,
    wrapper: Mapping[str, Any] | None,
) -> EnvSource:
    """`open_source` for one set of options."""
    name, given = reference.name, reference.given
    if lost := [key for key, value in options.items() if isinstance(value, dict) and value == NOT_STORED]:
        raise InputError(
            f"A run folder cannot hold the environment's option {lost[0]!r}. Give it again, in env_options=."
        )
    identity, files = identify_environment(reference, options), files_in(options)
    if reference.kind == "task":
        task = make_task(name, {**(given.values() if isinstance(given, Task) else {}), **options})
        source = _open_jax(name, task.values(), task.as_trained(), settings, task)
    elif reference.kind == "built":
        if options:
            raise InputError("Options cannot be given to an environment that is already built. Pass its factory.")
        source = _open_jax(name, {}, given, settings)
    else:
        factory = Factory(given, Factory(given).spelled(options))
        require_secrets(factory.options, "env")
        public = without_secrets(factory.options)
        stored = {key: value if is_storable(value) else NOT_STORED for key, value in public.items()}
        built = built_by(factory)
        if isinstance(built, Env) or suite_of(built):
            source = _open_jax(name, stored, built, settings)
        elif through := make_wrapper(wrapper):
            built = WrappedEnv(built, through)
            source = _open_python(name, stored, WrappedFactory(factory, through), built, settings, watcher)
        else:
            source = _open_python(name, stored, factory, built, settings, watcher)
    source = replace(source, identity=identity | identify_files(files)).with_profile(source.profile)
    return source.keeping_dead() if settings.keep_dead else source


def built_by(factory: Callable[[], Any]) -> Any:
    try:
        return build(factory)
    except InputError:
        raise
    except USER_CODE_ERRORS as error:
        raise InputError(f"The environment could not be built: {explain(error)} Check its name and options.") from error


def _open_jax(
    name: str, options: Mapping[str, Any], env: Any, settings: EnvSettings, task: Task | None = None
) -> EnvSource:
    assumed = read_assumptions(settings.assume)
    for_python = {
        "--workers": settings.workers > 1,
        "--image-size": settings.image_size,
        "--no-state": not settings.state,
        "--state-entry": settings.state_entry not in ("auto", "none"),
        "--mask-entry": settings.mask_entry not in ("auto", "none"),
        **{f"--assume {entry}": entry in assumed for entry in ("repeatable", "reseeded", "one_per_process")},
    }
    for flag in filter(for_python.get, for_python):
        raise InputError(f"{flag} is for Python environments, and this is a JAX environment. Leave it out.")
    task = task or (env if isinstance(env, Task) else None)
    longest, shaping = _longest_episode(env, options, settings), _named_shaping(settings)
    measures: tuple[Measure, ...] = ()
    if suite := None if isinstance(env, Env) else suite_of(env):
        env = suite(env, suite_request(settings))
        shaping = env.shaping
    elif shaping not in ("", *(metrics := env.spec.metrics)):
        raise unknown("--shaping entry", shaping, metrics, "In a JAX environment, it names one of the metrics.")
    elif settings.entities or settings.entity_actions:
        raise InputError("A JAX environment declares its entities in its spec. Leave out --entities.")
    else:
        measures = tuple(each for each in read_measures(settings.info, metrics) if each.name not in metrics)
        for each in measures:
            if each.key not in metrics + (env.spec.costs if each.kind else ()):
                advice = "A JAX environment reports all its metrics unasked. A cost needs a kind, as in KEY:sum."
                raise unknown("--info entry", each.key, metrics + env.spec.costs, advice)
    require_sizes(env.spec)
    if name not in TASKS and is_x64_asked_for():
        warn_once("JAX_ENABLE_X64 is on, but Covey computes in 32 bits, and so does an environment that it compiles.")
    adapter = env.adapter if isinstance(env, SuiteEnv) else Adapter.for_spec(env.spec)
    adapter = replace(adapter, wrapper=getattr(env, "wrapper", None) if name in TASKS else None)
    adapter = adapter.with_declared_masks().with_spec(metrics=env.spec.metrics + tuple(each.name for each in measures))
    played = JaxEnv(env, adapter.spec, settings.time_limit, shaping, measures=measures)
    return EnvSource(name, options, settings, adapter, played, _declared_profile(env.spec, settings, task), longest)


def suite_request(settings: EnvSettings) -> SuiteRequest:
    entities = EntityRequest.parse(settings.entities, settings.entity_actions)
    return SuiteRequest(settings.info, entities, settings.shaping, settings.observe_waiting)


def play_request(settings: EnvSettings, measured: tuple[str, ...] = ()) -> PlayRequest:
    """`measured` are info entries to report beside those that the user names."""
    return PlayRequest(
        time_limit=settings.time_limit,
        info=tuple(dict.fromkeys(settings.info + measured)),
        image_size=settings.image_size,
        use_state=settings.state,
        entities=EntityRequest.parse(settings.entities, settings.entity_actions),
        shaping=_named_shaping(settings),
        observe_waiting=settings.observe_waiting,
        keep_dead=settings.keep_dead,
        state_entry=settings.state_entry,
        mask_entry=settings.mask_entry,
        join_states=settings.join_states,
        split_agents=settings.split_agents,
        needed_info=settings.needed_info(),
        spare_steps=_SHARE_OF_PROBE * getattr(settings, "steps", math.inf),
    )


def _named_shaping(settings: EnvSettings) -> str:
    return "" if settings.shaping in ("auto", "none") else settings.shaping


def _longest_episode(env: Any, options: Mapping[str, Any], settings: EnvSettings) -> int:
    """It lies beyond any time limit that is given, or that the environment names in an option or an attribute."""
    declared = [options.get(name, getattr(env, name, None)) for name in _EPISODE_LENGTH_NAMES]
    limits = [int(steps) + 1 for steps in (settings.time_limit, *declared) if isinstance(steps, numbers.Integral)]
    return min(max(LONGEST_EPISODE, *limits), MOST_COUNTED)


def _open_python(
    name: str,
    options: Mapping[str, Any],
    factory: Callable[..., Any],
    built: Any,
    settings: EnvSettings,
    watcher: Watcher | None,
) -> EnvSource:
    try:
        if isinstance(built, VectorEnv) and (settings.workers > 1 or settings.image_size or settings.keep_dead):
            raise InputError("--workers, --image-size and --keep-dead are not for a batched simulator. Leave them out.")
        measured = factory.wrapper.metrics if isinstance(factory, WrappedFactory) else ()
        request = play_request(settings, measured)
        found = probe(factory, built, request, watcher or Watcher())
        found = replace(found, env=replace(found.env, adapter=with_known_entities(found.env.adapter, built)))
        profile, longest = _python_profile(found, built, settings, watcher), _longest_episode(built, options, settings)
    except ContractError as violation:
        raise InputError(f"{violation} `covey check` lists every error.") from violation
    finally:
        close_env(built)
    return EnvSource(name, options, settings, found.env.adapter, found.env, profile, longest, found)


def _declared_profile(spec: EnvSpec, settings: EnvSettings, task: Task | None = None) -> TaskProfile:
    """The profile before any play. A built-in task declares all of it."""
    profile = TaskProfile(spec.sides, has_opponents=len(spec.sides) > 1, turn_based=spec.turn_based)
    if task:
        profile = profile.settle(*FROM_PLAY, discount=task.discount, hidden_information=False)
        profile = profile.found(dense_team_reward=task.has_dense_reward and len(spec.sides) == 1)
    if settings.keep_dead:
        profile = profile.settle(paid_after_leaving=True)
    if settings.teams:
        is_one = settings.teams == ("all",) and "all" not in spec.agents
        profile = profile.settle(sides=one_side(spec) if is_one else sides_from_patterns(settings.teams, spec.agents))
    elif len(spec.sides) > 1:
        profile = profile.settle("sides")
    return profile.settle(**read_assumptions(settings.assume))


def _python_profile(found: Probe, built: Any, settings: EnvSettings, watcher: Watcher | None) -> TaskProfile:
    """`built` is the instance that was probed, which is played a little more. Only `covey check` has a `watcher`."""
    env, declared = found.env, _declared_profile(found.env.spec, settings)
    profile = with_evidence(declared.found(shows_time=found.record.shows_time), env.spec, found.record)
    if env.is_vector:
        return profile
    is_brief = bool(watcher and watcher.is_out_of_time())
    with keeping_global_random(), releasing(env.start_game(built)) as game:
        if isinstance(game.innermost, OpenSpielGame):
            profile = profile.found(hidden_information=game.innermost.has_hidden_information)
            if not profile.has_opponents and built.get_type().utility.name.endswith(("ZERO_SUM", "CONSTANT_SUM")):
                profile = profile.found(sides=possible_sides(env.spec), has_opponents=env.spec.size > 1)
        elif env.spec.turn_based and (
            getattr(settings, "self_play", False) or (len(profile.sides) > 1 and not is_brief)
        ):
            profile = profile.found(hidden_information=finds_hidden_information(env, game))
        # Last, because a second instance may leave the first one broken.
        rows = _BRIEF_ROWS if is_brief else rows_to_repeat(found.lengths, play_request(settings).spare_steps)
        repeatability = find_repeatability(env, game, rows, tries_another="one_per_process" not in profile.settled)
    return profile.found(**repeatability._asdict())
