"""Signal handlers that an environment's own child processes do not inherit."""

import os
import signal
from collections.abc import Callable
from typing import Any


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
