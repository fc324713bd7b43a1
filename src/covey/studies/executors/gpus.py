"""This machine's GPUs, and their division among runs."""

import importlib.util
import math
import os
import subprocess
import sys
from collections.abc import Collection, Sequence

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_USABLE_SHARE = 0.85  # of a card's memory; the rest is for the driver


def visible_gpus() -> list[str]:
    """The ids of the GPUs that JAX can use. Another process asks, so that this one takes none of their memory."""
    if importlib.util.find_spec("jax_plugins") is None or os.environ.get("JAX_PLATFORMS") == "cpu":
        return []
    command = [sys.executable, "-c", "import jax; print(sum(d.platform == 'gpu' for d in jax.devices()))"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    count = int(answer.stdout.split()[-1]) if answer.returncode == 0 else 0
    return os.environ[_VISIBLE].split(",")[:count] if _VISIBLE in os.environ else [str(i) for i in range(count)]


def runs_that_fit(gpus: int, each: float) -> int:
    """A run has whole GPUs, or a share of one."""
    return gpus // math.ceil(each) if each >= 1 else gpus * int(1 / each + 1e-6)


def least_used(gpus: Sequence[str], taken: Collection[Sequence[str]], each: float) -> list[str]:
    """The GPUs for one more run, where `taken` are those of each run that is going."""
    return sorted(gpus, key=lambda gpu: sum(gpu in own for own in taken))[: math.ceil(each)]


def variables_for(own: Sequence[str], share: float) -> dict[str, str]:
    if not own:
        return {"JAX_PLATFORMS": "cpu"}
    return {_VISIBLE: ",".join(own), "XLA_PYTHON_CLIENT_MEM_FRACTION": memory_fraction(share)}


def memory_fraction(share: float) -> str:
    """A run sizes its replay by its limit, so it must be told how much of a card is its own."""
    return f"{_USABLE_SHARE * min(share, 1):.3f}"
