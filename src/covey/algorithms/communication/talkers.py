"""A team of recurrent agents that hear each other, and the policy that they define."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.algorithms.communication.channels import Channel, Vectors
from covey.core.algorithm import Messages, Mode, Policy
from covey.core.arrays import select, zero_unless
from covey.core.steps import Action, Observation, TimeStep
from covey.core.team import Team
from covey.nn.distributions import action_features, split_outputs
from covey.nn.many_roles import with_roles_padded
from covey.nn.networks import Hidden, Inputs, TeamNetwork
from covey.rl.action_values import Exploration, Scores, greedy, own_inputs
from covey.rl.normalisers import Moments, TeamNormaliser


class Memory(NamedTuple):
    """Of a team in one environment."""

    hidden: Hidden
    previous: Float[Array, "agent own"]  # each agent's last action and, in RIAL, its last message
    sent: Bool[Array, " agent"]
    message: Vectors
    outputs: Vectors  # from which the message was made
    unheard: Bool[Array, "listener speaker"] | None  # in a turn-based game, where a message waits for each listener


class Thought(NamedTuple):
    hidden: Hidden
    scores: Scores
    outputs: Vectors


class Wiring(NamedTuple):
    """What each agent reads beside its observation."""

    team: Team
    channel: Channel
    cut: bool
    own_action: bool
    own_message: bool

    @property
    def ears(self) -> int:
        """How many agents one can hear at once."""
        return self.team.env.links.neighbours or self.team.size - 1

    @property
    def own_size(self) -> int:
        return self.team.action_size * self.own_action + self.channel.width * self.own_message

    def senders(self, steps: TimeStep) -> Bool[Array, "... agent"]:
        return steps.acting & (True if steps.links.can_send is None else steps.links.can_send) & (not self.cut)

    def inbox(self, memory: Memory, step: TimeStep, moments: Moments | None) -> Float[Array, "agent ears*width"]:
        """A place for each neighbour, or else for each other agent in cyclic order. Silence reads as 0."""
        size, speakers = self.team.size, step.links.neighbours
        if speakers is None:
            speakers = jnp.asarray((np.arange(size)[:, None] + np.arange(1, size)) % size)
        speakers = jnp.pad(speakers, ((0, 0), (0, self.ears)), constant_values=-1)[:, : self.ears]
        sides, listeners = jnp.asarray(self.team.side_numbers), jnp.arange(size)[:, None]
        waiting = memory.sent[speakers] if memory.unheard is None else memory.unheard[listeners, speakers]
        centred = 2 * memory.message - 1 if moments is None else moments.normalise(memory.message).clip(-10, 10)
        heard = (speakers >= 0) & waiting & (sides[speakers] == sides[listeners])
        return zero_unless(heard, centred[speakers]).reshape(size, -1)


class Talkers(eqx.Module):
    network: TeamNetwork
    wiring: Wiring = eqx.field(static=True)

    def start(self) -> Memory:
        size, blank = self.wiring.team.size, jnp.zeros((self.wiring.team.size, self.wiring.channel.width))
        previous = jnp.zeros((size, self.wiring.own_size))
        unheard = jnp.zeros((size, size), bool) if self.wiring.team.env.turn_based else None
        return Memory(self.network.initial_hidden(), previous, jnp.zeros(size, bool), blank, blank, unheard)

    def think(
        self,
        memory: Memory,
        step: TimeStep,
        seen: tuple[Observation, ...],
        moments: Moments | None,
        dropout: Array | None = None,
    ) -> Thought:
        team, memory = self.wiring.team, zero_unless(~step.first, memory)
        extra = own_inputs(step, memory.previous, self.wiring.inbox(memory, step, moments))
        hidden, outputs = self.network.step(memory.hidden, Inputs(seen, step.first, step.acting, extra, None, dropout))
        return Thought(hidden, split_outputs(team, outputs[:, : team.action_size])[0], outputs[:, team.action_size :])

    def remember(self, memory: Memory, step: TimeStep, thought: Thought, action: Action, message: Vectors) -> Memory:
        """One who does not act is silent."""
        wiring, sent, memory = self.wiring, self.wiring.senders(step), zero_unless(~step.first, memory)
        message, outputs = zero_unless(sent, (message, thought.outputs))
        own = [action_features(wiring.team, action)] * wiring.own_action + [message] * wiring.own_message
        previous = select(step.acting, jnp.concatenate(own, -1), memory.previous) if own else memory.previous
        if memory.unheard is None:
            return Memory(thought.hidden, previous, sent, message, outputs, None)
        unheard = sent[None] | (memory.unheard & ~step.acting[:, None])
        return Memory(thought.hidden, previous, sent, select(sent, message, memory.message), outputs, unheard)

    def unroll(self, memory: Memory, rows: "Rows", moments: Moments | None) -> tuple[Memory, Thought]:
        """Repeat a rollout, as [time, env, ...]. Gives the memory on arriving at each row, and the thoughts there."""

        def advance(memory: Memory, row: Rows) -> tuple[Memory, tuple[Memory, Thought]]:
            thought = self.think(memory, row.steps, row.seen, moments, row.dropout)
            message = self.wiring.channel.send(thought.outputs, row.drawn)
            return self.remember(memory, row.steps, thought, row.actions, message), (memory, thought)

        history: tuple[Memory, Thought] = jax.lax.scan(jax.vmap(advance), memory, rows)[1]
        return history


class Rows(NamedTuple):
    steps: TimeStep
    seen: tuple[Observation, ...]
    actions: Action
    drawn: Vectors
    dropout: Array | None = None


class Extras(NamedTuple):
    memory: Memory  # as it arrived
    drawn: Vectors


class TalkingPolicy(Policy):
    talkers: Talkers
    normaliser: TeamNormaliser
    moments: Moments | None
    epsilon: Float[Array, ""]
    level: Float[Array, ""]  # of chance in the channel

    def initial_memory(self) -> Memory:
        return self.talkers.start()

    def noise(self, key: PRNGKeyArray) -> tuple[Exploration, Any]:
        (team, channel, *_), keys = self.talkers.wiring, jax.random.split(key)
        return Exploration.draw(team.real_choices.shape, keys[0]), channel.noise(team.size, keys[1])

    def act(
        self, memory: Memory, step: TimeStep, noise: tuple[Exploration, Any], mode: Mode
    ) -> tuple[Memory, Action, Extras]:
        team, channel, *_ = self.talkers.wiring
        step = with_roles_padded(team, step)
        thought = self.talkers.think(memory, step, self.normaliser(step), self.moments)
        scores = thought.scores if mode == "greedy" else noise[0].over(thought.scores, self.epsilon)
        action = Action(greedy(team, scores, step), jnp.zeros((team.size, 0)))
        drawn = channel.draw(thought.outputs, noise[1], self.level)
        message = channel.send(thought.outputs, drawn) if mode == "explore" else channel.execute(thought.outputs)
        return self.talkers.remember(memory, step, thought, action, message), action, Extras(memory, drawn)

    def messages(self, memory: Memory) -> Messages:
        return Messages(memory.sent, self.talkers.wiring.channel.as_bits(memory.message), memory.outputs)
