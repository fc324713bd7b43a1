"""The compiled loop as a traced program that can be stored, so that a later run need not trace it again."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import jax
from jaxtyping import Array

from covey.core.platform import current_device
from covey.training.iteration import RunState, Stats


class TraceCache(Protocol):
    """The place of one program."""

    def read(self) -> tuple[bytes, Mapping[str, Any]] | None: ...
    def write(self, program: bytes, names: Mapping[str, Any]) -> None: ...


def traced_once(run: Callable[..., Any], arguments: tuple[Any, ...], cache: TraceCache) -> Callable[..., Any]:
    """`CompiledLoop.run` from the cache, into which it is first traced if need be.

    The program maps lists of arrays. The names of the stats are stored beside it, since only tracing shows them.
    """
    program, names = cache.read() or _trace(run, arguments, cache)
    exported = jax.export.deserialize(bytearray(program))
    sums, faults, magnitudes = (
        dict.fromkeys(keys, 0) for keys in (map(tuple, names["sums"]), names["faults"], names["magnitudes"])
    )
    placeholders: Any = (0, 0, sums, faults, magnitudes, 0)
    structure = jax.tree.structure((arguments[0], (Stats(*placeholders), 0)))
    return lambda *given: jax.tree.unflatten(structure, exported.call(*jax.tree.leaves(given)))


def _trace(run: Callable[..., Any], arguments: tuple[Any, ...], cache: TraceCache) -> tuple[bytes, Mapping[str, Any]]:
    leaves, structure = jax.tree.flatten(arguments)
    names: dict[str, Any] = {}

    def on_lists(*arrays: Array) -> list[Array]:
        results: tuple[RunState, tuple[Stats, Array]] = run(*jax.tree.unflatten(structure, arrays))
        names.update({field: list(getattr(results[1][0], field)) for field in ("sums", "faults", "magnitudes")})
        return jax.tree.leaves(results)

    platform = jax.export.default_export_platform() if current_device().platform != "cpu" else "cpu"
    program = bytes(jax.export.export(jax.jit(on_lists), platforms=[platform])(*leaves).serialize())
    cache.write(program, names)
    return program, names
