"""The experience that an actor-critic trains on, and its arrangement into sequences."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.algorithms.actor_critic.networks import Extras
from covey.core.arrays import Tree, concatenate, index
from covey.core.steps import Action, TimeStep
from covey.core.team import Team
from covey.nn.many_roles import PaddedObservations
from covey.nn.networks import Hidden


class Experience(NamedTuple):
    """Everything here is fixed once, when the rollout arrives."""

    steps: TimeStep
    actions: Action
    extras: Extras
    outputs: Float[Array, "... agent"]  # the critic's, in normalised units
    returns: Float[Array, "... agent"]
    advantages: Float[Array, "... agent"]
    own: Bool[Array, "... agent"]  # a valid transition of the agent's own
    borrowed: Bool[Array, "... agent"]  # a valid transition of another agent's


class Sequences(NamedTuple):
    """Experience as [sequence, time, ...], with the hidden states from which each sequence starts."""

    rows: Experience
    actor_hidden: Hidden
    critic_hidden: Hidden


def cut(experience: Experience, hidden: tuple[Hidden, Hidden], length: int) -> Sequences:
    """Cut [time, env, ...] into sequences of `length` rows. The padding that evens them out is not valid."""
    rows = len(experience.own)
    count = -(-rows // length)

    def fold(array: Array) -> Array:
        padded = jnp.pad(array, [(0, count * length - rows)] + [(0, 0)] * (array.ndim - 1))
        pieces = padded.reshape(count, length, *array.shape[1:]).swapaxes(1, 2)
        return pieces.reshape(count * array.shape[1], *pieces.shape[2:])

    starts = jax.tree.map(lambda h: h[:rows:length].reshape(-1, *h.shape[2:]), hidden)
    return Sequences(jax.tree.map(fold, experience), *starts)


def deal(picks: Int[Array, "epoch pick"], hands: int, key: PRNGKeyArray) -> Int[Array, "epoch*hand card"]:
    """Split each epoch's picks into minibatches at random. A remainder is left out, a different one each time.

    Each run of `hands` neighbours goes one to a minibatch, in a random rotation. Every minibatch so covers the whole
    rollout evenly, and nothing is sorted, which on a CPU would cost a tenth of an update.
    """
    if hands == 1:
        return picks
    epochs, count = picks.shape
    cards = count // hands
    draws = (jax.random.bits(key, (epochs, 1, cards + 1)) >> 2).astype(jnp.int32)
    places = hands * jnp.arange(cards)[None, None] + (jnp.arange(hands)[None, :, None] + draws[..., 1:]) % hands
    places = (places + draws[..., :1]) % count
    return jnp.take_along_axis(picks, places.reshape(epochs, -1), 1).reshape(epochs * hands, cards)


class Lending(NamedTuple):
    """Shows each agent the trajectories of the others in its role, as further environments.

    In copy s, the slot of a role's agent i holds the data of its agent i + s. Copy 0 is the rollout itself.
    """

    team: Team
    copies: int

    def by_agent(self, tree: Tree) -> Tree:
        """For arrays shaped [time, env, agent, ...]."""
        shifted = [index(tree, (slice(None), slice(None), self._lenders(shift))) for shift in range(1, self.copies)]
        return concatenate([tree, *shifted], 1)

    def steps(self, steps: TimeStep) -> TimeStep:
        mask, alive, acting = self.by_agent((steps.mask, steps.alive, steps.acting))
        is_padded = isinstance(steps.observations, PaddedObservations)
        observations = self.by_agent(steps.observations) if is_padded else self._shifted(steps.observations)
        repeated = concatenate([steps] * self.copies, 1)
        return repeated._replace(observations=observations, mask=mask, alive=alive, acting=acting)

    def owners(self, valid: Bool[Array, "time env agent"]) -> tuple[Array, Array]:
        """Which entries are valid and the agent's own, and which are valid and borrowed."""
        copy = np.arange(self.copies).repeat(valid.shape[1])[None, :, None]
        sizes = np.array([len(role.agents) for role in self.team.roles for _ in role.agents])
        valid = self.by_agent(valid)
        return valid & (copy == 0), valid & ((copy > 0) & (copy < sizes))

    def _lenders(self, shift: int) -> Any:
        """For each agent, the place of the one whose data it holds in this copy."""
        return np.concatenate([np.roll(np.arange(place.start, place.stop), -shift) for place in self.team.slices])

    def _shifted(self, tree: Tree) -> Tree:
        copies = [jax.tree.map(lambda x, shift=shift: jnp.roll(x, -shift, 2), tree) for shift in range(1, self.copies)]
        return concatenate([tree, *copies], 1)
