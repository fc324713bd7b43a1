"""The device that programs run on, and how they are compiled for it."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import jax
import platformdirs

from covey.core.errors import InputError

_CACHE_BYTES = 2**30
_CPU_OPTIONS = {
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_prefer_vector_width": 512,
}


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
    if current_device().platform == "cpu":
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


def current_device() -> Any:
    chosen = jax.default_device.value
    return jax.devices(chosen)[0] if isinstance(chosen, str | None) else chosen
