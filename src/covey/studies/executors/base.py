"""The queue of jobs that every executor keeps, and the retrying of lost ones."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterator
from typing import Protocol

from covey.errors import InputError, log
from covey.storage.folder import RunFolder
from covey.studies.executors.job import Job
from covey.studies.executors.process import JobOutcome
from covey.studies.executors.settings import ExecutorSettings

_MOST_ATTEMPTS = 4
_SECONDS_BETWEEN_POLLS = 0.05


class Attempt(Protocol):
    def poll(self, stop: bool) -> JobOutcome | None: ...
    def kill(self) -> None: ...


class Executor(ABC):
    """Runs the jobs that are added to `waiting`, and starts a lost one again from its folder."""

    def __init__(self, settings: ExecutorSettings) -> None:
        self.settings = settings
        self.waiting: deque[Job] = deque()
        self.stopped: set[Job] = set()  # a job that is added here saves a checkpoint, and ends
        self._running: dict[Job, Attempt] = {}
        self._attempts: Counter[Job] = Counter()

    @abstractmethod
    def slots(self) -> int:
        """How many jobs can run at once."""

    @abstractmethod
    def _start(self, job: Job, threads: int) -> Attempt: ...

    def pack_size(self, runs: int) -> int:
        """The most seeds to give one job, when there are this many runs to do."""
        return 1

    def _has_room(self) -> bool:
        return len(self._running) < self.slots()

    def __len__(self) -> int:
        return len(self.waiting) + len(self._running)

    def poll(self) -> Iterator[tuple[Job, JobOutcome]]:
        """Start what can be started, wait a moment, and give the jobs that have ended."""
        while self.waiting and self._has_room():
            job, threads = self.waiting.popleft(), self.settings.cpus
            # A run that has started keeps its number of threads, on which its rounding depends.
            with contextlib.suppress(InputError):  # its own process will report a damaged config
                threads = RunFolder(job.folder).recorded_threads() or threads
            self._attempts[job] += 1
            self._running[job] = self._start(job, threads)
        time.sleep(_SECONDS_BETWEEN_POLLS)
        for job, attempt in list(self._running.items()):
            if outcome := attempt.poll(stop=job in self.stopped):
                del self._running[job]
                if outcome.state == "lost" and job not in self.stopped and self._attempts[job] < _MOST_ATTEMPTS:
                    log.warning(f"{job.folder} goes on from its last checkpoint. {outcome.message}")
                    self.waiting.appendleft(job)
                else:
                    yield job, outcome

    def outcomes(self) -> Iterator[tuple[Job, JobOutcome]]:
        """Each job as it ends, until none is left."""
        while len(self):
            yield from self.poll()

    def close(self) -> None:
        """Stop the jobs that are left."""
        self.waiting.clear()
        self.stopped.update(self._running)
        try:
            list(self.outcomes())
        finally:  # a second Ctrl-C does not wait
            for attempt in self._running.values():
                attempt.kill()
