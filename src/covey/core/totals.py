"""The sums of an episode so far, and the groups of agents over which they are averaged."""

from typing import Any, NamedTuple, Self

import numpy as np

from covey.core.specs import EnvSpec
from covey.core.steps import TimeStep


class EpisodeTotals(NamedTuple):
    """The episode so far in one environment, or in each of a batch. It works on NumPy and JAX arrays alike."""

    returns: Any  # [env, agent]
    appeared: Any  # [env, agent]
    length: Any  # [env]

    @classmethod
    def start(cls, step: TimeStep) -> Self:
        return cls(0 * step.reward, step.alive | False, 0 * step.first.astype(np.int32))

    def add(self, step: TimeStep) -> "EpisodeTotals":
        going = ~step.first
        appeared = (self.appeared & going[..., None]) | step.alive
        return EpisodeTotals(self.returns * going[..., None] + step.reward, appeared, (self.length + 1) * going)

    def by_group(self, spec: EnvSpec) -> tuple[Any, Any]:
        """As [env, group], the mean over those of a group's agents that appeared, and whether any did."""
        belongs = np.array([np.isin(spec.agents, agents) for agents in groups(spec).values()])
        members = belongs[None] & self.appeared[:, None]
        count = members.sum(-1)
        return (self.returns[:, None] * members).sum(-1) / count.clip(1), count > 0


def groups(spec: EnvSpec) -> dict[str, tuple[str, ...]]:
    """The sides, and then the roles that make up only a part of one side."""
    sides = {side.name: side.agents for side in spec.sides}
    parts = {role.name: role.agents for role in spec.roles if any(set(role.agents) < set(s) for s in sides.values())}
    return sides | {name: agents for name, agents in parts.items() if name not in sides}
