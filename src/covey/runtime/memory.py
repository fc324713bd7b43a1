"""How much memory is free, and the refusal of a run that needs more."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import NamedTuple

from covey.core.platform import current_device, on_cpu
from covey.errors import InputError, show_bytes
from covey.runtime.cgroups import free_host_memory


class _Share(NamedTuple):
    memory: int | None = None
    ask: Callable[[int], None] = lambda needed: None


_SHARE = contextvars.ContextVar("share", default=_Share())  # noqa: B039


@contextlib.contextmanager
def sharing_memory(memory: int | None, ask: Callable[[int], None]) -> Iterator[None]:
    """For a run that shares the machine. It takes `memory` to be free, and calls `ask` before it allocates."""
    token = _SHARE.set(_Share(memory, ask))
    try:
        yield
    finally:
        _SHARE.reset(token)


def claim_memory(needed: int, state_size: int) -> None:
    """`needed` is on the device. Beside an accelerator, the host only holds a copy of the state while that is saved."""
    require_memory(needed)
    _SHARE.get().ask(needed if on_cpu() else state_size)


def free_memory() -> int:
    """The bytes that the default device can still give. On a CPU, a container's limit counts."""
    if stats := current_device().memory_stats():
        return int(stats["bytes_limit"] - stats["bytes_in_use"])
    return _SHARE.get().memory or free_host_memory()


def require_memory(needed: int) -> None:
    if needed > (free := free_memory()):
        raise InputError(
            f"This run needs about {show_bytes(needed)} of memory, and {show_bytes(free)} is free. Lower "
            "--algo.rollout-steps, --algo.num-envs or --algo.hidden, raise --algo.minibatches if there is one, or "
            "shrink images with --image-size."
        )
