"""Reinforced and differentiable inter-agent learning: RIAL and DIAL (Foerster et al. 2016, section 5).

Both are recurrent Q-learning with no replay. There is one gradient step on each rollout, through the whole team and the
rollout's whole length. They differ in the channel that carries the messages, and in the loss.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core import (
    MOST_COPIES,
    MOST_COUNTED,
    MOST_WIDTH,
    InputError,
    Metrics,
    Preset,
    Progress,
    RolloutShape,
    Team,
    ValueFunction,
    fixed,
    index,
    setting,
)
from covey.parts import (
    Batch,
    Channel,
    CommunicatingNetwork,
    CommunicatingPolicy,
    CommunicationMemory,
    CommunicationOutputs,
    EpsilonGreedyChannel,
    EpsilonSettings,
    LearnerState,
    LossMetrics,
    MessageLayout,
    Moments,
    NoisyChannel,
    Objective,
    OnPolicy,
    Transitions,
    ValueErrors,
    chosen_values,
    first_row,
    greedy_actions,
    linear_schedule,
    masked_mean,
    q_lambda_returns,
    require_discrete,
    require_silent_network,
    td_loss,
)

DIGITS = ("colour-digit", "multi-step-digits")
WIDEST_MESSAGE = 1024
MESSAGE_DECAY = 0.99  # the messages' moments follow the last hundred or so rollouts


class Statistics(NamedTuple):
    target_memory: CommunicationMemory  # where the target network's next rollout starts
    moments: Moments | None  # of the messages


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

    presets = [
        Preset("switch", *DIGITS, eval_episodes=256, gamma=1.0, normalise_rewards=False, td_lambda=0.0),
        Preset("switch", *DIGITS, lr=5e-3, epsilon_over=0.8),
        Preset("switch", rollout_steps=336),
        Preset("switch", when={"agents": 4}, num_envs=32, rollout_steps=704),
        Preset(*DIGITS, num_envs=32, agent_ids=False),
        # Nothing pays until both sides of a protocol exist, and tanh finds one sooner. An episode takes 3 rows.
        Preset("colour-digit", steps=400_000, rollout_steps=32 * 3, lr=2e-3, epsilon=0.1, activation="tanh"),
        Preset("multi-step-digits", steps=2_000_000, rollout_steps=192, lr=4e-3, epsilon=0.4, epsilon_end=0.2),
    ]
    search_space = MappingProxyType(
        {"lr": "3e-4..1e-2", "target_every": "2..100", "epsilon": "0.03..0.5", "sigma": "0.5..5"}
    )
    bootstraps_past_waiting = True
    reads_own_message: ClassVar[bool] = False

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
    cut_channel: bool = setting(False, "No communication: let nobody speak, as a baseline.")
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

    def recurrent_layers(self) -> int:
        return self.gru_layers

    def networks(self, team: Team, key: PRNGKeyArray) -> CommunicatingNetwork:
        channel, reads_own = self.make_channel(), self.previous_action
        pooled = self.network in ("sets", "attention", "graph")
        layout = MessageLayout(team, channel, self.cut_channel, pooled, reads_own, reads_own and self.reads_own_message)
        return CommunicatingNetwork(layout, self, key)

    def policy(self, state: LearnerState, progress: Progress) -> CommunicatingPolicy:
        schedules = self.epsilon_at(progress), self.channel_noise(progress)
        return CommunicatingPolicy(state.weights, state.normaliser, state.statistics.moments, *schedules)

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
            moments = moments.update(current.hidden.message, current.hidden.sent, MESSAGE_DECAY)
        return current, Statistics(index(memories, -1), moments)

    def unroll(self, weights: CommunicatingNetwork, batch: Batch) -> CommunicationOutputs:
        """Repeat the rollout with the online network, from the memory and the noise that it was played with."""
        moments, dropout = index(batch.targets.message_moments, (0, 0)), batch.targets.dropout
        return weights.unroll(first_row(batch.hidden), batch, batch.extras, moments, dropout)[1]

    def returns(self, batch: Batch, next_values: Array, is_greedy: Array) -> Float[Array, "time env agent"]:
        """y = r + γ·`next_values`, or its λ form, whose traces end where an agent explored."""
        next_is_greedy = jnp.concatenate([is_greedy[1:], is_greedy[-1:]])
        next_values = self.bootstrap_values(batch, next_values, batch.targets.transitions)
        return q_lambda_returns(batch.targets.transitions, next_values, self.gamma, self.td_lambda * next_is_greedy)

    def value_metrics(
        self, batch: Batch, values: Array, returns: Array, outputs: CommunicationOutputs, senders: Array
    ) -> LossMetrics:
        valid = batch.targets.transitions.valid
        return {
            "value": batch.reward_scale * masked_mean(values, valid),
            "message_size": masked_mean(jnp.abs(outputs.message_outputs).mean(-1), senders),
            "errors": ValueErrors(values, returns - values, valid),
        }

    def value_estimates(self, weights: CommunicatingNetwork, batch: Batch) -> Array:
        forward: Any = functools.partial(weights.forward, moments=batch.statistics.moments)
        q = jax.vmap(jax.vmap(forward))(batch.hidden, batch.steps, batch.observations).q
        return batch.reward_scale * chosen_values(q, batch.actions.discrete, batch.steps)

    def value_function(self, state: LearnerState) -> ValueFunction | None:
        return super().value_function(state.replace(statistics=state.statistics._replace(target_memory=None)))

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
        if self.bits > WIDEST_MESSAGE or self.make_channel().width > WIDEST_MESSAGE:
            raise InputError(
                f"A message of {self.bits} bits would take more than {WIDEST_MESSAGE:,} outputs. Lower --algo.bits, "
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
        if self.cut_channel:
            require_silent_network(self)
        if shape.length < 2:
            raise InputError(
                f"A rollout of {self.rollout_steps} steps gives each of {shape.envs} environments one, so no gradient "
                f"could pass through a message or a memory. Raise --algo.rollout-steps to {16 * shape.envs} or so."
            )

    def schedule_metrics(self, progress: Progress) -> Metrics:
        return {"epsilon": self.epsilon_at(progress)}


class RIAL(CommunicatingQLearning):
    """Reinforced inter-agent learning: each agent chooses its message as a second action, with its own Q-values."""

    name = "rial"
    presets = [
        Preset("switch", steps=2_500_000, hidden=(32, 32), lr=4e-3, epsilon=0.3, epsilon_end=0.02, epsilon_over=0.7),
        # Without ids, all mean the same by a message. A listener does not know who sent it.
        Preset("switch", when={"agents": 4}, steps=9_000_000, agent_ids=False),
    ]
    reads_own_message = True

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


class DIAL(CommunicatingQLearning):
    """Differentiable inter-agent learning: gradients flow from a message's receiver to its sender, through noise."""

    name = "dial"
    presets = [
        Preset("switch", steps=200_000, epsilon=0.1, epsilon_end=0.01, target_every=5),
        Preset("switch", sigma_start=1.0, message_penalty=5e-5),
        Preset("switch", when={"agents": 4}, steps=3_000_000),
        Preset("colour-digit", sigma=4.0, sigma_start=0.025),
        Preset("colour-digit", when={"has_images": True}, lr=5e-4),  # with larger steps, many seeds find no protocol
        # Little noise lets all ten digits be told apart, and much noise then leaves no use for a third level of a bit.
        Preset("multi-step-digits", sigma=5.0, sigma_start=0.05, sigma_hold=0.35, message_penalty=8e-6),
        # Only the last step pays, so the values before it need hardly be learned.
        Preset("multi-step-digits", gamma=0.3, td_lambda=1.0, lr_end=0.1, activation="tanh"),
    ]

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
