"""The one part of the loop that knows where the environment runs."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from covey.runtime.devices import find_devices
from covey.training.iteration import Iteration, RunState, Stats
from covey.training.sharding import Sharding, own_copy


class Collector(ABC):
    """The loop only hands a state back to the collector that gave it, since that decides where its arrays are."""

    has_seen_masks = False  # whether a Python environment has ruled out an action in the rollouts so far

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

    def place(self, state: RunState) -> RunState:
        """From a whole state on the default device to one that `advance` takes."""
        return state

    def whole(self, state: RunState) -> RunState:
        """The inverse of `place`."""
        return state

    @abstractmethod
    def read(self, state: RunState, reader: Callable[..., Any], *arguments: Any) -> Any:
        """`reader(learners, *arguments)`, on the default device. It is pure, and reads nothing of the environments."""

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """What `restore` needs beyond the state."""
        return {}

    def restore(self, state: RunState, snapshot: Mapping[str, NDArray[Any]]) -> None:  # noqa: B027
        """Bring the environments back to where `state` has them."""

    def close(self) -> None:  # noqa: B027
        pass


class RunCollector(Collector):
    """The collector of a single run, on one device or on several."""

    _iteration: Iteration
    _traced_start: Any  # the program that gives the first state

    def template(self) -> RunState:
        template: RunState = self._traced_start.out_info
        return template

    def place(self, state: RunState) -> RunState:
        return self._sharding.place(state) if self._sharding else state

    def whole(self, state: RunState) -> RunState:
        return self._sharding.whole(state) if self._sharding else state

    def read(self, state: RunState, reader: Callable[..., Any], *arguments: Any) -> Any:
        if self._sharding:
            return own_copy(reader(self._sharding.learners(state), *arguments))
        return reader(state.learners, *arguments)

    @functools.cached_property
    def _sharding(self) -> Sharding | None:
        count, assignment = self._iteration.devices, self._iteration.assignment
        return Sharding(find_devices(count), assignment, self.template()) if count > 1 else None
