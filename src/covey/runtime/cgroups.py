"""The cores and the memory that this process may use, within the limits of any container or batch job."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

# For cgroups v2 and v1: the limit, the usage, and the line of memory.stat that counts cache which can be dropped.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
# For cgroups v2 and v1: the files that give a quota and then its period.
_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def schedulable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores(root: Path = Path("/")) -> int:
    cores = schedulable_cores()
    for folder in _groups(root, "cpu"):
        for names in _CPU_FILES:
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    cores = min(cores, max(round(quota / period), 1))
    return cores


def free_host_memory(root: Path = Path("/")) -> int:
    free = int(psutil.virtual_memory().available)
    for folder in _groups(root, "memory"):
        for limit, usage, droppable in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                used = int((folder / usage).read_text()) - int(stat.get(droppable, 0))
                free = min(free, int((folder / limit).read_text()) - used)
    return free


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of all above it, since the limit of each applies."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers or controller in controllers.split(","):  # version 2 names none
            own = Path(path.lstrip("/"))
            for mount in dict.fromkeys([controllers, controller if controllers else ""]):
                yield from (root / "sys/fs/cgroup" / mount / group for group in (own, *own.parents))
