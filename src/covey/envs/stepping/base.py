"""The interface by which the trainer steps a batch of Python environments, however they are held."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from covey.core.scenarios import PLAIN_START, Start
from covey.envs.spaces.rows import Rows

# A command is one of these, or a seed to reset with. A resting environment is reset before it is stepped again.
STEP, REST = -1, -2
Commands: TypeAlias = NDArray[np.int64]  # [instance]
Choices: TypeAlias = NDArray[np.int32]  # [instance, agent, head]
Vectors: TypeAlias = NDArray[np.float32]  # [instance, agent, dim]


class Pool(ABC):
    rows: Rows

    @cached_property
    def starts(self) -> list[Start]:
        """How each instance's next episode is to start. Set an entry before giving that instance a seed."""
        return [PLAIN_START] * len(self.rows.bytes)

    @abstractmethod
    def advance(self, commands: Commands, discrete: Choices, continuous: Vectors) -> None:
        """Carry out one command for each instance, and leave the results in `rows`."""

    @property
    def groups(self) -> list[slice]:
        """The sets of instances that can be stepped independently of each other."""
        return [slice(0, len(self.rows.bytes))]

    def start(self, group: int, commands: Commands, discrete: Choices, continuous: Vectors) -> None:
        """Begin to `advance` one group. Its rows must not be read until `finished` has named it."""
        self.advance(commands, discrete, continuous)

    def finished(self) -> list[int]:
        """Wait for at least one of the groups that were started, and give all that are done."""
        return [0]

    @abstractmethod
    def close(self) -> None: ...
