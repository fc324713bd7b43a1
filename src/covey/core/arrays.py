"""Small operations on masked arrays and on trees of them."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpy.typing import NDArray

from covey.core.parallel import pooled_mean

Tree = TypeVar("Tree")


def masked_mean(values: Float[Array, "..."], valid: Bool[Array, "..."]) -> Float[Array, ""]:
    """Return the mean of the entries of `values` where `valid` is true, or 0 if there are none."""
    return pooled_mean(jnp.where(valid, values, 0).sum(), valid.sum())


def select(condition: Bool[Array, "..."], chosen: Tree, otherwise: Tree) -> Tree:
    """Apply `jnp.where` to two trees of arrays. The condition covers their leading axes."""

    def pick(a: Array, b: Array) -> Array:
        return jnp.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)

    result: Tree = jax.tree.map(pick, chosen, otherwise)
    return result


def zero_unless(keep: Bool[Array, "..."], tree: Tree) -> Tree:
    """Set a tree's arrays to zero where `keep`, which covers their leading axes, is false."""
    return select(keep, tree, jax.tree.map(jnp.zeros_like, tree))


def index(tree: Tree, where: Any) -> Tree:
    """Index every array in a tree in the same way."""
    result: Tree = jax.tree.map(lambda array: array[where], tree)
    return result


def concatenate(trees: list[Tree], axis: int = 0) -> Tree:
    """Concatenate the matching arrays of several trees."""
    result: Tree = jax.tree.map(lambda *arrays: jnp.concatenate(arrays, axis), *trees)
    return result


def with_leading_axes(row: Array, like: Array) -> Array:
    """`row` with leading axes of length 1, so that it broadcasts against `like` with no implicit rank promotion."""
    return jnp.expand_dims(row, range(like.ndim - row.ndim))


def split_key(key: PRNGKeyArray, count: int) -> list[PRNGKeyArray]:
    """`jax.random.split`, skipped for a count of one: each use of the generator is a loop that must be compiled."""
    return [key] if count == 1 else list(jax.random.split(key, count))


def random_below(key: PRNGKeyArray, shape: tuple[int, ...], limit: int | Array) -> Int[Array, "..."]:
    """`jax.random.randint` at a third of its cost. Its bias is at most `limit` / 2³²."""
    return (jax.random.bits(key, shape, jnp.uint32) % jnp.asarray(limit, jnp.uint32)).astype(jnp.int32)


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def size_in_bytes(tree: Any) -> int:
    """The size of a tree of arrays, or of the shapes that `jax.eval_shape` gives."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def gather_around(grid: Array, centres: Int[Array, "agent 2"], offsets: NDArray[np.int32]) -> Array:
    """A grid that is indexed [y, x, ...], at each centre plus each offset, both (x, y). Beyond the edge it is 0."""
    reach = int(abs(offsets).max())
    padded = jnp.pad(grid, [(reach, reach)] * 2 + [(0, 0)] * (grid.ndim - 2))
    width, (x, y) = padded.shape[1], centres.T + reach
    places = (y * width + x)[:, None] + (offsets @ np.array([1, width], np.int32))[None]
    return padded.reshape(-1, *grid.shape[2:]).at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
