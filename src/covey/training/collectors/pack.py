"""Several seeds of one run in one program, by `vmap`. Each has a collector that shows it as a run of its own."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.arrays import index
from covey.envs.jax_env import JaxEnv
from covey.play.compiling import jit
from covey.play.seeds import derive_key
from covey.training.collectors.base import Collector
from covey.training.compiled_loop import MOST_ITERATIONS, MOST_STEPS, CompiledLoop
from covey.training.iteration import Iteration, RunState, Stats


class Pack:
    """It holds the seeds' states, stacked. Their loops take turns, and the first in each round advances them all."""

    def __init__(
        self,
        env: JaxEnv,
        iteration: Iteration,
        seeds: Sequence[int],
        steps_to_pause: Callable[[], Mapping[int, int]],
    ) -> None:
        """`steps_to_pause` gives, for each seed that is still training, how far it may go before its loop has work."""
        self.seeds, self._steps_to_pause = list(seeds), steps_to_pause
        self._loop = CompiledLoop(env, iteration, is_packed=True)
        self.first_state = jit(self._loop.first_state)
        self.template: RunState = self.first_state.eval_shape(derive_key(0))
        self._unread: dict[int, Stats] = {}
        self._put = jit(lambda all, one, i: jax.tree.map(lambda x, y: x.at[i].set(y), all, one), donate_argnums=0)
        self._take = jit(index)
        self._read = jit(lambda reader, all, i, *rest: reader(index(all, i), *rest), static_argnums=0)

    def compile(self) -> int:
        limits = np.float32(1), np.ones(len(self.seeds), np.int32), np.int32(1)
        self._advance = jit(self._loop.run, donate_argnums=0).lower(jax.eval_shape(self._blank), *limits).compile()
        analysis: Any = self._advance.memory_analysis()
        return int(analysis.temp_size_in_bytes)

    def put(self, seed: int, state: RunState) -> None:
        self._states = self._put(self._states, state, self.seeds.index(seed))

    def take(self, seed: int) -> RunState:
        state: RunState = self._take(self._states, self.seeds.index(seed))
        return state

    def read(self, seed: int, reader: Callable[..., Any], *arguments: Any) -> Any:
        return self._read(reader, self._states.learners, self.seeds.index(seed), *arguments)

    def next_stats(self, seed: int, total: int, iterations: int) -> Stats:
        if seed not in self._unread:
            wanted = self._steps_to_pause()
            steps = np.array([min(wanted.get(each, 0), MOST_STEPS) for each in self.seeds], np.int32)
            limit = np.int32(min(iterations, MOST_ITERATIONS))
            self._states, results = self._advance(self._states, np.float32(total), steps, limit)
            stats, done = jax.device_get(results)
            self._unread = {each: index(stats, (slice(int(done)), self.seeds.index(each))) for each in wanted}
        return self._unread.pop(seed)

    @functools.cached_property
    def _states(self) -> RunState:
        states: RunState = jit(self._blank)()
        return states

    def _blank(self) -> RunState:
        blank: RunState = jax.tree.map(lambda x: jnp.zeros((len(self.seeds), *x.shape), x.dtype), self.template)
        return blank


class PackedCollector(Collector):
    """One seed of a pack. The pack holds its state, so the loop is given only the shapes to hand back."""

    def __init__(self, pack: Pack, seed: int) -> None:
        self._pack, self._seed = pack, seed

    def template(self) -> RunState:
        return self._pack.template

    def compile(self) -> int:
        return self._pack.compile()

    def start(self) -> RunState:
        state: RunState = self._pack.first_state(derive_key(self._seed, "train"))
        return state

    def place(self, state: RunState) -> RunState:
        self._pack.put(self._seed, state)
        return self.template()

    def whole(self, state: RunState) -> RunState:
        return self._pack.take(self._seed)

    def read(self, state: RunState, reader: Callable[..., Any], *arguments: Any) -> Any:
        return self._pack.read(self._seed, reader, *arguments)

    def advance(
        self, state: RunState, total: int, steps: int, iterations: int, interrupted: Callable[[], bool]
    ) -> tuple[RunState, Stats]:
        return state, self._pack.next_stats(self._seed, total, iterations)
