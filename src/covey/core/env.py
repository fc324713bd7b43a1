"""The interface of a JAX environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from numpy.typing import NDArray

from covey.core.specs import EnvSpec, ObservationSpec, Roster
from covey.core.steps import Action, Links, Observation, TimeStep
from covey.errors import InputError


class Env(ABC):
    """The base class of a JAX environment, whose `reset` and `step` are pure JAX functions.

    Write it for a single environment, with no batch axis. It must not reset itself when an episode ends. Covey does
    both the batching and the resetting.
    """

    @property
    @abstractmethod
    def spec(self) -> EnvSpec:
        """The description of the environment's agents and their spaces."""

    @abstractmethod
    def reset(self, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        """Start an episode. Return the environment's state, which can be any tree of arrays, and the first step.

        To let options change from one episode to the next without compiling again, add them as keyword parameters with
        defaults, as in `reset(self, key, wind=0.0)`. They arrive as arrays. Keep those that `step` needs in the state.
        """

    def reset_for_training(self, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        """Start a training episode. By default, this calls `reset`.

        Override it if training should start from different initial states than evaluation does.
        """
        return self.reset(key)

    @abstractmethod
    def step(self, state: Any, actions: Action, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        """Apply the agents' actions. Return the next state and the next step, which you can build with `timestep`."""

    def render(self, state: Any) -> NDArray[np.uint8] | None:
        """Draw a state as an RGB image of shape `[height, width, 3]`. The default returns None, for no image.

        This method runs outside JAX, and `state` holds NumPy arrays.
        """
        return None

    def timestep(
        self,
        observations: Sequence[Array | Observation],
        *,
        reward: ArrayLike = 0.0,
        terminal: ArrayLike = False,
        truncated: ArrayLike = False,
        alive: ArrayLike = True,
        acting: ArrayLike = True,
        mask: ArrayLike | None = None,
        state: Array | Observation | None = None,
        metrics: Mapping[str, ArrayLike] | None = None,
        costs: Mapping[str, ArrayLike] | None = None,
        **links: ArrayLike,
    ) -> TimeStep:
        """Build the `TimeStep` that `reset` or `step` returns, and check it against the spec.

        For `reward`, `alive` and `acting`, give either an array with a value for each agent, or one value for all of
        them. Covey fills in the step's `first` and `terminated` later, since they follow from the previous step.

        Args:
            observations: One array or `Observation` for each role, with a leading axis over the role's agents.
            reward: The reward for the transition that led to this step. The entry of an agent that is absent is
                ignored, so keep an agent `alive` and not `acting` for as long as it can still be paid.
            terminal: Whether the episode has ended by the rules of the task.
            truncated: Whether the episode has been cut off by a time limit.
            alive: Which agents are present. An agent dies when this changes from true to false.
            acting: Which agents choose an action on this step.
            mask: Which discrete choices are legal, as `[agent, head, choice]`. Give it only if the spec is `masked`.
            state: The global state. Give it only if the spec declares one.
            metrics: A value for each of the metrics that the spec names.
            costs: For each of the costs that the spec names, a value as for `reward`.
            **links: Whichever of `can_send`, `neighbours` and `positions` the spec declares.
        """
        spec = self.spec
        if len(observations) != len(spec.roles):
            raise InputError(f"Expected a list of {len(spec.roles)} observations, one a role, not {len(observations)}.")
        for name, declared, given in (("state", spec.state is not None, state), ("mask", spec.masked, mask)):
            if declared != (given is not None):
                raise InputError(f"A step must have a {name} if, and only if, the environment's spec declares one.")
        layouts, metrics, costs = spec.links.arrays(spec.size), metrics or {}, costs or {}
        for kind, names, values in (
            ("metrics", spec.metrics, metrics),
            ("costs", spec.costs, costs),
            ("links", layouts, links),
        ):
            if set(values) != set(names):
                raise InputError(f"Every step must give the spec's {kind} {list(names)}, not {list(values)}.")

        def by_agent(value: ArrayLike, dtype: Any) -> Array:
            return jnp.broadcast_to(jnp.asarray(value, dtype), (spec.size,))

        terminal = jnp.asarray(terminal, bool)
        last = terminal | jnp.asarray(truncated, bool)
        alive = by_agent(alive, bool) & ~terminal
        return TimeStep(
            observations=tuple(
                _checked(observation, role.observation, (len(role.agents),), f"Role {role.name!r}")
                for role, observation in zip(spec.roles, observations, strict=True)
            ),
            mask=None if mask is None else jnp.asarray(mask, bool).reshape(spec.real_choices.shape),
            reward=by_agent(reward, jnp.float32),
            alive=alive,
            acting=by_agent(acting, bool) & alive,
            terminated=by_agent(False, bool),
            state=None if state is None or spec.state is None else _checked(state, spec.state, (), "The state"),
            first=jnp.asarray(False),
            last=last,
            terminal=terminal,
            metrics={name: jnp.asarray(value, jnp.float32) for name, value in metrics.items()},
            costs={name: by_agent(value, jnp.float32) for name, value in costs.items()},
            links=Links(
                **{k: jnp.broadcast_to(jnp.asarray(links[k], kind), shape) for k, (kind, shape) in layouts.items()}
            ),
        )


def blank_observation(spec: ObservationSpec, batch: tuple[int, ...] = ()) -> Observation:
    images = tuple(jnp.zeros((*batch, *image.shape), image.dtype) for image in spec.images)
    return Observation(jnp.zeros((*batch, spec.size)), images)


def is_rewarded(step: TimeStep) -> Array:
    """The agents whose reward and costs count in this step: those that were alive before it, or are now."""
    return (step.alive | step.terminated) & ~step.first[..., None]


def blank_action(roster: Roster, batch: tuple[int, ...] = ()) -> Action:
    """Return an action of zeros for every agent. `batch` is the shape of any leading axes."""
    agents = (*batch, roster.size)
    return Action(jnp.zeros((*agents, roster.heads), jnp.int32), jnp.zeros((*agents, roster.dims)))


def blank_step(spec: EnvSpec, batch: tuple[int, ...] = ()) -> TimeStep:
    """A step in which nobody is present, for allocating storage."""
    nobody, never = jnp.zeros((*batch, spec.size), bool), jnp.zeros(batch, bool)
    return TimeStep(
        observations=tuple(blank_observation(role.observation, (*batch, len(role.agents))) for role in spec.roles),
        mask=jnp.broadcast_to(spec.real_choices, (*batch, *spec.real_choices.shape)) if spec.masked else None,
        reward=jnp.zeros((*batch, spec.size)),
        alive=nobody,
        acting=nobody,
        terminated=nobody,
        state=None if spec.state is None else blank_observation(spec.state, batch),
        first=never,
        last=never,
        terminal=never,
        metrics={name: jnp.zeros(batch) for name in spec.metrics},
        costs={name: jnp.zeros((*batch, spec.size)) for name in spec.costs},
        rule_actions=blank_action(spec, batch) if spec.has_rules else None,
        links=Links(
            **{k: jnp.zeros((*batch, *shape), kind) for k, (kind, shape) in spec.links.arrays(spec.size).items()}
        ),
    )


def _checked(value: Array | Observation, spec: ObservationSpec, batch: tuple[int, ...], owner: str) -> Observation:
    observation = value if isinstance(value, Observation) else Observation(jnp.asarray(value))
    expected = [(*batch, spec.size), *((*batch, *image.shape) for image in spec.images)]
    actual = [array.shape for array in jax.tree.leaves(observation)]
    if actual != expected:
        raise InputError(f"{owner} is declared with arrays of shape {expected}, but the environment gave {actual}.")
    images = tuple(array.astype(image.dtype) for array, image in zip(observation.images, spec.images, strict=True))
    return Observation(observation.vector.astype(jnp.float32), images)
