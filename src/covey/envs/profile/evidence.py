"""Sums over steps of play, from which the profile is drawn.

The probe and the training loop add up the same sums, the first in NumPy and the second inside its compiled program.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from covey.core import EnvSpec, Side, TimeStep

ENOUGH_EPISODES = 30  # with unequal returns, after which the sides are settled
_OF_SIDES = ("changes", "products", "joint_changes", "unequal_episodes", "returns", "return_products")


class Evidence(NamedTuple):
    """A group is one of the sets of agents that might be a side. A change is from one step's reward to the next's."""

    changes: Any  # [group, group]: the products of the groups' changes
    products: Any  # [group, group]: the products of their rewards
    joint_changes: Any  # [group]: the steps on which a group's reward and that of the rest both changed
    unequal_episodes: Any  # the episodes in which the groups' returns were not all the same
    returns: Any  # [1 + group]: the number of episodes, and then the groups' returns
    return_products: Any  # [group, group]

    lengths: Any  # the lengths of finished episodes, to the powers 0, 1 and 2
    terminations: Any  # the episodes that ended by the rules
    final_changes: Any  # the squared changes on last steps, and the same weighted by the episode's length
    final_gain: Any  # the changes on last steps themselves, which are negative for a penalty
    other_changes: Any  # the number of other steps, and their squared changes
    changed_steps: Any  # those on which a reward changed

    late_rewards: Any  # those for an agent that was not present
    unequal_rewards: Any  # the squared gaps between the highest and the lowest reward on a side
    missed_rewards: Any  # the times that a side was paid, and one of its agents that no longer acts was not
    team_rewards: Any  # [power, side]: a side's highest reward on each step, to the powers 0, 1 and 2

    @classmethod
    def of(cls, spec: EnvSpec, groups: Sequence[Side], steps: TimeStep, totals: Any) -> Self:
        """`steps` has the axes [time + 1, env], and `totals` holds each episode as of each transition."""
        xp: Any = steps.reward.__array_namespace__()
        valid, last = ~steps.last[:-1], steps.last[1:] & ~steps.last[:-1]
        rewards = xp.where(valid[..., None], steps.reward[1:], 0)
        changed = valid & ~steps.first[:-1]
        changes = xp.where(changed[..., None], steps.reward[1:] - steps.reward[:-1], 0)

        members = _members(spec, groups)
        returns = xp.where(last[..., None], totals.returns, 0) @ members
        by_group, squares = changes @ members, (changes**2).sum(-1)
        is_joint = (by_group != 0) & (by_group != by_group.sum(-1, keepdims=True))
        mean_returns = returns / members.sum(0)[None, None]
        lengths = xp.where(last, totals.length, 0).astype(np.float32)

        paid = shared_rewards(spec, steps, totals.appeared)
        counted = valid[..., None] & (paid.count > 0) & ~(last[..., None] & (paid.highest == 0))
        team_rewards = xp.where(counted, paid.highest, 0)
        gaps = xp.where(valid[..., None] & (paid.count > 0), paid.highest - paid.lowest, 0)
        is_present = steps.alive[1:] | steps.terminated[1:]

        def total(*arrays: Any) -> Any:
            sums = [array.sum((0, 1), dtype=np.float32) for array in arrays]
            return xp.stack(sums) if len(sums) > 1 else sums[0]

        def products(array: Any) -> Any:
            rows = array.reshape(-1, len(groups))
            return rows.T @ rows

        return cls(
            changes=products(by_group),
            products=products(rewards @ members),
            joint_changes=total(is_joint),
            unequal_episodes=total(~xp.isclose(mean_returns.min(-1), mean_returns.max(-1))),
            returns=total(xp.concatenate([last[..., None], returns], -1)),
            return_products=products(returns),
            lengths=total(last, lengths, lengths**2),
            terminations=total(last & steps.terminal[1:]),
            final_changes=total(squares * last, squares * lengths),
            final_gain=total(changes.sum(-1) * last),
            other_changes=total(changed & ~last, squares * ~last),
            changed_steps=total(squares > 0),
            late_rewards=total(((rewards != 0) & ~is_present & totals.appeared).any(-1)),
            unequal_rewards=total((gaps**2).sum(-1)),
            missed_rewards=total(valid & (paid.missed != 0).any(-1)),
            team_rewards=total(counted, team_rewards, team_rewards**2),
        )

    def plus(self, more: "Evidence") -> "Evidence":
        """The sides are judged on early play. Later, trained agents that split a fixed gain would look like rivals."""
        frozen = _OF_SIDES if self.unequal_episodes >= ENOUGH_EPISODES else ()
        pairs = zip(self._fields, self, more, strict=True)
        return Evidence(*(old if name in frozen else np.add(old, new, dtype=float) for name, old, new in pairs))

    def to_json(self) -> dict[str, Any]:
        return {name: np.asarray(array).tolist() for name, array in self._asdict().items()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{name: np.array(values) for name, values in data.items()})


class SharedRewards(NamedTuple):
    """For each transition, the rewards of each side's agents, apart from those who no longer act and get nothing."""

    count: Any  # [time, env, side]
    lowest: Any
    highest: Any
    missed: Any  # [time, env, agent]: the mean reward of its side for one who was left out, and 0 for the others


def shared_rewards(spec: EnvSpec, steps: TimeStep, appeared: Any) -> SharedRewards:
    """`appeared` says who has been in the episode by the end of each transition."""
    xp: Any = steps.reward.__array_namespace__()
    rewards, members = steps.reward[1:], _members(spec, spec.sides)
    plays_on = steps.acting[:-1] & (steps.acting[1:] | steps.last[1:, ..., None])
    is_counted = plays_on | (rewards != 0)
    on_side = is_counted[..., None] & (members > 0)[None, None]
    means = (rewards @ members) / xp.maximum(appeared.astype(np.float32) @ members, 1)
    return SharedRewards(
        count=on_side.sum(-2),
        lowest=xp.where(on_side, rewards[..., None], np.inf).min(-2),
        highest=xp.where(on_side, rewards[..., None], -np.inf).max(-2),
        missed=xp.where(appeared & ~is_counted, means @ members.T, 0),
    )


def _members(spec: EnvSpec, groups: Sequence[Side]) -> Any:
    """As [agent, group], 1 where an agent belongs to a group."""
    members = np.zeros((spec.size, len(groups)), np.float32)
    for number, group in enumerate(groups):
        members[[spec.places[agent] for agent in group.agents], number] = 1
    return members
