"""Reinforced inter-agent learning (Foerster et al. 2016, section 5.1)."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from covey.algorithms.communicating import CommunicatingQLearning
from covey.core.settings import setting
from covey.core.steps import Progress
from covey.parts.agents.channels import Channel, EpsilonGreedyChannel
from covey.parts.agents.communication import CommunicatingNetwork
from covey.parts.learners.gradient_step import LossMetrics
from covey.parts.rl.action_values import chosen_values, greedy_actions
from covey.parts.rl.batch import Batch
from covey.parts.rl.losses import td_loss


class RIAL(CommunicatingQLearning):
    """Reinforced inter-agent learning: each agent chooses its message as a second action, with its own Q-values."""

    name = "rial"
    _reads_own_message = True

    average_targets: bool = setting(True, "Bootstrap both heads from the mean of their best values.")

    def make_channel(self) -> Channel:
        return EpsilonGreedyChannel(self.bits, one_hot=True)

    def channel_noise(self, progress: Progress) -> Array:
        return self.epsilon_at(progress)

    def loss(self, weights: CommunicatingNetwork, target: Any, batch: Batch) -> tuple[Array, LossMetrics]:
        """(Q_u − y_u)² + (Q_m − y_m)², for the action u and the message m."""
        outputs, targets, senders = self.unroll(weights, batch), batch.targets, weights.layout.senders(batch.steps)
        actions, messages, message_q = batch.actions.discrete, batch.extras, outputs.message_outputs
        is_greedy = (greedy_actions(batch.team, outputs.q, batch.steps) == actions).all(-1)
        is_greedy &= (outputs.message_scores.argmax(-1) == messages.argmax(-1)) | ~senders

        # Where an agent cannot send, its best action stands in for its best message.
        next_action_value = targets.next_action_value
        next_message_value = jnp.where(targets.next_sends, targets.next_message_value, next_action_value)
        if self.average_targets:
            next_message_value = (next_action_value + next_message_value) / 2
            next_action_value = jnp.where(senders, next_message_value, next_action_value)

        values, valid = chosen_values(outputs.q, actions, batch.steps), targets.transitions.valid
        returns = self.returns(batch, next_action_value, is_greedy)
        action_loss = td_loss(values, returns, valid)
        message_values = (message_q * messages).sum(-1)
        message_loss = td_loss(message_values, self.returns(batch, next_message_value, is_greedy), valid, senders)
        metrics = self.value_metrics(batch, values, returns, outputs, senders)
        return action_loss + message_loss, metrics | {"td_loss": action_loss, "message_loss": message_loss}
