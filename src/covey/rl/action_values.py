"""Reading an agent's action values, of which there is one for each choice of each head."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from covey.core.errors import InputError
from covey.core.steps import TimeStep
from covey.core.team import Team
from covey.nn.distributions import mask_illegal

ActionValues: TypeAlias = Float[Array, "... agent head choice"]


def require_discrete(algorithm: str, team: Team) -> None:
    if continuous := [role.name for role in team.roles if role.action.low]:
        raise InputError(
            f"{algorithm} needs discrete actions, but those of {continuous[0]!r} are continuous. Use maddpg or mappo."
        )


def greedy_actions(
    team: Team, q: Float[Array, "... agent head choice"], steps: TimeStep
) -> Int[Array, "... agent head"]:
    """Each agent's best legal choices. An agent that is not acting has no choice, which is written as 0."""
    return mask_illegal(q, team.legal(steps)).argmax(-1) * steps.acting[..., None]


def chosen_values(
    q: Float[Array, "... agent head choice"], choices: Int[Array, "... agent head"], steps: TimeStep
) -> Float[Array, "... agent"]:
    """Each agent's value of these choices, summed over the heads. An absent agent's value is 0."""
    chosen = jax.nn.one_hot(choices, q.shape[-1], dtype=bool) & steps.alive[..., None, None]
    return jnp.where(chosen, q, 0).sum((-2, -1))


def boltzmann_values(
    q: ActionValues, preferences: ActionValues, legal: Array, temperature: Array | float
) -> Float[Array, "... agent"]:
    """MF-Q's state value (Yang et al. 2018, eq. 10): Σ_a π(a) · Q(a), with π ∝ exp(preferences / T) where legal."""
    return (jax.nn.softmax(mask_illegal(preferences / temperature, legal)) * q).sum((-2, -1))
