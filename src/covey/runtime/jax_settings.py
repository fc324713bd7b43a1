"""JAX's settings while Covey works. Each is put back afterwards, because the process is the user's."""

import contextlib
import contextvars
import functools
import logging
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

_CACHE_BYTES = 2**28  # JAX looks at every entry whenever it writes one, so a larger cache slows compiling
_SECONDS_TO_LOCK_CACHE = 10
_FINDS_NANS = contextvars.ContextVar("JAX_DEBUG_NANS, as the user set it", default=False)


class _ProcessSettings:
    """These settings hold for all threads, so the first call to start applies them and the last to end undoes them."""

    def __init__(self) -> None:
        self._lock, self._calls, self._undo = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._undo.enter_context(_compile_cache())
                self._undo.enter_context(_without_false_alarms())
            self._calls += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._undo.close()


_PROCESS_SETTINGS = _ProcessSettings()


@contextlib.contextmanager
def covey_jax_settings() -> Iterator[None]:
    """For any call that compiles a large program.

    JAX's own check for NaN is off meanwhile, since an environment's metrics may hold one. Training does it instead.
    """
    token = _FINDS_NANS.set(is_finding_nans())
    try:
        with _PROCESS_SETTINGS, in_32_bits(), jax.debug_nans(False):
            yield
    finally:
        _FINDS_NANS.reset(token)


def is_finding_nans() -> bool:
    """Whether the user has turned on JAX_DEBUG_NANS, also within `covey_jax_settings`."""
    return _FINDS_NANS.get() or bool(jax.debug_nans.value)


def is_jit_off() -> bool:
    return bool(jax.config.jax_disable_jit)  # type: ignore[attr-defined]


def is_debugging() -> bool:
    return is_jit_off() or is_finding_nans()


@contextlib.contextmanager
def in_32_bits() -> Iterator[None]:
    """Whatever JAX_ENABLE_X64 says, so that a run gives the same numbers and the same files with it as without.

    An accelerator would multiply matrices in fewer bits, and is allowed to only if the user has set a precision.
    """
    with contextlib.ExitStack() as stack:
        if jax.enable_x64.value:
            stack.enter_context(jax.enable_x64(False))
        if jax.default_matmul_precision.value is None and jax.default_backend() != "cpu":
            stack.enter_context(jax.default_matmul_precision("float32"))
        yield


def is_x64_asked_for() -> bool:
    """The user's own setting, also within `in_32_bits`."""
    return bool(jax.enable_x64.get_global())


@contextlib.contextmanager
def _compile_cache() -> Iterator[None]:
    """Keep compiled programs in the user's cache folder, unless JAX was told of another or it cannot be written."""
    folder = platformdirs.user_cache_path("covey") / "compiled"
    if jax.config.values["jax_compilation_cache_dir"] is not None or not _prepare_cache(folder):
        yield
        return
    ours = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": _CACHE_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    theirs = {name: jax.config.values[name] for name in ours}
    _configure_cache(ours)
    try:
        yield
    finally:
        _configure_cache(theirs)


def _configure_cache(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()  # JAX reads these settings once, and then remembers them


@functools.cache
def _prepare_cache(folder: Path) -> bool:
    """Whether the folder can be used.

    JAX writes an entry and then its time of access. If it is killed in between, the entry may be cut short, and every
    later write fails for want of that time. So such entries are removed, under the lock that JAX writes with.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with filelock.FileLock(folder / ".lockfile", timeout=_SECONDS_TO_LOCK_CACHE):
            names = {path.name for path in folder.iterdir()}
            for name in names:
                if name.endswith("-cache") and f"{name.removesuffix('-cache')}-atime" not in names:
                    (folder / name).unlink()
    except OSError:
        return False
    return os.access(folder, os.W_OK)


@contextlib.contextmanager
def _without_false_alarms() -> Iterator[None]:
    """On some Intel CPUs, XLA logs errors for each program that it loads from the cache, though all is well."""
    is_default = jax.config.values["jax_logging_level"] in (None, "NOTSET")
    if not is_default or os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "1" or jax.default_backend() != "cpu":
        yield
        return
    _set_xla_log_level("CRITICAL")
    try:
        yield
    finally:
        _set_xla_log_level("WARNING")


def _set_xla_log_level(level: str) -> None:
    """JAX offers only one switch, for XLA's log and for its own Python loggers, so the latter are put back."""
    setting = jax.config.values["jax_logging_level"]
    levels = {logger: logger.level for logger in map(logging.getLogger, ("jax", "jaxlib"))}
    jax.config.update("jax_logging_level", level)
    jax.config.update("jax_logging_level", setting)
    for logger, before in levels.items():
        logger.setLevel(before)
