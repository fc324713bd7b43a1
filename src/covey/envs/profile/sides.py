"""Which agents oppose each other, judging by their rewards."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from covey.core import EnvSpec, Side
from covey.envs.profile.evidence import Evidence
from covey.envs.spaces.naming import prefix

_MOST_GROUPS, _MOST_SIDES = 32, 10
_OPPOSED_STEPS, _OPPOSED_EPISODES = -0.5, -0.8  # correlations between one group and the rest
_SIGNIFICANT_STEPS, _SIGNIFICANT_EPISODES = 12.0, 25.0  # squares of Student's t
# The variance of a sum over the sum of the variances: of the changes in rewards, and of returns.
_MOSTLY_CANCEL, _NEARLY_CONSTANT, _CONSTANT = 0.5, 0.2, 0.02
_FEWEST_EPISODES = 5
_ALLIED, _FEWEST_CHANGES_TO_ALLY = 0.7, 10
_NAMES_OF_OPPONENTS = (
    ("adversary|opponent|enemy|rival|prey|evader|hider|thief|robber", ".*"),
    ("attack(er)?", "defen[cs]e|defender"),
    ("red", "blue"),
    ("black", "white"),
)


def possible_sides(spec: EnvSpec) -> tuple[Side, ...]:
    """The groups that might be sides: the agents by name prefix or, if that gives one group, each agent alone."""
    by_prefix: dict[str, list[str]] = {}
    for agent in spec.agents:
        by_prefix.setdefault(prefix(agent), []).append(agent)
    groups = by_prefix if len(by_prefix) > 1 else {agent: [agent] for agent in spec.agents}
    if len(groups) > _MOST_GROUPS:
        return one_side(spec)
    return tuple(Side(name, tuple(agents)) for name, agents in groups.items())


def one_side(spec: EnvSpec) -> tuple[Side, ...]:
    return (Side("all", spec.agents),)


def opposed_sides(spec: EnvSpec, evidence: Evidence) -> tuple[Side, ...] | None:
    """The sides, if the evidence shows that there are opponents."""
    groups = possible_sides(spec)
    if not (_steps_oppose(groups, evidence) or _episodes_oppose(evidence) or _are_named_opponents(groups, evidence)):
        return None
    leaders = _allies(evidence).argmax(1)
    sides: dict[str, tuple[str, ...]] = {}
    for group, leader in zip(groups, leaders, strict=True):
        sides[groups[leader].name] = (*sides.get(groups[leader].name, ()), *group.agents)
    found = tuple(Side(*side) for side in sides.items()) if len(sides) > 1 else groups
    return found if 1 < len(found) <= _MOST_SIDES else None


def suggests_opponents(evidence: Evidence) -> bool:
    """Whether more play might show opponents, since what has been seen points that way."""
    on_steps, in_episodes = map(_correlation_with_rest, (evidence.changes, _return_covariance(evidence)))
    return bool(on_steps.min() <= _OPPOSED_STEPS or in_episodes.min() <= _OPPOSED_EPISODES)


def _allies(evidence: Evidence) -> Any:
    """As [group, group], whether their rewards move together, as those of the partners in bridge do."""
    sizes = np.sqrt(evidence.changes.diagonal())
    is_allied = evidence.changes > _ALLIED * np.outer(sizes, sizes)
    return is_allied & (evidence.joint_changes.max() >= _FEWEST_CHANGES_TO_ALLY) | np.eye(len(sizes), dtype=bool)


def _steps_oppose(groups: Sequence[Side], evidence: Evidence) -> bool:
    """Whether one group loses about as much as the rest gain, in total or for each agent.

    A small cost that brings a partner a large gain does not cancel. The rewards of agents that are paid in turn do,
    but they never have opposite signs.
    """
    changes, products = evidence.changes, evidence.products
    if abs(products.sum()) < 1e-6 * products.trace():  # the rewards add up to 0 on every step
        return True
    sizes = _allies(evidence) @ [len(group.agents) for group in groups]
    cancel = any(each.sum() <= _MOSTLY_CANCEL * each.trace() for each in (changes, changes / np.outer(sizes, sizes)))
    correlation = _correlation_with_rest(changes)
    is_significant = correlation**2 * evidence.joint_changes >= _SIGNIFICANT_STEPS * (1 - correlation**2)
    have_opposite_signs = products.sum(1) < products.diagonal()
    return bool(cancel and ((correlation <= _OPPOSED_STEPS) & is_significant & have_opposite_signs).any())


def _episodes_oppose(evidence: Evidence) -> bool:
    """This finds a constant sum, such as 1 for the winner and 0 for the loser."""
    covariance, episodes = _return_covariance(evidence), evidence.unequal_episodes
    correlation = _correlation_with_rest(covariance)
    is_significant = correlation**2 * (episodes - 2) >= _SIGNIFICANT_EPISODES * (1 - correlation**2)
    # An agent that gives itself up for its team also loses where the others gain. But the sum then changes.
    is_constant = covariance.sum() <= (_NEARLY_CONSTANT if evidence.unequal_rewards else _CONSTANT) * covariance.trace()
    return bool(episodes >= _FEWEST_EPISODES and is_constant and ((correlation < 0) & is_significant).any())


def _are_named_opponents(groups: Sequence[Side], evidence: Evidence) -> bool:
    """Rewards need not show a conflict: soldiers are paid for their own hits, and a game's loser may get nothing.

    Agents that are not paid alike are therefore also judged by their names.
    """
    if not evidence.unequal_rewards or _correlation_with_rest(evidence.changes).min() >= _ALLIED:
        return False
    if len(groups) == 2 and all(re.fullmatch(r"(?i)player\W?_?\w", group.name) for group in groups):
        return bool(evidence.return_products[0, 1] <= 0 < evidence.unequal_episodes)  # they never both gain
    words = [re.findall(r"[a-z]+", group.name.lower()) for group in groups]
    return any(
        all(any(re.fullmatch(f"({name})s?", word) for word in own) for name, own in zip(names, pair, strict=True))
        for names in _NAMES_OF_OPPONENTS
        for pair in itertools.permutations(words, 2)
        if pair[0] != pair[1]
    )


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
