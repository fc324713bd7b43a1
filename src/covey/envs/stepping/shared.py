"""The memory through which a trainer and its workers pass steps and actions."""

import mmap
import os

import numpy as np

from covey.core.specs import EnvSpec
from covey.envs.spaces.rows import row_layout


class SharedArrays:
    """Arrays with a row for each instance, in a file that every process maps."""

    def __init__(self, spec: EnvSpec, count: int, descriptor: int) -> None:
        layout = np.dtype(
            [
                ("commands", np.int64, (count,)),
                ("discrete", np.int32, (count, spec.size, spec.heads)),
                ("continuous", np.float32, (count, spec.size, spec.dims)),
                ("rows", np.uint8, (count, row_layout(spec).itemsize)),
            ]
        )
        os.ftruncate(descriptor, layout.itemsize)
        block = np.frombuffer(mmap.mmap(descriptor, layout.itemsize), layout)
        self.commands, self.discrete, self.continuous, self.rows = (block[name][0] for name in layout.names or ())
