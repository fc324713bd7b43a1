"""What the JAX environments of other packages have in common.

Each is stepped by all of its own code, apart from the reset at the end of an episode. Covey resets environments itself,
because it needs the last observation to bootstrap at a time limit.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from covey.core import Env, EnvSpec, TimeStep
from covey.core.measures import Measure, cost_keys, read_measures
from covey.envs.spaces.descriptions import Space, describe_value
from covey.envs.spaces.entities import NO_ENTITIES, EntityRequest
from covey.envs.spaces.mapping import Adapter
from covey.envs.spaces.naming import agent_names
from covey.errors import InputError, unknown

_SHAPING, _COST, _STEPS = "shaping by agent", "cost by agent of ", "steps so far"  # keys among the totals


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

    def __init__(self, spaces: Mapping[Any, tuple[Space, Space]], request: SuiteRequest) -> None:
        self.adapter = Adapter.for_spaces(spaces, entities=request.entities)
        self._declared, names = list(spaces), agent_names(spaces)
        self._ids = [next(agent for agent in spaces if names[agent] == name) for name in self.spec.agents]  # by slot
        self._measures, costs = list(read_measures(request.info)), cost_keys(request.info)
        self.shaping = "" if request.shaping in ("auto", "none") else request.shaping
        self.adapter = self.adapter.with_spec(metrics=tuple(each.name for each in self._measures), costs=costs)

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
        self._measures += [Measure(name, name, "") for name in names if name not in self.spec.metrics]
        self.adapter = self.adapter.with_spec(metrics=tuple(dict.fromkeys([*self.spec.metrics, *names])))

    def _result(self, inner: Any, totals: Any, observations: Mapping[Any, Any], **signals: Any) -> tuple[Any, TimeStep]:
        """What `reset` and `step` return. `inner` is the package's state, and `totals` is None after a reset."""
        if totals is None:
            totals = start_totals(self._measures)
            totals |= {_COST + name: jnp.zeros(self.spec.size) for name in self.spec.costs}
            totals |= {_SHAPING: jnp.zeros(self.spec.size)} if self.shaping else {}
        by_role = []
        for (codec, _), place in zip(self.adapter.codecs, self.spec.slices, strict=True):
            members = [codec.encode_batch(observations[agent], (), jnp) for agent in self._ids[place]]
            by_role.append(jax.tree.map(lambda *arrays: jnp.stack(arrays), *members))
        metrics = {name: totals[name] for name in self.spec.metrics}
        costs = {name: totals[_COST + name] for name in self.spec.costs}
        return (inner, totals), self.timestep(by_role, metrics=metrics, costs=costs, **signals)

    def _next_totals(self, before: Mapping[str, Array], info: Mapping[str, Any]) -> dict[str, Array]:
        totals = next_totals(self._measures, before, lambda key: named("--info entry", key, info))
        totals |= {_COST + name: self._by_slot(info[name]).astype(jnp.float32) for name in self.spec.costs}
        if self.shaping:
            value = named("--shaping entry", self.shaping, info)
            if not isinstance(value, Mapping) and jnp.size(value) not in (1, self.spec.size):
                raise InputError(
                    f"The info's {self.shaping!r} must be one number, or one for each agent, for --shaping."
                )
            totals[_SHAPING] = self._by_slot(value).astype(jnp.float32)
        return totals

    def _by_slot(self, values: Any) -> Array:
        """A number for each agent, from a dict by agent, an array in the package's order, or one for all."""
        if isinstance(values, Mapping):
            return jnp.stack([jnp.reshape(values[agent], ()) for agent in self._ids])
        order = np.array([self._declared.index(agent) for agent in self._ids])
        return jnp.broadcast_to(jnp.ravel(values), (self.spec.size,))[order]


def start_totals(measures: Collection[Measure]) -> dict[str, Array]:
    counts = any(measure.kind not in ("", "sum") for measure in measures)
    return dict.fromkeys([*(measure.name for measure in measures), *([_STEPS] if counts else [])], jnp.zeros(()))


def next_totals(
    measures: Collection[Measure], before: Mapping[str, Array], value_of: Callable[[str], Any]
) -> dict[str, Array]:
    """The measures after a step, in JAX. `value_of` gives an entry of its info, which may be a tree of arrays."""
    totals = {_STEPS: before[_STEPS] + 1} if _STEPS in before else {}
    for measure in measures:
        values = jnp.concatenate(
            [jnp.ravel(leaf) for leaf in jax.tree.leaves(value_of(measure.key))], dtype=jnp.float32
        )
        totals[measure.name] = measure.after(before[measure.name], values, totals.get(_STEPS), jnp)
    return totals


def describe_shapes(shapes: Any) -> Space:
    """The space of a value of which `jax.eval_shape` has given the shapes."""
    return describe_value(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))


def named(what: str, name: str, known: Mapping[str, Any]) -> Any:
    if name not in known:
        raise unknown(what, name, known)
    return known[name]


def copy_with(original: Any, kind: type | None = None, /, **attributes: Any) -> Any:
    """`copy.copy` would recurse without end in a wrapper that forwards unknown attributes."""
    copy: Any = object.__new__(kind or type(original))
    vars(copy).update(vars(original), **attributes)
    return copy
