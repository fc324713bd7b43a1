"""Opening an environment for `--train-on` and `--curriculum`: how each option gets in, and what sizes come of it."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

import jax
import jax.numpy as jnp

from covey.config.environments.building import built_by, play_request, suite_request
from covey.config.environments.names import EnvReference, suite_of
from covey.config.environments.source import EnvSource
from covey.config.environments.stored_options import overridden
from covey.core import Env, blank_action
from covey.core.scenario_flags import Values, make_scenarios, read_values
from covey.core.scenarios import Scenario, Scenarios, require_options, reset_options
from covey.core.settings import plain_key
from covey.envs.factories import Factory
from covey.envs.jax_env import JaxEnv
from covey.envs.padding import largest_of, with_room_for_all
from covey.envs.probing.scenario_checks import has_same_spaces, options_read_by_reset
from covey.envs.python_env import PythonEnv, close_env
from covey.envs.varied_jax_env import Variant, VariedJaxEnv
from covey.errors import USER_CODE_ERRORS, InputError, unknown
from covey.registry import task_class
from covey.training.settings import EnvSettings

Opener = Callable[[Mapping[str, Any]], EnvSource]
_MOST_JAX_VARIANTS = 16


def open_with_scenarios(
    reference: EnvReference, options: Mapping[str, Any], settings: EnvSettings, open_one: Opener
) -> EnvSource:
    """`open_one` opens the environment with one set of options."""
    drawn, staged = read_values("train-on", settings.train_on), read_values("curriculum", settings.curriculum)
    for name in set(map(plain_key, drawn)) & set(map(plain_key, staged)):
        raise InputError(f"Both --train-on and --curriculum set {name}. Leave it out of one.")
    declared, takes_others = _declared_options(reference)
    spelled = {plain_key(name): name for name in declared}
    drawn, staged = ({spelled.get(plain_key(k), k): own for k, own in each.items()} for each in (drawn, staged))
    given = {name: own.like(declared.get(name)) for name, own in (drawn | staged).items()}
    options = {key: value for key, value in options.items() if plain_key(key) not in map(plain_key, given)}
    sample = {name: own.at(1) for name, own in given.items()}

    known = {name: value for name, value in sample.items() if name in declared}
    try:
        first = open_one(overridden(options, known))
    except InputError:  # its factory may need an option that it does not name
        if known == sample or not takes_others:
            raise
        first, known = open_one(overridden(options, sample)), sample
    at_reset = _taken_by_reset(first, sample, declared)
    for name in given.keys() - at_reset.keys() - declared.keys() if not takes_others else ():
        how = "To take it without being built again, have reset() read it from its options."
        raise unknown("scenario option", name, declared, how)
    given = {name: (drawn | staged)[name].like(at_reset.get(name, declared.get(name))) for name in given}
    scenarios = make_scenarios({name: given[name] for name in drawn}, {name: given[name] for name in staged})
    built = {name: own for name, own in given.items() if name not in at_reset}
    fixed = overridden(options, {name: value for name, value in known.items() if name in at_reset})

    @functools.cache
    def opened(number: int) -> EnvSource:
        own = {name: scenarios.options[number][name] for name in built}
        with _naming(own):
            return (
                first
                if all(name in known and known[name] == x for name, x in own.items())
                else open_one(overridden(fixed, own))
            )

    if isinstance(first.env, JaxEnv):
        for scenario in (scenarios.options[0], scenarios.options[-1]):
            require_options(first.env.env.reset, {name: scenario[name] for name in at_reset})
        scenarios.arrays_at(0, at_reset)
        source = _varied_jax(reference, fixed, scenarios, built, opened) if built else first
    else:
        source = _varied_python(scenarios, built, opened) if built else first
    env = replace(source.env, scenarios=scenarios, reset_options=tuple(at_reset))
    stored = {key: x for key, x in source.options.items() if key not in given or reference.kind == "task"}
    return replace(source, env=env, options=stored)


def _declared_options(reference: EnvReference) -> tuple[dict[str, Any], bool]:
    """The defaults of the options that the environment is built with, and whether it may take others."""
    if reference.kind == "task":
        return {name: option.default for name, option in task_class(reference.name).options().items()}, False
    if reference.kind == "built":
        return {}, False
    factory = Factory(reference.given)
    named, takes_others = factory.parameters()
    return {name: parameter.default for name, parameter in named.items()}, takes_others or factory.takes_config


def _taken_by_reset(source: EnvSource, sample: Scenario, declared: Mapping[str, Any]) -> dict[str, Any]:
    """The options that can change without building the environment again, with their defaults where those are known."""
    if isinstance(source.env, JaxEnv):
        return {name: default for name, default in reset_options(source.env.env.reset).items() if name in sample}
    if source.env.is_vector:
        raise InputError("A batched simulator has one set of options for its whole batch, so it takes no scenarios.")
    by_name, all_at_once = options_read_by_reset(source.env, sample)
    return {name: declared.get(name) for name in sample if name in by_name or (all_at_once and name not in declared)}


def _groups(scenarios: Scenarios, names: list[str]) -> tuple[list[int], list[int]]:
    """The first scenario with each combination of these options' values, and for each scenario that one's place."""
    keys = [repr([scenario[name] for name in names]) for scenario in scenarios.options]
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    return [keys.index(key) for key in places], [places[key] for key in keys]


def _largest(sources: list[EnvSource], labels: list[str]) -> EnvSource:
    specs = [source.spec for source in sources]
    source = sources[largest_of(specs, labels)]
    if all(
        (spec.roles, spec.state, spec.links) == (source.spec.roles, source.spec.state, source.spec.links)
        for spec in specs
    ):
        return source
    padded = with_room_for_all(source.spec, specs)
    return source.with_spec(roles=padded.roles, state=None, links=padded.links)


def _varied_python(scenarios: Scenarios, built: Mapping[str, Values], opened: Callable[[int], EnvSource]) -> EnvSource:
    """Each listed value is built once now, and each range at its ends, so that a bad one fails before any training."""
    last = len(scenarios.options) - 1
    base, (firsts, places) = opened(last), _groups(scenarios, [name for name, own in built.items() if not own.is_range])
    env = base.env
    assert isinstance(env, PythonEnv)

    def is_alike(options: Mapping[str, Any]) -> bool:
        with _naming(options):
            instance = built_by(functools.partial(env.factory, **options))
            try:
                return has_same_spaces(env, instance, play_request(base.settings))
            finally:
                close_env(instance)

    def own(number: int) -> dict[str, Any]:
        return {name: scenarios.options[number][name] for name in built}

    for name, values in built.items():
        if values.is_range and not all(is_alike(own(last) | {name: end}) for end in values.values):
            raise InputError(f"{name} changes the agents or their spaces, so list its values, as in {name}=A,B.")
    sources = [base if own(number) == own(last) or is_alike(own(number)) else opened(number) for number in firsts]
    source = _largest(sources, [_label(own(number)) for number in firsts])
    assert isinstance(source.env, PythonEnv)
    by_number: dict[int, Any] = {number: sources[place].env for number, place in enumerate(places)}
    smaller = {number: each for number, each in by_number.items() if each.spec.roles != source.spec.roles}
    numbers = tuple(_groups(scenarios, list(built))[1])
    return replace(source, env=replace(source.env, build_numbers=numbers, smaller=smaller))


def _varied_jax(
    reference: EnvReference,
    options: Mapping[str, Any],
    scenarios: Scenarios,
    built: Mapping[str, Values],
    opened: Callable[[int], EnvSource],
) -> EnvSource:
    last = opened(len(scenarios.options) - 1)

    def build(number: int, traced: Mapping[str, Any]) -> Env:
        own = overridden(options, {name: scenarios.options[number][name] for name in built})
        if reference.kind == "task":  # whose settings are checked, which a tracer cannot be
            task = object.__new__(task_class(reference.name))
            vars(task).update(opened(number).options, **traced)
            return task.as_trained()
        env = Factory(reference.given, Factory(reference.given).spelled(own))(**traced)
        suite = None if isinstance(env, Env) else suite_of(env)
        made: Env = suite(env, suite_request(last.settings)) if suite else env
        return made

    def can_trace(name: str) -> bool:
        def play(value: Any) -> Any:
            env, key = build(len(scenarios.options) - 1, {name: value}), jax.random.key(0)
            return env.step(env.reset(key)[0], blank_action(env.spec), key)

        with contextlib.suppress(*USER_CODE_ERRORS):
            return all(type(x) is float for x in built[name].values) and bool(jax.eval_shape(play, jnp.zeros(())))
        return False

    traced = tuple(filter(can_trace, built))
    for name in traced:  # so that the environment can refuse a value
        values = [scenario[name] for scenario in scenarios.options]
        for number in (values.index(min(values)), values.index(max(values))):
            opened(number)
    static = [name for name in built if name not in traced]
    firsts, places = _groups(scenarios, static)
    if len(firsts) > _MOST_JAX_VARIANTS:
        raise InputError(
            f"Each value of {' and '.join(static)} needs this JAX environment compiled once more, and there are "
            f"{len(firsts)}. List at most {_MOST_JAX_VARIANTS}, or take the option in reset(key, {static[0]}=DEFAULT)."
        )
    sources = [opened(number) for number in firsts]
    source = _largest(sources, [_label({name: scenarios.options[n][name] for name in static}) for n in firsts])
    played: list[Any] = [each.env for each in sources]
    variants = tuple(Variant(env, functools.partial(build, n)) for env, n in zip(played, firsts, strict=True))
    common = {field.name: getattr(source.env, field.name) for field in fields(JaxEnv)}
    return replace(source, env=VariedJaxEnv(**common, variants=variants, variant_numbers=tuple(places), traced=traced))


def _label(options: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in options.items())


@contextlib.contextmanager
def _naming(options: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"With {_label(options)}: {error}") from error
