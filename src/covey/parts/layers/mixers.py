"""Mixers turn the agents' utilities into the team's value."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core import Observation, ObservationSpec
from covey.parts.layers.dense import MLP, Dense
from covey.parts.layers.encoders import blank_input, make_encoder
from covey.parts.layers.user_module import UserModule, explaining_failure
from covey.user_code.loading import load_code

HYPERNETWORK_SCALE = 0.1
"""The factor on a hypernetwork's outputs. At full scale, its noise drowns the small differences between utilities."""


class Mixer(eqx.Module):
    """The base class of a mixer, which combines the agents' utilities into the team's value Q_tot.

    To use your own mixer, name it with `--algo.mixer file.py:Class`. Covey builds it as `Class(agents, state, key)`,
    where `agents` is the number of agents and `state` is the `ObservationSpec` of the global state. Covey maps your
    mixer over the batch, so it only needs to handle a single step. A mixer that a method builds itself, in
    `make_mixer`, is called on a whole batch instead.
    """

    @abstractmethod
    def __call__(self, utilities: Float[Array, "... agent"], state: Observation) -> Float[Array, "..."]:
        """Return Q_tot, given the utility of each agent's action and the normalised global state.

        The utility of an agent that is not alive is 0.
        """


class SumMixer(Mixer):
    """VDN's mixer (Sunehag et al. 2018): Q_tot = Σ_i q_i. It needs no state."""

    def __call__(self, utilities: Array, state: Observation | None = None) -> Array:
        return utilities.sum(-1)


class MonotonicMixer(Mixer):
    """QMIX's mixer (Rashid et al. 2018): Q_tot = |w₂(s)| · ELU(|W₁(s)| q + b₁(s)) + V(s).

    Q_tot never decreases when a utility increases. In this implementation, each mixing weight is |1 + 0.1·f(s)|, where
    f is a hypernetwork, and the second layer takes a mean over the hidden units. The mixer therefore starts close to
    ELU(Σ q), and moves away from that slowly.

    Args:
        agents: The number of agents.
        state: The spec of the global state.
        key: The random key for the initial weights.
        width: The width of the mixer's hidden layer.
        hyper_width: The hidden width of the hypernetworks that produce the mixing weights.
    """

    encoder: Callable[[Observation], Array]
    first_weights: MLP
    first_bias: Dense
    second_weights: MLP
    state_value: MLP

    def __init__(
        self, agents: int, state: ObservationSpec, key: PRNGKeyArray, width: int = 32, hyper_width: int = 64
    ) -> None:
        keys = jax.random.split(key, 5)
        self.encoder, features = make_encoder(state, keys[0])
        self.first_weights = MLP((features, hyper_width, agents * width), keys[1], gain=0.1)
        self.first_bias = Dense(features, width, keys[2], gain=0.1)
        self.second_weights = MLP((features, hyper_width, width), keys[3], gain=0.1)
        self.state_value = MLP((features, hyper_width, 1), keys[4], gain=0.1)

    def __call__(self, utilities: Float[Array, "... agent"], state: Observation) -> Float[Array, "..."]:
        features = self.encoder(state)
        first_weights = jnp.abs(1 + HYPERNETWORK_SCALE * self.first_weights(features)).reshape(*utilities.shape, -1)
        first_bias = HYPERNETWORK_SCALE * self.first_bias(features)
        hidden = jax.nn.elu((first_weights * utilities[..., None]).sum(-2) + first_bias)
        second_weights = jnp.abs(1 + HYPERNETWORK_SCALE * self.second_weights(features))
        return (second_weights * hidden).mean(-1) + self.state_value(features)[..., 0]


class UnrestrictedMixer(Mixer):
    """The mixer of Weighted QMIX's Q* (Rashid et al. 2020): f(q, s) + V(s), which can represent any joint value."""

    encoder: Callable[[Observation], Array]
    joint_value: MLP
    state_value: MLP

    def __init__(self, agents: int, state: ObservationSpec, key: PRNGKeyArray, widths: tuple[int, ...]) -> None:
        keys = jax.random.split(key, 3)
        self.encoder, features = make_encoder(state, keys[0])
        self.joint_value = MLP((agents + features, *widths, 1), keys[1])
        self.state_value = MLP((features, widths[0], 1), keys[2], gain=0.1)

    def __call__(self, utilities: Array, state: Observation) -> Array:
        features = self.encoder(state)
        return (self.joint_value(jnp.concatenate([utilities, features], -1)) + self.state_value(features))[..., 0]


class UserMixer(Mixer):
    """A user's mixer for one step, mapped over the batch axes."""

    mixer: UserModule

    def __init__(self, name: str | type, agents: int, state: ObservationSpec, key: PRNGKeyArray) -> None:
        kind: Any = load_code(name)
        contract = (
            "A mixer is an Equinox module that is built as Class(agents, state, key). Calling it with the agents' "
            "utilities and the state, which has `.vector` and `.images`, must give one number."
        )
        with explaining_failure(f"The mixer {name} failed", contract):
            self.mixer = mixer = UserModule(kind(agents, state, key), "A mixer")
            value = jax.eval_shape(lambda: mixer.module(jnp.zeros(agents), blank_input(state)))
            if math.prod(value.shape) != 1:
                raise ValueError(f"it gave an array of shape {value.shape}")

    def __call__(self, utilities: Array, state: Observation) -> Array:
        values: Array = self.mixer.batched(utilities.ndim - 1)(utilities, state)
        return values.reshape(utilities.shape[:-1])
