"""What the JAX environments of other packages have in common."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from covey.core.env import Env
from covey.core.specs import EnvSpec
from covey.core.steps import Action, Observation
from covey.envs.spaces.arrays import decode_arrays, encode_arrays
from covey.envs.spaces.descriptions import Space, describe_value
from covey.envs.spaces.entities import NO_ENTITIES, EntityRequest
from covey.envs.spaces.mapping import Adapter
from covey.envs.spaces.naming import agent_names
from covey.errors import InputError, unknown

_SHAPING = "shaping by agent"  # its key among the totals


@dataclass(frozen=True)
class SuiteRequest:
    """How the user wants the environment played."""

    info: tuple[str, ...] = ()
    entities: EntityRequest = NO_ENTITIES
    shaping: str = "none"
    observe_waiting: bool = False


class SuiteEnv(Env):
    """Its state is the package's own, and the totals of the info entries that are reported."""

    kind: str
    adapter: Adapter

    def __init__(self, spaces: Mapping[Hashable, tuple[Space, Space]], request: SuiteRequest) -> None:
        self.adapter = Adapter.for_spaces(spaces, entities=request.entities)
        self._declared, names = list(spaces), agent_names(spaces)
        self._ids = [next(agent for agent in spaces if names[agent] == name) for name in self.spec.agents]  # by slot
        self._is_summed = {entry.removesuffix(":sum"): entry.endswith(":sum") for entry in request.info}
        self.shaping = "" if request.shaping in ("auto", "none") else request.shaping
        self.adapter = self.adapter.with_spec(metrics=tuple(self._is_summed))

    @property
    def spec(self) -> EnvSpec:
        return self.adapter.spec

    def is_time_limit(self, state: Any, time: Array) -> Bool[Array, ""] | bool:
        """Whether an ending on this step is a time limit, though the package reports it as a termination."""
        return False

    def shaping_rewards(self, state: Any) -> Float[Array, " agent"]:
        """Those of the step that led to this state."""
        rewards: Array = state[1][_SHAPING]
        return rewards

    def _report(self, names: Collection[str]) -> None:
        """Report these info entries unasked."""
        self.adapter = self.adapter.with_spec(metrics=tuple(dict.fromkeys([*self.spec.metrics, *names])))

    def _first_totals(self) -> dict[str, Array]:
        totals = dict.fromkeys(self.spec.metrics, jnp.zeros(()))
        return totals | ({_SHAPING: jnp.zeros(self.spec.size)} if self.shaping else {})

    def _next_totals(self, before: Mapping[str, Array], info: Mapping[str, Any]) -> dict[str, Array]:
        totals = {}
        for name in self.spec.metrics:
            if name not in info:
                raise unknown("--info entry", name, info)
            value = jnp.stack(jax.tree.leaves(info[name])).astype(jnp.float32).mean()
            totals[name] = value + before[name] if self._is_summed.get(name) else value
        return totals | ({_SHAPING: self._read_shaping(info)} if self.shaping else {})

    def _read_shaping(self, info: Mapping[str, Any]) -> Array:
        if self.shaping not in info:
            raise unknown("--shaping entry", self.shaping, info)
        value = info[self.shaping]
        if not isinstance(value, Mapping) and jnp.size(value) not in (1, self.spec.size):
            raise InputError(f"The info's {self.shaping!r} must be one number, or one for each agent, for --shaping.")
        return self._by_slot(value).astype(jnp.float32)

    def _metrics(self, totals: Mapping[str, Array]) -> dict[str, Array]:
        return {name: totals[name] for name in self.spec.metrics}

    def _by_slot(self, values: Any) -> Array:
        """A number for each agent, from a dict by agent, an array in the package's order, or one for all."""
        if isinstance(values, Mapping):
            return jnp.stack([jnp.reshape(values[agent], ()) for agent in self._ids])
        order = np.array([self._declared.index(agent) for agent in self._ids])
        return jnp.broadcast_to(jnp.ravel(values), (self.spec.size,))[order]

    def _encoded(self, observations: Mapping[Any, Any]) -> list[Observation]:
        """One a role."""
        by_role = []
        for space, place in zip(self.adapter.observation_spaces, self.spec.slices, strict=True):
            members = [encode_arrays(space, observations[agent], (), jnp) for agent in self._ids[place]]
            by_role.append(jax.tree.map(lambda *arrays: jnp.stack(arrays), *members))
        return by_role

    def _decoded(self, actions: Action) -> dict[Hashable, Any]:
        return {
            self._ids[slot]: decode_arrays(space, actions.discrete[slot], actions.continuous[slot])
            for space, place in zip(self.adapter.action_spaces, self.spec.slices, strict=True)
            for slot in range(place.start, place.stop)
        }


def describe_shapes(shapes: Any) -> Space:
    """The space of a value of which `jax.eval_shape` has given the shapes."""
    return describe_value(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))
