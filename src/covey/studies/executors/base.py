"""The queue of jobs that every executor keeps, and the retrying of lost ones."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Protocol, Self

from covey.errors import InputError, Interrupted, log
from covey.storage.folder import RunFolder
from covey.studies.executors.jobs import Job, JobOutcome
from covey.studies.executors.settings import ExecutorSettings

_MOST_ATTEMPTS = 4
_SECONDS_BETWEEN_POLLS = 0.05


class Attempt(Protocol):
    def poll(self) -> JobOutcome | None: ...
    def stop(self) -> None: ...
    def kill(self) -> None: ...


class Executor(ABC):
    """Runs the jobs that it is given, and starts a lost one again from its folder. On leaving, it stops the rest."""

    def __init__(self, settings: ExecutorSettings) -> None:
        self.settings = settings
        self._waiting: deque[Job] = deque()
        self._running: dict[Path, tuple[Job, Attempt]] = {}
        self._attempts: Counter[Path] = Counter()
        self._leaving = False

    @abstractmethod
    def slots(self) -> int:
        """How many jobs can run at once."""

    @abstractmethod
    def _start(self, job: Job) -> Attempt: ...

    def pack_size(self, runs: int) -> int:
        """The most seeds to give one job, when there are this many runs to do."""
        return 1

    def threads_for(self, job: Job) -> int:
        """A run that has started keeps its number of threads, on which its rounding depends."""
        with contextlib.suppress(InputError):  # its own process will report a damaged config
            return RunFolder(job.folder).recorded_threads() or self.settings.cpus
        return self.settings.cpus

    def _has_room(self) -> bool:
        return len(self._running) < self.slots()

    def __len__(self) -> int:
        return len(self._waiting) + len(self._running)

    def submit(self, job: Job) -> None:
        self._waiting.append(job)

    def stop(self, job: Job) -> None:
        if job.folder in self._running:
            self._running[job.folder][1].stop()

    def outcomes(self) -> Iterator[tuple[Job, JobOutcome]]:
        """Start what can be started, wait a moment, and give the jobs that have ended."""
        while self._waiting and self._has_room():
            job = self._waiting.popleft()
            self._attempts[job.folder] += 1
            self._running[job.folder] = job, self._start(job)
        time.sleep(_SECONDS_BETWEEN_POLLS)
        for job, attempt in list(self._running.values()):
            if (outcome := attempt.poll()) is None:
                continue
            del self._running[job.folder]
            if outcome.state == "lost" and not self._leaving and self._attempts[job.folder] < _MOST_ATTEMPTS:
                log.warning(f"{job.folder} goes on from its last checkpoint. {outcome.message}")
                self._waiting.appendleft(job)
            else:
                yield job, outcome._replace(state="failed") if outcome.state == "lost" else outcome

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._waiting.clear()
        self._leaving = True
        try:
            for _, attempt in self._running.values():
                attempt.stop()
            while self._running:
                list(self.outcomes())
        finally:  # a second Ctrl-C does not wait
            for _, attempt in self._running.values():
                attempt.kill()
        if isinstance(error, KeyboardInterrupt):
            raise Interrupted("Stopped, with a checkpoint of each run. Give the same command to continue.") from None
