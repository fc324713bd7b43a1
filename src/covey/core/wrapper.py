"""The interface by which a policy that was trained on a task's own view plays the original."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from covey.core.specs import EnvSpec, ObservationSpec
from covey.core.steps import Observation


class TaskWrapper(ABC):
    """Turns the original's observations into the trained view, and the policy's actions back into the original's.

    It runs on NumPy, for one environment. A policy file holds its name and arguments.
    """

    metrics: tuple[str, ...] = ()  # the task's, which the original does not report

    @property
    @abstractmethod
    def observation(self) -> ObservationSpec: ...

    @property
    @abstractmethod
    def original_space(self) -> dict[str, Any]:
        """A description of the box that the original shows each agent."""

    @abstractmethod
    def observe_arrays(self, role: int, seen: Any, present: Any, spec: EnvSpec) -> tuple[Observation, Any]:
        """`observe` for one role in pure JAX, to be exported. It also gives the agents' positions."""

    @abstractmethod
    def act_arrays(self, role: int, choices: Any) -> Any:
        """`act` for one role in pure JAX."""

    @abstractmethod
    def observe(self, observations: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The observations and infos that the policy knows."""

    @abstractmethod
    def act(self, actions: Mapping[str, Any]) -> dict[str, Any]:
        """The policy's actions as the original takes them."""

    @abstractmethod
    def measure(self, observations: Mapping[str, Any], agents: int) -> dict[str, float]:
        """The `metrics` so far, from the original's observations and the number of agents at the start."""

    @abstractmethod
    def state(self, agents: Mapping[str, bool]) -> Any:
        """The task's state as of the last `observe`. `agents` has every agent, and whether it lives."""
