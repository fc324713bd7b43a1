"""Collection from hosted environments: a Python loop around one compiled call that acts in all of them."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from covey.core.arrays import index, size_in_bytes
from covey.core.env import blank_step
from covey.core.errors import log
from covey.core.steps import Rollout
from covey.envs.hosted import HostedEnv
from covey.envs.spaces.rows import Rows
from covey.envs.workers.base import REST, STEP, Pool
from covey.envs.workers.pools import open_pool
from covey.envs.workers.signals import EnvironmentAbandoned, waiting_for_environment
from covey.training.collectors.base import Collector
from covey.training.devices import jit
from covey.training.iteration import Iteration, RunState, Stats
from covey.training.seeds import derive_key, derive_seed


class ActionLog(NamedTuple):
    """The actions that led each environment to where it is. An environment cannot be saved, but it can be replayed."""

    episodes: NDArray[np.int64]  # which episode it is in
    times: NDArray[np.int64]  # how many steps it has taken in it
    discrete: NDArray[np.int32]  # the latest actions in all environments, as far back as the oldest episode goes
    continuous: NDArray[np.float32]


class HostedCollector(Collector):
    _action_log: ActionLog  # as of the last whole iteration

    def __init__(self, env: HostedEnv, iteration: Iteration, seed: int, workers: int, timeout: float) -> None:
        self._env, self._iteration, self._seed = env, iteration, seed
        self._shape, self._root_key = iteration.assignment.shape, derive_key(seed, "train")
        self._open_pool = functools.partial(open_pool, env, self._shape.envs, workers, timeout)
        self._pool: Pool | None = None
        step = jax.eval_shape(lambda: blank_step(env.spec, (self._shape.envs,)))
        self._traced_start = jit(iteration.start).trace(self._root_key, step, None)

    def template(self) -> RunState:
        template: RunState = self._traced_start.out_info
        return template

    def compile(self) -> int:
        state, total = self.template(), np.float32(1)
        with ThreadPoolExecutor(1) as background:
            start = background.submit(self._traced_start.lower().compile)
            prepare = jit(self._iteration.prepare).lower(state, total)
            policies, noises = prepare.out_info
            # A list of arrays is much quicker to pass on every step than a tree of modules.
            weights, structure = jax.tree.flatten(policies)
            act = jit(lambda weights, *rest: self._iteration.act(jax.tree.unflatten(structure, weights), *rest))
            noise = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), noises)
            lowered_act = act.lower(weights, state.memories, state.step, noise)
            compiled = [background.submit(lowered.compile) for lowered in (prepare, lowered_act)]
            self._moves = _over_time(lowered_act.out_info[1:], self._shape.length)
            rollout = Rollout(_over_time(state.step, self._shape.length + 1), *self._moves)
            shaping = rollout.steps.reward if self._env.shaping else None
            self._learn = jit(self._iteration.learn, donate_argnums=0).lower(state, rollout, total, shaping).compile()
            self._start, self._prepare, self._act = (future.result() for future in (start, *compiled))
        analysis: Any = self._learn.memory_analysis()
        return int(analysis.temp_size_in_bytes) + 2 * size_in_bytes(rollout)

    def start(self) -> RunState:
        spec, count = self._env.spec, self._shape.envs
        actions = (
            np.zeros((0, count, spec.size, spec.heads), np.int32),
            np.zeros((0, count, spec.size, spec.dims), np.float32),
        )
        pool = self._replay(ActionLog(np.zeros(count, np.int64), np.zeros(count, np.int64), *actions))
        state: RunState = self._start(self._root_key, jax.tree.map(np.array, pool.rows.step), None)
        return state

    def advance(
        self, state: RunState, total: int, steps: int, iterations: int, interrupted: Callable[[], bool]
    ) -> tuple[RunState, Stats | None]:
        assert self._pool is not None
        pool, spec, length = self._pool, self._env.spec, self._shape.length
        policies, noises = self._prepare(state, np.float32(total))
        weights, noises, memories = jax.tree.leaves(policies), jax.device_get(noises), state.memories
        rows = Rows(spec, (length + 1, self._shape.envs))
        actions, extras = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self._moves)
        records = jax.tree.leaves((actions, extras))
        episodes, times = self._action_log.episodes.copy(), self._action_log.times
        rows.bytes[0] = pool.rows.bytes
        for t in range(length):
            if interrupted():
                return state, None
            memories, *move = self._act(weights, memories, pool.rows.step, index(noises, t))
            for record, value in zip(records, jax.tree.leaves(move), strict=True):
                record[t] = value
            ended = pool.rows.step.last
            episodes += ended
            times = np.where(ended, 0, times + 1)
            commands = self._commands(ended, episodes, STEP)
            try:
                with waiting_for_environment():
                    pool.advance(commands, actions.discrete[t], spec.to_bounds(actions.continuous[t]))
            except EnvironmentAbandoned:
                return state, None
            rows.bytes[t + 1] = pool.rows.bytes

        rollout, shaping = Rollout(rows.step, actions, extras), rows.shaping if self._env.shaping else None
        state, stats = self._learn(state._replace(memories=memories), rollout, np.float32(total), shaping)
        history: list[Any] = [np.concatenate(pair) for pair in zip(self._action_log[2:], actions, strict=True)]
        self._action_log = ActionLog(episodes, times, *(array[len(array) - times.max() :] for array in history))
        return state, index(jax.device_get(stats), None)

    def snapshot(self) -> dict[str, NDArray[Any]]:
        action_log = self._action_log
        return {
            "episodes": action_log.episodes,
            "times": action_log.times,
            "discrete": action_log.discrete,
            "continuous": action_log.continuous,
        }

    def restore(self, state: RunState, snapshot: Mapping[str, NDArray[Any]]) -> None:
        action_log = ActionLog(
            episodes=snapshot["episodes"],
            times=snapshot["times"],
            discrete=snapshot["discrete"],
            continuous=snapshot["continuous"],
        )
        saved = jax.device_get(state.step)
        step = self._replay(action_log).rows.step
        diverged = np.zeros(self._shape.envs, bool)
        for now, then in zip(
            jax.tree.leaves(step._replace(metrics={})), jax.tree.leaves(saved._replace(metrics={})), strict=True
        ):
            diverged |= (now != then).any(tuple(range(1, now.ndim)))
        if diverged.any():
            log.warning(
                f"{diverged.sum()} of {len(diverged)} environments did not repeat their episodes from the same seed "
                "and actions, so they start fresh ones. Nothing learned is lost, but the resumed run is not bit for "
                "bit."
            )
            for now, then in zip(jax.tree.leaves(step), jax.tree.leaves(saved), strict=True):
                now[...] = then
            step.last[diverged] = True

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()

    def _replay(self, action_log: ActionLog) -> Pool:
        """Open the pool, and play each environment's current episode so that all arrive together."""
        self._action_log, spec = action_log, self._env.spec
        self._pool = pool = self._open_pool()
        starts = len(action_log.discrete) - action_log.times
        # Row 0 stands for the resets of the oldest episodes, which take no action.
        discrete, continuous = (np.pad(array, [(1, 0)] + [(0, 0)] * 3) for array in action_log[2:])
        for t in range(len(discrete)):
            going = (starts < t) & ~pool.rows.step.last
            if spec.masked:  # an environment that has diverged may refuse the recorded action
                legal = np.take_along_axis(pool.rows.step.mask, discrete[t][..., None], -1)
                going &= (legal[..., 0].all(-1) | ~pool.rows.step.acting).all(-1)
                starts = np.where((starts < t) & ~going, len(discrete), starts)
            commands = self._commands(starts == t, action_log.episodes, np.where(going, STEP, REST))
            pool.advance(commands, discrete[t], spec.to_bounds(continuous[t]))
        return pool

    def _commands(self, resetting: NDArray[np.bool_], episodes: NDArray[np.int64], otherwise: Any) -> NDArray[np.int64]:
        commands = np.full(len(resetting), otherwise, np.int64)
        for i in np.flatnonzero(resetting):
            commands[i] = derive_seed(self._seed, "train", int(i), int(episodes[i]))
        return commands


def _over_time(shapes: Any, length: int) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((length, *x.shape), x.dtype), shapes)
