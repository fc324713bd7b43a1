"""Which agents oppose each other, judging by their rewards."""

import re
from typing import Any

import numpy as np

from covey.core.specs import EnvSpec, Side
from covey.envs.profile.evidence import Evidence
from covey.envs.spaces.naming import prefix

_MOST_SIDES = 10
_OPPOSED_STEPS, _OPPOSED_EPISODES = -0.5, -0.8  # correlations between one group and the rest
_SIGNIFICANT_STEPS, _SIGNIFICANT_EPISODES = 12.0, 25.0  # squares of Student's t
_NEARLY_CONSTANT, _CONSTANT = 0.2, 0.02  # the variance of the summed returns, over the sum of their variances
_FEWEST_EPISODES = 5
_ALLIED, _FEWEST_CHANGES_TO_ALLY = 0.7, 10


def possible_sides(spec: EnvSpec) -> tuple[Side, ...]:
    """The groups that might be sides: the agents by name prefix or, if that gives one group, each agent alone."""
    by_prefix: dict[str, list[str]] = {}
    for agent in spec.agents:
        by_prefix.setdefault(prefix(agent), []).append(agent)
    groups = by_prefix if len(by_prefix) > 1 else {agent: [agent] for agent in spec.agents}
    if len(groups) > _MOST_SIDES:
        return one_side(spec)
    return tuple(Side(name, tuple(agents)) for name, agents in groups.items())


def one_side(spec: EnvSpec) -> tuple[Side, ...]:
    return (Side("all", spec.agents),)


def opposed_sides(spec: EnvSpec, evidence: Evidence) -> tuple[Side, ...] | None:
    """The sides, if the evidence shows that there are opponents."""
    groups = possible_sides(spec)
    if len(groups) == 1 or not (_steps_oppose(evidence) or _episodes_oppose(evidence) or _are_armies(spec, evidence)):
        return None
    # Groups whose rewards move together are allies, as the partners in bridge are.
    sizes = np.sqrt(evidence.changes.diagonal())
    is_allied = evidence.changes > _ALLIED * np.outer(sizes, sizes)
    is_allied &= evidence.joint_changes.max() >= _FEWEST_CHANGES_TO_ALLY
    leaders = (is_allied | np.eye(len(groups), dtype=bool)).argmax(1)
    sides: dict[str, tuple[str, ...]] = {}
    for group, leader in zip(groups, leaders, strict=True):
        sides[groups[leader].name] = (*sides.get(groups[leader].name, ()), *group.agents)
    return tuple(Side(*side) for side in sides.items()) if len(sides) > 1 else groups


def suggests_opponents(evidence: Evidence) -> bool:
    """Whether more play might show opponents, since what has been seen points that way."""
    is_opposed = _correlation_with_rest(_return_covariance(evidence)) <= _OPPOSED_EPISODES
    return bool(_opposed_on_steps(evidence).any() or is_opposed.any())


def _opposed_on_steps(evidence: Evidence) -> Any:
    """For each group, whether its reward falls when that of the rest rises.

    Agents that are paid in turn look like that too, but their rewards never have opposite signs.
    """
    products = evidence.products.sum(1) - evidence.products.diagonal()
    return (_correlation_with_rest(evidence.changes) <= _OPPOSED_STEPS) & (products < 0)


def _steps_oppose(evidence: Evidence) -> bool:
    correlation = _correlation_with_rest(evidence.changes)
    is_significant = correlation**2 * evidence.joint_changes >= _SIGNIFICANT_STEPS * (1 - correlation**2)
    total = evidence.products.sum()  # of the squared sum of all rewards
    cancel = abs(total) < 1e-6 * evidence.products.trace()
    return bool(cancel or (_opposed_on_steps(evidence) & is_significant).any())


def _episodes_oppose(evidence: Evidence) -> bool:
    """This finds a constant sum, such as 1 for the winner and 0 for the loser."""
    covariance, episodes = _return_covariance(evidence), evidence.unequal_episodes
    correlation = _correlation_with_rest(covariance)
    is_significant = correlation**2 * (episodes - 2) >= _SIGNIFICANT_EPISODES * (1 - correlation**2)
    # An agent that gives itself up for its team also loses where the others gain. But the sum then changes.
    is_constant = covariance.sum() <= (_NEARLY_CONSTANT if evidence.unequal_rewards else _CONSTANT) * covariance.trace()
    return bool(episodes >= _FEWEST_EPISODES and is_constant and ((correlation < 0) & is_significant).any())


def _are_armies(spec: EnvSpec, evidence: Evidence) -> bool:
    """Two teams, such as red_0… and blue_0…, that differ in nothing but their names and their rewards.

    Each soldier is paid for its own hits, so rewards alone would not show that they fight each other.
    """
    if len(spec.roles) != 2 or not all(re.fullmatch(r".+_\d+", agent) for agent in spec.agents):
        return False
    first, second = ((len(role.agents), role.observation, role.action) for role in spec.roles)
    if first != second or first[0] == 1 or len({prefix(agent) for agent in spec.agents}) != 2:
        return False
    are_both_paid = evidence.unequal_rewards and evidence.changes.diagonal().all()
    return bool(are_both_paid and _correlation_with_rest(evidence.changes).max() < _ALLIED)


def _return_covariance(evidence: Evidence) -> Any:
    episodes, sums = max(evidence.returns[0], 1), evidence.returns[1:]
    covariance = evidence.return_products - np.outer(sums, sums) / episodes
    varies = covariance.diagonal() > 1e-5 * evidence.return_products.diagonal()  # by more than rounding
    return covariance * np.outer(varies, varies)


def _correlation_with_rest(products: Any) -> Any:
    """For each group, its correlation with the sum of all the others, or 0 if either is constant."""
    own, with_all = products.diagonal(), products.sum(1)
    spread = np.sqrt(own * np.maximum(products.sum() - 2 * with_all + own, 0))
    return np.divide(with_all - own, spread, out=np.zeros(len(own)), where=spread > 0).clip(-1, 1)
