"""The blocks of the multi-agent transformer (Wen et al. 2022), in which each token is an agent."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core import with_leading_axes
from covey.parts.layers.attention import attention_weights, split_heads, weighted_values
from covey.parts.layers.dense import MLP, Dense, layer_norm

_RESIDUAL_GAIN = 0.3  # so that a block starts out near the identity


class Attention(eqx.Module):
    """One head of attention. With one head, the values' layer does the work of an output layer too."""

    query: Dense
    key: Dense
    value: Dense

    def __init__(self, width: int, key: PRNGKeyArray, key_width: int = 0, gain: float = _RESIDUAL_GAIN) -> None:
        keys = jax.random.split(key, 3)
        self.query, self.key = (Dense(width, key_width or width, each) for each in keys[:2])
        self.value = Dense(width, width, keys[2], gain)

    def __call__(
        self,
        listeners: Float[Array, "... listener width"],
        speakers: Float[Array, "... speaker width"],
        hears: Bool[Array, "... listener speaker"],
    ) -> Float[Array, "... listener width"]:
        """A listener that hears nobody gets zeros."""
        queries, keys, values = self.query(listeners), self.key(speakers), self.value(speakers)
        weights = attention_weights(split_heads(queries, 1), split_heads(keys, 1), hears)
        return weighted_values(weights, split_heads(values, 1))


class EncoderBlock(eqx.Module):
    """x ← LN(x + attention(x)), and then x ← LN(x + MLP(x)). Nobody attends to an agent that is not `present`."""

    attention: Attention
    mlp: MLP

    def __init__(self, width: int, key: PRNGKeyArray) -> None:
        attention_key, mlp_key = jax.random.split(key)
        self.attention, self.mlp = Attention(width, attention_key), MLP((width,) * 3, mlp_key, _RESIDUAL_GAIN)

    def __call__(self, x: Float[Array, "... agent width"], present: Bool[Array, "... agent"]) -> Array:
        x = layer_norm(x + self.attention(x, x, present[..., None, :]))
        return layer_norm(x + self.mlp(x))


class DecoderBlock(eqx.Module):
    """Causal attention among the action tokens y, and then from the encoder's outputs e to those tokens."""

    self_attention: Attention
    cross_attention: Attention
    mlp: MLP

    def __init__(self, width: int, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.self_attention, self.cross_attention = Attention(width, keys[0]), Attention(width, keys[1], gain=1.0)
        self.mlp = MLP((width,) * 3, keys[2], _RESIDUAL_GAIN)

    def __call__(self, y: Float[Array, "... agent width"], e: Float[Array, "... agent width"]) -> Array:
        # An absent agent's token is not masked, because it carries the action of the agent before it.
        causal = with_leading_axes(jnp.tri(y.shape[-2], dtype=bool), y)
        y = layer_norm(y + self.self_attention(y, y, causal))
        y = layer_norm(e + self.cross_attention(e, y, causal))
        return layer_norm(y + self.mlp(y))
