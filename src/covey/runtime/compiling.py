"""How whole programs are compiled."""

import os
from collections.abc import Callable
from typing import Any

import jax

from covey.core.platform import current_device, on_cpu
from covey.parts.layers import cpu

_DETERMINISM = "xla_gpu_deterministic_ops"  # without it, a GPU's sums differ from run to run, and resuming is not exact


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` for a whole program, with the compiler options that suit the device, unless XLA_FLAGS sets them."""
    suitable = (
        cpu.compiler_options() if on_cpu() else {_DETERMINISM: True} if current_device().platform == "gpu" else {}
    )
    flags = os.environ.get("XLA_FLAGS", "")
    return jax.jit(function, compiler_options={k: v for k, v in suitable.items() if k not in flags}, **options)
