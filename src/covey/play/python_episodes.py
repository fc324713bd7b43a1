"""Playing episodes in a Python environment."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from covey.core import Action, TimeStep
from covey.core.totals import EpisodeTotals
from covey.envs.python_env import EVALUATION, PROBE_INDEX, PythonEnv, build, user_failure
from covey.envs.spaces.rows import blank_actions
from covey.envs.stepping.base import REST, STEP, Pool
from covey.envs.stepping.pools import LocalPool, open_pool
from covey.envs.stepping.signals import waiting_for_environment
from covey.errors import USER_CODE_ERRORS, InputError, log
from covey.play.assignment import ByTeam, Policies, TeamAssignment, initial_memories
from covey.play.evaluators import Episodes, Evaluator, Turn
from covey.play.seeds import as_key, derive_seed, policy_key
from covey.play.side_swap import is_swapped
from covey.runtime.compiling import jit
from covey.user_code.loading import explain

_INSTANCES, _VECTOR_INSTANCES = 8, 128
_STEPS_BETWEEN_WARNINGS = 20_000  # of an episode that goes on and on


class PythonEvaluator(Evaluator):
    """It plays up to `most` instances of the environment that are its own, so that it cannot disturb training."""

    def __init__(
        self, env: PythonEnv, assignment: TeamAssignment, longest: int, workers: int, timeout: float, most: int
    ) -> None:
        super().__init__(assignment, longest)
        self._env, self._workers, self._timeout = env, workers, timeout
        # Instances that ignore their seeds may all play the same episodes, which would then be counted many times.
        self._most = min(most, _VECTOR_INSTANCES if env.is_vector else _INSTANCES if env.is_repeatable else 1)
        self._pool: Pool | None = None
        self._rendered: LocalPool | None = None
        self._act_in_all = jit(jax.vmap(self._act_at, (None, 0, 0, 0, 0)))
        self._initial_memories = jit(initial_memories, static_argnums=1)

    def _turns(self, policies: Policies, episodes: Episodes, is_rendered: bool) -> Iterator[Turn]:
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
                numbers[i], keys[i], commands[i] = number, self._key(stream, number), derive_seed(stream, number)
                pool.scenarios[i] = episodes.scenarios.at(number)
            with waiting_for_environment():
                pool.advance(commands, actions[0], spec.to_bounds(actions[1]))
            is_playing, totals = commands != REST, totals.add(step)
            is_free, unfinished = step.last | ~is_playing, unfinished - int((step.last & is_playing).sum())
            time = totals.length[is_playing].max()
            if time and time % _STEPS_BETWEEN_WARNINGS == 0 and not self._env.time_limit:
                log.warning(f"An episode is at step {time:,}. If episodes never end, stop and give --time-limit.")
            memories, actions = self._act_in_all(policies, memories, step, keys, totals.length)
            actions = jax.device_get(actions)
            yield Turn(np.where(is_playing, numbers, -1), step, totals, actions, memories, self._render)

    def open(self, episodes: int) -> None:
        self._playing_pool(episodes)

    def close(self) -> None:
        for pool in (self._pool, self._rendered):
            if pool is not None:
                pool.close()

    def _act_at(self, policies: Policies, memories: ByTeam, step: TimeStep, key: Any, time: Any) -> tuple[Any, Action]:
        return self._act(policies, memories, step, policy_key(as_key(key), time), is_swapped(key[0]))

    def _playing_pool(self, episodes: int) -> Pool:
        count = min(episodes, self._most)
        self._pool = self._pool or open_pool(self._env, count, self._workers, self._timeout, EVALUATION)
        return self._pool

    def _rendering_pool(self) -> LocalPool:
        env = dataclasses.replace(self._env, factory=functools.partial(_build_for_rendering, self._env.factory))
        self._rendered = self._rendered or LocalPool(env, [PROBE_INDEX])
        return self._rendered

    def _render(self) -> NDArray[np.uint8]:
        (instance,) = self._rendering_pool().instances
        try:
            return _take_picture(instance.game.env)
        except InputError:
            raise
        except USER_CODE_ERRORS as error:
            raise user_failure(error, f"while it was rendered, {instance.place}") from error


def _take_picture(env: Any) -> NDArray[np.uint8]:
    """A copy, since some environments draw every frame into one array."""
    render = getattr(getattr(env, "unwrapped", env), "render", env.render)
    frame = render(mode="rgb_array") if "mode" in inspect.signature(render).parameters else env.render()
    frame = frame[0] if isinstance(frame, list) and frame and np.ndim(frame[0]) == 3 else frame  # one for each viewer
    if np.ndim(frame) != 3 or np.shape(frame)[2] not in (3, 4):
        raise InputError(
            f"render() gave {frame!r:.60}. With render_mode='rgb_array' it must give a height×width×3 array."
        )
    picture = np.asarray(frame)[..., :3]
    return np.array(picture * 255 if picture.dtype.kind == "f" and picture.max() <= 1 else picture, np.uint8)


def _build_for_rendering(factory: Callable[..., Any]) -> Any:
    try:
        env = build(lambda: factory(render_mode="rgb_array"))
    except USER_CODE_ERRORS:
        try:
            env = build(factory)
            getattr(env, "unwrapped", env).render_mode = "rgb_array"
        except USER_CODE_ERRORS as error:
            raise InputError(f"The environment does not take render_mode='rgb_array': {explain(error)}") from error
    if not callable(getattr(env, "render", None)):
        raise InputError("The environment has no render(). It must return an RGB array for render_mode='rgb_array'.")
    return env
