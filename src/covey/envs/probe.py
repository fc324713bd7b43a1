"""A first look at a hosted environment: its spaces, and what only playing it shows."""

import dataclasses
import random
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.core.errors import USER_CODE_ERRORS, InputError, unknown, warn_once
from covey.core.limits import MOST_AGENTS, require_at_most, require_sizes
from covey.envs.adapters.games import Game
from covey.envs.hosted import HostedEnv, Instance, keeping_global_random, seed_global_random, user_failure
from covey.envs.spaces.codecs import ContractError, ObservationCodec
from covey.envs.spaces.descriptions import Space, describe, describe_value
from covey.envs.spaces.entities import NO_ENTITIES, EntityRequest
from covey.envs.spaces.links import LinkDetector
from covey.envs.spaces.mapping import Adapter
from covey.envs.spaces.rows import Rows

_STEPS, _EPISODES = 200, 3


@dataclass(frozen=True)
class Probe:
    env: HostedEnv
    kind: str
    state: str  # what became of state(), in words
    lengths: tuple[int, ...]  # of the episodes that ended in the time given


def probe(
    factory: Callable[..., Any],
    game: Game,
    time_limit: int,
    info: tuple[str, ...],
    image_size: int,
    use_state: bool,
    entities: EntityRequest = NO_ENTITIES,
) -> Probe:
    """Play `game`, which the factory built, briefly and at random."""
    with keeping_global_random():
        env = read_spaces(factory, game, time_limit, info, image_size, entities)
        seed_global_random(0)
        links = LinkDetector(env.spec.size)
        untouched = _global_random_state()
        states, lengths, keys = StateDetector(image_size, use_state), list[int](), set[str]()
        for steps, (instance, row) in enumerate(random_play(env, game, seed=0)):
            keys.update(
                str(key) for info in instance.outcome.infos.values() if isinstance(info, Mapping) for key in info
            )
            states.observe(game, row)
            links.observe(instance.outcome.infos.get(agent) for agent in instance.outcome.movers)
            lengths += [instance.time] if row.last else []
            if len(lengths) == _EPISODES or steps == _STEPS:
                break
        uses_global_random = _global_random_state() != untouched
    for name in set(env.spec.metrics) - keys if lengths else ():
        warn_once(f"{unknown('--info entry', name, sorted(keys))} No info had it in {len(lengths)} random episodes.")
    space, result = states.result()
    adapter = env.adapter.with_spec(state=space and ObservationCodec(space, image_size).spec, links=links.spec())
    env = dataclasses.replace(env, adapter=adapter, state_space=space, uses_global_random=uses_global_random)
    return Probe(env, game.kind, result, tuple(lengths))


def read_spaces(
    factory: Callable[..., Any],
    game: Game,
    time_limit: int,
    info: tuple[str, ...],
    image_size: int,
    entities: EntityRequest = NO_ENTITIES,
) -> HostedEnv:
    try:
        game.reset(0)  # some environments have no agents or spaces until then
    except USER_CODE_ERRORS as error:
        if isinstance(error, TypeError) and "'seed'" in str(error):
            raise InputError(
                "The environment's reset() takes no seed. Define reset(self, seed=None, options=None)."
            ) from error
        raise user_failure(error, "in its first reset") from error
    spaces: dict[Hashable, tuple[Space, Space]] = {}
    require_at_most("The number of agents", len(game.possible_agents()), MOST_AGENTS)
    for agent in game.possible_agents():
        observation, action = game.spaces(agent)
        try:
            spaces[agent] = describe(observation, action=False), describe(action, action=True)
        except InputError as error:
            raise InputError(f"A space of agent {agent!r} cannot be used: {error}") from None
    if not spaces:
        raise ContractError("The environment has no agents after reset(). Set possible_agents and agents.")
    names = tuple(entry.removesuffix(":sum") for entry in info)
    if len(set(names)) < len(names):
        raise InputError(f"--info names an entry twice, in {list(info)}. Give each once.")
    adapter = Adapter.for_spaces(spaces, image_size, entities).with_spec(turn_based=game.turn_based, metrics=names)
    require_sizes(adapter.spec)
    return HostedEnv(factory, adapter, time_limit=time_limit, info=info)


def random_play(env: HostedEnv, game: Game, seed: int) -> Iterator[tuple[Instance, Any]]:
    """Endless uniformly random legal play. Yields the instance and its row after every reset and step."""
    spec, generator = env.spec, np.random.default_rng(seed)
    row = Rows(spec, ()).step
    instance = Instance(env, game, row)
    row.last[...] = True
    while True:
        try:
            if row.last:
                instance.reset(int(generator.integers(2**31 - 1)))
            else:
                scores = np.where(
                    spec.real_choices if row.mask is None else row.mask, generator.random(spec.real_choices.shape), -1
                )
                unit = generator.uniform(-1, 1, (spec.size, spec.dims)).astype(np.float32)
                instance.step(scores.argmax(-1).tolist(), spec.to_bounds(unit))
            instance.require_finite()
        except USER_CODE_ERRORS as error:
            raise user_failure(error, instance.place) from error
        yield instance, row


class StateDetector:
    """Finds out whether `state()` works, and whether it adds anything to the observations."""

    def __init__(self, image_size: int, wanted: bool) -> None:
        self._image_size = image_size
        self._codec: ObservationCodec | None = None
        self._fault = "" if wanted else "turned off"
        self._only_observations = True

    def observe(self, game: Game, row: Any) -> None:
        if self._fault or row.last:
            return
        try:
            state = game.state()
            self._codec = self._codec or ObservationCodec(describe_value(state), self._image_size, "state()")
            vector = np.zeros(self._codec.spec.size, np.float32)
            images = [np.zeros(image.shape, image.dtype) for image in self._codec.spec.images]
            self._codec.encode(state, vector, images)
            self._codec.require_finite(vector, images)
        except Exception as error:
            absent = isinstance(error, NotImplementedError) or (
                isinstance(error, AttributeError) and error.name == "state"
            )
            self._fault = "absent" if absent else f"unusable ({type(error).__name__}: {error})"
        else:
            joined = np.concatenate([observation.vector.ravel() for observation in row.observations])
            self._only_observations &= not images and np.array_equal(vector, joined)

    def result(self) -> tuple[Space | None, str]:
        if self._fault or self._codec is None:
            return None, f"{self._fault or 'absent'}, so the joined observations stand in"
        if self._only_observations:
            return None, "the joined observations, so it is not called"
        return self._codec.space, str(self._codec.spec)


def _global_random_state() -> tuple[Any, ...]:
    _, keys, *rest = np.random.get_state()
    return random.getstate(), np.asarray(keys).tobytes(), *rest
