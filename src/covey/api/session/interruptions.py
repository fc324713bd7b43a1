"""Ctrl-C and SIGTERM during training, which end it at the next pause, with a checkpoint."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from covey.envs.stepping.signals import abandon_environment, handle_here


class Interruptions:
    def __init__(self) -> None:
        self.is_signalled = False

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: handle_here(number, self._on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int) -> None:
        if self.is_signalled and number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        if self.is_signalled:
            abandon_environment()  # schedulers often send SIGTERM twice, so the run is still saved
        self.is_signalled = True
