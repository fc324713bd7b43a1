"""Many small arrays held as a few large ones, which compile far more quickly."""

import math
from abc import abstractmethod
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float


class Packed(eqx.Module):
    """A tree in a packed form. Files hold the plain tree, so that how it is packed is no part of their format."""

    @abstractmethod
    def unpacked(self) -> Any:
        """The plain tree. This runs outside JAX, on NumPy arrays."""

    @abstractmethod
    def repacked(self, tree: Any) -> Self:
        """The inverse of `unpacked`: a tree like that one, packed in the same way."""


class FlatTree(Packed):
    """A tree's arrays laid end to end in one vector. Under `vmap`, the vector gains leading axes."""

    vector: Float[Array, "*batch size"]
    structure: Any = eqx.field(static=True)
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    @classmethod
    def of(cls, tree: Any) -> Self:
        leaves, structure = jax.tree.flatten(tree)
        return cls(ravel_pytree(tree)[0], structure, tuple(np.shape(leaf) for leaf in leaves))

    def unpacked(self) -> Any:
        return jax.tree.unflatten(self.structure, split_vector(self.vector, self.shapes))

    def repacked(self, tree: Any) -> Self:
        batch = self.vector.shape[:-1]
        rows = [
            leaf.reshape(*batch, math.prod(shape))
            for leaf, shape in zip(jax.tree.leaves(tree), self.shapes, strict=True)
        ]
        vector: Any = np.concatenate(rows, -1) if rows else self.vector
        return type(self)(vector, self.structure, self.shapes)


def split_vector(vector: Any, shapes: tuple[tuple[int, ...], ...]) -> list[Any]:
    """Cut the last axis of a NumPy array into consecutive arrays of these shapes."""
    ends = np.cumsum([math.prod(shape) for shape in shapes], dtype=int)
    pieces = np.split(vector, ends, -1)[:-1]
    return [piece.reshape((*vector.shape[:-1], *shape)) for piece, shape in zip(pieces, shapes, strict=True)]
