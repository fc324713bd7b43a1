"""A JAX environment as the trainer plays it: with a time limit, and with nothing stray in its steps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.core import MOST_COUNTED, Action, Env, EnvSpec, TimeStep, blank_action
from covey.core.arrays import is_key, zero_unless
from covey.core.scenarios import NO_OPTIONS, Scenario, require_options
from covey.envs.suites.base import SuiteEnv


class World(NamedTuple):
    state: Any
    time: Array
    present: Array | None = None  # with `keep_dead`, those who are alive as the environment sees it


@dataclass(frozen=True, eq=False)
class JaxEnv:
    env: Env
    spec: EnvSpec  # the environment's own, but for the sides
    time_limit: int = 0
    shaping: str = ""  # the info entry, or the metric, that is added to training rewards
    keep_dead: bool = False  # an agent that has left waits, unobserved, until the episode ends

    def reset(
        self, key: PRNGKeyArray, training: bool = False, scenario: Scenario = NO_OPTIONS
    ) -> tuple[World, TimeStep]:
        has_own_starts = training and type(self.env).reset_for_training is not Env.reset_for_training
        reset = self.env.reset_for_training if has_own_starts else self.env.reset
        require_options(reset, scenario)
        state, step = reset(key, **scenario)
        # A reset often holds plain 0s where steps hold floats, and a loop's carry must keep its types.
        state = jax.tree.map(_cast, state, self._stepped_state)
        reward, costs = jax.tree.map(jnp.zeros_like, (step.reward, step.costs))
        step = step._replace(first=jnp.asarray(True), reward=reward, costs=costs)
        return World(state, jnp.zeros((), jnp.int32), step.alive if self.keep_dead else None), self._cleaned(step)

    def step(self, world: World, before: TimeStep, actions: Action, key: PRNGKeyArray) -> tuple[World, TimeStep]:
        """`actions` are as policies write them."""
        state, step = self._step(world.state, actions._replace(continuous=self.spec.to_bounds(actions.continuous)), key)
        time = world.time + 1
        cut = time >= min(self.time_limit or MOST_COUNTED, MOST_COUNTED)
        if isinstance(self.env, SuiteEnv):
            cut |= step.terminal & self.env.is_time_limit(state, time)
        were_alive = before.alive if world.present is None else world.present
        alive = jnp.where(cut & step.terminal, were_alive, step.alive)
        step = step._replace(
            alive=alive,
            acting=jnp.where(cut & step.terminal, before.acting, step.acting),
            terminated=were_alive & ~alive,
            last=step.last | cut,
            terminal=step.terminal & ~cut,
        )
        step = self._cleaned(step)
        if self.keep_dead:
            kept = alive | (before.alive & ~step.last)
            step = step._replace(alive=kept, terminated=before.alive & ~kept)
        return World(jax.tree.map(_cast, state, self._stepped_state), time, alive if self.keep_dead else None), step

    def shaping_rewards(self, world: World, step: TimeStep) -> Array | None:
        """Each agent's, for arriving at this step."""
        if not self.shaping:
            return None
        if isinstance(self.env, SuiteEnv):
            return self.env.shaping_rewards(world.state)
        return jnp.full(self.spec.size, step.metrics[self.shaping])

    def _cleaned(self, step: TimeStep) -> TimeStep:
        spec, mask = self.spec, step.mask
        if mask is not None:
            mask &= spec.real_choices
            mask = jnp.where(step.alive[:, None, None] & mask.any(-1, keepdims=True), mask, spec.real_choices)
        reward, costs = zero_unless(step.alive | step.terminated, (step.reward, step.costs))
        pairs = zip(step.observations, spec.slices, strict=True)
        return step._replace(
            observations=tuple(zero_unless(step.alive[place], observation) for observation, place in pairs),
            mask=mask,
            reward=reward,
            costs=costs,
            state=zero_unless(~step.terminal, step.state),
        )

    @cached_property
    def _step(self) -> Any:
        return jax.jit(self.env.step, inline=True)  # so that it is traced once

    @cached_property
    def _stepped_state(self) -> Any:
        def one_step() -> Any:
            key = jax.random.key(0)
            return self._step(self.env.reset(key)[0], blank_action(self.spec), key)[0]

        return jax.eval_shape(one_step)


def _cast(value: Any, like: Any) -> Any:
    return value if is_key(like) else jnp.asarray(value).astype(like.dtype)
