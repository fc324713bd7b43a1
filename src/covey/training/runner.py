"""The state of a run, and the programs that move it on."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from covey.core import Progress, Rollout
from covey.core.arrays import index, select, size_in_bytes
from covey.core.parallel import DEVICE_AXIS
from covey.envs.jax_rules import raise_rule_failure
from covey.parts import Replay
from covey.play.assignment import ByTeam, Policies
from covey.play.seeds import derive_key
from covey.runtime.devices import find_devices
from covey.runtime.jax_settings import is_debugging
from covey.training.collectors.base import Collector, Played
from covey.training.collectors.jax_env import JaxCollector
from covey.training.diagnosis import check_stats
from covey.training.fused import filled_rows, fused_loop, limits
from covey.training.program import Program
from covey.training.rollouts import Origin, RolloutOrder, checked_rollout, with_replay_cut
from covey.training.sharding import BY_ENVIRONMENT, BY_STEP, COPIED, Sharding, own_copy
from covey.training.state import RunState, steps_taken
from covey.training.statistics import Stats

_PLAYED: Any = Played(BY_STEP, BY_STEP, BY_ENVIRONMENT)  # type: ignore[arg-type]


class Runner:
    """`advance` runs whole iterations as fast as it can. `collect` and `update` run the same functions one at a time.

    The programs use up the arrays of the state, so what `read` and `whole` give is valid only until the next call.
    """

    _state: RunState
    steps = 0

    def __init__(self, collector: Collector, seed: int, total: int) -> None:
        self.collector, self._iteration = collector, collector.iteration
        self._root_key, self._total = derive_key(seed, "train"), np.float32(total)
        self._start, self._order = Program(collector.start), RolloutOrder()
        self._is_fused = isinstance(collector, JaxCollector)
        self._rollout_shapes: Rollout | None = None
        self.is_sound = True  # false after a failure that may have left the state unfit to be saved or trained

    @functools.cached_property
    def template(self) -> RunState:
        """The shapes of the state."""
        template: RunState = self._start.shapes(self._root_key, self.collector.reset_shapes())
        return template

    def compile(self) -> int:
        """Compile what `advance` needs, and give the bytes of working memory that it takes beyond the state."""
        state = self._sharding.template if self._sharding else self.template
        played = self.collector.played_shapes(self.template)
        with ThreadPoolExecutor(2) as background:
            self._advance.compile(background, state, self._total, *(limits(1, 1) if self._is_fused else [played]))
            self._start.compile(background, self._root_key, self.collector.reset_shapes())
            self.collector.compile(background, state)
        return self._advance.working_memory() + 2 * size_in_bytes(played)

    def first_state(self) -> RunState:
        """The state of a new run, with every environment reset."""
        with jax.disable_jit(False):  # the weights are then the same with jit off, and come much sooner
            state: RunState = self._start(self._root_key, self.collector.reset())
        if self._iteration.assignment.env.has_rules:
            jax.block_until_ready(state)
            raise_rule_failure()
        return state

    def load(self, state: RunState) -> None:
        """Go on from a whole state, which is on the default device."""
        self._state = self._sharding.place(state) if self._sharding else state
        self.steps = steps_taken(state.steps)

    def whole(self) -> RunState:
        """The state as `load` takes it."""
        return self._sharding.whole(self._state) if self._sharding else self._state

    def resumable(self) -> RunState:
        """The whole state, made fit to be followed by the environments' next rollout."""
        return self.whole() if self._order.is_level else with_replay_cut(self.whole())

    def read(self, reader: Callable[..., Any], *arguments: Any) -> Any:
        """`reader(learners, *arguments)`, on the default device. It is pure, and reads nothing of the environments."""
        if self._sharding:
            return own_copy(reader(self._sharding.learners(self._state), *arguments))
        return reader(self._state.learners, *arguments)

    def policies(self) -> Policies:
        progress: Any = np.float32(self.steps), self._total
        policies: Policies = self.read(self._iteration.assignment.policies, Progress(*progress))
        return policies

    def advance(self, steps: int, iterations: int, interrupted: Callable[[], bool]) -> Stats:
        """Run whole iterations until `steps` more are taken, but at most `iterations`."""
        if is_debugging() and not self._sharding:
            rollout, stats = self.collect(interrupted)
            self.is_sound = False  # until the caller is told of the rollout's steps
            return stats.with_update(self.update(rollout))
        if not self._order.is_level:
            self.load(self.resumable())
        self._order = RolloutOrder()
        if self._is_fused:
            return self._checked(filled_rows(self._run(self._advance, *limits(steps, iterations))))
        played = self.collector.play(self._state, self._total, interrupted)
        stats = self._run(self._advance, played)[0]  # JAX returns at once, and computes meanwhile
        self.collector.play_ahead(interrupted)
        return self._checked(stats)

    def collect(self, interrupted: Callable[[], bool]) -> tuple[Rollout, Stats]:
        counters, played = self._counters(), self.collector.play(self._state, self._total, interrupted)
        stats, rollout = self._run(self._collect, played)
        stats, rollout = self._checked(stats), own_copy(rollout) if self._sharding else rollout
        self._rollout_shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), rollout)
        self._order.add(rollout, None, counters)
        return rollout, stats

    def count(self, rollout: Rollout, source: str) -> Stats:
        """Count the steps of a rollout that comes from another source than the run's own, such as logs."""
        taken = (~np.asarray(rollout.steps.last[:-1])).sum(dtype=np.int32)
        self._order.add(rollout, source, self._counters())
        self._state = self._state.after(int(taken))
        numbers: Any = np.array([[taken], [0]])
        return self._checked(Stats(numbers[0], numbers[1], {}, {}, {}))

    def update(self, rollout: Rollout) -> Stats:
        """If it fails for a number that is not finite, the learners stay as they were, apart from replay."""
        self._state, rollout, origin = self._before_update(rollout)
        self._order.learn(rollout, origin)
        self._state, (stats,) = self._update(self._state, self._total, rollout, origin.counters)
        return self._checked(stats)

    def gradients(self, rollout: Rollout) -> ByTeam:
        state, rollout, origin = self._before_update(rollout)
        gradients: ByTeam = self._gradients(_with_counters(state, origin.counters), rollout, self._total)
        return gradients

    def close(self) -> None:
        self.collector.close()

    def discard(self) -> None:
        """Free the state at once. The programs refer to the runner, so it would otherwise wait for a collection."""
        vars(self).pop("_state", None)

    def _run(self, program: Program, *arguments: Any) -> Any:
        """Move the state on. The caller must pass the stats to `_checked`."""
        self.is_sound = False
        self._state, results = program(self._state, self._total, *arguments)
        return results

    def _checked(self, stats: Stats) -> Stats:
        stats = jax.device_get(stats)
        raise_rule_failure()
        self.steps += int(stats.steps.sum())
        check_stats(stats, self._iteration.assignment.env.agents, self.steps)
        self.is_sound = True
        return stats

    def _counters(self) -> tuple[Any, Any]:
        return np.array(self._state.iteration), np.array(self._state.steps)

    def _before_update(self, rollout: Rollout) -> tuple[RunState, Rollout, Origin]:
        if self._rollout_shapes is None:
            played = self.collector.played_shapes(self.template)
            self._rollout_shapes = self._collect.shapes(self.template, self._total, played)[1][1]
        rollout = checked_rollout(rollout, self._rollout_shapes)
        origin = self._order.origin(rollout) or Origin(None, self._counters())
        return self._state if self._order.is_next(origin) else with_replay_cut(self._state), rollout, origin

    # The programs. Each takes the state and the budget, and gives the new state and a tuple that starts with stats.

    def iterate(self, state: RunState, total: Array, played: Played | None = None) -> tuple[RunState, Stats]:
        state, rollout, shaping = self.collector.rollout(state, total, played)
        return self._iteration.learn(state, rollout, total, shaping)

    @functools.cached_property
    def _advance(self) -> Program:
        def iterate(state: RunState, total: Array, played: Played) -> tuple[RunState, tuple[Stats]]:
            state, stats = self.iterate(state, total, played)
            return state, (index(stats, None),)

        if self._is_fused:
            return self._program(fused_loop(self.iterate, self._iteration.devices), [COPIED, COPIED], [COPIED])
        return self._program(iterate, [_PLAYED])

    @functools.cached_property
    def _collect(self) -> Program:
        def collect(state: RunState, total: Array, played: Played | None) -> tuple[RunState, tuple[Stats, Rollout]]:
            state, rollout, shaping = self.collector.rollout(state, total, played)
            state, rollout, stats = self._iteration.record(state, rollout, total, shaping)
            return state, (index(stats, None), rollout)

        return self._program(collect, [None if self._is_fused else _PLAYED], [BY_STEP])

    @functools.cached_property
    def _update(self) -> Program:
        def update(state: RunState, total: Array, rollout: Rollout, counters: Any) -> tuple[RunState, tuple[Stats]]:
            learners, stats = self._iteration.update(_with_counters(state, counters), rollout, total)
            failed = jax.lax.pmax(stats.failed, DEVICE_AXIS) if self._iteration.devices > 1 else stats.failed
            learners = jax.tree.map(
                lambda new, old: new if isinstance(new, Replay) else select(failed, old, new),
                learners,
                state.learners,
                is_leaf=lambda node: isinstance(node, Replay),
            )
            iteration = jnp.maximum(state.iteration, counters[0] + 1)  # so that no key is used twice
            return state._replace(iteration=iteration, learners=learners), (index(stats, None),)

        return self._program(update, [BY_STEP, COPIED])

    @functools.cached_property
    def _gradients(self) -> Program:
        return Program(self._iteration.gradients)

    def _program(self, function: Callable[..., Any], takes: Sequence[Any], gives: Sequence[Any] = ()) -> Program:
        """`takes` and `gives` say how its further arguments and results are laid out over several devices."""
        if self._sharding:
            function = self._sharding.split(function, [COPIED, *takes], gives)
        return Program(function, donates=True, is_sharded=bool(self._sharding))

    @functools.cached_property
    def _sharding(self) -> Sharding | None:
        count, assignment = self._iteration.devices, self._iteration.assignment
        return Sharding(find_devices(count), assignment, self.template) if count > 1 else None


def _with_counters(state: RunState, counters: tuple[Any, Any]) -> RunState:
    return state._replace(iteration=counters[0], steps=counters[1])
