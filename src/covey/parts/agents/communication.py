"""A team of recurrent Q-learners that send each other messages, and the policy that they define."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core import Action, Observation, Team, TimeStep, select, senders, zero_unless
from covey.core.algorithm import Messages, Mode, Preferences
from covey.parts.agents.agent_network import ActingNetwork, Choice
from covey.parts.agents.channels import Channel, Vectors
from covey.parts.agents.memory import ActionInputs, Extras, with_waiting_flag
from covey.parts.agents.policy import ActorPolicy, Head
from covey.parts.agents.q_network import EpsilonGreedyHead
from covey.parts.layers.neighbourhood import Neighbourhood
from covey.parts.layers.settings import LayerSettings
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.team_network import TeamNetwork
from covey.parts.rl.action_values import ActionValues
from covey.parts.rl.batch import Batch
from covey.parts.rl.distributions import action_features, mask_illegal, split_outputs
from covey.parts.rl.normalisers import Moments, TeamNormaliser


class CommunicationMemory(NamedTuple):
    """What a team carries from one step to the next, in one environment."""

    hidden: Hidden
    previous: Float[Array, "agent own"]  # each agent's last action and, in RIAL, its last message
    sent: Bool[Array, " agent"]
    message: Vectors
    message_outputs: Vectors  # the network's, from which the message was made
    unheard: Bool[Array, "listener speaker"] | None  # in a turn-based game, a message waits for each listener's turn


class CommunicationOutputs(NamedTuple):
    """What a `CommunicatingNetwork` gives: the action values `q`, and the outputs from which messages are made."""

    hidden: Hidden
    q: ActionValues
    message_outputs: Vectors
    legal_messages: Bool[Array, "... agent width"]

    @property
    def message_scores(self) -> Vectors:
        """The outputs from which a message is made, in which an illegal one can never win."""
        return mask_illegal(self.message_outputs, self.legal_messages)


class MessageLayout(NamedTuple):
    """Who hears whom, and what each agent reads beside its observation."""

    team: Team
    channel: Channel
    silent: bool  # whether nobody may send
    pooled: bool  # whether what is heard is pooled, so that the number of agents does not matter
    reads_own_action: bool
    reads_own_message: bool

    @property
    def slots(self) -> int:
        """How many agents one can hear at once."""
        return self.team.env.links.neighbours or self.team.size - 1

    @property
    def inbox_size(self) -> int:
        return (2 if self.pooled else self.slots) * self.channel.width

    @property
    def own_size(self) -> int:
        return self.team.action_size * self.reads_own_action + self.channel.width * self.reads_own_message

    def senders(self, steps: TimeStep) -> Bool[Array, "... agent"]:
        return senders(steps.links, steps.acting) & (not self.silent)

    def legal_messages(self, step: TimeStep) -> Bool[Array, "agent width"]:
        """Where the task names the legal messages, any further ones that the channel has room for are illegal."""
        can_send, width = step.links.can_send, self.channel.width
        if self.silent or can_send is None or can_send.ndim == 1:
            return jnp.ones((self.team.size, width), bool)
        return jnp.pad(can_send, ((0, 0), (0, width - can_send.shape[1])))

    def inbox(self, memory: CommunicationMemory, step: TimeStep, moments: Moments | None) -> Float[Array, "agent size"]:
        """A slot for each neighbour, or else for each other agent in cyclic order. Silence reads as 0.

        Pooled, it is the mean and the maximum of the messages that were heard.
        """
        size, slots = self.team.size, Neighbourhood(self.team, step.links).slots()
        speakers, allied = (jnp.pad(each, ((0, 0), (0, self.slots)))[:, : self.slots] for each in slots)
        listeners = jnp.arange(size)[:, None]
        heard = allied & (memory.sent[speakers] if memory.unheard is None else memory.unheard[listeners, speakers])
        centred = 2 * memory.message - 1 if moments is None else moments.normalise(memory.message).clip(-10, 10)
        messages = zero_unless(heard, centred[speakers])
        if not self.pooled:
            return messages.reshape(size, -1)
        mean = messages.sum(1) / jnp.maximum(heard.sum(1, keepdims=True), 1)
        maximum = jnp.where(heard[..., None], messages, -10).max(1, initial=-10)
        return jnp.concatenate([mean, zero_unless(heard.any(1), maximum)], -1)


class CommunicatingNetwork(eqx.Module):
    """The C-Net of Foerster et al. 2016: each agent's action values, and the outputs behind its message."""

    network: TeamNetwork
    layout: MessageLayout = eqx.field(static=True)

    def __init__(self, layout: MessageLayout, settings: LayerSettings, key: PRNGKeyArray) -> None:
        team, encoder = layout.team, getattr(settings, "encoder", None)
        outputs, extra = team.action_size + layout.channel.width, 1 + layout.own_size + layout.inbox_size
        self.layout, self.network = (
            layout,
            TeamNetwork(
                team, settings, key, outputs=outputs, extra=extra, gain=0.1, encoder=encoder, scores_actions=True
            ),
        )

    def initial_memory(self) -> CommunicationMemory:
        size = self.layout.team.size
        previous, silence = jnp.zeros((size, self.layout.own_size)), jnp.zeros((size, self.layout.channel.width))
        unheard = jnp.zeros((size, size), bool) if self.layout.team.env.turn_based else None
        hidden = self.network.initial_hidden()
        return CommunicationMemory(hidden, previous, jnp.zeros(size, bool), silence, silence, unheard)

    def forward(
        self,
        memory: CommunicationMemory,
        step: TimeStep,
        observations: tuple[Observation, ...],
        moments: Moments | None,
        dropout: Array | None = None,
    ) -> CommunicationOutputs:
        """One step of one environment. `moments` standardise the messages that are heard."""
        team, memory = self.layout.team, zero_unless(~step.first, memory)
        extra = with_waiting_flag(step, memory.previous, self.layout.inbox(memory, step, moments))
        inputs = Inputs(observations, step.first, step.acting, extra, None, dropout)
        hidden, outputs = self.network.step(memory.hidden, inputs, step.links)
        q, message_outputs = split_outputs(team, outputs[:, : team.action_size])[0], outputs[:, team.action_size :]
        return CommunicationOutputs(hidden, q, message_outputs, self.layout.legal_messages(step))

    def next_memory(
        self,
        memory: CommunicationMemory,
        step: TimeStep,
        outputs: CommunicationOutputs,
        action: Action,
        message: Vectors,
    ) -> CommunicationMemory:
        """The memory after the agents have acted and sent. One that does not act is silent."""
        layout, sent, memory = self.layout, self.layout.senders(step), zero_unless(~step.first, memory)
        message, message_outputs = zero_unless(sent, (message, outputs.message_outputs))
        own = [action_features(layout.team, action)] if layout.reads_own_action else []
        own += [message] if layout.reads_own_message else []
        previous = select(step.acting, jnp.concatenate(own, -1), memory.previous) if own else memory.previous
        if memory.unheard is None:
            return CommunicationMemory(outputs.hidden, previous, sent, message, message_outputs, None)
        unheard = sent[None] | (memory.unheard & ~step.acting[:, None])
        message = select(sent, message, memory.message)
        return CommunicationMemory(outputs.hidden, previous, sent, message, message_outputs, unheard)

    def unroll(
        self, memory: CommunicationMemory, batch: Batch, draws: Vectors, moments: Moments | None, dropout: Array | None
    ) -> tuple[CommunicationMemory, CommunicationOutputs]:
        """Repeat a rollout, in which `draws` are the channel's. Gives the memory before each row, and the outputs.

        The whole team is unrolled together, so whatever gradient the channel passes reaches the senders.
        """

        def advance(memory: CommunicationMemory, row: Any) -> tuple[CommunicationMemory, Any]:
            step, observations, action, draw, dropout = row
            outputs = self.forward(memory, step, observations, moments, dropout)
            message = self.layout.channel.send(outputs.message_scores, draw)
            return self.next_memory(memory, step, outputs, action, message), (memory, outputs)

        rows = (batch.steps, batch.observations, batch.actions, draws, dropout)
        history: tuple[CommunicationMemory, CommunicationOutputs] = jax.lax.scan(jax.vmap(advance), memory, rows)[1]
        return history


class Listener(ActingNetwork):
    """A `CommunicatingNetwork` as it acts, with any moments by which it standardises what it hears."""

    network: CommunicatingNetwork
    moments: Moments | None

    def initial_hidden(self) -> Hidden:
        return self.network.network.initial_hidden()

    def initial_memory(self) -> CommunicationMemory:
        return self.network.initial_memory()

    def recall(self, memory: CommunicationMemory, step: TimeStep, noise: Any) -> CommunicationMemory:
        return memory  # the network clears it, since it must do so in an update too

    def forward(
        self, memory: CommunicationMemory, step: TimeStep, observations: tuple[Observation, ...]
    ) -> tuple[CommunicationOutputs, CommunicationOutputs]:
        outputs = self.network.forward(memory, step, observations, self.moments)
        return outputs, outputs

    def remember(
        self, memory: CommunicationMemory, step: TimeStep, hidden: CommunicationOutputs, choice: Choice
    ) -> tuple[CommunicationMemory, Extras]:
        """The rollout records the whole memory as the hidden state, and the channel's draw."""
        message, draw = choice.extras
        after = self.network.next_memory(memory, step, hidden, choice.action, message)
        return after, Extras(memory, None, policy_data=draw)

    def messages(self, memory: CommunicationMemory) -> Messages:
        return Messages(memory.sent, self.network.layout.channel.as_bits(memory.message), memory.message_outputs)


class ChannelHead(Head):
    """Chooses the actions ε-greedily, and sends a message through the channel."""

    actions: EpsilonGreedyHead
    channel_noise: Float[Array, ""]

    def noise(self, actor: Listener, key: PRNGKeyArray) -> tuple[Any, Any]:
        action_key, channel_key = jax.random.split(key)
        return self.actions.noise(actor, action_key), actor.network.layout.channel.noise(actor.team.size, channel_key)

    def choose(self, actor: Listener, outputs: CommunicationOutputs, step: TimeStep, noise: Any, mode: Mode) -> Choice:
        channel, scores = actor.network.layout.channel, outputs.message_scores
        draw = channel.draw(outputs.message_outputs, outputs.legal_messages, noise[1], self.channel_noise)
        message = channel.send(scores, draw) if mode == "explore" else channel.discretise(scores)
        return self.actions.choose(actor, outputs.q, step, noise[0], mode)._replace(extras=(message, draw))

    def preferences(self, actor: Listener, outputs: CommunicationOutputs, step: TimeStep, noise: Any) -> Preferences:
        return self.actions.preferences(actor, outputs.q, step, noise)


class CommunicatingPolicy(ActorPolicy):
    """The `ActorPolicy` of a `CommunicatingNetwork`.

    Args:
        network: The network.
        normaliser: The normaliser of the observations.
        moments: The moments by which the messages that are heard are standardised, or None.
        epsilon: The probability of a random action.
        channel_noise: The level of the channel's noise, which is RIAL's ε for messages, or DIAL's σ.
    """

    def __init__(
        self,
        network: CommunicatingNetwork,
        normaliser: TeamNormaliser,
        moments: Moments | None,
        epsilon: Array,
        channel_noise: Array,
    ) -> None:
        self.actor = Listener(network.layout.team, ActionInputs(own=False), network, moments)
        self.normaliser, self.head = normaliser, ChannelHead(EpsilonGreedyHead(epsilon), channel_noise)
