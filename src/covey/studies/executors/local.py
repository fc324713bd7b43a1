"""Running jobs as processes on this machine."""

import math
from collections.abc import Iterator
from pathlib import Path

from covey.errors import InputError
from covey.privacy.redaction import seen_secrets
from covey.runtime.cgroups import free_host_memory, usable_cores
from covey.studies.executors.base import Attempt, Executor
from covey.studies.executors.gpus import least_used, runs_that_fit, variables_for, visible_gpus
from covey.studies.executors.jobs import Job, JobOutcome, JobProcess
from covey.studies.executors.settings import ExecutorSettings

_BYTES_TO_START = 600 * 10**6


class LocalExecutor(Executor):
    """A process for each core or GPU. One that has compiled trains only once the memory that it needs is free."""

    def __init__(self, settings: ExecutorSettings, wants_gpu: bool = True, devices: int = 1) -> None:
        """`devices` is the most that a run is split over."""
        if settings.ship:
            raise InputError("--ship is for a cluster. Add --ray ADDRESS, or leave it out.")
        self._gpus, self._gpus_each = visible_gpus() if wants_gpu else [], settings.gpus or devices
        if (settings.gpus or self._gpus) and not runs_that_fit(len(self._gpus), self._gpus_each):
            raise InputError(
                f"A run is to have {self._gpus_each:g} GPUs, and it can use {len(self._gpus)} here. Lower --gpus, "
                "leave out --device cpu, or use a cluster with --ray ADDRESS."
            )
        super().__init__(settings if self._gpus else settings.replace(cpus=max(settings.cpus, devices)))
        self._memory = free_host_memory()
        self._processes: list[JobProcess] = []
        self._gpus_of: dict[Path, list[str]] = {}

    def slots(self) -> int:
        by_cores = max(usable_cores() // self.settings.cpus, 1)
        by_gpus = runs_that_fit(len(self._gpus), self._gpus_each) or by_cores
        return self.settings.jobs or min(by_cores, by_gpus)

    def pack_size(self, runs: int) -> int:
        return self.settings.pack or (math.ceil(runs / self.slots()) if self._gpus else 1)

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
        taken = [self._gpus_of[folder] for folder in self._running]
        own = [] if job.config.get("device") == "cpu" else least_used(self._gpus, taken, self._gpus_each)
        share = min(self._gpus_each, 1 / math.ceil(self.slots() * max(len(own), 1) / max(len(self._gpus), 1)))
        self._gpus_of[job.folder] = own
        variables = variables_for(own, share) if own or job.config.get("device") == "cpu" else {}
        self._processes.append(
            JobProcess(job.packed(), job.folder, self.threads_for(job), self._memory, None, variables, seen_secrets())
        )
        return self._processes[-1]
