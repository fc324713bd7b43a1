"""Where jobs run, and the queue in front of that."""

import contextlib
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Protocol, Self

from covey.core.errors import InputError, Interrupted, log
from covey.runs.folder import RunFolder
from covey.studies.jobs import Ending, Job, JobProcess
from covey.studies.settings import ExecutorSettings
from covey.training.cgroups import free_host_memory, usable_cores

_MOST_ATTEMPTS = 4
_SECONDS_BETWEEN_POLLS = 0.05
_BYTES_TO_START = 600 * 10**6


class Attempt(Protocol):
    def poll(self) -> Ending | None: ...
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

    def endings(self) -> Iterator[tuple[Job, Ending]]:
        """Start what can be started, wait a moment, and give the jobs that have ended."""
        while self._waiting and self._has_room():
            job = self._waiting.popleft()
            self._attempts[job.folder] += 1
            self._running[job.folder] = job, self._start(job)
        time.sleep(_SECONDS_BETWEEN_POLLS)
        for job, attempt in list(self._running.values()):
            if (ending := attempt.poll()) is None:
                continue
            del self._running[job.folder]
            if ending.state == "lost" and not self._leaving and self._attempts[job.folder] < _MOST_ATTEMPTS:
                log.warning(f"{job.folder} goes on from its last checkpoint. {ending.message}")
                self._waiting.appendleft(job)
            else:
                yield job, ending._replace(state="failed") if ending.state == "lost" else ending

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._waiting.clear()
        self._leaving = True
        try:
            for _, attempt in self._running.values():
                attempt.stop()
            while self._running:
                list(self.endings())
        finally:  # a second Ctrl-C does not wait
            for _, attempt in self._running.values():
                attempt.kill()
        if isinstance(error, KeyboardInterrupt):
            raise Interrupted("Stopped, with a checkpoint of each run. Give the same command to continue.") from None


class LocalExecutor(Executor):
    """A process for each core. One that has compiled trains only once the memory that it needs is free."""

    def __init__(self, settings: ExecutorSettings) -> None:
        super().__init__(settings)
        if settings.gpus or settings.ship:
            raise InputError("--gpus and --ship are for a cluster. Add --ray ADDRESS, or leave them out.")
        self._memory = free_host_memory()
        self._processes: list[JobProcess] = []

    def slots(self) -> int:
        return self.settings.jobs or max(usable_cores() // self.settings.cpus, 1)

    def endings(self) -> Iterator[tuple[Job, Ending]]:
        yield from super().endings()
        running = [attempt for _, attempt in self._running.values()]
        self._processes = [process for process in self._processes if process in running]
        for process in self._processes:
            taken = sum(other.need for other in self._processes if not other.waits())
            if process.waits() and (not taken or taken + process.need <= self._memory):
                process.admit()

    def _has_room(self) -> bool:
        crowded = any(process.waits() for process in self._processes) or free_host_memory() < _BYTES_TO_START
        return super()._has_room() and not (self._running and crowded)

    def _start(self, job: Job) -> Attempt:
        self._processes.append(JobProcess(job.packed(), job.folder, self.threads_for(job), self._memory))
        return self._processes[-1]


@contextlib.contextmanager
def working_in(path: Path, settings: ExecutorSettings) -> Iterator[Executor]:
    """An executor, while the folder is locked and SIGTERM acts as Ctrl-C does."""
    if path.is_file() or RunFolder(path).config_path.exists():
        raise InputError(f"{path} is a file or a single run. Give a folder for many runs with --out.")
    with contextlib.ExitStack() as stack:
        if settings.ray:
            from covey.studies.cluster import RayExecutor

            executor: Executor = stack.enter_context(contextlib.closing(RayExecutor(settings)))
        else:
            executor = LocalExecutor(settings)
        stack.enter_context(RunFolder(path).locked())
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):  # a shell's background job starts with the first ignored
                before = signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, before or signal.SIG_DFL)
        yield stack.enter_context(executor)
