"""The sizes of an environment's outputs, which show whether they are finite."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from covey.core import EnvSpec, TimeStep
from covey.errors import RunError
from covey.parts.networks.many_roles import PaddedObservations, with_roles_padded


def magnitudes(env: EnvSpec, steps: TimeStep) -> dict[str, Array]:
    """The largest of the environment's outputs in steps with the axes [time, env], by source and by agent."""

    def largest(tree: Any, by_agent: bool) -> Array:
        arrays = [x for x in jax.tree.leaves(tree) if x.dtype == jnp.float32]
        sizes = [_largest_over_time(x).max(0, initial=0) for x in arrays]
        return jnp.stack([x.max(range(by_agent, x.ndim), initial=0) for x in sizes]).max(0)

    padded = with_roles_padded(env, steps).observations
    blocks = [padded] if isinstance(padded, PaddedObservations) else padded
    observations = jnp.concatenate([largest(block, True) for block in blocks])
    found = {"observation": observations, "reward": largest(steps.reward, True)}
    found |= {f"cost {name!r}": largest(cost, True) for name, cost in steps.costs.items()}
    return found | ({} if steps.state is None else {"state": largest(steps.state, False)})


def _largest_over_time(array: Array) -> Array:
    """A NaN counts as infinite. As a loop, it makes no copy of a rollout's observations."""

    def add(largest: Array, row: Array) -> tuple[Array, None]:
        return jnp.maximum(largest, jnp.where(jnp.isnan(row), jnp.inf, jnp.abs(row))), None

    return jax.lax.scan(add, jnp.zeros(array.shape[1:], array.dtype), array)[0]


def require_finite_outputs(magnitudes: Mapping[str, Any], agents: Sequence[str], when: str) -> None:
    """`magnitudes` are a stack of what the function of that name gives."""
    for source, sizes in sorted(magnitudes.items()):
        if np.isinf(sizes).any():
            named = whose(np.isinf(sizes), agents)
            raise RunError(
                f"{when}, the environment's {source}{named} was not finite (NaN or infinite). Fix the environment."
            )


def whose(flags: Any, agents: Sequence[str]) -> str:
    """`flags` are by iteration and, unless they concern the global state, by agent."""
    if flags.ndim == 1:
        return ""
    named = [repr(agent) for agent, flagged in zip(agents, flags.any(0), strict=True) if flagged]
    return f" for {', '.join(named[:5])}"
