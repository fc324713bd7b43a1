"""The device for which JAX is computing, or tracing."""

from typing import Any

import jax


def current_device() -> Any:
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def on_cpu() -> bool:
    return bool(current_device().platform == "cpu")
