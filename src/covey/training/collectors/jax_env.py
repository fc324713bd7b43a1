"""Collection from a JAX environment, which is a scan over the steps."""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array

from covey.core import Action, Rollout, TimeStep, concatenate, index, select
from covey.envs.jax_env import JaxEnv, World
from covey.play.assignment import ByTeam
from covey.play.seeds import as_key
from covey.training.collectors.base import Collector
from covey.training.iteration import Iteration
from covey.training.state import ENVIRONMENT, RunState


class JaxCollector(Collector):
    def __init__(self, env: JaxEnv, iteration: Iteration, seed_axis: str | None = None) -> None:
        """`seed_axis` names the axis of a `vmap` over several seeds, if it runs in one."""
        super().__init__(env.spec, iteration)
        self._env, self._seed_axis = env, seed_axis

    def reset(self) -> None:
        return None

    def play(self, state: RunState, total: Any, interrupted: Callable[[], bool]) -> None:
        return None

    def reset_shapes(self) -> None:
        return None

    def played_shapes(self, state: RunState) -> None:
        return None

    def start(self, root_key: Array, step: None) -> RunState:
        worlds, first = self._reset(jax.random.split(jax.random.fold_in(as_key(root_key), 1), self.shape.envs))
        return self.iteration.start(root_key, first, worlds)

    def rollout(self, state: RunState, total: Array, played: None) -> tuple[RunState, Rollout, Array | None]:
        policies, noises = self.iteration.prepare(state, total)
        shaping_of = jax.vmap(self._env.shaping_rewards)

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
        return state._replace(worlds=worlds, memories=memories), rollout, shaping

    def _step_or_reset(self, worlds: World, step: TimeStep, actions: Action, keys: Array) -> tuple[World, TimeStep]:
        stepped = jax.vmap(self._env.step)(worlds, step, actions, keys)
        # The condition is the same for all seeds of a pack, or `vmap` would work out a reset on every step.
        must_reset = jax.lax.pmax(step.last.any(), self._seed_axis) if self._seed_axis else step.last.any()
        result: tuple[World, TimeStep] = jax.lax.cond(
            must_reset, lambda: select(step.last, self._reset(keys), stepped), lambda: stepped
        )
        return result

    def _reset(self, keys: Array) -> tuple[World, TimeStep]:
        scenarios = self.iteration.scenarios
        return jax.vmap(lambda key: self._env.reset(key, training=True, scenario=scenarios.draw(key)))(keys)
