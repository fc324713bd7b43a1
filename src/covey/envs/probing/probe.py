"""The probe of a Python environment: its API, its spaces, and what only playing it shows."""

import contextlib
import dataclasses
import itertools
import math
import random
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.core import LinkSpec
from covey.core.limits import MOST_AGENTS, require_at_most, require_sizes
from covey.core.measures import cost_keys, read_measures
from covey.envs.apis.detection import Api, recognise
from covey.envs.apis.game import Choices, Game, Traits
from covey.envs.probing.detectors import MaskDetector, StateDetector, StateEntryDetector, find_state_entry
from covey.envs.probing.play_record import PlayRecord
from covey.envs.probing.reading_notes import reading_notes
from covey.envs.probing.trial import TraitsFound, Trial
from covey.envs.python_env import PythonEnv, keeping_global_random, seed_global_random, user_failure
from covey.envs.spaces.codecs import ContractError, ObservationCodec
from covey.envs.spaces.descriptions import Space, describe, without_entry
from covey.envs.spaces.entities import NO_ENTITIES, EntityRequest
from covey.envs.spaces.links import LinkDetector
from covey.envs.spaces.mapping import Adapter
from covey.envs.spaces.masks import MaskUse
from covey.envs.spaces.naming import agent_names
from covey.envs.spaces.rows import Rows
from covey.envs.stepping.counting import count_steps, timing
from covey.envs.stepping.instance import Instance
from covey.errors import USER_CODE_ERRORS, InputError, log, unknown, warn_once

_EPISODES = 3
_MOST_TRIALS = 200
_SECONDS_BETWEEN_LINES = 5.0


@dataclass(frozen=True)
class PlayRequest(Choices):
    """How the user wants the environment played."""

    time_limit: int = 0
    info: tuple[str, ...] = ()
    image_size: int = 0
    use_state: bool = True
    entities: EntityRequest = NO_ENTITIES
    shaping: str = ""
    keep_dead: bool = False
    needed_info: tuple[str, ...] = ()  # the keys that a limit or the metric rests on
    spare_steps: float = math.inf  # that a run can afford for more than the least probe


@dataclass(frozen=True)
class Watcher:
    """How `covey check` sees the probe, and cuts it short if the environment is slow."""

    wrap: Callable[[Game], Game] = lambda game: game
    is_out_of_time: Callable[[], bool] = lambda: False


@dataclass(frozen=True)
class Probe:
    env: PythonEnv
    kind: str
    state: str  # what became of state(), in words
    lengths: tuple[int, ...]  # of the first episodes, if they ended in the time given
    record: PlayRecord
    notes: tuple[str, ...]  # on where it is not played as it is declared
    agents: tuple[str, ...]  # in the environment's own order


def probe(factory: Callable[..., Any], built: Any, request: PlayRequest, watcher: Watcher) -> Probe:
    """Play `built`, which the factory gave, briefly and at random. Each new trait that it shows starts that afresh."""
    with keeping_global_random():
        choices = Traits(**{field.name: getattr(request, field.name) for field in dataclasses.fields(Choices)})
        with _first_reset():
            api = dataclasses.replace(recognise(built, choices), keep_dead=request.keep_dead)
        for _ in range(_MOST_TRIALS):
            try:
                return _try(factory, api, Trial(api.open(built, is_on_trial=True)), request, watcher)
            except TraitsFound as found:
                api = dataclasses.replace(api, traits=dataclasses.replace(api.traits, **found.traits))
    raise ContractError("New agents or new shapes of observation keep appearing. List all in possible_agents.")


@contextlib.contextmanager
def _first_reset() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except USER_CODE_ERRORS as error:
        raise user_failure(error, "in its first reset") from error


def _try(factory: Callable[..., Any], api: Api, trial: Trial, request: PlayRequest, watcher: Watcher) -> Probe:
    game = watcher.wrap(trial)
    env = read_spaces(factory, api, game, request)
    seed_global_random(0)
    links, record, untouched = (
        LinkDetector(env.spec.size),
        PlayRecord(env.spec, request.spare_steps),
        _global_random_state(),
    )
    states, lengths, keys = StateDetector(request.image_size, request.use_state), list[int](), set[str]()
    masks, entries = MaskDetector(env.adapter, game.traits), StateEntryDetector(game, env.adapter.observation_spaces)
    for instance, row in random_play(env, game, seed=0):
        infos = instance.outcome.infos
        keys.update(str(key) for info in (infos, *infos.values()) if isinstance(info, Mapping) for key in info)
        record.add(row)
        masks.observe(instance, row)
        entries.observe(instance.outcome)
        links.observe(infos.get(agent) for agent, slot in instance.moving_slots().items() if row.acting[slot.index])
        if len(lengths) < _EPISODES:
            states.observe(game, row)
            lengths += [instance.time] if row.last else []
        if record.is_enough or watcher.is_out_of_time():
            break
    if entry := entries.result():
        raise TraitsFound({"state_entry": entry})
    _require_info_entries(env, keys - set(env.spec.agents), len(lengths), request.needed_info)
    space, result = states.result()
    adapter = dataclasses.replace(masks.result(), partial_links=links.partial()).with_spec(
        state=space and ObservationCodec(space, request.image_size).spec,
        links=LinkSpec() if env.is_vector else links.spec(),
    )
    uses_global_random = _global_random_state() != untouched
    env = dataclasses.replace(env, adapter=adapter, state_space=space, uses_global_random=uses_global_random)
    agents = tuple(agent_names(game.possible_agents()).values())
    return Probe(env, game.kind, result, tuple(lengths), record, tuple(reading_notes(game, adapter)), agents)


def _require_info_entries(env: PythonEnv, keys: set[str], episodes: int, needed: tuple[str, ...]) -> None:
    for name in {measure.key for measure in env.measures} - keys if episodes else ():
        message = f"{unknown('--info entry', name, sorted(keys))} No info had it in {episodes} random episodes."
        if name in needed:
            raise InputError(f"{message} A limit or a metric needs it in every episode, as 0 where there is none.")
        warn_once(message)
    for flag, name in (("--shaping", env.shaping), *(("--info", name) for name in env.spec.costs)):
        if name and name not in keys:
            raise InputError(
                f"{unknown(f'{flag} entry', name, sorted(keys))} No info had it in random play. Give it on every step, "
                "as 0 where there is none."
            )


def read_spaces(factory: Callable[..., Any], api: Api, game: Game, request: PlayRequest) -> PythonEnv:
    with _first_reset():
        game.reset(0)  # some environments have no agents or spaces until then
    spaces: dict[Hashable, tuple[Space, Space]] = {}
    require_at_most("The number of agents", len(game.possible_agents()), MOST_AGENTS)
    for agent in game.possible_agents():
        observation, action = game.spaces(agent)
        if observation is None:
            raise InputError(
                f"The environment gives no observation_space for {agent!r}. Define observation_space(agent)."
            )
        try:
            spaces[agent] = describe(observation, action=False), describe(action, action=True)
        except InputError as error:
            raise InputError(f"A space of agent {agent!r} cannot be used: {error}") from None
    if not spaces:
        raise ContractError("The environment has no agents after reset(). Set possible_agents and agents.")
    measures, costs = read_measures(request.info), cost_keys(request.info)
    names = tuple(measure.name for measure in measures)
    entry = _state_entry(game.traits.state_entry, [seen for seen, _ in spaces.values()])
    spaces = {agent: (without_entry(seen, entry), done) for agent, (seen, done) in spaces.items()}
    adapter = Adapter.for_spaces(spaces, request.image_size, request.entities)
    masks = MaskUse(
        game.traits.mask_entry,
        ignored=game.traits.not_masks,
        idle="nothing" if game.innermost.leaves_out_idle else "first",
    )
    adapter = dataclasses.replace(adapter, masks=masks, joint=game.traits.joint, state_entry=entry)
    adapter = adapter.with_spec(
        turn_based=game.turn_based, observes_waiting=game.observes_waiting, metrics=names, costs=costs
    )
    require_sizes(adapter.spec)
    return PythonEnv(factory, api, adapter, None, request.time_limit, measures, request.shaping)


def _state_entry(asked: str, spaces: list[Space]) -> str:
    """The entry of the observations that the critic alone is given, or ""."""
    if asked == "auto" and (found := next(filter(None, map(find_state_entry, spaces)), "")):
        raise TraitsFound({"state_entry": found})
    if asked in ("auto", "none"):
        return ""
    keys = {str(key): None for space in spaces if space["kind"] == "dict" for key in space["keys"]}
    if asked not in keys:
        raise unknown("observation entry in --state-entry", asked, keys)
    if any(space.get("keys") == [asked] for space in spaces):
        raise InputError(f"--state-entry names {asked!r}, which is all that an agent observes. Leave the flag out.")
    return asked


def random_play(env: PythonEnv, game: Game, seed: int, first_episode: int = 0) -> Iterator[tuple[Instance, Any]]:
    """Endless uniformly random legal play. Yields the instance and its row after every reset and step.

    `first_episode` shifts the episodes' seeds, and leaves the draws of the actions as they are.
    """
    spec, generator, rows = env.spec, np.random.default_rng(seed), Rows(env.spec, ())
    instance, row, reported = Instance(env, game, rows.step, rows.shaping), rows.step, time.monotonic()
    row.last[...] = True
    for steps in itertools.count():
        if time.monotonic() - reported > _SECONDS_BETWEEN_LINES:
            log.warning(f"Still playing the environment at random: {steps:,} steps so far.")
            reported = time.monotonic()
        try:
            if row.last:
                with timing():
                    instance.reset((int(generator.integers(2**31 - 1)) + first_episode) % 2**31)
            else:
                scores = np.where(
                    spec.real_choices if row.mask is None else row.mask, generator.random(spec.real_choices.shape), -1
                )
                unit = generator.uniform(-1, 1, (spec.size, spec.dims)).astype(np.float32)
                count_steps(1)
                with timing():
                    instance.step(scores.argmax(-1).tolist(), spec.to_bounds(unit))
            instance.require_finite()
        except USER_CODE_ERRORS as error:
            raise user_failure(error, instance.place) from error
        yield instance, row


def _global_random_state() -> tuple[Any, ...]:
    _, keys, *rest = np.random.get_state()
    return random.getstate(), np.asarray(keys).tobytes(), *rest
