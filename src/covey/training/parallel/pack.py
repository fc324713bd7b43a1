"""Several seeds of one run in one program, by `vmap`. Each has a runner that shows it as a run of its own."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.core import index
from covey.envs.jax_env import JaxEnv
from covey.runtime.compiling import jit
from covey.training.collectors.jax_env import JaxCollector
from covey.training.fused import filled_rows, fused_loop, limits
from covey.training.iteration import Iteration
from covey.training.runner import Runner
from covey.training.state import RunState, steps_taken
from covey.training.statistics import Stats


class Pack:
    """It holds the seeds' states, stacked. Their runners take turns, and the first in each round advances them all."""

    def __init__(
        self,
        env: JaxEnv,
        iteration: Iteration,
        seeds: Sequence[int],
        total: int,
        steps_to_pause: Callable[[], Mapping[int, int]],
    ) -> None:
        """`steps_to_pause` gives, for each seed that is still training, how far it may go before it has work due."""
        self.seeds, self.total, self._steps_to_pause = list(seeds), total, steps_to_pause
        self.single = Runner(JaxCollector(env, iteration), 0, total)  # whose programs serve every seed
        self._unread: dict[int, Stats] = {}
        self.put = jit(lambda all, one, i: jax.tree.map(lambda x, y: x.at[i].set(y), all, one), donate_argnums=0)
        self.take = jit(index)
        self.read = jit(lambda reader, all, i, *rest: reader(index(all, i), *rest), static_argnums=0)

    def compile(self) -> int:
        """Gives the bytes of working memory."""
        loop = jit(fused_loop(self.single.iterate, is_packed=True), donate_argnums=0)
        arguments = jax.eval_shape(self._blank), np.float32(self.total), *limits([1] * len(self.seeds), 1)
        self._advance = loop.lower(*arguments).compile()
        return int(self._advance.memory_analysis().temp_size_in_bytes)

    def next_stats(self, seed: int, iterations: int) -> Stats:
        if seed not in self._unread:
            wanted = self._steps_to_pause()
            ahead = limits([wanted.get(each, 0) for each in self.seeds], iterations)
            self.states, results = self._advance(self.states, np.float32(self.total), *ahead)
            stats = filled_rows(results)
            self._unread = {each: index(stats, (slice(None), self.seeds.index(each))) for each in wanted}
        return self._unread.pop(seed)

    @functools.cached_property
    def states(self) -> RunState:
        states: RunState = jit(self._blank)()
        return states

    def _blank(self) -> RunState:
        blank: RunState = jax.tree.map(lambda x: jnp.zeros((len(self.seeds), *x.shape), x.dtype), self.single.template)
        return blank


class PackedRunner(Runner):
    """One seed of a pack, which holds its state."""

    def __init__(self, pack: Pack, seed: int) -> None:
        super().__init__(pack.single.collector, seed, pack.total)
        self._pack, self._seed, self._place, self._start = pack, seed, pack.seeds.index(seed), pack.single._start

    def load(self, state: RunState) -> None:
        self._pack.states = self._pack.put(self._pack.states, state, self._place)
        self.steps = steps_taken(state.steps)

    def whole(self) -> RunState:
        return RunState(*self._pack.take(self._pack.states, self._place))

    def read(self, reader: Callable[..., Any], *arguments: Any) -> Any:
        return self._pack.read(reader, self._pack.states.learners, self._place, *arguments)

    def advance(self, steps: int, iterations: int, interrupted: Callable[[], bool]) -> Stats:
        self.is_sound = False
        return self._checked(self._pack.next_stats(self._seed, iterations))
