"""Signals that reach a process while it runs an environment."""

import contextlib
import contextvars
import os
import signal
from collections.abc import Callable, Iterator
from typing import Any

_WAITING = contextvars.ContextVar("waiting for an environment", default=False)


class EnvironmentAbandoned(KeyboardInterrupt):
    """A repeated signal cut short a call into the environment, which may have hung."""


@contextlib.contextmanager
def waiting_for_environment() -> Iterator[None]:
    """Marks the calls that `abandon_environment` may cut short. Nothing of the run is lost if it does."""
    token = _WAITING.set(True)
    try:
        yield
    finally:
        _WAITING.reset(token)


def abandon_environment() -> None:
    """For a signal handler. It does nothing at other times, such as while a checkpoint is being written."""
    if _WAITING.get():
        raise EnvironmentAbandoned


def handle_here(number: int, handler: Callable[[int], None]) -> Any:
    """Set a handler for this process alone, and give the one before. In a forked child the signal acts as usual."""
    owner = os.getpid()

    def on_signal(number: int, frame: object) -> None:
        if os.getpid() == owner:
            handler(number)
        else:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    return signal.signal(number, on_signal)
