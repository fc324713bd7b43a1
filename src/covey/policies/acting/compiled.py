"""A saved policy, compiled for one set of agents and spaces."""

import dataclasses
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import jax

from covey.core.specs import Roster
from covey.core.team import Team
from covey.envs.spaces.mapping import Adapter
from covey.envs.spaces.naming import sides_like
from covey.play.seeds import as_key, policy_key
from covey.policies.acting.step_writer import StepWriter
from covey.policies.file import PolicyFile
from covey.policies.frozen import Frozen
from covey.policies.pure import PureMemory, PurePolicy
from covey.runtime.compiling import jit


class CompiledPolicy:
    """The roles and the spaces of `adapter` may be larger than the trained ones. It compiles on first use."""

    def __init__(
        self, file: PolicyFile, adapter: Adapter, playing: Callable[[Team], Frozen], anonymous: dict[Hashable, str]
    ) -> None:
        trained, wanted = file.adapter.spec, [name for _, frozen in file.members for name in frozen.reads_links()]
        links = dataclasses.replace(trained.links.only(wanted), grid=0)
        if links.neighbours and not file.has_fixed_neighbours:  # room for every agent
            links = dataclasses.replace(links, neighbours=max(adapter.spec.size, links.neighbours))
        sides = sides_like(trained, Roster(adapter.spec.roles))
        self.adapter = adapter.with_spec(sides=sides, masked=trained.heads > 0, state=None, links=links)
        self.members = tuple((team, playing(team)) for team in file.teams_in(self.adapter.spec))
        self.writer = StepWriter(self.adapter, anonymous)

    def call(self, method: Callable[..., Any], memory: PureMemory, key: Any, time: Any) -> Any:
        """Call a method of `PurePolicy` on the step that `writer` holds. `key` is the episode's."""
        return self._jitted(method, self.weights, memory, self.writer.row, key, time)

    @cached_property
    def pure(self) -> PurePolicy:
        """It raises `InputError` if the weights do not fit."""
        return PurePolicy.of(self.members)

    @cached_property
    def weights(self) -> list[Any]:
        """A list of arrays is much quicker to pass on every step than a tree of modules."""
        return jax.tree.leaves(self.pure)

    @cached_property
    def first_memory(self) -> PureMemory:
        memory: PureMemory = jit(PurePolicy.initial_memory)(self.pure)
        return memory

    @cached_property
    def _jitted(self) -> Any:
        structure = jax.tree.structure(self.pure)

        def call(method: Callable[..., Any], weights: list[Any], memory: Any, step: Any, key: Any, time: Any) -> Any:
            return method(jax.tree.unflatten(structure, weights), memory, step, policy_key(as_key(key), time))

        return jit(call, static_argnums=0)
