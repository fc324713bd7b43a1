"""Collection and learning in one compiled loop, which comes back to Python every second or so."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from covey.core.arrays import concatenate, index, select
from covey.core.steps import Action, Rollout, TimeStep
from covey.envs.compiled import CompiledEnv, World
from covey.training.assignment import ByTeam, as_key
from covey.training.collectors.base import Collector
from covey.training.devices import jit
from covey.training.iteration import ENVIRONMENT, Iteration, RunState, Stats
from covey.training.seeds import derive_key

_MOST_ITERATIONS = 512  # in one call, which keeps a row of stats for each


class CompiledCollector(Collector):
    def __init__(self, env: CompiledEnv, iteration: Iteration, seed: int) -> None:
        self._env, self._iteration, self._root_key = env, iteration, derive_key(seed, "train")
        self._iterate = jax.jit(self._one_iteration, inline=True)
        self._traced_start = jit(self._first_state).trace(self._root_key)

    def template(self) -> RunState:
        template: RunState = self._traced_start.out_info
        return template

    def compile(self) -> int:
        loop = jit(self._loop, donate_argnums=0).lower(self.template(), np.float32(1), np.int32(1), np.int32(1))
        # XLA compiles without the interpreter's lock, so the start is made ready meanwhile.
        with ThreadPoolExecutor(1) as background:
            advance = background.submit(loop.compile)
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
        limits = np.int32(min(steps, 2**30)), np.int32(min(iterations, _MOST_ITERATIONS))
        state, done, stats = self._advance(state, np.float32(total), *limits)
        return state, index(jax.device_get(stats), slice(int(done)))

    def _first_state(self, root_key: Array) -> RunState:
        keys = jax.random.split(jax.random.fold_in(as_key(root_key), 1), self._iteration.assignment.shape.envs)
        worlds, step = self._reset(keys)
        return self._iteration.start(root_key, step, worlds)

    def _reset(self, keys: Array) -> tuple[World, TimeStep]:
        return jax.vmap(lambda key: self._env.reset(key, training=True))(keys)

    def _loop(self, state: RunState, total: Array, steps: Array, iterations: Array) -> tuple[RunState, Array, Stats]:
        """The limits are traced, and only decide where the same sequence of iterations is paused."""

        def unfinished(carry: tuple[RunState, Array, Stats, Array]) -> Array:
            _, done, _, remaining = carry
            return (done < iterations) & (remaining > 0)

        def iterate(carry: tuple[RunState, Array, Stats, Array]) -> tuple[RunState, Array, Stats, Array]:
            state, done, history, remaining = carry
            state, stats = self._iterate(state, total)
            history = jax.tree.map(lambda rows, row: rows.at[done].set(row), history, stats)
            return state, done + 1, history, jnp.where(stats.failed, 0, remaining - stats.steps)

        shapes = self._iterate.eval_shape(state, total)[1]
        history = jax.tree.map(lambda x: jnp.zeros((_MOST_ITERATIONS, *x.shape), x.dtype), shapes)
        return jax.lax.while_loop(unfinished, iterate, (state, jnp.zeros((), jnp.int32), history, steps))[:3]

    def _one_iteration(self, state: RunState, total: Array) -> tuple[RunState, Stats]:
        policies, noises = self._iteration.prepare(state, total)
        shape, shaping_of = self._iteration.assignment.shape, jax.vmap(self._env.shaping_rewards)

        def play(carry: tuple[World, TimeStep, ByTeam], row: tuple[ByTeam, Array]) -> tuple[Any, Any]:
            (worlds, step, memories), (noise, keys) = carry, row
            memories, actions, extras = self._iteration.act(policies, memories, step, noise)
            worlds, step = self._step_or_reset(worlds, step, actions, keys)
            return (worlds, step, memories), (step, actions, extras, shaping_of(worlds, step))

        keys = jax.random.split(state.key(ENVIRONMENT), shape)
        carry = (state.worlds, state.step, state.memories)
        (worlds, _, memories), (steps, actions, extras, shaping) = jax.lax.scan(play, carry, (noises, keys))
        rollout = Rollout(concatenate([index(state.step, None), steps]), actions, extras)
        shaping = concatenate([index(shaping_of(state.worlds, state.step), None), shaping])
        return self._iteration.learn(state._replace(worlds=worlds, memories=memories), rollout, total, shaping)

    def _step_or_reset(self, worlds: World, step: TimeStep, actions: Action, keys: Array) -> tuple[World, TimeStep]:
        stepped = jax.vmap(self._env.step)(worlds, step, actions, keys)
        result: tuple[World, TimeStep] = jax.lax.cond(
            step.last.any(), lambda: select(step.last, self._reset(keys), stepped), lambda: stepped
        )
        return result
