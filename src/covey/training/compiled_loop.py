"""Collection and learning as one program, which comes back to Python every second or so."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from covey.core.arrays import concatenate, index, select
from covey.core.parallel import DEVICE_AXIS
from covey.core.steps import Action, Rollout, TimeStep
from covey.envs.jax_env import JaxEnv, World
from covey.play.assignment import ByTeam, as_key
from covey.training.iteration import ENVIRONMENT, Iteration, RunState, Stats

MOST_ITERATIONS = 512  # in one call, which keeps a row of stats for each
MOST_STEPS = 2**30
SEED_AXIS = "seed"


@dataclass(frozen=True)
class CompiledLoop:
    env: JaxEnv
    iteration: Iteration
    is_packed: bool = False  # `run` then takes several seeds' states, stacked, and a number of steps for each

    def first_state(self, root_key: Array) -> RunState:
        keys = jax.random.split(jax.random.fold_in(as_key(root_key), 1), self.iteration.assignment.shape.envs)
        worlds, step = self._reset(keys)
        return self.iteration.start(root_key, step, worlds)

    def run(
        self, state: RunState, total: Array, steps: Array, iterations: Array
    ) -> tuple[RunState, tuple[Stats, Array]]:
        """Gives the new state, a stack of stats, and the number of its rows that were filled.

        The limits are traced, and only decide where the same sequence of iterations is paused. A pack pauses as soon
        as one of its seeds has taken its `steps`. A seed that is given 0 has ended, and never causes a pause.
        """

        def one_iteration(state: RunState) -> tuple[RunState, Stats, Array]:
            state, stats = self.iterate(state, total)
            return state, stats, jax.lax.pmax(stats.failed, DEVICE_AXIS) if self.iteration.devices > 1 else stats.failed

        advance = jax.jit(
            jax.vmap(one_iteration, axis_name=SEED_AXIS) if self.is_packed else one_iteration, inline=True
        )

        def unfinished(carry: tuple[RunState, Stats, Array, Array]) -> Array:
            *_, done, remaining = carry
            return (done < iterations) & ((remaining > 0) | (steps == 0)).all()

        def body(carry: tuple[RunState, Stats, Array, Array]) -> tuple[RunState, Stats, Array, Array]:
            state, history, done, remaining = carry
            state, stats, failed = advance(state)
            history = jax.tree.map(lambda rows, row: rows.at[done].set(row), history, stats)
            return state, history, done + 1, jnp.where(failed, 0, remaining - stats.steps)

        history = jax.tree.map(lambda x: jnp.zeros((MOST_ITERATIONS, *x.shape), x.dtype), advance.eval_shape(state)[1])
        state, history, done, _ = jax.lax.while_loop(
            unfinished, body, (state, history, jnp.zeros((), jnp.int32), steps)
        )
        return state, (history, done)

    def iterate(self, state: RunState, total: Array) -> tuple[RunState, Stats]:
        policies, noises = self.iteration.prepare(state, total)
        shaping_of = jax.vmap(self.env.shaping_rewards)

        def play(carry: tuple[World, TimeStep, ByTeam], row: tuple[ByTeam, Array]) -> tuple[Any, Any]:
            (worlds, step, memories), (noise, keys) = carry, row
            memories, actions, extras = self.iteration.act(policies, memories, step, noise)
            worlds, step = self._step_or_reset(worlds, step, actions, keys)
            return (worlds, step, memories), (step, actions, extras, shaping_of(worlds, step))

        keys = self.iteration.keys_by_step(state.key(ENVIRONMENT))
        carry = (state.worlds, state.step, state.memories)
        (worlds, _, memories), (steps, actions, extras, shaping) = jax.lax.scan(play, carry, (noises, keys))
        rollout = Rollout(concatenate([index(state.step, None), steps]), actions, extras)
        shaping = concatenate([index(shaping_of(state.worlds, state.step), None), shaping])
        return self.iteration.learn(state._replace(worlds=worlds, memories=memories), rollout, total, shaping)

    def _step_or_reset(self, worlds: World, step: TimeStep, actions: Action, keys: Array) -> tuple[World, TimeStep]:
        stepped = jax.vmap(self.env.step)(worlds, step, actions, keys)
        # The condition is the same for all seeds of a pack, or `vmap` would work out a reset on every step.
        must_reset = jax.lax.pmax(step.last.any(), SEED_AXIS) if self.is_packed else step.last.any()
        result: tuple[World, TimeStep] = jax.lax.cond(
            must_reset, lambda: select(step.last, self._reset(keys), stepped), lambda: stepped
        )
        return result

    def _reset(self, keys: Array) -> tuple[World, TimeStep]:
        return jax.vmap(lambda key: self.env.reset(key, training=True, scenario=self.iteration.scenarios.draw(key)))(
            keys
        )
