"""Attention over the entities in an observation. No weight depends on their number or their order."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core import Observation, ObservationSpec, zero_unless
from covey.core.algorithm import EncoderFactory
from covey.core.platform import on_cpu
from covey.parts.layers import cpu
from covey.parts.layers.dense import MLP, Dense
from covey.parts.layers.encoders import make_encoder
from covey.parts.layers.entities import split_entities
from covey.parts.layers.settings import ArchitectureSettings

_MASKED = -1e30  # finite, so that a query with no key gives zeros and not NaN


def attention_weights(
    queries: Float[Array, "... query head size"],
    keys: Float[Array, "... key head size"],
    mask: Bool[Array, "... query key"],
    bias: Float[Array, "... query key head"] | float = 0.0,
) -> Float[Array, "... query key head"]:
    """softmax(q·k / √size + bias) over the keys that `mask` allows (Vaswani et al. 2017), or zeros if it has none."""
    if on_cpu() and keys.shape[-3] <= cpu.MOST_BROADCAST_KEYS:
        products = cpu.attention_products(queries, keys)
    else:
        products = jnp.einsum("...qhs,...khs->...qkh", queries, keys)
    scores = products / math.sqrt(keys.shape[-1]) + bias
    return jax.nn.softmax(jnp.where(mask[..., None], scores, _MASKED), -2) * mask[..., None]


def weighted_values(
    weights: Float[Array, "... query key head"], values: Float[Array, "... key head size"]
) -> Float[Array, "... query head*size"]:
    if on_cpu() and values.shape[-3] <= cpu.MOST_BROADCAST_KEYS:
        mixed = cpu.attention_sums(weights, values)
    else:
        mixed = jnp.einsum("...qkh,...khs->...qhs", weights, values)
    return mixed.reshape(*mixed.shape[:-2], -1)


def split_heads(x: Float[Array, "... head*size"], heads: int) -> Float[Array, "... head size"]:
    return x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads)


class SelfAttention(eqx.Module):
    """Each token attends to those that are present, and adds a function of itself and of what it found."""

    projection: Dense  # to queries, keys and values
    update: MLP
    heads: int = eqx.field(static=True)

    def __init__(self, width: int, heads: int, key: PRNGKeyArray) -> None:
        projection_key, update_key = jax.random.split(key)
        self.projection = Dense(width, 3 * width, projection_key)
        self.update = MLP((2 * width, width, width), update_key)
        self.heads = heads

    def __call__(self, tokens: Float[Array, "... token width"], present: Bool[Array, "... token"]) -> Array:
        queries, keys, values = (split_heads(x, self.heads) for x in jnp.split(self.projection(tokens), 3, -1))
        found = weighted_values(attention_weights(queries, keys, present[..., None, :]), values)
        return tokens + self.update(jnp.concatenate([tokens, found], -1))


class EntityEncoder(eqx.Module):
    """Turns an observation with entities into features of a fixed size.

    Each entity becomes a token, from its own row and from the rest of the observation. The tokens attend to each
    other. Each kind of entity is then pooled by attention, and the pools join the rest of the observation.
    """

    own_encoder: Callable[[Observation], Array]
    context: Dense
    embeddings: tuple[Dense, ...]  # one for each kind of entity
    layers: tuple[SelfAttention, ...]
    pooling: tuple[Dense, ...]  # for each kind, a score for each head and the values
    spec: ObservationSpec = eqx.field(static=True)
    heads: int = eqx.field(static=True)
    features: int = eqx.field(static=True)

    def __init__(
        self, spec: ObservationSpec, settings: ArchitectureSettings, key: PRNGKeyArray, encoder: EncoderFactory | None
    ) -> None:
        width, heads, kinds = settings.attention_width, settings.attention_heads, spec.entities
        keys = iter(jax.random.split(key, 2 + 2 * len(kinds) + settings.attention_layers))
        self.own_encoder, own_features = make_encoder(spec.without_entities, next(keys), encoder, settings.convolutions)
        self.context = Dense(own_features, width, next(keys))
        self.embeddings = tuple(Dense(kind.width, width, next(keys), math.sqrt(2)) for kind in kinds)
        self.layers = tuple(SelfAttention(width, heads, next(keys)) for _ in range(settings.attention_layers))
        self.pooling = tuple(Dense(width, heads + width, next(keys)) for _ in kinds)
        self.spec, self.heads, self.features = spec, heads, own_features + width * len(kinds)

    def __call__(self, observation: Observation) -> tuple[Float[Array, "... features"], list[Array]]:
        """The features, and each kind's tokens as [..., entity, width]."""
        own_vector, rows, present = split_entities(self.spec, observation.vector)
        own = self.own_encoder(observation._replace(vector=own_vector))
        embedded = [
            embed(zero_unless(there, x)) for embed, x, there in zip(self.embeddings, rows, present, strict=True)
        ]
        tokens = jax.nn.relu(jnp.concatenate(embedded, -2) + self.context(own)[..., None, :])
        for layer in self.layers if tokens.shape[-2] else ():
            tokens = layer(tokens, jnp.concatenate(present, -1))

        by_kind, pools, start = [], [], 0
        for kind, pooling, there in zip(self.spec.entities, self.pooling, present, strict=True):
            by_kind.append(zero_unless(there, tokens[..., start : start + kind.count, :]))
            pools.append(self._pool(pooling(by_kind[-1]), there))
            start += kind.count
        return jnp.concatenate([own, *pools], -1), by_kind

    def _pool(self, projected: Float[Array, "... entity head+width"], present: Bool[Array, "... entity"]) -> Array:
        scores, values = jnp.split(projected, [self.heads], -1)
        if not present.shape[-1]:
            return jnp.zeros((*values.shape[:-2], values.shape[-1]))
        weights = jax.nn.softmax(jnp.where(present[..., None], scores, _MASKED), -2) * present[..., None]
        pooled = (weights[..., None] * split_heads(values, self.heads)).sum(-3)
        return pooled.reshape(*pooled.shape[:-2], -1)
