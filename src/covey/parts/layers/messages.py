"""Continuous messages: who hears whom, and how what an agent hears is joined into one vector."""

from abc import abstractmethod

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.arrays import with_leading_axes
from covey.core.steps import Links
from covey.core.team import Team
from covey.parts.layers.dense import Dense
from covey.parts.layers.transformer import Attention

_SIGNATURE_WIDTH = 16  # of TarMAC's queries and keys


def who_hears_whom(team: Team, links: Links, speaks: Bool[Array, "... agent"]) -> Bool[Array, "... listener speaker"]:
    """An agent hears the others on its side who speak, or those of them that the environment names as neighbours.

    Whether an agent speaks has no bearing on what it hears.
    """
    sides, speakers = np.array(team.side_numbers), speaks[..., None, :]
    team_mates = jnp.asarray((sides[:, None] == sides[None]) & ~np.eye(team.size, dtype=bool))
    hears = speakers & with_leading_axes(team_mates, speakers)
    if links.neighbours is None:
        return hears
    named = links.neighbours[..., None]
    return hears & (named == with_leading_axes(jnp.arange(team.size), named)).any(-2)


class Aggregator(eqx.Module):
    @abstractmethod
    def __call__(self, hidden: Float[Array, "... agent width"], hears: Bool[Array, "... listener speaker"]) -> Array:
        """Each agent's message, which is as wide as its hidden state."""


class MeanAggregator(Aggregator):
    """CommNet's C·mean(h_j), over those whom an agent hears (Sukhbaatar et al. 2016, eq. 2)."""

    projection: Dense

    def __init__(self, width: int, key: PRNGKeyArray) -> None:
        self.projection = Dense(width, width, key)

    def __call__(self, hidden: Array, hears: Array) -> Array:
        weights = hears / jnp.maximum(hears.sum(-1, keepdims=True), 1)
        return self.projection(weights @ hidden)


class AttentionAggregator(Aggregator):
    """TarMAC's Σ_j softmax_j(q_i·k_j / √16)·v_j (Das et al. 2019, eqs. 2 and 3). An agent also attends to itself."""

    attention: Attention

    def __init__(self, width: int, key: PRNGKeyArray) -> None:
        self.attention = Attention(width, key, _SIGNATURE_WIDTH, gain=1.0)

    def __call__(self, hidden: Array, hears: Array) -> Array:
        itself = with_leading_axes(jnp.eye(hears.shape[-1], dtype=bool), hears)
        return self.attention(hidden, hidden, hears | itself)
