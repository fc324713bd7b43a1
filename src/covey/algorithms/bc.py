"""Behaviour cloning (Pomerleau 1991): supervised learning of the actions in recorded episodes."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core import Action, Metrics, Policy, Preset, Progress, RolloutShape, Tally, Team, fixed, index, setting
from covey.parts import Actor, ActorPolicy, Batch, Hidden, LearnerState, Objective, OnPolicy, masked_mean, of_choices


def cloning_errors(
    log_probs: Float[Array, "*batch head choice"],
    means: Float[Array, "*batch dim"],
    actions: Action,
    real_dims: Bool[Array, "*batch dim"],
) -> Float[Array, "*batch"]:
    """Behaviour cloning's loss for each action: −Σ log π(u) over the heads, plus Σ (μ − u)² over the dimensions."""
    return (real_dims * (means - actions.continuous) ** 2).sum(-1) - of_choices(log_probs, actions.discrete)


class BC(OnPolicy):
    """Behaviour cloning: each agent learns to imitate the actions in the recorded episodes that --data names."""

    name = "bc"
    presets = [Preset(steps=3_000_000)]
    search_space = MappingProxyType({"lr": "3e-4..1e-2", "weight_decay": "1e-6..1e-3", "activation": ["tanh", "relu"]})
    bootstraps_past_waiting = True
    learns_from_data = True

    num_envs: int = 30
    rollout_steps: int = 960
    epochs: int = 1
    lr: float = 1e-2
    hidden: tuple[int, ...] = (256, 128)
    activation: Literal["relu", "tanh"] = "tanh"
    weight_decay: float = setting(1e-4, "The weight of the sum of the squared weights in the loss.", low=0)
    initial_std: float = setting(
        0.3, "Continuous actions' standard deviation when they are sampled; the bounds are at ±1.", low=0.01, high=5
    )
    previous_action: bool = fixed(False)  # a clone would learn to repeat it, in place of reading its observation
    critic_network: Any = fixed("auto")
    gamma: float = fixed(0.99)
    normalise_rewards: bool = fixed(False)
    team_reward: Any = fixed("own")
    window: int = fixed(1)
    window_draws: int = fixed(1)

    def networks(self, team: Team, key: PRNGKeyArray) -> Actor:
        return Actor(team, self, key, self.initial_std)

    def policy(self, state: LearnerState, progress: Progress) -> Policy:
        return ActorPolicy(state.weights, state.normaliser)

    def objectives(self) -> Sequence[Objective]:
        return [Objective(self.loss)]

    def initial_statistics(self, weights: Actor, team: Team, shape: RolloutShape) -> Hidden:
        return weights.network.initial_hidden((shape.envs,))

    def prepare(self, state: LearnerState, batch: Batch) -> tuple[Batch, Hidden]:
        """Nobody played these steps, so the hidden states are worked out here, and carried to the next rollout."""
        current = batch.current
        hidden = state.weights.unroll(state.statistics, current.steps, current.observations, None)[0]
        return current.replace(hidden=index(hidden, slice(-1))), index(hidden, -1)

    def loss(self, weights: Actor, target: Any, batch: Batch) -> tuple[Array, Metrics]:
        """−log π(u) for the choices, and (μ − u)² for the vector. The batch's extras say which rows are held out."""
        distribution = weights(batch)
        errors = cloning_errors(distribution.log_probs, distribution.mean, batch.actions, distribution.real_dims)
        held_out = batch.acted & batch.extras[..., None]
        loss = masked_mean(errors, batch.acted & ~held_out)
        penalty = sum(jnp.square(array).sum() for array in jax.tree.leaves(weights.network) if array.ndim > 1)
        held_out_loss = Tally(jnp.where(held_out, errors, 0).sum(), held_out.sum())
        return loss + self.weight_decay * penalty, {"loss": loss, "held_out_loss": held_out_loss}
