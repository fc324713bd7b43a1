"""Steps on the host, laid out in one block of bytes that can be copied or sent whole."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.core import Action, EnvSpec, Links, Observation, ObservationSpec, TimeStep


class Rows:
    """A batch of steps. `bytes` has shape [*batch, row size], and `step` is a view of it."""

    def __init__(self, spec: EnvSpec, batch: tuple[int, ...], memory: NDArray[np.uint8] | None = None) -> None:
        """`memory` is the `bytes` of other rows, or a block of their shape, which is left as it is."""
        self._spec, self._layout = spec, row_layout(spec)
        self.bytes = np.zeros((*batch, self._layout.itemsize), np.uint8) if memory is None else memory
        self.step = self.view(...)
        self.shaping: NDArray[np.float32] = self.bytes.view(self._layout)[..., 0]["shaping"]  # rewards, by agent
        if self.step.mask is not None and memory is None:
            self.step.mask[...] = spec.real_choices

    def view(self, where: Any) -> Any:
        """A `TimeStep` of writable NumPy views of some of the rows."""
        return as_step(self._spec, self.bytes[where].view(self._layout)[..., 0])


def as_step(spec: EnvSpec, rows: Any) -> Any:
    """`rows` has an array for each field of `row_layout`."""

    def observation(name: str, shape: ObservationSpec) -> Observation:
        return Observation(rows[name], tuple(rows[f"{name}/{i}"] for i in range(len(shape.images))))

    return TimeStep(
        observations=tuple(observation(f"role{i}", role.observation) for i, role in enumerate(spec.roles)),
        mask=rows["mask"] if spec.masked else None,
        state=None if spec.state is None else observation("state", spec.state),
        metrics={name: rows["metrics"][..., i] for i, name in enumerate(spec.metrics)},
        costs={name: rows["costs"][..., i, :] for i, name in enumerate(spec.costs)},
        rule_actions=Action(rows["rule choices"], rows["rule vectors"]) if spec.has_rules else None,
        links=Links(**{name: rows[name] for name in spec.links.arrays(spec.size)}),
        **{name: rows[name] for name in ("reward", "alive", "acting", "terminated", "first", "last", "terminal")},
    )


def blank_actions(spec: EnvSpec, batch: tuple[int, ...]) -> Any:
    """An `Action` of NumPy zeros."""
    discrete: Any = np.zeros((*batch, spec.size, spec.heads), np.int32)
    continuous: Any = np.zeros((*batch, spec.size, spec.dims), np.float32)
    return Action(discrete, continuous)


def row_layout(spec: EnvSpec) -> np.dtype[Any]:
    return np.dtype(_fields(spec), align=True)


def row_size(spec: EnvSpec) -> int:
    """The bytes in one step of one environment."""
    return sum(np.dtype(dtype).itemsize * math.prod(shape) for _, dtype, shape in _fields(spec))


def _fields(spec: EnvSpec) -> list[tuple[str, Any, tuple[int, ...]]]:
    fields: list[tuple[str, Any, tuple[int, ...]]] = []
    observed: list[tuple[str, ObservationSpec, tuple[int, ...]]]
    observed = [(f"role{i}", role.observation, (len(role.agents),)) for i, role in enumerate(spec.roles)]
    for name, shape, agents in observed + ([] if spec.state is None else [("state", spec.state, ())]):
        fields.append((name, np.float32, (*agents, shape.size)))
        fields += [(f"{name}/{i}", image.dtype, (*agents, *image.shape)) for i, image in enumerate(shape.images)]
    fields += [(name, np.float32, (spec.size,)) for name in ("reward", "shaping")]
    fields.append(("metrics", np.float32, (len(spec.metrics),)))
    fields += [("costs", np.float32, (len(spec.costs), spec.size))] if spec.costs else []
    if spec.has_rules:
        fields += [("rule choices", np.int32, (spec.size, spec.heads))]
        fields += [("rule vectors", np.float32, (spec.size, spec.dims))]
    fields += [("mask", bool, (spec.size, spec.heads, spec.choices))] if spec.masked else []
    fields += [(name, *layout) for name, layout in spec.links.arrays(spec.size).items()]
    fields += [(name, bool, (spec.size,)) for name in ("alive", "acting", "terminated")]
    return fields + [(name, bool, ()) for name in ("first", "last", "terminal")]


def rules_out_actions(spec: EnvSpec, steps: Any) -> bool:
    """Whether the environment's masks rule out a choice of an agent that acts. Absent entities may do so too."""
    if steps.mask is None or spec.has_entity_actions:
        return False
    return bool(((steps.mask != spec.real_choices) & steps.acting[..., None, None]).any())


def float_arrays(step: Any) -> list[NDArray[Any]]:
    """The arrays of a step that could hold a NaN."""
    observations = [*step.observations, *([] if step.state is None else [step.state])]
    arrays = [array for observation in observations for array in (observation.vector, *observation.images)]
    return [step.reward, *step.costs.values(), *(array for array in arrays if array.dtype.kind == "f")]
