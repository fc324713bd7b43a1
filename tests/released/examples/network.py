"""A network of your own, with its own kind of memory, for any family. And an encoder.

covey train mappo spread --algo.network examples/network.py:MinimalGRU
covey train mappo spread --encoder examples/network.py:FourierFeatures
"""

import equinox as eqx
import jax
import jax.numpy as jnp

from covey.parts import MLP, Network


class MinimalGRU(Network):
    """An MLP and then a minGRU (Feng et al. 2024), whose gate depends only on its input. Each role has its own MLP."""

    embeddings: tuple[MLP, ...]
    gates: MLP
    shape: tuple[int, int] = eqx.field(static=True)

    def __init__(self, team, extra, settings, key):
        gates_key, *keys = jax.random.split(key, 1 + len(team.roles))
        width = settings.hidden[-1]
        sizes = [role.observation.size for role in team.roles]
        self.embeddings = tuple(MLP((size, *settings.hidden), key) for size, key in zip(sizes, keys, strict=True))
        self.gates = MLP((width + extra, width, 2 * width), gates_key)
        self.shape = (team.size, width)

    def initial_hidden(self):
        return jnp.zeros(self.shape)

    def __call__(self, hidden, inputs, links):
        by_role = [embed(own.vector) for embed, own in zip(self.embeddings, inputs.observations, strict=True)]
        x = jax.nn.relu(jnp.concatenate(by_role))  # [agent, width]
        update, candidate = jnp.split(self.gates(jnp.concatenate([x, inputs.extra], -1)), 2, -1)
        hidden += jax.nn.sigmoid(update) * (jnp.tanh(candidate) - hidden)
        return hidden, x + hidden


class FourierFeatures(eqx.Module):
    """An encoder, which turns one agent's observation into features: the vector, and learned sines of it."""

    frequencies: eqx.nn.Linear

    def __init__(self, spec, key):
        self.frequencies = eqx.nn.Linear(spec.size, 32, key=key)

    def __call__(self, observation):
        return jnp.concatenate([observation.vector, jnp.sin(self.frequencies(observation.vector))])
