"""The communication family: RIAL and DIAL."""

from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array

from covey.algorithms.communication.channels import Channel, Chosen, Narrow, Wide
from covey.algorithms.communication.learner import Batch, TalkLearner
from covey.algorithms.communication.talkers import Thought, Wiring
from covey.core.arrays import masked_mean
from covey.core.settings import setting
from covey.core.steps import Progress
from covey.rl.optimisers import linear_schedule


class RIAL(TalkLearner):
    """Reinforced inter-agent learning: a message is a second action, with values of its own."""

    name = "rial"
    reads_own_message = True

    average_targets: bool = setting(True, "Bootstrap both heads from the mean of their best values.")

    def make_channel(self) -> Channel:
        return Chosen(self.bits)

    def chance(self, progress: Progress) -> Array:
        return self.epsilon_at(progress)

    def losses(
        self, wiring: Wiring, batch: Batch, thought: Thought, values: Array, best: Array, followed: Array
    ) -> dict[str, Array]:
        """(Q_a − y_a)² + (Q_m − y_m)². Where an agent cannot send, its best action stands in for its best message."""
        senders, words, valid = wiring.senders(batch.steps), batch.rows.drawn, batch.transitions.valid
        best_word = jnp.where(senders, batch.ahead.outputs.max(-1), best)
        followed &= (thought.outputs.argmax(-1) == words.argmax(-1)) | ~senders[:-1]
        if self.average_targets:
            after_sending = jnp.concatenate([senders[:1], senders[:-1]])
            best_word = (best + best_word) / 2
            best = jnp.where(after_sending, best_word, best)
        errors = (thought.outputs * words).sum(-1) - self.returns(batch, best_word, followed)
        message_loss = masked_mean(errors**2 * senders[:-1], valid)
        return super().losses(wiring, batch, thought, values, best, followed) | {"message_loss": message_loss}


class DIAL(TalkLearner):
    """Differentiable inter-agent learning: a listener's gradient reaches the speaker through a noisy channel."""

    name = "dial"

    sigma: float = setting(2.0, "σ of the channel's noise in training, which drives messages toward bits.", low=0)
    sigma_start: float = setting(0.25, "The first σ, as a share of that, to which it rises in half a run.", low=0)
    sigma_hold: float = setting(0.0, "The share of the run before σ starts to rise.", low=0, high=0.5)
    message_penalty: float = setting(
        0.0, "The weight of messages' squared size, which keeps them open to change.", low=0
    )
    channel: Literal["narrow", "wide"] = setting("narrow", "narrow: a sigmoid for each bit. wide: one softmax.")
    hard_bits: bool = setting(True, "Outside training, send true bits, and not a steep sigmoid or softmax.")

    def make_channel(self) -> Channel:
        return (Narrow if self.channel == "narrow" else Wide)(self.bits, self.hard_bits)

    def chance(self, progress: Progress) -> Array:
        rising = progress._replace(steps=progress.steps - self.sigma_hold * progress.total)
        return self.sigma * linear_schedule(self.sigma_start, 1, rising, 0.5)

    def losses(
        self, wiring: Wiring, batch: Batch, thought: Thought, values: Array, best: Array, followed: Array
    ) -> dict[str, Array]:
        size = masked_mean(jnp.square(thought.outputs).mean(-1), wiring.senders(batch.rows.steps))
        return super().losses(wiring, batch, thought, values, best, followed) | {
            "message_loss": self.message_penalty * size
        }
