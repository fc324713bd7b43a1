"""Channels turn a network's outputs into the message that others hear."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.parts.agents.exploration import EpsilonNoise
from covey.parts.rl.distributions import mask_illegal

Vectors: TypeAlias = Float[Array, "... agent width"]
_STEEPNESS = 20.0  # of the sigmoid or softmax that stands in for rounding


@dataclass(frozen=True)
class Channel(ABC):
    """A message of `bits` bits is a vector with an entry for each bit, or if `one_hot` for each of its values."""

    bits: int
    one_hot: bool

    @property
    def width(self) -> int:
        """The number of entries in a message, and of the outputs behind it."""
        return 2**self.bits if self.one_hot else self.bits

    @abstractmethod
    def noise(self, agents: int, key: PRNGKeyArray) -> Any:
        """The randomness for one step, from which `draw` is made."""

    @abstractmethod
    def draw(self, outputs: Vectors, legal: Array, noise: Any, level: Array) -> Vectors:
        """The random part of a `legal` message in training, at this noise level. The rollout keeps it."""

    @abstractmethod
    def send(self, outputs: Vectors, draw: Vectors) -> Vectors:
        """The message in training. It is a function of the outputs and the draw, so an update can repeat it."""

    @abstractmethod
    def redraw(self, draws: Vectors, level: Array, key: PRNGKeyArray) -> Vectors:
        """The draws with which the target network repeats a rollout."""

    @abstractmethod
    def discretise(self, outputs: Vectors) -> Vectors:
        """The message outside training."""

    def rounded(self, outputs: Vectors) -> Vectors:
        return jax.nn.one_hot(outputs.argmax(-1), self.width) if self.one_hot else (outputs > 0).astype(jnp.float32)

    def as_bits(self, message: Vectors) -> Int[Array, "agent bit"]:
        if self.one_hot:
            return (message.argmax(-1)[:, None] >> np.arange(self.bits)[None, ::-1]) & 1
        return (message > 0.5).astype(jnp.int32)


class EpsilonGreedyChannel(Channel):
    """RIAL's channel. The outputs are the values of the messages, and one is chosen ε-greedily. No gradient passes."""

    def noise(self, agents: int, key: PRNGKeyArray) -> EpsilonNoise:
        return EpsilonNoise.draw((agents, 1, self.width), key)

    def draw(self, outputs: Vectors, legal: Array, noise: EpsilonNoise, level: Array) -> Vectors:
        return self.rounded(mask_illegal(noise.applied_to(outputs[:, None], level)[:, 0], legal))

    def send(self, outputs: Vectors, draw: Vectors) -> Vectors:
        return draw

    def redraw(self, draws: Vectors, level: Array, key: PRNGKeyArray) -> Vectors:
        return draws

    def discretise(self, outputs: Vectors) -> Vectors:
        return self.rounded(outputs)


@dataclass(frozen=True)
class NoisyChannel(Channel):
    """DIAL's discretise/regularise unit: sigmoid(m + σ·n) in training, and 1[m > 0] outside it.

    If `one_hot`, a softmax and the best entry take their places. Unless it is `hard`, it never quite rounds.
    """

    hard: bool

    def noise(self, agents: int, key: PRNGKeyArray) -> Vectors:
        return jax.random.normal(key, (agents, self.width))

    def draw(self, outputs: Vectors, legal: Array, noise: Vectors, level: Array) -> Vectors:
        return level * noise

    def send(self, outputs: Vectors, draw: Vectors) -> Vectors:
        return self._squash(outputs + draw)

    def redraw(self, draws: Vectors, level: Array, key: PRNGKeyArray) -> Vectors:
        return level * jax.random.normal(key, draws.shape)

    def discretise(self, outputs: Vectors) -> Vectors:
        return self.rounded(outputs) if self.hard else self._squash(_STEEPNESS * outputs)

    def _squash(self, outputs: Vectors) -> Vectors:
        return jax.nn.softmax(outputs) if self.one_hot else jax.nn.sigmoid(outputs)
