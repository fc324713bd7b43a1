"""How whole programs are compiled."""

import os
from collections.abc import Callable
from typing import Any

import jax

from covey.core.platform import current_device, on_cpu
from covey.parts.layers import cpu

_DETERMINISM = "xla_gpu_deterministic_ops"  # without it, a GPU's sums differ from run to run, and resuming is not exact


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` for a whole program, with the compiler options that suit the device."""
    if on_cpu():
        options["compiler_options"] = cpu.compiler_options()
    elif current_device().platform == "gpu" and _DETERMINISM not in os.environ.get("XLA_FLAGS", ""):
        options["compiler_options"] = {_DETERMINISM: True}
    return jax.jit(function, **options)
