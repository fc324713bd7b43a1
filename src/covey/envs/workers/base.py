"""The interface by which the trainer steps a batch of hosted environments, however they are held."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from covey.envs.spaces.rows import Rows

# A command is one of these, or a seed to reset with. A resting environment is reset before it is stepped again.
STEP, REST = -1, -2


class Pool(ABC):
    rows: Rows

    @abstractmethod
    def advance(
        self, commands: NDArray[np.int64], discrete: NDArray[np.int32], continuous: NDArray[np.float32]
    ) -> None:
        """Carry out one command for each instance, and leave the results in `rows`."""

    @abstractmethod
    def close(self) -> None: ...
