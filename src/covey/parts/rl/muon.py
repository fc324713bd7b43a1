"""Muon (Jordan et al. 2024): momentum whose step for each hidden matrix is made orthogonal."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from covey.core.arrays import Tree, with_leading_axes
from covey.errors import InputError
from covey.parts.layers.dense import Dense

_COEFFICIENTS, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
_STEP_SIZE = 0.4  # the root mean square of a step's entries, near Adam's, so that the two can share a learning rate
_NARROWEST = 16


def orthogonalise(matrix: Float[Array, "*batch rows columns"]) -> Float[Array, "*batch rows columns"]:
    """The matrix with all of its singular values brought near 1, by Newton–Schulz iterations.

    Each iteration is X ← (aI + bG + cG²)·X, with G = X·Xᵀ. They are worked out on G, which is small even where a
    layer has many inputs, and X is multiplied once, at the end.
    """
    is_tall = matrix.shape[-2] > matrix.shape[-1]
    x = matrix.mT if is_tall else matrix
    x /= jnp.sqrt(jnp.square(x).sum((-2, -1), keepdims=True)) + 1e-12
    a, b, c = _COEFFICIENTS
    with jax.default_matmul_precision("float32"):  # in fewer bits, G's eigenvalues can turn negative and explode
        gram = x @ x.mT
        identity, factors = with_leading_axes(jnp.eye(gram.shape[-1]), gram), []
        for _ in range(_ITERATIONS):
            factors.append(a * identity + b * gram + c * gram @ gram)
            gram = factors[-1] @ gram @ factors[-1]
        x = functools.reduce(jnp.matmul, factors) @ x
    return x.mT if is_tall else x


def muon_directions(adam_directions: Tree, momenta: Tree) -> Tree:
    """Adam's directions, with that of each hidden matrix replaced by its momentum, made orthogonal.

    A hidden matrix is that of a linear layer which is not too narrow, and is not within a field that its module lists
    in the class attribute `output_layers`.
    """

    def direction(adam: Any, momentum: Any) -> Any:
        if not _is_linear(adam) or id(adam) in outputs or min(adam.weight.shape[-2:]) < _NARROWEST:
            return adam
        scale = _STEP_SIZE * math.sqrt(max(adam.weight.shape[-2:]))
        return eqx.tree_at(lambda layer: layer.weight, adam, scale * orthogonalise(momentum.weight))

    outputs = set(map(id, _output_layers(adam_directions)))
    directions: Tree = jax.tree.map(direction, adam_directions, momenta, is_leaf=_is_linear)
    return directions


def _output_layers(tree: Any) -> Iterator[Any]:
    for name in getattr(type(tree), "output_layers", ()):
        if not hasattr(tree, name):
            raise InputError(
                f"{type(tree).__name__}.output_layers must be a tuple of its fields' names, and {name!r} is not one."
            )
        yield from jax.tree.leaves(getattr(tree, name), is_leaf=_is_linear)
    for child in jax.tree.leaves(tree, is_leaf=lambda node: node is not tree):
        if child is not tree:
            yield from _output_layers(child)


def _is_linear(node: Any) -> bool:
    return isinstance(node, Dense | eqx.nn.Linear)
