"""What RIAL and DIAL share: recurrent Q-learning with no replay, through a rollout of the whole team."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.algorithm import Metrics
from covey.core.arrays import index, masked_mean
from covey.core.limits import MOST_COPIES, MOST_COUNTED, MOST_WIDTH
from covey.core.settings import fixed, setting
from covey.core.steps import Progress, RolloutShape
from covey.core.team import Team
from covey.errors import InputError
from covey.parts.agents.channels import Channel
from covey.parts.agents.communication import (
    CommunicatingNetwork,
    CommunicatingPolicy,
    CommunicationMemory,
    MessageLayout,
    Outputs,
)
from covey.parts.agents.exploration import EpsilonSettings
from covey.parts.learners.architecture import communicates
from covey.parts.learners.gradient_step import LossMetrics, ValueErrors
from covey.parts.learners.objectives import Objective
from covey.parts.learners.on_policy import OnPolicy
from covey.parts.learners.state import LearnerState
from covey.parts.networks.team_network import TeamNetwork
from covey.parts.rl.action_values import chosen_values, greedy_actions, require_discrete
from covey.parts.rl.batch import Batch, first_row
from covey.parts.rl.normalisers import Moments
from covey.parts.rl.returns import Transitions, q_lambda_returns

_WIDEST_MESSAGE = 1024
_MESSAGE_DECAY = 0.99  # the messages' moments follow the last hundred or so rollouts


class Statistics(NamedTuple):
    target_memory: CommunicationMemory  # where the target network's next rollout starts
    message_moments: Moments | None


class Targets(NamedTuple):
    """For each row, what the target network gives on the next one."""

    transitions: Transitions
    next_action_value: Float[Array, "time env agent"]  # of the best legal action
    next_message_value: Float[Array, "time env agent"]  # RIAL's, of the best message
    next_sends: Bool[Array, "time env agent"]
    dropout: Float[Array, "time env agent hidden"] | None
    message_moments: Moments | None = None  # those that the acting policy had, repeated for each row and environment


class CommunicatingQLearning(EpsilonSettings, OnPolicy):
    """A method defines its channel, the level of the channel's noise, and its loss."""

    search_space = MappingProxyType(
        {"lr": "3e-4..1e-2", "target_every": "2..100", "epsilon": "0.03..0.5", "sigma": "0.5..5"}
    )
    bootstraps_past_waiting = True
    _reads_own_message: ClassVar[bool] = False
    _normalises_last_step = False

    # There is one gradient step on each rollout, through its whole length.
    epochs: int = fixed(1)
    minibatches: int = fixed(1)
    window: int = fixed(1)
    window_draws: int = fixed(1)
    sequence_length: int = fixed(MOST_COUNTED)
    recurrent: bool = fixed(True)
    team_reward: Any = fixed("own")
    critic_network: Any = fixed("auto")

    rollout_steps: int = setting(
        256,
        "Steps in each update, over all environments. Gradients reach no further back than its start.",
        low=1,
        overrides=True,
    )
    hidden: tuple[int, ...] = setting(
        (64, 64), "Widths of the hidden layers, of which the last is recurrent.", low=1, high=MOST_WIDTH, overrides=True
    )
    lr: float = 2e-3
    max_grad_norm: float = 10.0
    target_every: int = 10
    tau: float = 1.0
    bits: int = setting(1, "Bits in a message.", low=1)
    cut_channel: bool = setting(False, "Let nobody speak: the baseline without communication.")
    td_lambda: float = setting(0.6, "λ of the targets, whose traces end at exploration: 0 for one-step.", low=0, high=1)
    previous_action: bool = setting(
        True, "Give each agent its own previous action, and in RIAL its message.", overrides=True
    )
    gru_layers: int = setting(1, "Recurrent layers, one on top of another.", low=1, high=MOST_COPIES)
    dropout: float = setting(0.0, "The share of each recurrent layer's outputs that an update drops.", low=0, high=0.95)
    normalise_messages: bool = setting(False, "Standardise what is heard by running moments, and not just to ±1.")

    @abstractmethod
    def make_channel(self) -> Channel:
        """How the network's outputs become messages."""

    @abstractmethod
    def channel_noise(self, progress: Progress) -> Float[Array, ""]:
        """The noise level that the channel's `draw` takes at this point of the run: an ε, or a σ."""

    @abstractmethod
    def loss(self, weights: CommunicatingNetwork, target: Any, batch: Batch) -> tuple[Array, LossMetrics]:
        """The loss on a whole rollout, and its metrics."""

    def gru_depth(self) -> int:
        return self.gru_layers

    def networks(self, team: Team, key: PRNGKeyArray) -> CommunicatingNetwork:
        channel, reads_own = self.make_channel(), self.previous_action
        pooled = self.network in ("attention", "graph")
        layout = MessageLayout(
            team, channel, self.cut_channel, pooled, reads_own, reads_own and self._reads_own_message
        )
        network = TeamNetwork(
            team,
            self,
            key,
            outputs=team.action_size + channel.width,
            extra=1 + layout.own_size + layout.inbox_size,
            gain=0.1,
            encoder=self.encoder,
            scores_actions=True,
        )
        return CommunicatingNetwork(network, layout)

    def policy(self, state: LearnerState, progress: Progress) -> CommunicatingPolicy:
        schedules = self.epsilon_at(progress), self.channel_noise(progress)
        return CommunicatingPolicy(state.weights, state.normaliser, state.statistics.message_moments, *schedules)

    def objectives(self) -> Sequence[Objective]:
        return [Objective(self.loss)]

    def initial_statistics(self, weights: CommunicatingNetwork, team: Team, shape: RolloutShape) -> Statistics:
        moments = Moments.start(weights.layout.channel.width) if self.normalise_messages else None
        return Statistics(jax.vmap(weights.initial_memory, axis_size=shape.envs)(), moments)

    def prepare(self, state: LearnerState, batch: Batch) -> tuple[Batch, Statistics]:
        """Unroll the target network, which has a memory and a channel noise of its own."""
        layout, steps, (memory, moments) = state.weights.layout, batch.steps, state.statistics
        noise_key, dropout_key = jax.random.split(batch.key)
        draws = layout.channel.redraw(batch.extras, self.channel_noise(batch.progress), noise_key)
        memories, outputs = state.target.unroll(memory, batch, draws, moments, None)
        best_values = chosen_values(outputs.q, greedy_actions(batch.team, outputs.q, steps), steps)
        dropout = None
        if self.dropout:
            kept = jax.random.bernoulli(dropout_key, 1 - self.dropout, (*steps.alive.shape, self.hidden[-1]))
            dropout = kept[:-1] / (1 - self.dropout)
        on_next_rows = index((best_values, outputs.message_scores.max(-1), layout.senders(steps)), slice(1, None))
        rows = batch.transitions.valid.shape[:2]
        repeated = jax.tree.map(lambda x: jnp.broadcast_to(x, (*rows, *x.shape)), moments)
        current = batch.current.replace(targets=Targets(batch.transitions, *on_next_rows, dropout, repeated))
        if moments is not None:
            moments = moments.update(current.hidden.message, current.hidden.sent, _MESSAGE_DECAY)
        return current, Statistics(index(memories, -1), moments)

    def unroll(self, weights: CommunicatingNetwork, batch: Batch) -> Outputs:
        """Repeat the rollout with the online network, from the memory and the noise that it was played with."""
        moments, dropout = index(batch.targets.message_moments, (0, 0)), batch.targets.dropout
        return weights.unroll(first_row(batch.hidden), batch, batch.extras, moments, dropout)[1]

    def returns(self, batch: Batch, next_values: Array, is_greedy: Array) -> Float[Array, "time env agent"]:
        """y = r + γ·`next_values`, or its λ form, whose traces end where an agent explored."""
        next_is_greedy = jnp.concatenate([is_greedy[1:], is_greedy[-1:]])
        next_values = self.bootstrap_values(batch, batch.targets.transitions, next_values)
        return q_lambda_returns(batch.targets.transitions, next_values, self.gamma, self.td_lambda * next_is_greedy)

    def value_metrics(
        self, batch: Batch, values: Array, returns: Array, outputs: Outputs, senders: Array
    ) -> LossMetrics:
        valid = batch.targets.transitions.valid
        return {
            "value": batch.reward_scale * masked_mean(values, valid),
            "message_size": masked_mean(jnp.abs(outputs.message_outputs).mean(-1), senders),
            "errors": ValueErrors(values, returns - values, valid),
        }

    def notes(self, team: Team, shape: RolloutShape) -> list[str]:
        links, heard = team.env.links, f"Nobody in team {team.name!r} can be heard."
        if not self.cut_channel and team.size > 1:
            whom = "its neighbours" if links.neighbours else "its whole side"
            when = " when they may send" if links.can_send else ""
            heard = (
                f"Each agent hears {self.bits}-bit messages from {whom}{when}. Gradients reach up to {shape.length} "
                "steps back."
            )
        return [heard, *super().notes(team, shape)]

    def policy_links(self) -> tuple[str, ...]:
        return (*super().policy_links(), *(() if self.cut_channel else ("can_send", "neighbours")))

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        require_discrete(self.name, team)
        if self.bits > _WIDEST_MESSAGE or self.make_channel().width > _WIDEST_MESSAGE:
            raise InputError(
                f"A message of {self.bits} bits would take more than {_WIDEST_MESSAGE:,} outputs. Lower --algo.bits, "
                "or use dial's narrow channel, which has one for each bit."
            )
        messages = 0 if self.cut_channel else team.env.links.messages
        if messages and not self.make_channel().one_hot:
            raise InputError(
                "This task says which messages are legal, and bits that are sent one by one cannot keep to that. Add "
                "--algo.channel wide."
            )
        if messages > 2**self.bits:
            raise InputError(
                f"This task has {messages} messages, and the channel has room for {2**self.bits}. Give --algo.bits "
                f"{math.ceil(math.log2(messages))}."
            )
        if self.cut_channel and communicates(self):
            raise InputError(
                "cut_channel is the baseline without communication, but this network passes messages of its own. "
                "Leave one out."
            )
        if shape.length < 2:
            raise InputError(
                f"A rollout of {self.rollout_steps} steps gives each of {shape.envs} environments one, so no gradient "
                f"could pass through a message or a memory. Raise --algo.rollout-steps to {16 * shape.envs} or so."
            )

    def schedule_metrics(self, progress: Progress) -> Metrics:
        return {"epsilon": self.epsilon_at(progress)}
