"""The machine: its free memory, its device, and the compile cache."""

import contextlib
import contextvars
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import platformdirs
import psutil

from covey.core.errors import InputError, show_bytes

_CACHE_BYTES = 2**30
_CPU_OPTIONS = {
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_prefer_vector_width": 512,
}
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


def use_compile_cache() -> None:
    """Keep compiled programs in the user's cache folder, unless JAX was told of another or it cannot be written."""
    _silence_false_alarms()
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = platformdirs.user_cache_path("covey") / "compiled"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _silence_false_alarms() -> None:
    """On some Intel CPUs, XLA logs errors for each program that it loads from the cache, though all is well."""
    if jax.config.values["jax_logging_level"] in (None, "NOTSET") and os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "1":
        for level in ("CRITICAL", None):  # the second gives Python's loggers their levels back, but not XLA's
            jax.config.update("jax_logging_level", level)


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` for a whole program. On a CPU, these options halve the compile time and cost little speed."""
    if _device().platform == "cpu":
        older_emitters = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
        options["compiler_options"] = _CPU_OPTIONS | older_emitters
    return jax.jit(function, **options)


def on_device(kind: str) -> contextlib.AbstractContextManager[object]:
    if kind == "auto":
        return contextlib.nullcontext()
    try:
        device = jax.devices(kind)[0]
    except RuntimeError:
        raise InputError(
            f"JAX finds no {kind}. Install its build for one (jax[cuda13]), or use --device cpu."
        ) from None
    context: contextlib.AbstractContextManager[object] = jax.default_device(device)
    return context


def _device() -> Any:
    chosen = jax.default_device.value
    return jax.devices(chosen)[0] if isinstance(chosen, str | None) else chosen


def free_memory() -> int:
    """The bytes that the default device can still give. On a CPU, a container's limit counts."""
    if stats := _device().memory_stats():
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
