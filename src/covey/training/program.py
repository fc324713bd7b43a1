"""The compiled programs of training, and how they run with jit off or with JAX_DEBUG_NANS."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.core import TimeStep
from covey.core.arrays import is_key
from covey.envs.jax_env import World
from covey.runtime.compiling import jit
from covey.runtime.jax_settings import is_debugging, is_finding_nans, is_jit_off
from covey.training.statistics import Stats


class Program:
    """A pure function, which is compiled on its first call unless `compile` has done that already.

    With JAX_DEBUG_NANS it first runs unchecked, because a NaN is harmless in an environment's metrics, and for an
    absent agent. If one reaches the other results, the call is repeated with jit off, and JAX raises at the line that
    made it.
    """

    def __init__(self, function: Callable[..., Any], donates: bool = False, is_sharded: bool = False) -> None:
        """If it `donates`, the arrays of its first argument are used up. A sharded one cannot run with jit off."""
        self._function, self._is_sharded = function, is_sharded
        self._keeping = jit(function)
        self._jitted = jit(function, donate_argnums=0) if donates else self._keeping
        self._compiled: Future[Any] | None = None

    def shapes(self, *arguments: Any) -> Any:
        """The shapes of its results."""
        with jax.disable_jit(False):
            return self._jitted.eval_shape(*arguments)

    def compile(self, background: Executor, *arguments: Any) -> None:
        """XLA compiles without the interpreter's lock, so the next program can be traced meanwhile."""
        with jax.disable_jit(False):
            self._compiled = background.submit(self._jitted.lower(*arguments).compile)

    def working_memory(self) -> int:
        """In bytes, once it has been compiled."""
        assert self._compiled is not None
        return int(self._compiled.result().memory_analysis().temp_size_in_bytes)

    def __call__(self, *arguments: Any) -> Any:
        if self._is_sharded or not is_debugging():
            if self._compiled:
                return self._compiled.result()(*arguments)
            with jax.disable_jit(False):
                return self._jitted(*arguments)
        results = _as_arrays(self._function(*_as_arrays(arguments))) if is_jit_off() else self._keeping(*arguments)
        if is_finding_nans() and _has_harmful_nan(results):
            arguments = _as_arrays(jax.tree.map(_without_nan_metrics, arguments, is_leaf=_is_step))
            with jax.disable_jit(), jax.debug_nans(True):
                self._function(*arguments)
        return results


def _as_arrays(tree: Any) -> Any:
    """JAX arrays with buffers of their own, as a compiled function takes and gives them."""
    return jax.tree.map(lambda x: jnp.copy(x) if is_key(x) else jnp.array(x, jnp.result_type(x)), tree)


def _is_step(node: Any) -> bool:
    return isinstance(node, TimeStep)


def _without_nan_metrics(node: Any) -> Any:
    return node._replace(metrics=jax.tree.map(jnp.nan_to_num, node.metrics)) if _is_step(node) else node


def _has_harmful_nan(tree: Any) -> bool:
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, TimeStep | World | Stats)):
        arrays = [] if isinstance(node, World | Stats) else jax.tree.leaves(_without_nan_metrics(node))
        if (isinstance(node, Stats) and node.failed) or any(not is_key(x) and np.isnan(x).any() for x in arrays):
            return True
    return False
