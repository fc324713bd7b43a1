"""A JAX environment as the trainer plays it: with a time limit, and with nothing stray in its steps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.core import MOST_COUNTED, Action, Env, EnvSpec, TimeStep, blank_action
from covey.core.arrays import is_key, zero_unless
from covey.core.measures import Measure
from covey.core.scenarios import DEFAULT_SCENARIO, NO_OPTIONS, Scenario, Scenarios, require_options
from covey.envs.jax_rules import RuleCallback
from covey.envs.python_env import RuleFor
from covey.envs.spaces.mapping import Adapter
from covey.envs.suites.base import SuiteEnv, next_totals, start_totals


class World(NamedTuple):
    state: Any
    time: Array
    present: Array | None = None  # with `keep_dead`, those who are alive as the environment sees it
    totals: Any = None  # of the measures
    episode: Array | None = None  # what tells the rules which episode a step is of


@dataclass(frozen=True, eq=False)
class JaxEnv:
    env: Env
    spec: EnvSpec  # the environment's own, but for the sides
    time_limit: int = 0
    shaping: str = ""  # the info entry, or the metric, that is added to training rewards
    keep_dead: bool = False  # an agent that has left waits, unobserved, until the episode ends
    measures: tuple[Measure, ...] = ()  # of its own metrics and costs. A suite's adapter takes those of its infos
    rules: tuple[RuleFor, ...] = ()
    scenarios: Scenarios = DEFAULT_SCENARIO
    reset_options: tuple[str, ...] = ()  # those of a scenario that `reset` takes

    def start(
        self, key: PRNGKeyArray, number: Any, training: bool = False, with_teacher: Any = False, is_played: Any = True
    ) -> tuple[World, TimeStep]:
        """Reset it to the scenario of this number, and ask the rules, unless the episode is not to be played."""
        world, step = self.reset(key, training, self.scenarios.arrays_at(number, self.reset_options))
        if self.rules:
            kind = jnp.where(with_teacher, 2, any(not rule.is_teacher for rule in self.rules)) * is_played
            world = world._replace(episode=jnp.append(jax.random.key_data(key), kind.astype(jnp.uint32)))
        return world, self._with_rule_actions(world, step)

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
        totals = start_totals(self.measures) if self.measures else None
        world = World(state, jnp.zeros((), jnp.int32), step.alive if self.keep_dead else None, totals)
        return world, self._with_measures(self._cleaned(step), totals)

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
        totals = world.totals and next_totals(self.measures, world.totals, (step.costs | step.metrics).__getitem__)
        episode = world.episode if world.episode is None else world.episode * ~before.last
        state = jax.tree.map(_cast, state, self._stepped_state)
        world = World(state, time, alive if self.keep_dead else None, totals, episode)
        return world, self._with_rule_actions(world, self._with_measures(step, totals))

    def render(self, world: World) -> Any:
        return self.env.render(world.state)

    def around(self, env: Env) -> "JaxEnv":
        """Another instance of the same environment, played in the same way and by the same rules."""
        other = replace(self, env=env)
        vars(other).update(_rules=self._rules if self.rules else None)
        return other

    def shaping_rewards(self, world: World, step: TimeStep) -> Array | None:
        """Each agent's, for arriving at this step."""
        if not self.shaping:
            return None
        if isinstance(self.env, SuiteEnv):
            return self.env.shaping_rewards(world.state)
        return jnp.full(self.spec.size, step.metrics[self.shaping])

    def _with_measures(self, step: TimeStep, totals: Any) -> TimeStep:
        return step._replace(metrics=step.metrics | {each.name: totals[each.name] for each in self.measures})

    def _with_rule_actions(self, world: World, step: TimeStep) -> TimeStep:
        if world.episode is None:
            return step
        return step._replace(rule_actions=self._rules(step, world.episode, world.time))

    @cached_property
    def _rules(self) -> RuleCallback:
        adapter = self.env.adapter if isinstance(self.env, SuiteEnv) else Adapter.for_spec(self.spec)
        return RuleCallback(self.rules, adapter, self.spec)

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
