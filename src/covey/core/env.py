"""The interface of a compiled environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from numpy.typing import NDArray

from covey.core.errors import InputError
from covey.core.specs import EnvSpec, ObservationSpec, Roster
from covey.core.steps import Action, Links, Observation, TimeStep


class Env(ABC):
    """One unbatched environment as pure JAX functions. It never resets itself."""

    @property
    @abstractmethod
    def spec(self) -> EnvSpec:
        """Its agents and their spaces."""

    @abstractmethod
    def reset(self, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        """A new episode's state, which is any tree of arrays, and its first step."""

    def reset_for_training(self, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        """Override it to train from other starts than those of evaluation."""
        return self.reset(key)

    @abstractmethod
    def step(self, state: Any, actions: Action, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        """The next state, and the step that the agents then meet, which `timestep` builds."""

    def render(self, state: Any) -> NDArray[np.uint8] | None:
        """A picture of a state, as [height, width, 3]. This runs outside JAX, on NumPy arrays."""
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
        **links: ArrayLike,
    ) -> TimeStep:
        """Build a step from one observation array a role. Values by agent may be given once for all.

        An agent dies by no longer being `alive`. `terminal` ends the episode for good, and `truncated` by a time
        limit. The trainer fills in `first` and `terminated`, which follow from the step before. `links` are those
        of `can_send`, `neighbours` and `positions` that the spec declares.
        """
        spec = self.spec
        if len(observations) != len(spec.roles):
            raise InputError(f"Expected a list of {len(spec.roles)} observations, one a role, not {len(observations)}.")
        for name, declared, given in (("state", spec.state is not None, state), ("mask", spec.masked, mask)):
            if declared != (given is not None):
                raise InputError(f"A step must have a {name} if, and only if, the environment's spec declares one.")
        if set(metrics or ()) != set(spec.metrics):
            raise InputError(
                f"Every step must report the spec's metrics {list(spec.metrics)}, not {list(metrics or ())}."
            )
        if set(links) != set(layouts := spec.links.arrays(spec.size)):
            raise InputError(f"Every step must give the spec's links {list(layouts)}, not {list(links)}.")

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
            metrics={name: jnp.asarray(value, jnp.float32) for name, value in (metrics or {}).items()},
            links=Links(
                **{k: jnp.broadcast_to(jnp.asarray(links[k], kind), shape) for k, (kind, shape) in layouts.items()}
            ),
        )


def blank_observation(spec: ObservationSpec, batch: tuple[int, ...] = ()) -> Observation:
    images = tuple(jnp.zeros((*batch, *image.shape), image.dtype) for image in spec.images)
    return Observation(jnp.zeros((*batch, spec.size)), images)


def blank_action(roster: Roster, batch: tuple[int, ...] = ()) -> Action:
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
