"""A loss, together with the weights that it trains."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from covey.core.algorithm import Metrics, Tally
from covey.core.parallel import max_over_devices
from covey.errors import InputError
from covey.parts.learners.gradient_step import EXTRA_LOSS, LossMetrics, ValueErrors
from covey.parts.rl.batch import Batch

Loss: TypeAlias = Callable[[Any, Any, Batch], tuple[Array, Mapping[str, Any]]]


@dataclass(frozen=True)
class Objective:
    """A loss function, together with the part of the weights that it trains. Each objective has its own optimiser.

    Attributes:
        loss: A function of the weights, the target weights and a `Batch`. It returns the scalar to minimise, and a dict
            of metrics to log.
        part: The name of the field of the weights that the loss trains, or None to train all the weights.
        lr_factor: A multiplier for the learning rate. It may also be a function that takes the trained part of the
            weights, and returns a tree of multipliers.
        every: The number of gradient steps between applications of this objective. For example, 2 applies it on every
            second step.
    """

    loss: Loss
    part: str | None = None
    lr_factor: float | Callable[[Any], Any] = 1.0
    every: int = 1


def part_of(weights: Any, name: str | None) -> Any:
    if name is not None and not hasattr(weights, name):
        raise InputError(f"An objective trains {name!r}, but the weights that `networks` gave have no such field.")
    return weights if name is None else getattr(weights, name)


def with_part(weights: Any, name: str | None, part: Any) -> Any:
    return part if name is None else eqx.tree_at(lambda whole: getattr(whole, name), weights, part)


def apply_if(due: Array, apply: Callable[..., Any], weights: Any, optimiser: Any) -> tuple[Any, Any, Any, LossMetrics]:
    """Apply an objective if it is `due`. Otherwise its gradients are zero, and its metrics do not count."""
    apply = jax.jit(apply, inline=True)  # so that it is traced once
    idle = jax.tree.map(jnp.zeros_like, apply.eval_shape(weights, optimiser)[2:])
    weights, optimiser, gradients, metrics = jax.lax.cond(due, apply, lambda *same: (*same, *idle), weights, optimiser)
    count = due.astype(jnp.int32)
    metrics = {name: each if isinstance(each, ValueErrors) else Tally(each, count) for name, each in metrics.items()}
    return weights, optimiser, gradients, metrics


def as_numbers(named: Mapping[str, Array]) -> dict[str, Array]:
    """Check that each of a user's loss terms or metrics is a single number."""
    for name, value in named.items():
        if jnp.shape(value):
            raise InputError(f"{name!r} has shape {value.shape}, and must be one number. Average it with masked_mean.")
    return {name: jnp.asarray(value, jnp.float32) for name, value in named.items()}


def blame_extra_losses(
    extra_losses: Callable[[Any, Any, Batch], Mapping[str, Array]],
    weights: Any,
    target: Any,
    batch: Batch,
    metrics: Metrics,
) -> Metrics:
    """For each of a user's terms, a metric that is never logged, and that is NaN if the term spoiled this step.

    One NaN soon spreads to every loss. A term is its cause only if the term, or its gradient, is not finite while the
    weights and the targets still are.
    """
    names = list(jax.eval_shape(lambda: dict(extra_losses(weights, target, batch))))
    if not names:
        return {}

    def term(weights: Any, name: str) -> Array:
        return as_numbers(extra_losses(weights, target, batch))[name]

    def find_causes() -> Array:
        are_finite = jnp.stack([_is_finite(eqx.filter_value_and_grad(term)(weights, name)) for name in names])
        return jnp.where(_is_finite((weights, target, batch.targets)) & ~are_finite, jnp.nan, 0)

    causes = jax.lax.cond(max_over_devices(~_is_finite(metrics)), find_causes, lambda: jnp.zeros(len(names)))
    never = jnp.zeros((), jnp.int32)
    return {f"{EXTRA_LOSS} {name!r}": Tally(cause, never) for name, cause in zip(names, causes, strict=True)}


def _is_finite(tree: Any) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
