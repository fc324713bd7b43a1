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

    def largest(tree: Any, agent_axis: int | None) -> Array:
        arrays = [x for x in jax.tree.leaves(tree) if x.dtype == jnp.float32]
        sizes = [jnp.where(jnp.isfinite(x), jnp.abs(x), jnp.inf) for x in arrays]
        return jnp.stack([x.max([a for a in range(x.ndim) if a != agent_axis], initial=0) for x in sizes]).max(0)

    padded = with_roles_padded(env, steps).observations
    blocks = [padded] if isinstance(padded, PaddedObservations) else padded
    observations = jnp.concatenate([largest(block, 2) for block in blocks])
    found = {"observation": observations, "reward": largest(steps.reward, 2)}
    found |= {f"cost {name!r}": largest(cost, 2) for name, cost in steps.costs.items()}
    return found | ({} if steps.state is None else {"state": largest(steps.state, None)})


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
