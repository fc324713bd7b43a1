"""The device that programs run on, how they are compiled for it, and what their numbers depend on."""

import contextlib
import os
import platform
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from covey.core.errors import InputError
from covey.core.platform import current_device, on_cpu
from covey.nn import cpu
from covey.training.cgroups import schedulable_cores

THREADS_VARIABLE = "PJRT_NPROC"  # XLA reads it once, when JAX first computes


def describe_machine() -> dict[str, Any]:
    """All that a run's rounding depends on, beside its settings and the versions of the libraries."""
    device = current_device()
    described: dict[str, Any] = {"device": device.device_kind}
    if device.platform == "cpu":  # a large sum is split over the threads, so their number decides its order
        described = {"device": _processor(), "threads": xla_threads()}
    return described | {
        "xla_flags": os.environ.get("XLA_FLAGS", ""),
        "matmul_precision": jax.config.values["jax_default_matmul_precision"] or "default",
        "partitionable_random_keys": jax.config.values["jax_threefry_partitionable"],
    }


def xla_threads() -> int:
    for name in (THREADS_VARIABLE, "NPROC"):
        if os.environ.get(name, "").isdigit():
            return int(os.environ[name])
    return schedulable_cores()


def _processor() -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if found := re.match(r"model name\s*: (.+)", line):
                return found[1]
    return platform.processor() or platform.machine()


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` for a whole program, with the compiler options that suit the device."""
    if on_cpu():
        options["compiler_options"] = cpu.compiler_options()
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
