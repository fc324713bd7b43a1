"""What a training hook is given."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from jaxtyping import ArrayLike

from covey.core import Metrics, Progress, Rollout, Team


class Update(NamedTuple):
    """The argument of a training hook. It describes one update of one team.

    A hook runs inside the compiled training loop, so it must be a pure JAX function.

    Attributes:
        team: The team that was updated.
        rollout: The team's view of the rollout that it learned from.
        before: The algorithm's state before the update.
        after: The algorithm's state after the update.
        progress: How far the run had got before this rollout.
        metrics: The metrics that the update returned.
    """

    team: Team
    rollout: Rollout
    before: Any
    after: Any
    progress: Progress
    metrics: Metrics

    def __repr__(self) -> str:
        return f"<Update of team {self.team.name!r}, with the metrics {', '.join(self.metrics)}>"


Hook: TypeAlias = Callable[[Update], Mapping[str, ArrayLike]]
