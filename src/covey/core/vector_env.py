"""The interface of a simulator that steps many environments in one call."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


class VectorEnv(ABC):
    """A batch of environments in one object, which Covey builds with the keyword argument `num_envs`.

    Values are dicts by agent of NumPy arrays, or of dicts or tuples of them, with the environments as their first axis.
    Every agent in `possible_agents` acts on every step. An environment never resets itself. After its episode has
    ended it is stepped once more with the others, which is ignored, and it is then reset.
    """

    possible_agents: Sequence[str]

    @abstractmethod
    def observation_space(self, agent: str) -> Any:
        """The agent's Gymnasium space in one environment. A Dict may have an `action_mask`."""

    @abstractmethod
    def action_space(self, agent: str) -> Any:
        """The agent's Gymnasium space in one environment."""

    @abstractmethod
    def reset(self, indices: NDArray[np.int64], seeds: NDArray[np.int64]) -> Mapping[str, Any]:
        """Start new episodes in the environments at `indices`, each from its seed. Give the observations of all."""

    @abstractmethod
    def step(self, actions: Mapping[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        """Give the observations, the rewards, `terminated`, `truncated` and the infos.

        The two flags are arrays with one entry an environment. Each agent's info is a dict of arrays, or is left out.
        """

    def state(self) -> Any:
        """The global state of each environment, for critics and mixers. Without it, they join the observations."""
        raise NotImplementedError

    def render(self) -> NDArray[np.uint8] | None:
        """A picture of the first environment, as [height, width, 3]."""
        return None

    def close(self) -> None:  # noqa: B027
        """Free what the simulator holds."""
