"""Cutting a rollout into sequences, and drawing minibatches of them."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from covey.parts.rl.batch import Batch, for_storage


def even_length(rows: int, longest: int) -> int:
    """The length that cuts `rows` into the fewest sequences of at most `longest`, as evenly as it can."""
    count = math.ceil(rows / longest)
    return math.ceil(rows / count)


def chunk(batch: Batch, length: int) -> Batch:
    """Cut [time, env, ...] into [sequence, time, ...]. In the padding that evens them out, nobody is present.

    Of the hidden states, each sequence keeps only the one that it starts from.
    """
    rows = len(batch.steps.first)
    count = math.ceil(rows / length)

    def into_sequences(array: Array) -> Array:
        padded = jnp.pad(array, [(0, count * length - rows)] + [(0, 0)] * (array.ndim - 1))
        pieces = padded.reshape(count, length, *array.shape[1:]).swapaxes(1, 2)
        return pieces.reshape(count * array.shape[1], *pieces.shape[2:])

    def starts(hidden: Array) -> Array:
        return hidden[:rows:length].reshape(count * hidden.shape[1], 1, *hidden.shape[2:])

    hidden, critic_hidden = jax.tree.map(starts, (batch.hidden, batch.critic_hidden))
    sequences: Batch = jax.tree.map(into_sequences, for_storage(batch).replace(hidden=None, critic_hidden=None))
    return sequences.replace(hidden=hidden, critic_hidden=critic_hidden)


def minibatch_indices(samples: int, epochs: int, minibatches: int, key: PRNGKeyArray) -> Int[Array, "step index"]:
    """Indices into `samples` for each gradient step: `minibatches` rows for each of the `epochs`, drawn at random.

    Each run of `minibatches` neighbouring samples gives one to each minibatch, in a random rotation. So every
    minibatch covers the whole rollout evenly, and nothing is sorted. Each epoch leaves out another remainder.
    """
    if minibatches == 1:
        return jnp.broadcast_to(jnp.arange(samples), (epochs, samples))
    size = samples // minibatches
    draws = (jax.random.bits(key, (epochs, 1, size + 1)) >> 2).astype(jnp.int32)
    offsets, rotations = draws[..., :1], draws[..., 1:]
    run_starts = minibatches * jnp.arange(size)[None, None]
    within_runs = (jnp.arange(minibatches)[None, :, None] + rotations) % minibatches
    return ((run_starts + within_runs + offsets) % samples).reshape(epochs * minibatches, size)
