"""Rollouts that are made of recorded episodes, laid end to end, in place of play."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from covey.core.arrays import index
from covey.core.env import blank_step
from covey.core.steps import Action, Rollout
from covey.envs.spaces.rows import Rows, blank_actions
from covey.errors import InputError, first_few
from covey.play.compiling import jit
from covey.play.seeds import derive_key, derive_seed
from covey.runtime.memory import free_memory
from covey.training.collectors.base import RunCollector
from covey.training.iteration import Iteration, RunState, Stats
from covey.training.sharding import BY_STEP, COPIED

_HELD_OUT_EVERY = 10  # of the episodes, and of a rollout's columns


class RecordedCollector(RunCollector):
    """Each column of a rollout draws its episodes at random. The extras say which draw from those held out."""

    def __init__(self, read: Callable[[int], tuple[Rows, Action]], count: int, iteration: Iteration, seed: int) -> None:
        """`read` gives one of the `count` episodes. All are read once here, so that none can fail later."""
        self._iteration, self._seed, self._root_key = iteration, seed, derive_key(seed, "train")
        self._spec, self._shape = iteration.assignment.env, iteration.assignment.shape
        self._read, room = read, free_memory() // 4
        self._kept: dict[int, tuple[Rows, Action]] = {}
        has_acted = np.zeros((count, self._spec.size), bool)
        for number in range(count):
            episode = read(number)
            has_acted[number] = episode[0].step.acting[:-1].any(0)
            if (room := room - episode[0].bytes.nbytes) > 0:
                self._kept[number] = episode
        is_split = count > 1 and self._shape.envs > 1
        self._episodes_by_use = [np.flatnonzero((_held_out(count) & is_split) == flag) for flag in (False, True)]
        self._require_actions(np.asarray(has_acted[self._episodes_by_use[0]].any(0)))
        self._is_held_out = _held_out(self._shape.envs) & is_split
        self._episodes, self._times = np.zeros((2, self._shape.envs), np.int64)  # where each column stands
        step = jax.eval_shape(lambda: blank_step(self._spec, (self._shape.envs,)))
        self._traced_start = jit(iteration.start).trace(self._root_key, step, None)
        self._episode = functools.lru_cache(2 * self._shape.envs)(self._load)

    def compile(self) -> int:
        learn: Callable[..., Any] = self._learn_from
        if self._sharding:
            learn = self._sharding.split(learn, BY_STEP, COPIED)
        state = self._sharding.template if self._sharding else self.template()
        self._learn = jit(learn, donate_argnums=0).lower(state, self._next_rollout()[0], np.float32(1)).compile()
        analysis: Any = self._learn.memory_analysis()
        return int(analysis.temp_size_in_bytes)

    def start(self) -> RunState:
        first_step = index(self._next_rollout()[0].steps, 0)
        state: RunState = self._traced_start.lower().compile()(self._root_key, first_step, None)
        return state

    def advance(
        self, state: RunState, total: int, steps: int, iterations: int, interrupted: Callable[[], bool]
    ) -> tuple[RunState, Stats]:
        rollout, self._episodes, self._times = self._next_rollout()
        state, (stats,) = self._learn(state, rollout, np.float32(total))
        return state, jax.device_get(stats)

    def snapshot(self) -> dict[str, NDArray[Any]]:
        return {"episodes": self._episodes, "times": self._times}

    def restore(self, state: RunState, snapshot: Mapping[str, NDArray[Any]]) -> None:
        self._episodes, self._times = snapshot["episodes"], snapshot["times"]

    def _require_actions(self, has_acted: NDArray[np.bool_]) -> None:
        """A network with no action to learn from would stay as it began, and its loss would read as 0."""
        spec, algorithm = self._spec, self._iteration.assignment.learners[0].algorithm
        is_shared = getattr(algorithm, "share_weights", True)
        groups = [role.agents for role in spec.roles] if is_shared else [(agent,) for agent in spec.agents]
        idle = [repr(agent) for group in groups if not any(has_acted[spec.places[a]] for a in group) for agent in group]
        if idle:
            whose = f" of {first_few(idle)}" if has_acted.any() else ""
            raise InputError(
                f"The episodes that --data gives for training have no actions{whose}, so there is nothing to clone. "
                "Give each step the 'actions' that were taken, or record more episodes."
            )

    def _learn_from(self, state: RunState, rollout: Rollout, total: Array) -> tuple[RunState, tuple[Stats]]:
        state, stats = self._iteration.learn(state, rollout, total)
        return state, (index(stats, None),)

    def _next_rollout(self) -> tuple[Rollout, NDArray[np.int64], NDArray[np.int64]]:
        """Also gives where each column then stands, which is on the rollout's last row."""
        length, envs = self._shape
        rows, episodes, times = Rows(self._spec, (length + 1, envs)), self._episodes.copy(), self._times.copy()
        actions = blank_actions(self._spec, (length + 1, envs))
        for column in range(envs):
            filled = 0
            while filled <= length:
                own_rows, own_actions = self._episode(column, int(episodes[column]))
                taken = slice(times[column], min(len(own_rows.bytes), times[column] + length + 1 - filled))
                count = max(taken.stop - taken.start, 0)
                for whole, part in zip((rows.bytes, *actions), (own_rows.bytes, *own_actions), strict=True):
                    whole[filled : filled + count, column] = part[taken]
                filled += count
                episodes[column] += filled <= length
                times[column] = 0 if filled <= length else taken.stop - 1
        is_held_out = np.broadcast_to(self._is_held_out, (length, envs))
        extras = {team.name: is_held_out for team, _ in self._iteration.assignment.members}
        return Rollout(rows.step, index(actions, slice(-1)), extras), episodes, times

    def _load(self, column: int, count: int) -> tuple[Rows, Action]:
        """A column's episode after it has had `count` others."""
        choices = self._episodes_by_use[int(self._is_held_out[column])]
        number = int(choices[derive_seed(self._seed, "data", column, count) % len(choices)])
        return self._kept.get(number) or self._read(number)


def _held_out(count: int) -> NDArray[np.bool_]:
    """Every tenth, counting back from the last."""
    return np.asarray(np.arange(count)[::-1] % _HELD_OUT_EVERY == 0)
