"""Running jobs as processes on this machine."""

from collections.abc import Iterator

from covey.core.errors import InputError
from covey.studies.executors.base import Attempt, Executor
from covey.studies.executors.jobs import Job, JobOutcome, JobProcess
from covey.studies.executors.settings import ExecutorSettings
from covey.training.cgroups import free_host_memory, usable_cores

_BYTES_TO_START = 600 * 10**6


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

    def outcomes(self) -> Iterator[tuple[Job, JobOutcome]]:
        yield from super().outcomes()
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
