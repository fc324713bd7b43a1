"""How much memory is free, and the refusal of a run that needs more."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from covey.core.errors import InputError, show_bytes
from covey.training.machine import current_device

# For cgroups v2 and v1: the limit, the usage, and the line of memory.stat that counts cache which can be dropped.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


class _Share(NamedTuple):
    memory: int | None = None
    ask: Callable[[int], None] = lambda needed: None


_SHARE = contextvars.ContextVar("share", default=_Share())  # noqa: B039


@contextlib.contextmanager
def sharing_memory(memory: int | None, ask: Callable[[int], None]) -> Iterator[None]:
    """For a run among others. It takes `memory` to be free, and calls `ask` with its need before it allocates."""
    token = _SHARE.set(_Share(memory, ask))
    try:
        yield
    finally:
        _SHARE.reset(token)


def claim_memory(needed: int) -> None:
    require_memory(needed)
    _SHARE.get().ask(needed)


def free_memory() -> int:
    """The bytes that the default device can still give. On a CPU, a container's limit counts."""
    if stats := current_device().memory_stats():
        return int(stats["bytes_limit"] - stats["bytes_in_use"])
    return _SHARE.get().memory or free_host_memory()


def free_host_memory(root: Path = Path("/")) -> int:
    return min([int(psutil.virtual_memory().available), *_cgroup_headroom(root)])


def _cgroup_headroom(root: Path) -> Iterator[int]:
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controller, path in (line.split(":", 2) for line in memberships):
        if controller not in _CGROUP_FILES:
            continue
        limit, usage, droppable = _CGROUP_FILES[controller]
        own = Path(path.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / controller / group for group in (own, *own.parents)):
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                yield (
                    int((folder / limit).read_text()) - int((folder / usage).read_text()) + int(stat.get(droppable, 0))
                )


def require_memory(needed: int) -> None:
    if needed > (free := free_memory()):
        raise InputError(
            f"This run needs about {show_bytes(needed)} of memory, and {show_bytes(free)} is free. Lower "
            "--algo.rollout-steps, --algo.num-envs or --algo.hidden, raise --algo.minibatches if there is one, or "
            "shrink images with --image-size."
        )
