"""Gradient steps, schedules, and the moves of a target network."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from covey.core import Progress, Settings, setting
from covey.core.arrays import Tree
from covey.core.packing import FlatTree
from covey.core.parallel import mean_over_devices
from covey.parts.rl.muon import muon_directions


def linear_schedule(start: float, end: float, progress: Progress, over: float = 1.0) -> Float[Array, ""]:
    """Return the current value of a schedule that moves linearly from `start` to `end`, and then stays at `end`.

    `over` is the fraction of the run after which the schedule reaches `end`.
    """
    return start + (end - start) * jnp.minimum(progress.fraction / over, 1)


def update_target(target: Tree, weights: Tree, tau: Array | float) -> Tree:
    """Return the updated target network, (1 − τ) · target + τ · weights. A `tau` of 1 makes a hard copy."""
    moved: Tree = jax.tree.map(lambda old, new: (1 - tau) * old + tau * new, target, weights)
    return moved


class OptimiserSettings(Settings):
    """The settings of an optimiser, with the methods that create its state and apply gradients."""

    lr: float = setting(1e-3, "The learning rate at the start.", above=0)
    lr_end: float = setting(0.0, "The last learning rate, as a share of the first; 1 keeps it constant.", low=0)
    optimiser: Literal["adam", "muon", "rmsprop"] = setting(
        "adam", "The optimiser. muon updates the hidden layers' matrices with Muon, and all else with Adam."
    )
    momentum: float = setting(0.9, "Adam's β₁, or the momentum of RMSprop's steps.", low=0, high=0.9999)
    max_grad_norm: float = setting(
        0.5, "Clip gradients to this norm, taken over all of a team's agents; 0 for none.", low=0
    )

    def learning_rate(self, progress: Progress) -> Float[Array, ""]:
        """Return the learning rate at the given point of the run."""
        return self.lr * linear_schedule(1, self.lr_end, progress)

    def start_optimiser(self, weights: Any) -> Any:
        """Return the optimiser's initial state for these weights."""
        return self._transform().init(FlatTree.of(weights))

    def apply_gradients(
        self, weights: Tree, optimiser: Any, gradients: Tree, lr: Any
    ) -> tuple[Tree, Any, Float[Array, ""]]:
        """Clip the gradients to `max_grad_norm`, and take one step of the optimiser.

        Args:
            weights: The weights to update.
            optimiser: The optimiser's state, from `start_optimiser` or from the previous step.
            gradients: The gradients of the loss, in a tree with the same structure as `weights`.
            lr: The learning rate. Give one number, or a tree with a number for each array of the weights.

        Returns:
            The new weights, the optimiser's new state, and the norm of the gradients before clipping.
        """
        # One flat vector is a few kernels, where a tree is a few for every leaf.
        flat, unflatten = ravel_pytree(gradients)
        flat = mean_over_devices(flat)
        norm = jnp.sqrt(jnp.square(flat).sum())
        if self.max_grad_norm:
            flat *= self.max_grad_norm / jnp.maximum(norm, self.max_grad_norm)
        like_the_moments = dataclasses.replace(optax.tree.get(optimiser, "nu"), vector=flat)
        direction, optimiser = self._transform().update(like_the_moments, optimiser)
        rates, directions = jax.tree.broadcast(lr, weights), unflatten(direction.vector)
        if self.optimiser == "muon":
            nesterov = self.momentum * optax.tree.get(optimiser, "mu").vector + (1 - self.momentum) * flat
            directions = muon_directions(directions, unflatten(nesterov))
        return jax.tree.map(lambda w, rate, d: w - rate * d, weights, rates, directions), optimiser, norm

    def _transform(self) -> Any:
        if self.optimiser != "rmsprop":
            return optax.scale_by_adam(b1=self.momentum, eps=1e-5)
        # Momentum as an average, as in Adam, so that it does not multiply the learning rate.
        rms = optax.scale_by_rms(0.99, eps=1e-5, eps_in_sqrt=False, bias_correction=True)
        return optax.chain(rms, optax.ema(self.momentum))
