"""Playing episodes in a Python environment."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from covey.core.steps import Action, TimeStep
from covey.core.totals import EpisodeTotals
from covey.envs.python_env import EVALUATION, PROBE_INDEX, PythonEnv, user_failure
from covey.envs.spaces.rows import blank_actions
from covey.envs.stepping.base import REST, STEP, Pool
from covey.envs.stepping.pools import LocalPool, open_pool
from covey.envs.stepping.signals import waiting_for_environment
from covey.errors import USER_CODE_ERRORS, InputError, log
from covey.play.assignment import ByTeam, Policies, TeamAssignment, initial_memories
from covey.play.episodes import EpisodeLoop, Episodes, Turn
from covey.play.rendering import build_for_rendering, take_picture
from covey.play.seeds import as_key, derive_seed, policy_key
from covey.play.side_swap import is_swapped
from covey.runtime.compiling import jit

_INSTANCES, _VECTOR_INSTANCES = 8, 128
_STEPS_BETWEEN_WARNINGS = 20_000  # of an episode that goes on and on


class PythonEpisodes(EpisodeLoop):
    """It plays up to `most` instances of the environment that are its own, so that it cannot disturb training."""

    def __init__(self, env: PythonEnv, assignment: TeamAssignment, workers: int, timeout: float, most: int) -> None:
        super().__init__(assignment)
        self._env, self._workers, self._timeout = env, workers, timeout
        # Instances that ignore their seeds may all play the same episodes, which would then be counted many times.
        self._most = min(most, _VECTOR_INSTANCES if env.is_vector else _INSTANCES if env.is_repeatable else 1)
        self._pool: Pool | None = None
        self._rendered: LocalPool | None = None
        self._act_in_all = jit(jax.vmap(self._act, (None, 0, 0, 0, 0)))
        self._initial_memories = jit(initial_memories, static_argnums=1)

    def turns(self, policies: Policies, episodes: Episodes, is_rendered: bool) -> Iterator[Turn]:
        spec, stream = self._env.spec, episodes.stream
        pool = self._rendering_pool() if is_rendered else self._playing_pool(episodes.numbers.stop)
        step, size = pool.rows.step, len(pool.rows.bytes)
        numbers, keys, is_free = np.zeros(size, int), np.zeros((size, 2), np.uint32), np.ones(size, bool)
        memories, totals = self._initial_memories(policies, (size,)), EpisodeTotals.start(step)
        actions: Any = blank_actions(spec, (size,))
        waiting, unfinished = iter(episodes.numbers), len(episodes.numbers)
        while unfinished:
            commands = np.where(is_free, REST, STEP)
            for i, number in zip(np.flatnonzero(is_free), waiting, strict=False):
                numbers[i], keys[i], commands[i] = number, self.key(stream, number), derive_seed(stream, number)
                pool.scenarios[i] = episodes.scenarios.at(number)
            with waiting_for_environment():
                pool.advance(commands, actions[0], spec.to_bounds(actions[1]))
            is_playing, totals = commands != REST, totals.add(step)
            is_free, unfinished = step.last | ~is_playing, unfinished - int((step.last & is_playing).sum())
            self._warn_if_endless(totals.length[is_playing].max())
            memories, actions = self._act_in_all(policies, memories, step, keys, totals.length)
            actions = jax.device_get(actions)
            yield Turn(np.where(is_playing, numbers, -1), step, totals, actions, memories, self._render)

    def open(self, episodes: int) -> None:
        self._playing_pool(episodes)

    def close(self) -> None:
        for pool in (self._pool, self._rendered):
            if pool is not None:
                pool.close()

    def _act(self, policies: Policies, memories: ByTeam, step: TimeStep, key: Any, time: Any) -> tuple[ByTeam, Action]:
        act_key = policy_key(as_key(key), time)
        return self.assignment.act_in_evaluation(policies, memories, step, act_key, is_swapped(key[0]))

    def _playing_pool(self, episodes: int) -> Pool:
        count = min(episodes, self._most)
        self._pool = self._pool or open_pool(self._env, count, self._workers, self._timeout, EVALUATION)
        return self._pool

    def _rendering_pool(self) -> LocalPool:
        env = dataclasses.replace(self._env, factory=functools.partial(build_for_rendering, self._env.factory))
        self._rendered = self._rendered or LocalPool(env, [PROBE_INDEX])
        return self._rendered

    def _render(self) -> NDArray[np.uint8]:
        (instance,) = self._rendering_pool().instances
        try:
            return take_picture(instance.game.env)
        except InputError:
            raise
        except USER_CODE_ERRORS as error:
            raise user_failure(error, f"while it was rendered, {instance.place}") from error

    def _warn_if_endless(self, time: int) -> None:
        if time and time % _STEPS_BETWEEN_WARNINGS == 0 and not self._env.time_limit:
            log.warning(f"An episode is at step {time:,}. If episodes never end, stop and give --time-limit.")
