"""What a training callback is given."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import jax
import numpy as np

from covey.errors import InputError


class Status:
    """The argument of a training callback. It describes the run at the moment when a row of metrics is logged.

    Attributes:
        metrics: The row of metrics, as it is written to `metrics.jsonl`.
        steps: The number of environment steps taken so far.
    """

    def __init__(
        self,
        metrics: Mapping[str, float],
        learners: Mapping[str, Any] | Callable[[], Mapping[str, Any]],
        stop: Callable[[], None],
    ) -> None:
        self.metrics, self.steps = metrics, int(metrics["steps"])
        self._learners: Mapping[str, Any] | Callable[[], Mapping[str, Any]] | None = learners
        self._stop = stop

    @cached_property
    def state(self) -> Mapping[str, Any]:
        """The state of each team's algorithm, by team name.

        It is copied to NumPy arrays when you first read it, and that first read must happen inside the callback.
        """
        if self._learners is None:
            raise InputError("Training has moved on. Read status.state inside the callback.")
        copied: Mapping[str, Any] = jax.tree.map(
            np.array, self._learners() if callable(self._learners) else self._learners
        )
        return copied

    def stop(self) -> None:
        """Stop training at this point. The run saves a checkpoint, from which it can be resumed."""
        self._stop()

    def __repr__(self) -> str:
        returns = [f"{name} {self.metrics[name]:.4g}" for name in ("return", "eval/return") if name in self.metrics]
        return f"<Status {', '.join([f'at step {self.steps:,}', *returns])}>"


Callback: TypeAlias = Callable[[Status], object]
