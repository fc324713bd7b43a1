"""Collection from Python environments: a Python loop around one compiled call that acts in all of them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, UInt8
from numpy.typing import NDArray

from covey.core import EnvSpec, Rollout, TimeStep, select
from covey.core.arrays import is_key
from covey.core.scenarios import PLAIN_START, TEACHING_SHARE, Start
from covey.envs.python_env import PythonEnv
from covey.envs.spaces.rows import Rows, as_step, blank_actions, row_layout, rules_out_actions
from covey.envs.stepping.base import REST, STEP, Pool
from covey.envs.stepping.pools import open_pool
from covey.envs.stepping.signals import EnvironmentAbandoned, waiting_for_environment
from covey.errors import RunError, log
from covey.play.assignment import ByTeam
from covey.play.seeds import derive_seed
from covey.runtime.devices import acting_device
from covey.runtime.jax_settings import is_debugging
from covey.training.collectors.base import Collector, Played
from covey.training.iteration import Iteration
from covey.training.program import Program
from covey.training.sharding import own_copy
from covey.training.state import RunState, steps_taken

_EPISODES_A_BUILD = 20
_NOW = np.int32(-1)


class ActionLog(NamedTuple):
    """The actions that led each environment to where it is. An environment cannot be saved, but it can be replayed."""

    episodes: NDArray[np.int64]  # which episode it is in
    times: NDArray[np.int64]  # how many steps it has taken in it
    discrete: NDArray[np.int32]  # the latest actions in all environments, as far back as the oldest episode goes
    continuous: NDArray[np.float32]


class _Outcome(NamedTuple):
    """A rollout, and what the collector's records become once it has been handed over."""

    played: Played
    action_log: ActionLog
    began: NDArray[np.float32]


class PythonCollector(Collector):
    """If it `overlaps`, each rollout is played by the policies from before the update on the previous one.

    It can then be played during that update. The lag is the same whether or not it is, so no result depends on timing.
    """

    _action_log: ActionLog  # as of the last rollout that was handed over

    def __init__(
        self, env: PythonEnv, iteration: Iteration, seed: int, workers: int, timeout: float, overlaps: bool = False
    ) -> None:
        super().__init__(env.spec, iteration)
        self._env, self._seed, self._overlaps = env, seed, overlaps
        self._open_pool = functools.partial(open_pool, env, self.shape.envs, workers, timeout)
        self._pool: Pool | None = None
        self._is_ahead = False  # whether the environments have gone on into a rollout that was not handed over
        self._acting = dataclasses.replace(iteration, devices=1)  # only learning is split over devices
        self._prepare = Program(self._flat_policies, is_sharded=iteration.devices > 1)
        self._act, self._device = Program(self._act_on_bytes), acting_device()
        self._played: Played | None = None  # the shapes
        self._began = np.zeros(self.shape.envs, np.float32)  # the share of the run at which each episode began
        self._lagged: list[NDArray[Any]] = []  # the policies and the noise for the next rollout
        self._next_start: tuple[Any, float] | None = None  # its memories, and the share of the run before it
        self._ahead: _Outcome | BaseException | None = None

    def reset(self) -> TimeStep:
        count = self.shape.envs
        actions, self._began[:], self._lagged = blank_actions(self.spec, (0, count)), 0, []
        pool = self._replay(ActionLog(np.zeros(count, np.int64), np.zeros(count, np.int64), *actions))
        if not self._env.is_repeatable:
            self._stagger(pool)
        step: TimeStep = jax.tree.map(np.array, pool.rows.step)
        return step

    def play(self, state: RunState, total: Any, interrupted: Callable[[], bool]) -> Played:
        outcome, self._ahead, steps = self._ahead, None, steps_taken(state.steps)
        if isinstance(outcome, BaseException):
            raise outcome
        if outcome is None:
            if self._is_ahead:
                self.restore(state.step, self.snapshot())
            self.played_shapes(state)
            if _layout(self._lagged) != _layout(self._prepare.shapes(state, total, _NOW) if self._lagged else ()):
                self._lagged = []  # another release stored them
            policies = self._lagged or self._prepare(state, total, _NOW)
            outcome = self._play(policies, state.memories, steps / total, interrupted)
        played, self._action_log, self._began = outcome
        self._is_ahead = False
        self.has_seen_masks = self.has_seen_masks or rules_out_actions(self.spec, played.rollout.steps)
        if self._overlaps:
            taken = (~played.rollout.steps.last[:-1]).sum(dtype=np.int32)
            self._lagged = jax.device_get(self._prepare(state, total, taken))
            self._next_start = played.memories, (steps + int(taken)) / total
        return played

    def play_ahead(self, interrupted: Callable[[], bool]) -> None:
        """An error waits for the next call of `play`, so that the update that is under way is not lost to it."""
        if self._next_start and self._next_start[1] < 1:
            try:
                self._ahead = self._play(self._lagged, *self._next_start, interrupted)
            except EnvironmentAbandoned:
                pass
            except RunError as error:
                self._ahead = error

    def forget_lagged_policies(self) -> None:
        self._lagged, self._ahead = [], None

    def played_shapes(self, state: RunState) -> Played:
        if self._played is None:
            memories, moves = self._act.shapes(*self._act_arguments(state))
            memories, moves = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (memories, moves))
            steps = _over_time(state.step, self.shape.length + 1)
            rollout = Rollout(steps, *_over_time(moves, self.shape.length))
            self._played = Played(rollout, steps.reward if self._env.shaping else None, memories)
        return self._played

    def compile(self, background: Executor, state: RunState) -> None:
        self._prepare.compile(background, state, np.float32(1), _NOW)
        self._act.compile(background, *self._act_arguments(state))

    def snapshot(self) -> dict[str, NDArray[Any]]:
        return self._action_log._asdict() | {
            "has_seen_masks": np.array(self.has_seen_masks),
            "began": self._began.copy(),
            **{f"lagged/{number}": array for number, array in enumerate(self._lagged)},
        }

    def restore(self, step: TimeStep, snapshot: Mapping[str, NDArray[Any]]) -> None:
        self.has_seen_masks = bool(snapshot.get("has_seen_masks", False))
        self._began[:] = snapshot.get("began", 0)
        stored = sum(name.startswith("lagged/") for name in snapshot) * self._overlaps
        self._lagged = [snapshot[f"lagged/{number}"] for number in range(stored)]
        saved, action_log = jax.device_get(step), ActionLog(*(snapshot[name] for name in ActionLog._fields))
        replayed = self._replay(action_log).rows.step
        diverged = np.zeros(self.shape.envs, bool)
        for now, then in zip(
            jax.tree.leaves(replayed._replace(metrics={})), jax.tree.leaves(saved._replace(metrics={})), strict=True
        ):
            diverged |= (now != then).any(tuple(range(1, now.ndim)))
        if diverged.any():
            log.warning(
                f"{diverged.sum()} of {len(diverged)} environments did not repeat their episodes from the same seed "
                "and actions, so they start fresh ones. Nothing learned is lost, but the resumed run is not bit for "
                "bit."
            )
            for now, then in zip(jax.tree.leaves(replayed), jax.tree.leaves(saved), strict=True):
                now[...] = then
            replayed.last[diverged] = True

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None

    def _flat_policies(self, state: RunState, total: Array, taken: Array) -> list[Array]:
        """The policies and their noise, for the rollout after one of `taken` steps, or else for `_NOW`.

        A list of arrays is much quicker to pass on every step than a tree.
        """
        later = state.after(taken)
        iteration, steps = select(taken == _NOW, (state.iteration, state.steps), (later.iteration, later.steps))
        prepared = self._acting.prepare(state._replace(iteration=iteration, steps=steps), total)
        arrays, self._structure = jax.tree.flatten(prepared)
        self._key_types = [array.dtype if is_key(array) else None for array in arrays]
        return [jax.random.key_data(array) if is_key(array) else array for array in arrays]

    def _act_on_bytes(self, fixed: list[Array], memories: ByTeam, row_bytes: Array, times: Array) -> tuple[ByTeam, Any]:
        """Each environment is at its own time in the rollout. One whose time is −1 is busy, or has finished."""
        pairs = zip(fixed, self._key_types, strict=True)
        arrays = [array if kind is None else jax.random.wrap_key_data(array, dtype=kind) for array, kind in pairs]
        policies, noises = jax.tree.unflatten(self._structure, arrays)
        noise = jax.tree.map(lambda x: x[times, np.arange(self.shape.envs)], noises)
        later, *move = self._acting.act(policies, memories, _step_from_bytes(self.spec, row_bytes), noise)
        return select(times >= 0, later, memories), move

    def _act_arguments(self, state: RunState) -> tuple[Any, ...]:
        """Shapes, on the device that acts."""
        arrays = self._prepare.shapes(state, np.float32(1), _NOW), state.memories
        place = jax.sharding.SingleDeviceSharding(self._device)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), arrays)
        return *shapes, Rows(self.spec, (self.shape.envs,)).bytes, np.zeros(self.shape.envs, np.int32)

    def _play(
        self, policies: list[Any], memories: ByTeam, fraction: float, interrupted: Callable[[], bool]
    ) -> _Outcome:
        """It changes no record, since the rollout may never be handed over."""
        assert self._played is not None
        shapes = self._played.rollout
        policies, memories = own_copy((policies, memories), None if is_debugging() else self._device)
        rows, episodes = Rows(self.spec, (self.shape.length + 1, self.shape.envs)), self._action_log.episodes.copy()
        actions, extras = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), (shapes.actions, shapes.extras))
        self._is_ahead = True
        memories = self._fill(policies, memories, rows, (actions, extras), episodes, fraction, interrupted)

        times = self._action_log.times
        for ended in rows.step.last[:-1]:
            times = np.where(ended, 0, times + 1)
        history: list[Any] = [np.concatenate(pair) for pair in zip(self._action_log[2:], actions, strict=True)]
        action_log = ActionLog(episodes, times, *(array[len(array) - times.max() :] for array in history))
        shaping = rows.shaping if self._env.shaping else None
        played = Played(Rollout(rows.step, actions, extras), shaping, jax.device_get(memories))
        return _Outcome(played, action_log, np.where(rows.step.last[:-1].any(0), np.float32(fraction), self._began))

    def _fill(
        self,
        fixed: list[Array],
        memories: ByTeam,
        rows: Rows,
        moves: Any,
        episodes: NDArray[np.int64],
        fraction: float,
        interrupted: Callable[[], bool],
    ) -> ByTeam:
        """Fill `rows` and `moves` with a rollout, count the `episodes` that start, and give the memories at its end.

        Each group of environments goes on as soon as it has stepped, so a slow one holds up no other. The policy is
        always run on all environments, so that its rounding cannot depend on which are ready.
        """
        assert self._pool is not None
        pool, spec, records = self._pool, self.spec, jax.tree.leaves(moves)
        groups, actions, latest = pool.groups, moves[0], pool.rows.bytes.copy()
        rows.bytes[0] = latest
        reached, ready = [0] * len(groups), list(range(len(groups)))
        while min(reached) < self.shape.length:
            if interrupted():
                raise EnvironmentAbandoned
            if ready := [group for group in ready if reached[group] < self.shape.length]:
                times = np.full(self.shape.envs, -1, np.int32)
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
                    commands = self._commands(ended, episodes, STEP, own.start, fraction)
                    pool.start(group, commands, actions.discrete[t, own], spec.to_bounds(actions.continuous[t, own]))
                ready = pool.finished()
            for group in ready:
                reached[group] += 1
                rows.bytes[reached[group], groups[group]] = latest[groups[group]] = pool.rows.bytes[groups[group]]
        return memories

    def _replay(self, action_log: ActionLog) -> Pool:
        """Open the pool, and play each environment's current episode so that all arrive together."""
        self.close()
        self._action_log, spec = action_log, self.spec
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
        count, distinct = self.shape.envs, 0
        discrete, continuous = blank_actions(self.spec, (count,))
        while distinct < (distinct := len(firsts := np.unique(pool.rows.bytes, axis=0, return_index=True)[1])) < count:
            skips = ~np.isin(np.arange(count), firsts)
            pool.advance(self._commands(skips, self._action_log.episodes, REST), discrete, continuous)

    def _commands(
        self,
        resetting: NDArray[np.bool_],
        episodes: NDArray[np.int64],
        otherwise: Any,
        first: int = 0,
        fraction: float | None = None,
    ) -> NDArray[np.int64]:
        """`resetting` is for the environments from number `first` on. With no `fraction`, they repeat an episode."""
        assert self._pool is not None
        commands = np.full(len(resetting), otherwise, np.int64)
        for i in resetting.nonzero()[0].tolist():
            commands[i] = seed = derive_seed(self._seed, "train", first + i, int(episodes[first + i]))
            began = self._began[first + i] if fraction is None else np.float32(fraction)
            self._pool.starts[first + i] = self._start(first + i, int(episodes[first + i]), seed, began)
        return commands

    def _start(self, instance: int, episode: int, seed: int, fraction: Any) -> Start:
        """An instance that must be built for its scenario keeps it: for good, if they can be shared out evenly."""
        env, count, draw = self._env, self.shape.envs, seed
        if len(env.scenarios.options) == 1 and not self.spec.has_teacher:
            return PLAIN_START
        if env.build_numbers:
            builds = np.array(env.build_numbers[: env.scenarios.size])
            kinds = len(set(builds.tolist()))
            turn = episode // _EPISODES_A_BUILD if count % kinds else 0
            alike = np.flatnonzero(builds == (instance + turn * count) % kinds)
            draw = int(alike[seed % len(alike)])
        scenario = env.scenarios.number(draw, env.scenarios.stage_at(fraction))
        return Start(int(scenario), bool(fraction < TEACHING_SHARE))


def _step_from_bytes(spec: EnvSpec, row_bytes: UInt8[Array, "env byte"]) -> TimeStep:
    """Each array that is passed to a compiled call has a fixed cost, so a step travels as one.

    A policy does not read the metrics, which may be NaN, so they are left at 0.
    """
    fields = {
        name: row_bytes[:, offset : offset + kind.itemsize].view(kind.base).reshape(len(row_bytes), *kind.shape)
        for name, (kind, offset, *_) in (row_layout(spec).fields or {}).items()
        if name != "metrics"
    }
    step: TimeStep = as_step(spec, fields | {"metrics": np.zeros((len(row_bytes), len(spec.metrics)), np.float32)})
    return step


def _layout(arrays: Any) -> list[tuple[Any, ...]]:
    return [(array.shape, array.dtype) for array in arrays]


def _over_time(shapes: Any, length: int) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((length, *x.shape), x.dtype), shapes)
