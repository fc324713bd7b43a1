"""Counting the steps that Python environments take, whatever they are taken for."""

import contextlib
import contextvars
import time
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class StepCount:
    """The times are known only for the steps of a probe. They include resets, and must never affect a result."""

    steps: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0  # of this process, so less if the simulator waits for something else


_counts = contextvars.ContextVar[tuple[StepCount, ...]]("those that are counting", default=())


@contextlib.contextmanager
def counting(count: StepCount) -> Iterator[StepCount]:
    """Add to `count` the steps that are taken meanwhile."""
    token = _counts.set((*(other for other in _counts.get() if other is not count), count))
    try:
        yield count
    finally:
        _counts.reset(token)


def count_steps(steps: int) -> None:
    for count in _counts.get():
        count.steps += steps


@contextlib.contextmanager
def timing() -> Iterator[None]:
    began, cpu_began = time.perf_counter(), time.process_time()
    yield
    for count in _counts.get():
        count.seconds += time.perf_counter() - began
        count.cpu_seconds += time.process_time() - cpu_began
