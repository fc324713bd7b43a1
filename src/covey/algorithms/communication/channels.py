"""Channels turn a network's outputs into the message that others hear. Only they set RIAL and DIAL apart."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.rl.action_values import Exploration

Vectors = Float[Array, "... agent width"]
_SATURATION = 20.0


@dataclass(frozen=True)
class Channel(ABC):
    bits: int

    @property
    def width(self) -> int:
        """Of a message, and of the outputs behind it. Unless overridden, there is an entry for each word."""
        return 1 << self.bits

    @abstractmethod
    def noise(self, agents: int, key: PRNGKeyArray) -> Any: ...

    @abstractmethod
    def draw(self, outputs: Vectors, noise: Any, level: Array) -> Vectors:
        """What chance adds to a message in training. The rollout keeps it, so that `send` can be repeated."""

    @abstractmethod
    def send(self, outputs: Vectors, drawn: Vectors) -> Vectors:
        """The message in training."""

    def redraw(self, drawn: Vectors, level: Array, key: PRNGKeyArray) -> Vectors:
        """For the target network's own unroll."""
        return drawn

    def execute(self, outputs: Vectors) -> Vectors:
        """The message outside training."""
        return jax.nn.one_hot(outputs.argmax(-1), self.width)

    def as_bits(self, message: Vectors) -> Int[Array, "agent bit"]:
        return (message.argmax(-1)[:, None] >> np.arange(self.bits)[None, ::-1]) & 1


class Chosen(Channel):
    """RIAL's: the outputs are the words' values, and one is chosen ε-greedily. No gradient passes."""

    def noise(self, agents: int, key: PRNGKeyArray) -> Exploration:
        return Exploration.draw((agents, 1, self.width), key)

    def draw(self, outputs: Vectors, noise: Exploration, level: Array) -> Vectors:
        return self.execute(noise.over(outputs[:, None], level)[:, 0])

    def send(self, outputs: Vectors, drawn: Vectors) -> Vectors:
        return drawn


@dataclass(frozen=True)
class Wide(Channel):
    """DIAL's, by words: softmax(m + σ·n) in training."""

    hard: bool

    def noise(self, agents: int, key: PRNGKeyArray) -> Vectors:
        return jax.random.normal(key, (agents, self.width))

    def draw(self, outputs: Vectors, noise: Vectors, level: Array) -> Vectors:
        return level * noise

    def send(self, outputs: Vectors, drawn: Vectors) -> Vectors:
        return self.squash(outputs + drawn)

    def redraw(self, drawn: Vectors, level: Array, key: PRNGKeyArray) -> Vectors:
        return level * jax.random.normal(key, drawn.shape)

    def execute(self, outputs: Vectors) -> Vectors:
        return self.round(outputs) if self.hard else self.squash(_SATURATION * outputs)

    def squash(self, outputs: Vectors) -> Vectors:
        return jax.nn.softmax(outputs)

    def round(self, outputs: Vectors) -> Vectors:
        return super().execute(outputs)


class Narrow(Wide):
    """DIAL's, by bits: sigmoid(m + σ·n) in training, and 1[m > 0] outside it."""

    @property
    def width(self) -> int:
        return self.bits

    def squash(self, outputs: Vectors) -> Vectors:
        return jax.nn.sigmoid(outputs)

    def round(self, outputs: Vectors) -> Vectors:
        return (outputs > 0).astype(jnp.float32)

    def as_bits(self, message: Vectors) -> Int[Array, "agent bit"]:
        return (message > 0.5).astype(jnp.int32)
