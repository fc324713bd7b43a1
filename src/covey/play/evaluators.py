"""Playing whole episodes with fixed policies, to score them or to film them."""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from covey.core.arrays import index, select, zero_unless
from covey.core.limits import MOST_COUNTED
from covey.core.steps import Action, Episode, TimeStep
from covey.core.totals import EpisodeTotals
from covey.envs.jax_env import JaxEnv, World
from covey.envs.python_env import EVALUATION, PythonEnv, close_game, user_failure
from covey.envs.spaces.rows import Rows, blank_actions, row_size
from covey.envs.stepping.base import REST, STEP, Pool
from covey.envs.stepping.instance import Instance
from covey.envs.stepping.pools import open_pool
from covey.envs.stepping.signals import waiting_for_environment
from covey.errors import USER_CODE_ERRORS, EndlessEpisode, InputError, log
from covey.play.assignment import ByTeam, Policies, TeamAssignment, act_in_evaluation, as_key, initial_memories
from covey.play.compiling import jit
from covey.play.magnitudes import magnitudes, require_finite_outputs
from covey.play.rendering import build_for_filming, take_picture, with_messages
from covey.play.scores import Evaluation
from covey.play.seeds import derive_key, derive_seed

_BATCH_BYTES, _LARGEST_BATCH = 2**23, 256
_RECORDED_BYTES, _RECORDED_BATCH = 2**18, 32  # fewer at once, since their whole episodes are held
_HOSTED_BATCH, _VECTOR_BATCH = 8, 128
_STEPS_BETWEEN_LINES = 20_000  # of an episode that goes on and on


class Evaluator(ABC):
    """Episode i of a stream always has the same start and the same noise, however many are played at once."""

    def __init__(self, assignment: TeamAssignment, longest: int) -> None:
        """An episode that has not ended after `longest` steps raises `EndlessEpisode`."""
        self._longest = longest
        self.assignment, self._act = assignment, functools.partial(act_in_evaluation, assignment)
        self._fixed = assignment.fixed_policies()

    def evaluate(
        self,
        policies: Policies,
        episodes: int,
        stream: str,
        interrupted: Callable[[], bool] = lambda: False,
        longest: int = MOST_COUNTED,
    ) -> Evaluation:
        longest = min(longest, self._longest)
        batches = list(self._play({**policies, **self._fixed}, episodes, stream, interrupted, longest))
        running, metrics = jax.tree.map(lambda *parts: np.concatenate(parts)[:episodes], *batches)
        sampled = any(algorithm.sample for _, algorithm in self.assignment.members)
        if self.assignment.side_swap is None:
            return Evaluation.of(self.assignment.env, running, metrics, sampled)
        return Evaluation.of(
            self.assignment.env, *self.assignment.side_swap.episodes(running, metrics), sampled
        ).with_outcomes()

    def frames(self, policies: Policies, stream: str, episode: int) -> Iterator[NDArray[np.uint8]]:
        return self._frames({**policies, **self._fixed}, stream, episode)

    def episodes(self, count: int, stream: str, skip: int = 0) -> Iterator[tuple[int, Episode]]:
        """The episodes that `evaluate` would play, from number `skip` on, each with its number as soon as it ends."""
        unfinished: dict[int, list[tuple[TimeStep, Action]]] = {}
        for numbers, steps, actions in self._batch_steps(self._fixed, count, stream, skip):
            for i in np.flatnonzero(numbers >= 0):
                number, row = int(numbers[i]), jax.tree.map(np.array, index((steps, actions), i))
                unfinished.setdefault(number, []).append(row)
                _require_end(len(unfinished[number]) - 1, steps.last[i], self._longest)
                if steps.last[i]:
                    own_steps, own_actions = jax.tree.map(lambda *rows: np.stack(rows), *unfinished.pop(number))
                    yield number, Episode(own_steps, index(own_actions, slice(-1)))

    @abstractmethod
    def _batch_steps(
        self, policies: Policies, episodes: int, stream: str, skip: int = 0
    ) -> Iterator[tuple[Any, TimeStep, Action]]:
        """For each step of a batch: which episode each environment is in, or −1, what it shows, and what is done."""

    def _key(self, stream: str, episode: int) -> NDArray[np.uint32]:
        key = derive_key(stream, episode)
        return np.array([key[0] // 2 * 2 + episode % 2, key[1]], np.uint32) if self.assignment.side_swap else key

    @abstractmethod
    def _frames(self, policies: Policies, stream: str, episode: int) -> Iterator[NDArray[np.uint8]]: ...

    def open(self, episodes: int) -> None:  # noqa: B027
        """Build now what evaluations of this many episodes will need."""

    def close(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def _play(
        self, policies: Policies, episodes: int, stream: str, interrupted: Callable[[], bool], longest: int
    ) -> Iterator[tuple[EpisodeTotals, dict[str, Any]]]:
        """Batches of finished episodes, in order, with their metrics. The last batch may run over."""


class CompiledEvaluator(Evaluator):
    def __init__(self, env: JaxEnv, assignment: TeamAssignment, longest: int) -> None:
        super().__init__(assignment, longest)
        self._env = env
        self._batch, self._one_start, self._one_turn = jit(self._episodes), jit(self._start), jit(self._turn)

    def _frames(self, policies: Policies, stream: str, episode: int) -> Iterator[NDArray[np.uint8]]:
        key = self._key(stream, episode)
        world, step, memories = self._one_start(policies, key)
        for time in itertools.count():
            _require_end(time, step.last, self._longest)
            if (frame := self._env.env.render(jax.device_get(world.state))) is None:
                raise InputError("This compiled environment cannot be drawn. Give it a render(state) method.")
            if step.last:
                yield frame
                return
            world, step, memories = self._one_turn(policies, key, world, step, memories)
            yield with_messages(frame, self.assignment.messages(policies, memories))

    def _play(
        self, policies: Policies, episodes: int, stream: str, interrupted: Callable[[], bool], longest: int
    ) -> Iterator[tuple[EpisodeTotals, dict[str, Any]]]:
        most = min(max(_BATCH_BYTES // row_size(self._env.spec), 1), _LARGEST_BATCH)
        batches = math.ceil(episodes / most)
        size = math.ceil(episodes / batches)
        for first in range(0, episodes, size):
            keys = np.stack([self._key(stream, first + i) for i in range(size)])
            running, metrics, ended, sizes = jax.device_get(self._batch(policies, keys, np.int32(longest)))
            require_finite_outputs(sizes, self._env.spec.agents, "In an evaluation")
            _require_end(running.length, ended, longest)
            yield running, metrics

    def _batch_steps(
        self, policies: Policies, episodes: int, stream: str, skip: int = 0
    ) -> Iterator[tuple[Any, TimeStep, Action]]:
        size = min(episodes, _RECORDED_BATCH, max(_RECORDED_BYTES // row_size(self._env.spec), 1))
        start, turn = jit(jax.vmap(self._start, (None, 0))), jit(jax.vmap(self._acted_turn, (None, 0, 0, 0, 0)))
        sizes = jit(self._magnitudes)
        for first in range(skip, episodes, size):
            numbers = first + np.arange(size)
            keys, is_going = np.stack([self._key(stream, int(number)) for number in numbers]), numbers < episodes
            carry = start(policies, keys)
            while is_going.any():
                step = jax.device_get(carry[1])
                require_finite_outputs(
                    jax.device_get(sizes(carry[1], is_going)), self._env.spec.agents, "In an episode"
                )
                actions, carry = turn(policies, keys, *carry)
                yield np.where(is_going, numbers, -1), step, jax.device_get(actions)
                is_going &= ~step.last

    def _episodes(self, policies: Policies, keys: Array, longest: Array) -> tuple[Any, ...]:
        """Gives the totals, the metrics, which episodes have ended, and the `magnitudes` of all their steps."""

        def advance(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            worlds, step, memories, running, sizes = carry
            worlds, after, memories = jax.vmap(self._turn, (None, 0, 0, 0, 0))(policies, keys, worlds, step, memories)
            sizes = jax.tree.map(jnp.maximum, sizes, self._magnitudes(after, ~step.last))
            step, running = select(step.last, (step, running), (after, running.add(after)))
            return worlds, step, memories, running, sizes

        def goes_on(carry: tuple[Any, ...]) -> Array:
            _, step, _, running, sizes = carry
            is_finite = jnp.stack([jnp.isfinite(each).all() for each in sizes.values()]).all()
            going: Array = is_finite & (~step.last & (running.length < longest)).any()
            return going

        worlds, step, memories = jax.vmap(self._start, (None, 0))(policies, keys)
        carry = (worlds, step, memories, EpisodeTotals.start(step), self._magnitudes(step, step.first))
        _, step, _, running, sizes = jax.lax.while_loop(goes_on, advance, carry)
        return running, step.metrics, step.last, sizes

    def _magnitudes(self, step: TimeStep, is_playing: Array) -> dict[str, Array]:
        """An environment is stepped on past its episode's end, and what it then gives does not count."""
        sizes = magnitudes(self._env.spec, index(zero_unless(is_playing, step), None))
        return {source: size[None] for source, size in sizes.items()}

    def _start(self, policies: Policies, key: Array) -> tuple[World, TimeStep, ByTeam]:
        return *self._env.reset(jax.random.fold_in(as_key(key), 0)), initial_memories(policies, ())

    def _turn(
        self, policies: Policies, key: Array, world: World, step: TimeStep, memories: ByTeam
    ) -> tuple[World, TimeStep, ByTeam]:
        return self._acted_turn(policies, key, world, step, memories)[1]

    def _acted_turn(
        self, policies: Policies, key: Array, world: World, step: TimeStep, memories: ByTeam
    ) -> tuple[Action, tuple[World, TimeStep, ByTeam]]:
        memories, actions = self._act(policies, memories, step, key, world.time)
        world, step = self._env.step(world, step, actions, jax.random.fold_in(as_key(key), 2 * world.time + 2))
        return actions, (world, step, memories)


class HostedEvaluator(Evaluator):
    """It plays instances of the environment that are its own, so that it cannot disturb training."""

    def __init__(
        self, env: PythonEnv, assignment: TeamAssignment, longest: int, workers: int, timeout: float, most: int
    ) -> None:
        super().__init__(assignment, longest)
        self._env, self._workers, self._timeout = env, workers, timeout
        # Instances that ignore their seeds may all play the same episodes, which would then be counted many times.
        self._most = min(most, _VECTOR_BATCH if env.is_vector else _HOSTED_BATCH if env.is_repeatable else 1)
        self._pool: Pool | None = None
        self._filmed: Instance | None = None
        self._filmed_rows = Rows(env.spec, (1,))
        self._act_in_all = jit(jax.vmap(self._act, (None, 0, 0, 0, 0)))
        self._memories = jit(initial_memories, static_argnums=1)

    def _frames(self, policies: Policies, stream: str, episode: int) -> Iterator[NDArray[np.uint8]]:
        if self._filmed is None:
            game = self._env.start_game(build_for_filming(self._env.factory))
            self._filmed = Instance(self._env, game, self._filmed_rows.view(0))
        filmed, step = self._filmed, self._filmed_rows.step
        memories, keys = self._memories(policies, (1,)), self._key(stream, episode)[None]
        try:
            filmed.reset(derive_seed(stream, episode))
            for time in itertools.count():
                _require_end(time, step.last[0], self._longest)
                frame = take_picture(filmed.game.env)
                if step.last[0]:
                    yield frame
                    return
                memories, actions = self._act_in_all(policies, memories, step, keys, np.array([time], np.int32))
                yield with_messages(frame, self.assignment.messages(policies, index(memories, 0)))
                discrete, continuous = index(jax.device_get(actions), 0)
                filmed.step(discrete.tolist(), self._env.spec.to_bounds(continuous))
        except (InputError, EndlessEpisode):
            raise
        except USER_CODE_ERRORS as error:
            raise user_failure(error, f"while it was filmed, {filmed.place}") from error

    def open(self, episodes: int) -> None:
        count = min(episodes, self._most)
        self._pool = self._pool or open_pool(self._env, count, self._workers, self._timeout, EVALUATION)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        if self._filmed is not None:
            close_game(self._filmed.game)

    def _play(
        self, policies: Policies, episodes: int, stream: str, interrupted: Callable[[], bool], longest: int
    ) -> Iterator[tuple[EpisodeTotals, dict[str, Any]]]:
        running, finished = None, dict[int, Any]()
        for numbers, step, _ in self._batch_steps(policies, episodes, stream):
            if interrupted():
                raise KeyboardInterrupt
            running = (running or EpisodeTotals.start(step)).add(step)
            if (
                (time := running.length[numbers >= 0].max())
                and time % _STEPS_BETWEEN_LINES == 0
                and not self._env.time_limit
            ):
                log.warning(f"An episode is at step {time:,}. If episodes never end, stop and give --time-limit.")
            if time >= longest:
                _require_end(running.length, step.last | (numbers < 0), longest)
            for i in np.flatnonzero(step.last & (numbers >= 0)):
                finished[numbers[i]] = index((running, step.metrics), [i])
        return (finished[number] for number in range(episodes))

    def _batch_steps(
        self, policies: Policies, episodes: int, stream: str, skip: int = 0
    ) -> Iterator[tuple[Any, TimeStep, Action]]:
        self.open(episodes)
        spec, pool = self._env.spec, self._pool
        assert pool is not None
        step, size = pool.rows.step, len(pool.rows.bytes)
        numbers, commands = np.zeros(size, int), np.zeros(size, np.int64)
        keys, free = np.zeros((size, 2), np.uint32), np.ones(size, bool)
        actions = blank_actions(spec, (size,))
        memories, times = self._memories(policies, (size,)), np.zeros(size, np.int32)
        waiting, ended = iter(range(skip, episodes)), skip
        while ended < episodes:
            commands[:] = np.where(free, REST, STEP)
            for i, number in zip(np.flatnonzero(free), waiting, strict=False):
                numbers[i], keys[i], commands[i] = number, self._key(stream, number), derive_seed(stream, number)
            with waiting_for_environment():
                pool.advance(commands, actions[0], spec.to_bounds(actions[1]))
            is_playing, times = commands != REST, (times + 1) * ~step.first
            free, ended = step.last | ~is_playing, ended + int((step.last & is_playing).sum())
            memories, actions = self._act_in_all(policies, memories, step, keys, times)
            actions = jax.device_get(actions)
            yield np.where(is_playing, numbers, -1), step, actions


def _require_end(lengths: Any, ended: Any, longest: int) -> None:
    if np.any((np.asarray(lengths) >= longest) & ~np.asarray(ended)):
        raise EndlessEpisode(
            f"An episode had not ended after {longest:,} steps, so it has no return. If episodes never end, choose "
            "their length with --time-limit. If they do, give a --time-limit that lies beyond their end. For a run "
            "that is to be resumed, set time_limit in its config.toml."
        )
