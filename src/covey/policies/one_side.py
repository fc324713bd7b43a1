"""The part of a policy for all agents, such as a clone, that plays for one side."""

import equinox as eqx
import numpy as np
from numpy.typing import NDArray

from covey.core.algorithm import Policy
from covey.core.arrays import index
from covey.core.team import Team
from covey.parts import Actor, ActorPolicy
from covey.parts.networks.role_network import RoleNetwork
from covey.parts.networks.team_network import RoleNetworks


def weights_for_side(policy: Policy, whole: Team, side: Team) -> Policy:
    """`policy` with only the arrays that a policy for `side` has. It is unchanged if it cannot be divided.

    The result is a source of arrays, and cannot act: it still describes the whole team.
    """
    is_part = side.env.agents == whole.env.agents and set(side.agents) < set(whole.agents)
    if not (is_part and isinstance(policy, ActorPolicy) and isinstance(policy.actor, Actor)):
        return policy
    if not isinstance(body := policy.actor.network.body, RoleNetworks):
        return policy
    log_stds, normalisers = policy.actor.log_stds, policy.normaliser.roles
    if not (isinstance(log_stds, tuple) and isinstance(normalisers, tuple)):
        return policy
    parts = []
    for role in side.roles:
        place = next(place for place, home in enumerate(whole.roles) if role.agents[0] in home.agents)
        members = np.array([whole.roles[place].agents.index(agent) for agent in role.agents])
        if body.separate:
            parts.append((index(body.roles[place], members), log_stds[place][members], normalisers[place]))
        else:
            parts.append((_with_ids_of(members, body.roles[place]), log_stds[place], normalisers[place]))
    divided: Policy = eqx.tree_at(
        lambda each: (each.actor.network.body.roles, each.actor.log_stds, each.normaliser.roles),
        policy,
        tuple(zip(*parts, strict=True)),
    )
    return divided


def _with_ids_of(members: NDArray[np.int_], network: RoleNetwork) -> RoleNetwork:
    """A network for one agent has no ids. That agent's is added to the first layer's bias, to the same effect."""
    if (embeddings := network.agent_embeddings) is None:
        return network
    bias, own = network.layers[0].bias, embeddings[members]
    changed: RoleNetwork = eqx.tree_at(
        lambda each: (each.layers[0].bias, each.agent_embeddings),
        network,
        (bias, own) if len(members) > 1 else (bias + own[0], None),
    )
    return changed
