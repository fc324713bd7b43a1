"""The collector of one run on a compiled environment."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from covey.core.arrays import index
from covey.envs.jax_env import JaxEnv
from covey.play.compiling import jit
from covey.play.seeds import derive_key
from covey.training.collectors.base import RunCollector
from covey.training.compiled_loop import MOST_ITERATIONS, MOST_STEPS, CompiledLoop
from covey.training.iteration import Iteration, RunState, Stats
from covey.training.sharding import COPIED


class CompiledCollector(RunCollector):
    def __init__(self, env: JaxEnv, iteration: Iteration, seed: int) -> None:
        self._iteration, self._root_key = iteration, derive_key(seed, "train")
        self._loop = CompiledLoop(env, iteration)
        self._traced_start = jit(self._loop.first_state).trace(self._root_key)

    def compile(self) -> int:
        run: Callable[..., Any] = self._loop.run
        state, limits = self.template(), (np.float32(1), np.int32(1), np.int32(1))
        if self._sharding:
            run, state = self._sharding.split(run, COPIED, COPIED, COPIED), self._sharding.template
        lowered = jit(run, donate_argnums=0).lower(state, *limits)
        # XLA compiles without the interpreter's lock, so the start is made ready meanwhile.
        with ThreadPoolExecutor(1) as background:
            advance = background.submit(lowered.compile)
            self._start = self._traced_start.lower().compile()
            self._advance = advance.result()
        analysis: Any = self._advance.memory_analysis()
        return int(analysis.temp_size_in_bytes)

    def start(self) -> RunState:
        state: RunState = self._start(self._root_key)
        return state

    def advance(
        self, state: RunState, total: int, steps: int, iterations: int, interrupted: Callable[[], bool]
    ) -> tuple[RunState, Stats]:
        limits = np.int32(min(steps, MOST_STEPS)), np.int32(min(iterations, MOST_ITERATIONS))
        state, results = self._advance(state, np.float32(total), *limits)
        stats, done = jax.device_get(results)
        return state, index(stats, slice(int(done)))
