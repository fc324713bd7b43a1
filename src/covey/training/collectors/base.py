"""The one part of the loop that knows where the environment runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from covey.training.iteration import RunState, Stats


class Collector(ABC):
    @abstractmethod
    def template(self) -> RunState:
        """The shapes of the run's state."""

    @abstractmethod
    def compile(self) -> int:
        """Compile an iteration, and give the bytes of working memory that it needs beyond the state."""

    @abstractmethod
    def start(self) -> RunState:
        """The state of a new run, with every environment reset."""

    @abstractmethod
    def advance(
        self, state: RunState, total: int, steps: int, iterations: int, interrupted: Callable[[], bool]
    ) -> tuple[RunState, Stats | None]:
        """Run whole iterations until `steps` more are taken, but at most `iterations`. Their stats are stacked.

        The buffers of `state` are donated, unless this raises or gives no stats. It gives none if it is interrupted
        before one iteration is whole.
        """

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """What `restore` needs beyond the state."""
        return {}

    def restore(self, state: RunState, snapshot: Mapping[str, NDArray[Any]]) -> None:  # noqa: B027
        """Bring the environments back to where `state` has them."""

    def close(self) -> None:  # noqa: B027
        pass
