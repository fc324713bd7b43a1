"""The one part of training that knows where experience comes from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
from jaxtyping import Array
from numpy.typing import NDArray

from covey.core import EnvSpec, Rollout, TimeStep
from covey.core.env import blank_step
from covey.play.assignment import ByTeam
from covey.training.iteration import Iteration
from covey.training.state import RunState


class Played(NamedTuple):
    """What the host passes to the compiled part of an iteration."""

    rollout: Rollout
    shaping: Any = None  # a reward for each step and agent
    memories: ByTeam | None = None  # the policies', at the rollout's end


class Collector(ABC):
    """A source of rollouts.

    `reset` and `play` run on the host, and `start` and `rollout` are pure functions of what those give. A JAX
    environment needs only the pure ones.
    """

    has_seen_masks = False  # whether a Python environment has ruled out an action in the rollouts so far

    def __init__(self, spec: EnvSpec, iteration: Iteration) -> None:
        self.spec, self.iteration, self.shape = spec, iteration, iteration.assignment.shape

    @abstractmethod
    def reset(self) -> TimeStep | None:
        """Start an episode in every environment, and give the first steps."""

    @abstractmethod
    def play(self, state: RunState, total: Any, interrupted: Callable[[], bool]) -> Played | None:
        """Play a rollout. If this raises, the environments still count as being where `state` has them."""

    def play_ahead(self, interrupted: Callable[[], bool]) -> None:  # noqa: B027
        """While the last rollout is learned from, play the next one, if it does not depend on that update."""

    def forget_lagged_policies(self) -> None:  # noqa: B027
        """Have the next rollout played by the policies of the state, whose weights were set from outside."""

    def reset_shapes(self) -> Any:
        return jax.eval_shape(lambda: blank_step(self.spec, (self.shape.envs,)))

    @abstractmethod
    def played_shapes(self, state: RunState) -> Any:
        """The shapes of what `play` gives, from those of the state."""

    def start(self, root_key: Array, step: Any) -> RunState:
        return self.iteration.start(root_key, step, None)

    def rollout(self, state: RunState, total: Array, played: Any) -> tuple[RunState, Rollout, Array | None]:
        """The state with the environments and the memories moved on, the rollout, and any shaping rewards."""
        memories = state.memories if played.memories is None else played.memories
        return state._replace(memories=memories), played.rollout, played.shaping

    def compile(self, background: Executor, state: RunState) -> None:  # noqa: B027
        """Compile any programs that `play` calls. `state` holds shapes, with their places on the devices."""

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """What `restore` needs beyond the state."""
        return {}

    def restore(self, step: TimeStep, snapshot: Mapping[str, NDArray[Any]]) -> None:  # noqa: B027
        """Bring the environments back to `step`."""

    def close(self) -> None:  # noqa: B027
        pass
