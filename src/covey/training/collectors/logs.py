"""Recorded episodes for methods with replay: in place of play, or beside it."""

import functools
import itertools
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import NDArray

from covey.core import Action, Rollout, RolloutShape, Team, TimeStep, concatenate, index
from covey.envs.spaces.rows import Rows
from covey.parts.agents.memory import ActionInputs, Memory
from covey.play.assignment import ByTeam, Policies, draw_noise, initial_memories
from covey.play.seeds import as_key, derive_key
from covey.training.collectors.base import Collector, Played
from covey.training.collectors.recorded import EpisodeReader, RecordedCollector
from covey.training.iteration import Iteration
from covey.training.program import Program
from covey.training.state import NOISE, RunState

_PREFIX = "logs/"


class LogCollector(RecordedCollector):
    """Logs lack what a policy records as it acts, such as its memory, so the present policies are run along them."""

    def __init__(self, read: EpisodeReader, count: int, iteration: Iteration, seed: int, shape: RolloutShape) -> None:
        super().__init__(lambda number: self._as_played(*read(number)), count, iteration, seed, shape, False)
        self._memories: ByTeam | None = None
        self._followed, self._numbers = Program(self.follow), itertools.count()

    def rollout(self, state: RunState, total: Array, played: Played) -> tuple[RunState, Rollout, None]:
        policies = self.iteration.assignment.policies(state.learners, state.progress(total))
        memories, rollout = self.follow(policies, state.memories, played.rollout, state.key(NOISE))
        return state._replace(memories=memories), rollout, None

    def take(self, policies: Policies) -> Rollout:
        """The next rollout, for a run that does not otherwise draw on these logs."""
        logged, self._episodes, self._times = self._next_rollout()
        memories = self._memories or initial_memories(policies, (self.shape.envs,))
        key = as_key(derive_key(self._seed, "noise", next(self._numbers)))
        self._memories, rollout = self._followed(policies, memories, logged, key)
        return self.iteration.with_missed_rewards(rollout)

    def follow(
        self, policies: Policies, memories: ByTeam, logged: Rollout, key: PRNGKeyArray
    ) -> tuple[ByTeam, Rollout]:
        """The memories after a logged rollout, and that rollout in the form of one that these policies have played."""
        assignment = self.iteration.assignment

        def follow_step(memories: ByTeam, row: tuple[TimeStep, Action, Array]) -> tuple[ByTeam, ByTeam]:
            step, action, key = row
            later, _, extras = assignment.act(policies, memories, step, draw_noise(policies, key), False, training=True)
            for team, algorithm in assignment.learners:
                own: Any = algorithm
                retake = functools.partial(
                    _with_action, team, ActionInputs.of(own), team.view(step), team.view_action(action)
                )
                later[team.name] = jax.tree.map(retake, memories[team.name], later[team.name], is_leaf=_is_memory)
            return later, extras

        rows = index(logged.steps, slice(-1)), logged.actions, jax.random.split(key, logged.actions.discrete.shape[:2])
        memories, extras = jax.lax.scan(jax.vmap(follow_step), memories, rows)
        return memories, logged._replace(extras=extras)

    def _as_played(self, rows: Rows, actions: Action) -> tuple[Rows, Action]:
        """If play keeps an agent that has left until the episode ends, so that it can be paid, the logs do too."""
        rows, actions = self._without_blank_end(rows, actions)
        if self.iteration.profile and self.iteration.profile.keeps_dead and len(rows.bytes) > 1:
            steps = rows.step
            steps.alive[:-1] = np.logical_or.accumulate(steps.alive[:-1])
            steps.terminated[:-1], steps.terminated[-1] = False, steps.alive[-2] & ~steps.alive[-1]
        return rows, actions

    def _without_blank_end(self, rows: Rows, actions: Action) -> tuple[Rows, Action]:
        """Nothing can be bootstrapped from a last observation that was not logged, so the episode ends before it."""
        if rows.step.terminal[-1] or self.spec.turn_based or rows.step.acting[-1].any():
            return rows, actions
        rows.step.last[-2] = True
        return Rows(self.spec, (len(rows.bytes) - 1,), rows.bytes[:-1]), index(actions, slice(-1))


def _is_memory(node: Any) -> bool:
    return isinstance(node, Memory)


def _with_action(team: Team, inputs: ActionInputs, step: TimeStep, action: Action, before: Any, after: Any) -> Any:
    """A part of a policy's memory after `step`, as if it had taken the logged action and not its own choice."""
    if not _is_memory(after):
        return after
    return before.reset_if_first(step).advanced(team, inputs, step, after.hidden, action)


class PlayWithLogs(Collector):
    """Each rollout has the environments' columns, and then those of the logs.

    The policies' memories along the logs are kept in the run's state, beside the environments'.
    """

    def __init__(self, play: Collector, logs: LogCollector) -> None:
        super().__init__(play.spec, play.iteration)
        self._play, self._logs = play, logs

    def reset(self) -> TimeStep | None:
        return self._play.reset()

    def reset_shapes(self) -> Any:
        return self._play.reset_shapes()

    def start(self, root_key: Array, step: Any) -> RunState:
        state, copies = self._play.start(root_key, step), self.iteration.assignment.logs_per_step
        return state._replace(worlds=(state.worlds, jax.tree.map(lambda x: x.repeat(copies, 0), state.memories)))

    def play(self, state: RunState, total: Any, interrupted: Callable[[], bool]) -> Any:
        played = self._play.play(state, total, interrupted)
        self.has_seen_masks = self._play.has_seen_masks
        return played, self._logs.play(state, total, interrupted).rollout

    def play_ahead(self, interrupted: Callable[[], bool]) -> None:
        self._play.play_ahead(interrupted)

    def forget_lagged_policies(self) -> None:
        self._play.forget_lagged_policies()

    def played_shapes(self, state: RunState) -> Any:
        return self._play.played_shapes(state), self._logs.played_shapes(state).rollout

    def rollout(self, state: RunState, total: Array, played: Any) -> tuple[RunState, Rollout, Array | None]:
        (worlds, memories), (own, logged) = state.worlds, played
        policies = self.iteration.assignment.policies(state.learners, state.progress(total))
        memories, logged = self._logs.follow(policies, memories, logged, jax.random.fold_in(state.key(NOISE), 1))
        state, rollout, shaping = self._play.rollout(state._replace(worlds=worlds), total, own)
        return state._replace(worlds=(state.worlds, memories)), concatenate([rollout, logged], 1), shaping

    def compile(self, background: Executor, state: RunState) -> None:
        self._play.compile(background, state)

    def snapshot(self) -> dict[str, NDArray[Any]]:
        return self._play.snapshot() | {_PREFIX + name: array for name, array in self._logs.snapshot().items()}

    def restore(self, step: TimeStep, snapshot: Mapping[str, NDArray[Any]]) -> None:
        self._play.restore(step, snapshot)
        self.has_seen_masks = self._play.has_seen_masks
        self._logs.restore(step, {name: snapshot[_PREFIX + name] for name in self._logs.snapshot()})

    def close(self) -> None:
        self._play.close()
