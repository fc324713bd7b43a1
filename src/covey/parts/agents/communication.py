"""A team of recurrent Q-learners that send each other messages, and the policy that they define."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.algorithm import Messages, Mode, Policy, Preferences
from covey.core.arrays import select, zero_unless
from covey.core.steps import Action, Observation, TimeStep, senders
from covey.core.team import Team
from covey.parts.agents.channels import Channel, Vectors
from covey.parts.agents.exploration import EpsilonNoise
from covey.parts.agents.memory import Extras, with_waiting_flag
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.many_roles import with_roles_padded
from covey.parts.networks.team_network import TeamNetwork
from covey.parts.rl.action_values import ActionValues, epsilon_greedy_policy, greedy_actions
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


class Outputs(NamedTuple):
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
        size, speakers = self.team.size, step.links.neighbours
        if speakers is None:
            speakers = jnp.asarray((np.arange(size)[:, None] + np.arange(1, size)) % size)
        speakers = jnp.pad(speakers, ((0, 0), (0, self.slots)), constant_values=-1)[:, : self.slots]
        sides, listeners = jnp.asarray(self.team.side_numbers), jnp.arange(size)[:, None]
        pending = memory.sent[speakers] if memory.unheard is None else memory.unheard[listeners, speakers]
        centred = 2 * memory.message - 1 if moments is None else moments.normalise(memory.message).clip(-10, 10)
        heard = (speakers >= 0) & pending & (sides[speakers] == sides[listeners])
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
    ) -> Outputs:
        """One step of one environment. `moments` standardise the messages that are heard."""
        team, memory = self.layout.team, zero_unless(~step.first, memory)
        extra = with_waiting_flag(step, memory.previous, self.layout.inbox(memory, step, moments))
        inputs = Inputs(observations, step.first, step.acting, extra, None, dropout)
        hidden, outputs = self.network.step(memory.hidden, inputs, step.links)
        q, message_outputs = split_outputs(team, outputs[:, : team.action_size])[0], outputs[:, team.action_size :]
        return Outputs(hidden, q, message_outputs, self.layout.legal_messages(step))

    def next_memory(
        self, memory: CommunicationMemory, step: TimeStep, outputs: Outputs, action: Action, message: Vectors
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
    ) -> tuple[CommunicationMemory, Outputs]:
        """Repeat a rollout, in which `draws` are the channel's. Gives the memory before each row, and the outputs.

        The whole team is unrolled together, so whatever gradient the channel passes reaches the senders.
        """

        def advance(memory: CommunicationMemory, row: Any) -> tuple[CommunicationMemory, Any]:
            step, observations, action, draw, dropout = row
            outputs = self.forward(memory, step, observations, moments, dropout)
            message = self.layout.channel.send(outputs.message_scores, draw)
            return self.next_memory(memory, step, outputs, action, message), (memory, outputs)

        rows = (batch.steps, batch.observations, batch.actions, draws, dropout)
        history: tuple[CommunicationMemory, Outputs] = jax.lax.scan(jax.vmap(advance), memory, rows)[1]
        return history


class CommunicatingPolicy(Policy):
    network: CommunicatingNetwork
    normaliser: TeamNormaliser
    message_moments: Moments | None
    epsilon: Float[Array, ""]
    channel_noise: Float[Array, ""]  # RIAL's ε for messages, or DIAL's σ

    def initial_memory(self) -> CommunicationMemory:
        return self.network.initial_memory()

    def noise(self, key: PRNGKeyArray) -> tuple[EpsilonNoise, Any]:
        team, channel = self.network.layout.team, self.network.layout.channel
        action_key, channel_key = jax.random.split(key)
        return EpsilonNoise.draw(team.real_choices.shape, action_key), channel.noise(team.size, channel_key)

    def act(
        self, memory: CommunicationMemory, step: TimeStep, noise: tuple[EpsilonNoise, Any], mode: Mode
    ) -> tuple[CommunicationMemory, Action, Extras]:
        """Its extras have the whole memory as the hidden state, and the channel's draw."""
        team, channel = self.network.layout.team, self.network.layout.channel
        step = with_roles_padded(team, step)
        outputs = self.network.forward(memory, step, self.normaliser(step), self.message_moments)
        q = outputs.q if mode == "greedy" else noise[0].applied_to(outputs.q, self.epsilon)
        action = Action(greedy_actions(team, q, step), jnp.zeros((team.size, 0)))
        draw = channel.draw(outputs.message_outputs, outputs.legal_messages, noise[1], self.channel_noise)
        if mode == "explore":
            message = channel.send(outputs.message_scores, draw)
        else:
            message = channel.discretise(outputs.message_scores)
        return (
            self.network.next_memory(memory, step, outputs, action, message),
            action,
            Extras(memory, None, policy_data=draw),
        )

    def preferences(self, memory: CommunicationMemory, step: TimeStep, noise: Any) -> Preferences:
        step = with_roles_padded(team := self.network.layout.team, step)
        q = self.network.forward(memory, step, self.normaliser(step), self.message_moments).q
        return Preferences(epsilon_greedy_policy(q, team.legal(step), self.epsilon), values=q)

    def messages(self, memory: CommunicationMemory) -> Messages:
        return Messages(memory.sent, self.network.layout.channel.as_bits(memory.message), memory.message_outputs)
