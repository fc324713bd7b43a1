"""Rollouts that are made of recorded episodes, laid end to end, in place of play."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from covey.core import Action, Rollout, RolloutShape, TimeStep, index
from covey.envs.spaces.rows import Rows, blank_actions
from covey.errors import InputError, first_few
from covey.play.seeds import derive_seed
from covey.runtime.memory import free_memory
from covey.training.collectors.base import Collector, Played
from covey.training.iteration import Iteration
from covey.training.state import RunState

EpisodeReader: TypeAlias = Callable[[int], tuple[Rows, Action]]
_HELD_OUT_EVERY = 10  # of the episodes, and of a rollout's columns


class RecordedCollector(Collector):
    """Each column of a rollout draws its episodes at random. The extras say which draw from those held out."""

    def __init__(
        self, read: EpisodeReader, count: int, iteration: Iteration, seed: int, shape: RolloutShape, holds_out: bool
    ) -> None:
        """`read` gives one of the `count` episodes. All are read once here, so that none can fail later."""
        super().__init__(iteration.assignment.env, iteration)
        self._seed, self.shape = seed, shape
        self._read, room = read, free_memory() // 4
        self._kept: dict[int, tuple[Rows, Action]] = {}
        has_acted = np.zeros((count, self.spec.size), bool)
        for number in range(count):
            episode = read(number)
            has_acted[number] = episode[0].step.acting[:-1].any(0)
            if (room := room - episode[0].bytes.nbytes) > 0:
                self._kept[number] = episode
        is_split = holds_out and count > 1 and self.shape.envs > 1
        self._episodes_by_use = [np.flatnonzero((_held_out(count) & is_split) == flag) for flag in (False, True)]
        self._require_actions(np.asarray(has_acted[self._episodes_by_use[0]].any(0)))
        self._is_held_out = _held_out(self.shape.envs) & is_split
        self._episodes, self._times = np.zeros((2, self.shape.envs), np.int64)  # where each column stands
        self._episode = functools.lru_cache(2 * self.shape.envs)(self._load)

    def reset(self) -> TimeStep:
        return index(self._next_rollout()[0].steps, 0)

    def play(self, state: RunState, total: Any, interrupted: Callable[[], bool]) -> Played:
        rollout, self._episodes, self._times = self._next_rollout()
        return Played(rollout)

    def played_shapes(self, state: RunState) -> Played:
        return Played(self._next_rollout()[0])

    def snapshot(self) -> dict[str, NDArray[Any]]:
        return {"episodes": self._episodes, "times": self._times}

    def restore(self, step: TimeStep, snapshot: Mapping[str, NDArray[Any]]) -> None:
        self._episodes, self._times = snapshot["episodes"], snapshot["times"]

    def _require_actions(self, has_acted: NDArray[np.bool_]) -> None:
        """A network with no action to learn from would stay as it began, and its loss would read as 0."""
        spec, algorithm = self.spec, self.iteration.assignment.learners[0].algorithm
        is_shared = getattr(algorithm, "share_weights", True)
        groups = [role.agents for role in spec.roles] if is_shared else [(agent,) for agent in spec.agents]
        idle = [repr(agent) for group in groups if not any(has_acted[spec.places[a]] for a in group) for agent in group]
        if idle:
            whose = f" of {first_few(idle)}" if has_acted.any() else ""
            raise InputError(
                f"The episodes that --data gives for training have no actions{whose}, so there is nothing to learn. "
                "Give each step the 'actions' that were taken, or record more episodes."
            )

    def _next_rollout(self) -> tuple[Rollout, NDArray[np.int64], NDArray[np.int64]]:
        """Also gives where each column then stands, which is on the rollout's last row."""
        length, envs = self.shape
        rows, episodes, times = Rows(self.spec, (length + 1, envs)), self._episodes.copy(), self._times.copy()
        actions = blank_actions(self.spec, (length + 1, envs))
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
        extras = {team.name: is_held_out for team, _ in self.iteration.assignment.members}
        return Rollout(rows.step, index(actions, slice(-1)), extras), episodes, times

    def _load(self, column: int, count: int) -> tuple[Rows, Action]:
        """A column's episode after it has had `count` others."""
        choices = self._episodes_by_use[int(self._is_held_out[column])]
        number = int(choices[derive_seed(self._seed, "data", column, count) % len(choices)])
        return self._kept.get(number) or self._read(number)


def _held_out(count: int) -> NDArray[np.bool_]:
    """Every tenth, counting back from the last."""
    return np.asarray(np.arange(count)[::-1] % _HELD_OUT_EVERY == 0)
