"""Collection from a JAX environment, which is a scan over the steps."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from covey.core import Action, Rollout, TimeStep, concatenate, index, select
from covey.core.scenarios import TEACHING_SHARE
from covey.envs.jax_env import JaxEnv, World
from covey.play.assignment import ByTeam
from covey.play.seeds import as_key
from covey.training.collectors.base import Collector
from covey.training.iteration import Iteration
from covey.training.state import ENVIRONMENT, RunState

_RESET_SHARE, _FEWEST_RESETS = 8, 8


class JaxCollector(Collector):
    def __init__(self, env: JaxEnv, iteration: Iteration) -> None:
        super().__init__(env.spec, iteration)
        self._env = env

    def reset(self) -> None:
        return None

    def play(self, state: RunState, total: Any, interrupted: Callable[[], bool]) -> None:
        return None

    def reset_shapes(self) -> None:
        return None

    def played_shapes(self, state: RunState) -> None:
        return None

    def start(self, root_key: Array, step: None) -> RunState:
        worlds, first = self._reset(
            jax.random.split(jax.random.fold_in(as_key(root_key), 1), self.shape.envs), jnp.zeros(())
        )
        return self.iteration.start(root_key, first, worlds)

    def rollout(self, state: RunState, total: Array, played: None) -> tuple[RunState, Rollout, Array | None]:
        policies, noises = self.iteration.prepare(state, total)
        shaping_of = jax.vmap(self._env.shaping_rewards)

        def play(carry: tuple[World, TimeStep, ByTeam], row: tuple[ByTeam, Array]) -> tuple[Any, Any]:
            (worlds, step, memories), (noise, keys) = carry, row
            memories, actions, extras = self.iteration.act(policies, memories, step, noise)
            worlds, step = self._step_or_reset(worlds, step, actions, keys, state.progress(total).fraction)
            return (worlds, step, memories), (step, actions, extras, shaping_of(worlds, step))

        keys = self.iteration.keys_by_step(state.key(ENVIRONMENT))
        carry = (state.worlds, state.step, state.memories)
        (worlds, _, memories), (steps, actions, extras, shaping) = jax.lax.scan(play, carry, (noises, keys))
        rollout = Rollout(concatenate([index(state.step, None), steps]), actions, extras)
        shaping = concatenate([index(shaping_of(state.worlds, state.step), None), shaping])
        return state._replace(worlds=worlds, memories=memories), rollout, shaping

    def _step_or_reset(
        self, worlds: World, step: TimeStep, actions: Action, keys: Array, fraction: Array
    ) -> tuple[World, TimeStep]:
        """Among many environments some episode ends on nearly every step, so they are reset a few at a time."""
        few = min(max(len(keys) // _RESET_SHARE, _FEWEST_RESETS), len(keys))

        def reset_few(carry: tuple[Any, Array]) -> tuple[Any, Array]:
            batch, ended = carry
            place = jnp.cumsum(ended) - 1  # among those that have ended
            chosen = jnp.searchsorted(place, jnp.arange(few), method="compare_all")
            fresh = self._reset(keys[jnp.minimum(chosen, len(keys) - 1)], fraction)
            return select(ended & (place < few), index(fresh, place.clip(0, few - 1)), batch), ended & (place >= few)

        stepped: tuple[World, TimeStep] = jax.vmap(self._env.step)(worlds, step, actions, keys)
        return jax.lax.while_loop(lambda carry: carry[1].any(), reset_few, (stepped, step.last))[0]

    def _reset(self, keys: Array, fraction: Array) -> tuple[World, TimeStep]:
        """At this share of the run."""
        env, with_teacher = self._env, (fraction < TEACHING_SHARE) & self.spec.has_teacher
        return jax.vmap(lambda key: env.start(key, env.scenarios.draw(key, fraction), True, with_teacher))(keys)
