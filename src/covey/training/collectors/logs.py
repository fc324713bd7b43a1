"""Rollouts from recorded episodes, for a run that also plays. They have the same form as its own."""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array

from covey.core.arrays import index
from covey.core.steps import Action, Rollout
from covey.envs.spaces.rows import Rows
from covey.errors import InputError
from covey.parts.agents.memory import Extras
from covey.parts.learners.off_policy import OffPolicy
from covey.play.assignment import ByTeam, Policies, TeamAssignment, initial_memories
from covey.play.seeds import as_key, derive_key
from covey.training.collectors.recorded import RecordedCollector
from covey.training.iteration import Iteration
from covey.training.program import Program


class Logs:
    """Logs lack the policies' extras, such as hidden states, so the present policies are run along the logged steps."""

    def __init__(
        self, read: Callable[[int], tuple[Rows, Action]], count: int, assignment: TeamAssignment, seed: int
    ) -> None:
        """`read` gives one of the `count` episodes."""
        for _, algorithm in assignment.learners:
            if not isinstance(algorithm, OffPolicy):
                raise InputError(
                    f"{algorithm.name} has no replay, so it cannot learn from other play than its own. Use a method "
                    "such as vdn or masac, or train bc with data=."
                )
        if assignment.side_swap:
            raise InputError("Self-play cannot learn from recorded episodes. Give each side a team of its own.")
        self._iteration, self._seed, self._count = Iteration(assignment), seed, 0
        self._recorded = RecordedCollector(
            lambda number: self._without_blank_end(*read(number)), count, self._iteration, seed, holds_out=False
        )
        self._memories: ByTeam | None = None
        self._with_extras = Program(self._follow)

    def rollout(self, policies: Policies) -> Rollout:
        self._count += 1
        memories = self._memories or initial_memories(policies, (self._recorded.shape.envs,))
        key = derive_key(self._seed, "logs", self._count)
        self._memories, rollout = self._with_extras(policies, memories, self._recorded.take_rollout(), key)
        return Rollout(*rollout)

    def _follow(self, policies: Policies, memories: ByTeam, logged: Rollout, key: Array) -> tuple[ByTeam, Rollout]:
        def act(memories: ByTeam, row: Any) -> tuple[ByTeam, ByTeam]:
            memories, _, extras = self._iteration.act(policies, memories, *row)
            return memories, extras

        rows = index(logged.steps, slice(-1)), self._iteration.noise(policies, as_key(key))
        memories, extras = jax.lax.scan(act, memories, rows)
        for team, algorithm in self._iteration.assignment.learners:
            if isinstance(own := extras[team.name], Extras) and own.previous is not None:
                raise InputError(
                    f"With these settings, {algorithm.name}'s agents read earlier actions, which would be their own "
                    "choices and not the logged ones. Turn off previous_action, or use a method with no mean action."
                )
        return memories, logged._replace(extras=extras)

    def _without_blank_end(self, rows: Rows, actions: Action) -> tuple[Rows, Action]:
        """Nothing can be bootstrapped from a last observation that was not logged, so the episode ends before it."""
        spec = self._iteration.assignment.env
        if rows.step.terminal[-1] or spec.turn_based or rows.step.acting[-1].any():
            return rows, actions
        rows.step.last[-2] = True
        return Rows(spec, (len(rows.bytes) - 1,), rows.bytes[:-1]), index(actions, slice(-1))
