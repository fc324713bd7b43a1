"""Mixers turn the agents' utilities into the values that are trained. Only they set IQL, VDN and QMIX apart."""

from abc import abstractmethod
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core.specs import ObservationSpec
from covey.core.steps import Observation
from covey.nn.encoders import make_encoder
from covey.nn.layers import MLP, Dense

_PACE = 0.1  # of the hypernetworks. At full pace, the noise in their steps drowns the utilities' small differences


class Mixer(eqx.Module):
    @abstractmethod
    def __call__(self, utilities: Float[Array, "... agent"], state: Observation) -> Float[Array, "... value"]: ...


class Independent(Mixer):
    """No mixing: a value for each agent."""

    def __call__(self, utilities: Array, state: Observation) -> Array:
        return utilities


class Additive(Mixer):
    """Q_tot = Σ q."""

    def __call__(self, utilities: Array, state: Observation) -> Array:
        return utilities.sum(-1, keepdims=True)


class Monotonic(Mixer):
    """Q_tot = |w₂(s)| · ELU(|W₁(s)| q + b₁(s)) + v(s), which never falls when a utility rises.

    It starts out close to the sum of the utilities, and leaves that slowly.
    """

    encode: Callable[[Observation], Array]
    first_weights: MLP
    first_bias: Dense
    second_weights: MLP
    value: MLP

    def __init__(self, agents: int, state: ObservationSpec, width: int, hyper_width: int, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 5)
        self.encode, features = make_encoder(state, keys[0])
        self.first_weights = MLP((features, hyper_width, agents * width), keys[1], gain=0.1)
        self.first_bias = Dense(features, width, keys[2], gain=0.1)
        self.second_weights = MLP((features, hyper_width, width), keys[3], gain=0.1)
        self.value = MLP((features, hyper_width, 1), keys[4], gain=0.1)

    def __call__(self, utilities: Array, state: Observation) -> Array:
        features = self.encode(state)
        first = jnp.abs(1 + _PACE * self.first_weights(features)).reshape(*utilities.shape, -1)
        hidden = jax.nn.elu((first * utilities[..., None]).sum(-2) + _PACE * self.first_bias(features))
        second = jnp.abs(1 + _PACE * self.second_weights(features))
        return (second * hidden).mean(-1, keepdims=True) + self.value(features)


class Unrestricted(Mixer):
    """Weighted QMIX's Q* = f(q, s) + v(s), which can represent any joint value."""

    encode: Callable[[Observation], Array]
    joint: MLP
    value: MLP

    def __init__(self, agents: int, state: ObservationSpec, widths: tuple[int, ...], key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.encode, features = make_encoder(state, keys[0])
        self.joint = MLP((agents + features, *widths, 1), keys[1])
        self.value = MLP((features, widths[0], 1), keys[2], gain=0.1)

    def __call__(self, utilities: Array, state: Observation) -> Array:
        features = self.encode(state)
        return self.joint(jnp.concatenate([utilities, features], -1)) + self.value(features)
