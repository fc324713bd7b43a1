"""Differentiable inter-agent learning (Foerster et al. 2016, section 5.2)."""

from typing import Any, Literal

import jax.numpy as jnp
from jaxtyping import Array

from covey.algorithms.communicating import CommunicatingQLearning
from covey.core.arrays import masked_mean
from covey.core.settings import setting
from covey.core.steps import Progress
from covey.parts.agents.channels import Channel, NoisyChannel
from covey.parts.agents.communication import CommunicatingNetwork
from covey.parts.learners.gradient_step import LossMetrics
from covey.parts.rl.action_values import chosen_values, greedy_actions
from covey.parts.rl.batch import Batch
from covey.parts.rl.losses import td_loss
from covey.parts.rl.optimisers import linear_schedule


class DIAL(CommunicatingQLearning):
    """Differentiable inter-agent learning: gradients flow from a message's receiver to its sender, through noise."""

    name = "dial"

    sigma: float = setting(2.0, "σ of the channel's noise in training, which drives messages toward bits.", low=0)
    sigma_start: float = setting(0.25, "The first σ, as a share of sigma, which it reaches at half-time.", low=0)
    sigma_hold: float = setting(0.0, "The share of the run before σ starts to rise.", low=0, high=0.5)
    message_penalty: float = setting(
        0.0, "The weight of messages' squared size, which keeps them open to change.", low=0
    )
    channel: Literal["narrow", "wide"] = setting("narrow", "narrow: a sigmoid for each bit. wide: one softmax.")
    hard_bits: bool = setting(True, "Outside training, send true bits, and not a steep sigmoid or softmax.")

    def make_channel(self) -> Channel:
        return NoisyChannel(self.bits, one_hot=self.channel == "wide", hard=self.hard_bits)

    def channel_noise(self, progress: Progress) -> Array:
        since_hold = progress._replace(steps=progress.steps - self.sigma_hold * progress.total)
        return self.sigma * linear_schedule(self.sigma_start, 1, since_hold, over=0.5)

    def loss(self, weights: CommunicatingNetwork, target: Any, batch: Batch) -> tuple[Array, LossMetrics]:
        """(Q(u) − y)² + c·m². Messages have no loss of their own: they learn from their listeners' errors."""
        outputs, actions = self.unroll(weights, batch), batch.actions.discrete
        senders = weights.layout.senders(batch.steps)
        is_greedy = (greedy_actions(batch.team, outputs.q, batch.steps) == actions).all(-1)
        values = chosen_values(outputs.q, actions, batch.steps)
        returns = self.returns(batch, batch.targets.next_action_value, is_greedy)
        loss = td_loss(values, returns, batch.targets.transitions.valid)
        penalty = self.message_penalty * masked_mean(jnp.square(outputs.message_outputs).mean(-1), senders)
        metrics = self.value_metrics(batch, values, returns, outputs, senders)
        return loss + penalty, metrics | {"td_loss": loss, "message_loss": penalty}
