"""Scenarios: options of the environment that can change from one episode to the next, without building it again."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from covey.errors import InputError, unknown

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

Scenario: TypeAlias = Mapping[str, Any]
"""Options by name. A JAX environment's `reset` gets them as keyword arguments, and a Python one's as `options`."""

NO_OPTIONS: Scenario = MappingProxyType({})
_KEY_OF_THE_DRAW = 2**31 - 1  # is folded into the key of a reset, and differs from what an environment would fold in


@dataclass(frozen=True, eq=False)
class Scenarios:
    """The scenarios of a set of episodes. An evaluation takes them in turn, and training draws them at random."""

    options: tuple[Scenario, ...] = ({},)

    def at(self, number: int) -> Scenario:
        """The scenario of the episode with this number, or with this seed."""
        return self.options[number % len(self.options)]

    def arrays_at(self, numbers: Any) -> Scenario:
        """`at` for an array of numbers, with an array for each option."""
        return {name: values[numbers % len(self.options)] for name, values in self._stacked.items()}

    def draw(self, key: PRNGKeyArray) -> Scenario:
        """The scenario of the episode of a JAX environment that is reset with this key."""
        import jax  # worker processes import this module, and do not need JAX

        if not self._stacked:
            return {}
        number = jax.random.randint(jax.random.fold_in(key, _KEY_OF_THE_DRAW), (), 0, len(self.options))
        return {name: jax.numpy.asarray(values)[number] for name, values in self._stacked.items()}

    @cached_property
    def _stacked(self) -> dict[str, Any]:
        names = self.options[0].keys()
        if any(scenario.keys() != names for scenario in self.options):
            raise InputError("The scenarios of a JAX environment must all set the same options.")
        return {name: _numbers(name, [scenario[name] for scenario in self.options]) for name in names}


DEFAULT_SCENARIO = Scenarios()


def reset_options(reset: Callable[..., Any]) -> dict[str, Any]:
    """The options that a JAX environment's `reset` takes after the key, with their defaults."""
    _, *parameters = inspect.signature(reset).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def require_options(reset: Callable[..., Any], scenario: Scenario) -> None:
    """An option must have the shape and the kind of its default, from which the state gets its own."""
    for name, value in scenario.items():
        if name not in (defaults := reset_options(reset)):
            raise unknown("scenario option", name, defaults, f"To accept it, define reset(self, key, {name}=DEFAULT).")
        given, default = value if hasattr(value, "dtype") else _numbers(name, value), np.asarray(defaults[name])
        if given.shape != default.shape or not np.can_cast(given.dtype, default.dtype, "same_kind"):
            raise InputError(
                f"The scenario gives {name!r} as {given.dtype}{list(given.shape)}, which does not fit its default in "
                f"reset(), {defaults[name]!r}. Change one of them. An option that takes fractions needs a float."
            )


def _numbers(name: str, values: Any) -> Any:
    try:
        if (array := np.asarray(values)).dtype.kind in "biuf":
            return array
    except ValueError:  # their shapes differ
        pass
    raise InputError(f"In a JAX environment, the scenario option {name!r} must be numbers, all of one shape.")
