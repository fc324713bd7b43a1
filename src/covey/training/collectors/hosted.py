"""Collection from hosted environments: a Python loop around one compiled call that acts in all of them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, UInt8
from numpy.typing import NDArray

from covey.core.arrays import index, select, size_in_bytes
from covey.core.env import blank_step
from covey.core.specs import EnvSpec
from covey.core.steps import Rollout, TimeStep
from covey.envs.python_env import PythonEnv
from covey.envs.spaces.rows import Rows, as_step, blank_actions, row_layout, rules_out_actions
from covey.envs.stepping.base import REST, STEP, Pool
from covey.envs.stepping.pools import open_pool
from covey.envs.stepping.signals import EnvironmentAbandoned, waiting_for_environment
from covey.errors import log
from covey.play.assignment import ByTeam
from covey.play.compiling import jit
from covey.play.seeds import derive_key, derive_seed
from covey.training.collectors.base import RunCollector
from covey.training.iteration import Iteration, RunState, Stats
from covey.training.sharding import BY_ENVIRONMENT, BY_STEP, COPIED, own_copy


class ActionLog(NamedTuple):
    """The actions that led each environment to where it is. An environment cannot be saved, but it can be replayed."""

    episodes: NDArray[np.int64]  # which episode it is in
    times: NDArray[np.int64]  # how many steps it has taken in it
    discrete: NDArray[np.int32]  # the latest actions in all environments, as far back as the oldest episode goes
    continuous: NDArray[np.float32]


class HostedCollector(RunCollector):
    _action_log: ActionLog  # as of the last whole iteration

    def __init__(self, env: PythonEnv, iteration: Iteration, seed: int, workers: int, timeout: float) -> None:
        self._env, self._iteration, self._seed = env, iteration, seed
        self._shape, self._root_key = iteration.assignment.shape, derive_key(seed, "train")
        self._open_pool = functools.partial(open_pool, env, self._shape.envs, workers, timeout)
        self._pool: Pool | None = None
        step = jax.eval_shape(lambda: blank_step(env.spec, (self._shape.envs,)))
        self._traced_start = jit(iteration.start).trace(self._root_key, step, None)

    def compile(self) -> int:
        state, total, envs = self.template(), np.float32(1), self._shape.envs
        acting = dataclasses.replace(self._iteration, devices=1)  # only learning is split over devices
        with ThreadPoolExecutor(1) as background:
            start = background.submit(self._traced_start.lower().compile)
            placed = self._sharding.template if self._sharding else state
            prepare = jit(acting.prepare).lower(placed, total)
            # A list of arrays is much quicker to pass on every step than a tree of modules.
            fixed, structure = jax.tree.flatten(jax.eval_shape(acting.prepare, state, total))

            def act(fixed: list[Array], memories: ByTeam, row_bytes: Array, times: Array) -> tuple[ByTeam, Any]:
                """Each environment is at its own time in the rollout. One whose time is −1 is busy, or has finished."""
                policies, noises = jax.tree.unflatten(structure, fixed)
                noise = jax.tree.map(lambda x: x[times, np.arange(envs)], noises)
                later, *move = acting.act(policies, memories, _step_from_bytes(self._env.spec, row_bytes), noise)
                return select(times >= 0, later, memories), move

            row_bytes, times = Rows(self._env.spec, (envs,)).bytes, np.zeros(envs, np.int32)
            lowered_act = jit(act).lower(fixed, state.memories, row_bytes, times)
            compiled = [background.submit(lowered.compile) for lowered in (prepare, lowered_act)]
            self._moves = _over_time(lowered_act.out_info[1], self._shape.length)
            rollout = Rollout(_over_time(state.step, self._shape.length + 1), *self._moves)
            shaping = rollout.steps.reward if self._env.shaping else None
            learn: Callable[..., Any] = self._learn_from
            if self._sharding:
                learn = self._sharding.split(learn, BY_ENVIRONMENT, BY_STEP, COPIED, BY_STEP)
            self._learn = jit(learn, donate_argnums=0).lower(placed, state.memories, rollout, total, shaping).compile()
            self._start, self._prepare, self._act = (future.result() for future in (start, *compiled))
        analysis: Any = self._learn.memory_analysis()
        return int(analysis.temp_size_in_bytes) + 2 * size_in_bytes(rollout)

    def start(self) -> RunState:
        count = self._shape.envs
        actions = blank_actions(self._env.spec, (0, count))
        pool = self._replay(ActionLog(np.zeros(count, np.int64), np.zeros(count, np.int64), *actions))
        if not self._env.is_repeatable:
            self._stagger(pool)
        state: RunState = self._start(self._root_key, jax.tree.map(np.array, pool.rows.step), None)
        return state

    def advance(
        self, state: RunState, total: int, steps: int, iterations: int, interrupted: Callable[[], bool]
    ) -> tuple[RunState, Stats | None]:
        prepared, memories = self._prepare(state, np.float32(total)), state.memories
        if self._sharding:
            prepared, memories = own_copy((prepared, memories))
        rows = Rows(self._env.spec, (self._shape.length + 1, self._shape.envs))
        actions, extras = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self._moves)
        episodes = self._action_log.episodes.copy()
        try:
            memories = self._play(jax.tree.leaves(prepared), memories, rows, (actions, extras), episodes, interrupted)
        except EnvironmentAbandoned:
            return state, None

        self.has_seen_masks = self.has_seen_masks or rules_out_actions(self._env.spec, rows.step)
        rollout, shaping = Rollout(rows.step, actions, extras), rows.shaping if self._env.shaping else None
        state, (stats,) = self._learn(state, jax.device_get(memories), rollout, np.float32(total), shaping)
        times = self._action_log.times
        for ended in rows.step.last[:-1]:
            times = np.where(ended, 0, times + 1)
        history: list[Any] = [np.concatenate(pair) for pair in zip(self._action_log[2:], actions, strict=True)]
        self._action_log = ActionLog(episodes, times, *(array[len(array) - times.max() :] for array in history))
        return state, jax.device_get(stats)

    def snapshot(self) -> dict[str, NDArray[Any]]:
        action_log = self._action_log
        return {
            "episodes": action_log.episodes,
            "times": action_log.times,
            "discrete": action_log.discrete,
            "continuous": action_log.continuous,
            "has_seen_masks": np.array(self.has_seen_masks),
        }

    def restore(self, state: RunState, snapshot: Mapping[str, NDArray[Any]]) -> None:
        action_log = ActionLog(
            episodes=snapshot["episodes"],
            times=snapshot["times"],
            discrete=snapshot["discrete"],
            continuous=snapshot["continuous"],
        )
        self.has_seen_masks = bool(snapshot.get("has_seen_masks", False))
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

    def _play(
        self,
        fixed: list[Array],
        memories: ByTeam,
        rows: Rows,
        moves: Any,
        episodes: NDArray[np.int64],
        interrupted: Callable[[], bool],
    ) -> ByTeam:
        """Fill `rows` and `moves` with a rollout, count the `episodes` that start, and give the memories at its end.

        Each group of environments goes on as soon as it has stepped, so a slow one holds up no other. The policy is
        always run on all environments, so that its rounding cannot depend on which are ready.
        """
        assert self._pool is not None
        pool, spec, records = self._pool, self._env.spec, jax.tree.leaves(moves)
        groups, actions, latest = pool.groups, moves[0], pool.rows.bytes.copy()
        rows.bytes[0] = latest
        reached, ready = [0] * len(groups), list(range(len(groups)))
        while min(reached) < self._shape.length:
            if interrupted():
                raise EnvironmentAbandoned
            if ready := [group for group in ready if reached[group] < self._shape.length]:
                times = np.full(self._shape.envs, -1, np.int32)
                for group in ready:
                    times[groups[group]] = reached[group]
                memories, move = self._act(fixed, memories, latest, times)
                values = [np.asarray(value) for value in jax.tree.leaves(move)]
            with waiting_for_environment():
                for group in ready:
                    t, own = reached[group], groups[group]
                    for record, value in zip(records, values, strict=True):
                        record[t, own] = value[own]
                    ended = rows.step.last[t, own]
                    episodes[own] += ended
                    commands = self._commands(ended, episodes, STEP, own.start)
                    pool.start(group, commands, actions.discrete[t, own], spec.to_bounds(actions.continuous[t, own]))
                ready = pool.finished()
            for group in ready:
                reached[group] += 1
                rows.bytes[reached[group], groups[group]] = latest[groups[group]] = pool.rows.bytes[groups[group]]
        return memories

    def _learn_from(
        self, state: RunState, memories: ByTeam, rollout: Rollout, total: Array, shaping: Array | None
    ) -> tuple[RunState, tuple[Stats]]:
        state, stats = self._iteration.learn(state._replace(memories=memories), rollout, total, shaping)
        return state, (index(stats, None),)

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

    def _stagger(self, pool: Pool) -> None:
        """Instances that go through the same list of episodes would all play the same one at a time.

        Those that start alike therefore skip ahead, for as long as that sets more of them apart.
        """
        count, distinct = self._shape.envs, 0
        discrete, continuous = blank_actions(self._env.spec, (count,))
        while distinct < (distinct := len(firsts := np.unique(pool.rows.bytes, axis=0, return_index=True)[1])) < count:
            skips = ~np.isin(np.arange(count), firsts)
            pool.advance(self._commands(skips, self._action_log.episodes, REST), discrete, continuous)

    def _commands(
        self, resetting: NDArray[np.bool_], episodes: NDArray[np.int64], otherwise: Any, first: int = 0
    ) -> NDArray[np.int64]:
        """`resetting` is for the environments from number `first` on. The seed of each also draws its scenario."""
        assert self._pool is not None
        commands = np.full(len(resetting), otherwise, np.int64)
        for i in resetting.nonzero()[0].tolist():
            commands[i] = seed = derive_seed(self._seed, "train", first + i, int(episodes[first + i]))
            self._pool.scenarios[first + i] = self._iteration.scenarios.at(seed)
        return commands


def _step_from_bytes(spec: EnvSpec, row_bytes: UInt8[Array, "env byte"]) -> TimeStep:
    """Each array that is passed to a compiled call has a fixed cost, so a step travels as one."""
    fields = {}
    for name, (kind, offset, *_) in (row_layout(spec).fields or {}).items():
        fields[name] = (
            row_bytes[:, offset : offset + kind.itemsize].view(kind.base).reshape(len(row_bytes), *kind.shape)
        )
    step: TimeStep = as_step(spec, fields)
    return step


def _over_time(shapes: Any, length: int) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((length, *x.shape), x.dtype), shapes)
