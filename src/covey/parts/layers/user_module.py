"""Holding a user's Equinox module among Covey's weights."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax

from covey.errors import InputError
from covey.user_code.loading import explain


class UserModule(eqx.Module):
    """Its float arrays are trained and stored. All else in it, such as functions and sizes, is held fixed."""

    weights: Any
    rest: Any = eqx.field(static=True)

    def __init__(self, module: Any, what: str) -> None:
        self.weights, self.rest = eqx.partition(module, eqx.is_inexact_array)
        if any(map(eqx.is_array, jax.tree.leaves(self.rest))):
            raise InputError(f"{what} may hold only float arrays. Keep whole numbers in tuples, or in static fields.")

    @property
    def module(self) -> Any:
        return eqx.combine(self.weights, self.rest)

    def batched(self, axes: int) -> Callable[..., Any]:
        """The module, mapped over this many leading axes of all its arguments."""
        call: Callable[..., Any] = self.module
        for _ in range(axes):
            call = jax.vmap(call)
        return call


@contextlib.contextmanager
def explaining_failure(subject: str, contract: str) -> Iterator[None]:
    """Report an error in a user's module with its place, and with what the module is expected to do."""
    try:
        yield
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError, LookupError, NameError) as error:
        raise InputError(f"{subject}: {explain(error)}\n{contract}") from error
