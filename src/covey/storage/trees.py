"""From a tree of arrays to the named arrays of a file, and back.

An array's name is its path in the tree. The fields of Covey's own classes appear in that path under the names that
`stored_names.toml` gives them, so neither their Python names nor their order matters to a file.
"""

import functools
import tomllib
from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

from covey.core.arrays import is_key
from covey.core.packing import Packed
from covey.errors import InputError
from covey.storage.files import Arrays

Record = TypeVar("Record")


class Child(NamedTuple):
    name: str
    tree: Any
    declared: bool  # whether `stored_names.toml` gave the name


@functools.cache
def declared_names() -> dict[str, dict[str, str]]:
    """For each class, by its full name, the stored name of each of its fields."""
    table = tomllib.loads(files(__package__).joinpath("stored_names.toml").read_text("utf-8"))
    return {f"{module}.{name}": fields for module, classes in table.items() for name, fields in classes.items()}


def stored_names(kind: type) -> dict[str, str]:
    """The stored names of a class's fields, including those that it inherits from a class of Covey's."""
    tables = [declared_names().get(f"{base.__module__}.{base.__qualname__}", {}) for base in reversed(kind.__mro__)]
    return {field: name for table in tables for field, name in table.items()}


def _children(node: Any) -> list[Child]:
    """The next level of a tree, in JAX's order."""
    found, names = [], stored_names(type(node))
    for (key,), child in jax.tree.leaves_with_path(node, is_leaf=lambda each: each is not node):
        field = jax.tree_util.keystr((key,), simple=True)
        found.append(Child(names.get(field, field), child, field in names))
    return found


def named_leaves(tree: Any, prefix: str, rank: Callable[[Child], int] = lambda child: 0) -> dict[str, Any]:
    """A tree's arrays and its `Packed` parts. They come in JAX's order, unless `rank` sorts each level otherwise."""
    if _is_leaf(tree):
        return {f"{prefix}/": tree}
    leaves: dict[str, Any] = {}
    for name, child, _ in sorted(_children(tree), key=rank):
        path = f"{prefix}/{name}" if name else prefix
        leaves |= {path: child} if _is_leaf(child) else named_leaves(child, path, rank)
    return leaves


def named_nodes(tree: Any, prefix: str, kind: type[Record]) -> dict[str, Record]:
    """The parts of a tree that are of this class, by the names that their arrays' names start with."""
    if isinstance(tree, kind):
        return {prefix: tree}
    children = [] if _is_leaf(tree) else _children(tree)
    found = (named_nodes(child, f"{prefix}/{name}" if name else prefix, kind) for name, child, _ in children)
    return {name: node for nodes in found for name, node in nodes.items()}


def _is_leaf(node: Any) -> bool:
    return isinstance(node, Packed) or jax.tree_util.all_leaves([node])


def with_leaves(tree: Any, leaves: list[Any]) -> Any:
    """`tree` with others in place of the values that `named_leaves` gives."""
    return jax.tree.unflatten(jax.tree.structure(tree, is_leaf=lambda node: isinstance(node, Packed)), leaves)


def unpacked_shapes(packed: Packed) -> Any:
    """`unpacked` for a part that may hold only shapes. The arrays that it gives take no memory."""
    return jax.tree.map(lambda like: np.broadcast_to(np.zeros((), like.dtype), like.shape), packed).unpacked()


def to_arrays(tree: Any, prefix: str) -> Arrays:
    arrays: Arrays = {}
    for name, leaf in named_leaves(tree, prefix).items():
        if isinstance(leaf, Packed):
            arrays |= to_arrays(jax.device_get(leaf).unpacked(), name)
        else:
            arrays[name] = np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
    return arrays


def from_arrays(template: Any, arrays: Mapping[str, NDArray[Any]], prefix: str) -> Any:
    """Fill a tree of shapes with stored arrays. Raises `InputError`, naming the first that does not fit."""
    unused = {name: array for name, array in arrays.items() if name.startswith(f"{prefix}/")}
    tree = _take_tree(template, unused, prefix)
    if unused:
        raise InputError(f"{min(unused)} is stored, but not wanted")
    return jax.device_put(tree)


def take_leaf(like: Any, arrays: Arrays, name: str) -> Any:
    """One of the values of `named_leaves`, made from stored arrays, which are removed from `arrays`."""
    if isinstance(like, Packed):
        return like.repacked(_take_tree(unpacked_shapes(like), arrays, name))
    if name not in arrays:
        raise InputError(f"{name} is wanted, but not stored")
    stored = arrays.pop(name)
    leaf = jax.random.wrap_key_data(jax.device_put(stored), dtype=like.dtype) if is_key(like) else stored
    if (leaf.shape, leaf.dtype) != (like.shape, like.dtype):
        raise InputError(
            f"{name} is stored as {leaf.dtype}{list(leaf.shape)}, but wanted as {like.dtype}{list(like.shape)}"
        )
    return leaf


def to_record(instance: Any) -> dict[str, Any]:
    """A dataclass of plain values, for a file's metadata."""
    return {name: getattr(instance, field) for field, name in stored_names(type(instance)).items()}


def from_record(kind: type[Record], record: Mapping[str, Any]) -> Record:
    return kind(**{field: record[name] for field, name in stored_names(kind).items()})


def _take_tree(template: Any, arrays: Arrays, prefix: str) -> Any:
    leaves = [take_leaf(like, arrays, name) for name, like in named_leaves(template, prefix).items()]
    return with_leaves(template, leaves)
