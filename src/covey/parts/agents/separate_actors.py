"""Reading and replacing one agent's part of an `Actor` whose agents share no weights."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Int

from covey.parts.agents.actor import Actor
from covey.parts.networks.many_roles import StackedRoles
from covey.parts.networks.team_network import RoleNetworks
from covey.parts.rl.batch import Batch, first_row
from covey.parts.rl.distributions import ActionDistribution


def distribution_of_agent(actor: Actor, batch: Batch, agent: Int[Array, ""] | int) -> ActionDistribution:
    """A distribution for the whole team, in which only this agent's part is sure to be right.

    It runs one network in each role, so that a turn for every agent costs about as much as one pass for all.
    """
    if not isinstance(body := actor.network.body, RoleNetworks):
        return actor(batch)
    inputs = actor.inputs(batch.steps, batch.observations, batch.previous_actions)
    return actor.read(body.unroll_agent(first_row(batch.hidden), inputs, agent), batch.steps)


def with_agent_from(new: tuple[Actor, Any], old: tuple[Actor, Any], agent: Int[Array, ""]) -> tuple[Actor, Any]:
    """An actor and its optimiser's state, with this agent's weights and moments from `new` and the rest from `old`."""
    (new_actor, new_optimiser), (old_actor, old_optimiser) = new, old
    is_own = jax.tree.map(lambda owner, x: jnp.broadcast_to(owner == agent, x.shape), _owners(new_actor), new_actor)
    flat = ravel_pytree(is_own)[0]
    optimiser = jax.tree.map(lambda a, b: jnp.where(flat, a, b) if a.ndim else a, new_optimiser, old_optimiser)
    return jax.tree.map(jnp.where, is_own, new_actor, old_actor), optimiser


def _owners(actor: Actor) -> Actor:
    """For each array, the agent that each entry belongs to, in a shape that broadcasts against it."""

    def filled(tree: Any, agents: Any) -> Any:
        return jax.tree.map(lambda x: np.expand_dims(agents, tuple(range(agents.ndim, x.ndim))), tree)

    def of_roles(roles: Any) -> Any:
        if isinstance(roles, StackedRoles):
            occupied = roles.grid.occupied
            return filled(roles, np.where(occupied, occupied.cumsum().reshape(occupied.shape) - 1, -1))
        pairs = zip(roles, actor.team.slices, strict=True)
        return tuple(filled(role, np.arange(place.start, place.stop)) for role, place in pairs)

    parts = (of_roles(actor.network.roles), of_roles(actor.log_stds))
    owners: Actor = eqx.tree_at(lambda a: (a.network.roles, a.log_stds), actor, parts)
    return owners
