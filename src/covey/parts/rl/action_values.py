"""Reading an agent's action values, of which there is one for each choice of each head."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from covey.core import Team, TimeStep
from covey.errors import InputError
from covey.parts.rl.distributions import mask_illegal

ActionValues: TypeAlias = Float[Array, "... agent head choice"]
"""A value for each choice of each head of each agent."""


def require_discrete(algorithm: str, team: Team) -> None:
    """Raise `InputError`, in the name of this algorithm, if any of the team's actions are continuous."""
    if continuous := [role.name for role in team.roles if role.action.low]:
        raise InputError(
            f"{algorithm} needs discrete actions, but those of {continuous[0]!r} are continuous. Use maddpg or mappo."
        )


def greedy_actions(
    team: Team, q: Float[Array, "... agent head choice"], steps: TimeStep
) -> Int[Array, "... agent head"]:
    """Return each agent's legal choice with the highest value in `q`, for each head.

    An agent that is not acting gets the choice 0.
    """
    return mask_illegal(q, team.legal(steps)).argmax(-1) * steps.acting[..., None]


def chosen_values(
    q: Float[Array, "... agent head choice"], choices: Int[Array, "... agent head"], steps: TimeStep
) -> Float[Array, "... agent"]:
    """Return the value in `q` of each agent's `choices`, summed over the heads.

    The value of an agent that is not alive is 0.
    """
    return jnp.where(steps.alive, of_choices(q, choices), 0)


def of_choices(q: Float[Array, "... head choice"], choices: Int[Array, "... head"]) -> Float[Array, "..."]:
    """Return the entries of `q` for these choices, summed over the heads."""
    return jnp.where(jax.nn.one_hot(choices, q.shape[-1], dtype=bool), q, 0).sum((-2, -1))


def boltzmann_policy(q: ActionValues, legal: Array, temperature: Array | float) -> ActionValues:
    """π ∝ exp(Q / T) over each head's legal choices."""
    return jax.nn.softmax(mask_illegal(q / temperature, legal))


def epsilon_greedy_policy(q: ActionValues, legal: Array, epsilon: Array, temperature: Array | None = None) -> Array:
    """With chance ε a uniform legal choice, and otherwise the best, or given a `temperature` one from the softmax."""
    best = jax.nn.one_hot(mask_illegal(q, legal).argmax(-1), q.shape[-1])
    preferred = best if temperature is None else boltzmann_policy(q, legal, temperature)
    return (1 - epsilon) * preferred + epsilon * legal / legal.sum(-1, keepdims=True)


def expected_values(q: ActionValues, probabilities: ActionValues, steps: TimeStep) -> Float[Array, "... agent"]:
    """The state value Σ_a π(a)·Q(a) (Yang et al. 2018, eq. 10). A waiting agent has no choice, and that of choice 0."""
    of_waiting = chosen_values(q, jnp.zeros(q.shape[:-1], jnp.int32), steps)
    return jnp.where(steps.acting, (probabilities * q).sum((-2, -1)), of_waiting)
