"""A JAX environment whose scenarios differ in options that it is built with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.core import Action, Env, TimeStep, select
from covey.envs.jax_env import JaxEnv, World
from covey.envs.padding import Padding


@dataclass(frozen=True, eq=False)
class Variant:
    """The environment with one choice of the options that decide its shapes or its branches."""

    played: JaxEnv
    build: Callable[[Mapping[str, Any]], Env]  # with these traced options too


@dataclass(frozen=True, eq=False)
class VariedJaxEnv(JaxEnv):
    """Options that are fractions are traced through its constructor, and cost nothing.

    For any others there is a variant for each value. Every variant is stepped in every environment, and the results of
    the episode's own are kept. The state is the scenario's number, and a `World` for each variant.
    """

    variants: tuple[Variant, ...] = ()
    variant_numbers: tuple[int, ...] = ()  # of each scenario
    traced: tuple[str, ...] = ()

    def start(
        self, key: PRNGKeyArray, number: Any, training: bool = False, with_teacher: Any = False, is_played: Any = True
    ) -> tuple[World, TimeStep]:
        results = []
        for i, variant in enumerate(self._built(number)):
            world, step = variant.start(key, number, training, with_teacher, is_played=self._variant(number) == i)
            results.append((world, self._padding(i).step(step) if self._is_padded else step))
        return self._joined(number, results)

    def step(self, world: World, before: TimeStep, actions: Action, key: PRNGKeyArray) -> tuple[World, TimeStep]:
        (number, worlds), results = world.state, []
        for i, variant in enumerate(self._built(number)):
            padding = self._padding(i)
            own_before = before._replace(alive=padding.own(before.alive), acting=padding.own(before.acting))
            later, step = variant.step(worlds[i], own_before, Action(*map(padding.own, actions)), key)
            results.append((later, padding.step(step) if self._is_padded else step))
        return self._joined(number, results)

    def shaping_rewards(self, world: World, step: TimeStep) -> Array | None:
        if not self.shaping:
            return None
        number, worlds = world.state
        by_variant = (variant.shaping_rewards(own, step) for variant, own in zip(self._plain, worlds, strict=True))
        return jnp.stack([self._padding(i).by_agent(own) for i, own in enumerate(by_variant)])[self._variant(number)]

    def render(self, world: World) -> Any:
        number, worlds = world.state
        i = self.variant_numbers[int(number)]
        return self._with_options(i, self.scenarios.options[int(number)]).render(worlds[i])

    @cached_property
    def _plain(self) -> list[JaxEnv]:
        """Each variant, played as this environment is."""
        names = ("roles", "sides") if self._is_padded else ()
        return [
            replace(
                each.played,
                spec=replace(self.spec, **{name: getattr(each.played.spec, name) for name in names}),
                keep_dead=self.keep_dead,
                scenarios=self.scenarios,
                reset_options=self.reset_options,
                rules=self.rules,
            )
            for each in self.variants
        ]

    @cached_property
    def _is_padded(self) -> bool:
        specs = [each.played.spec for each in self.variants]
        return any(
            (own.roles, own.state, own.links) != (self.spec.roles, specs[0].state, specs[0].links) for own in specs
        )

    def _built(self, number: Any) -> list[JaxEnv]:
        options = self.scenarios.arrays_at(number, self.traced)
        return [self._with_options(i, options) for i in range(len(self.variants))]

    def _with_options(self, i: int, options: Mapping[str, Any]) -> JaxEnv:
        if not self.traced:
            return self._plain[i]
        return self._plain[i].around(self.variants[i].build({name: options[name] for name in self.traced}))

    def _padding(self, i: int) -> Padding:
        return Padding(self._plain[i].spec, self.spec, jnp)

    def _variant(self, number: Any) -> Array:
        return jnp.asarray(self.variant_numbers)[number]

    def _joined(self, number: Any, results: list[tuple[World, TimeStep]]) -> tuple[World, TimeStep]:
        worlds, (step, *others) = zip(*results, strict=True)
        for i, other in enumerate(others, 1):
            step = select(self._variant(number) == i, other, step)
        return World((jnp.asarray(number, jnp.int32), worlds), worlds[0].time), step
