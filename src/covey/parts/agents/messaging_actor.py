"""The actor of CommNet, IC3Net and TarMAC: h_i ← cell(encode(o_i), m_i, h_i), with m_i made of the others' h."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.algorithm import Mode, Policy, Preferences
from covey.core.arrays import index, select, zero_unless
from covey.core.limits import MOST_COPIES
from covey.core.settings import fixed, setting
from covey.core.steps import Action, Observation, TimeStep, senders
from covey.core.team import Team
from covey.parts.agents.actor import LogStds, initial_log_stds, log_stds_by_agent
from covey.parts.agents.memory import ActionInputs, Extras, Memory
from covey.parts.layers.cells import CELLS, Cell
from covey.parts.layers.dense import Dense
from covey.parts.layers.messages import Aggregator, who_hears_whom
from covey.parts.layers.settings import ArchitectureSettings, only_architecture
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.many_roles import with_roles_padded
from covey.parts.networks.team_network import TeamNetwork
from covey.parts.rl.batch import Batch, first_row
from covey.parts.rl.distributions import ActionDistribution, ActionNoise
from covey.parts.rl.normalisers import TeamNormaliser

_FIRST_GATE_LOGIT = 2.0  # a gate starts out mostly open, since nothing can be learned of messages that are not sent


class MessageSettings(ArchitectureSettings):
    recurrent: bool = fixed(True)
    rounds: int = setting(
        2, "Exchanges of messages before each action. The first carries the last step's.", low=1, high=MOST_COPIES
    )
    cut_channel: bool = setting(False, "Let nobody speak: the baseline without communication.")

    @abstractmethod
    def make_aggregator(self, width: int, key: PRNGKeyArray) -> Aggregator:
        """How the hidden states that an agent hears become one message."""

    @abstractmethod
    def has_gate(self) -> bool:
        """Whether each agent also chooses if it will speak."""


class MessagingState(NamedTuple):
    cell: Float[Array, "... agent state"]
    silent: Bool[Array, "... agent"] | None  # its gate, as it chose on its last step
    may_send: Bool[Array, "... agent"] | None  # in a game of turns, whether it could on its last
    encoder: Hidden  # only a network of the user's own has memory here


class GatedDistribution(NamedTuple):
    """The distribution of an action and of IC3Net's gate, for which `silent` was chosen."""

    actions: ActionDistribution
    open_logit: Float[Array, "... agent"]
    silent: Bool[Array, "... agent"]

    def log_prob(self, action: Action) -> Float[Array, "... agent"]:
        return self.actions.log_prob(action) + jax.nn.log_sigmoid(jnp.where(self.silent, -1, 1) * self.open_logit)

    def kl_from(self, other: "GatedDistribution") -> Float[Array, "... agent"]:
        return self.actions.kl_from(other.actions)

    def entropy(self) -> Float[Array, "... agent"]:
        """The gate earns no bonus, which would only lose messages."""
        return self.actions.entropy()


class MessagingActor(eqx.Module):
    encoder: TeamNetwork
    aggregator: Aggregator | None
    cell: Cell
    head: Dense
    gate: Dense | None
    log_stds: LogStds
    team: Team = eqx.field(static=True)
    action_inputs: ActionInputs = eqx.field(static=True)
    rounds: int = eqx.field(static=True)
    output_layers: ClassVar[tuple[str, ...]] = ("head",)

    def __init__(self, team: Team, settings: MessageSettings, key: PRNGKeyArray, initial_std: float) -> None:
        self.team, self.action_inputs, self.rounds = team, ActionInputs.of(settings), settings.rounds
        keys, (*earlier, width) = jax.random.split(key, 5), settings.hidden
        self.encoder = TeamNetwork(
            team,
            only_architecture(settings).replace(recurrent=False, hidden=earlier or [width]),
            keys[0],
            outputs=width,
            extra=self.action_inputs.size(team),
            encoder=getattr(settings, "encoder", None),
        )
        self.aggregator = None if settings.cut_channel else settings.make_aggregator(width, keys[1])
        self.cell = CELLS[settings.cell](width, width, keys[2])
        self.head = Dense(width, team.action_size, keys[3], gain=0.01)
        self.gate = Dense(width, 1, keys[4], gain=0.01) if settings.has_gate() and not settings.cut_channel else None
        self.log_stds = initial_log_stds(team, settings, initial_std)

    def initial_hidden(self) -> MessagingState:
        size, width = self.team.size, self.head.weight.shape[0]
        silent = None if self.gate is None else jnp.zeros(size, bool)
        may_send = jnp.zeros(size, bool) if self.team.env.turn_based else None
        return MessagingState(
            jnp.zeros((size, self.cell.states * width)), silent, may_send, self.encoder.initial_hidden()
        )

    def __call__(self, batch: Batch) -> ActionDistribution | GatedDistribution:
        """Replay a batch. The messages are worked out again, so gradients cross them, and the gates are as chosen."""
        steps, start = batch.steps, first_row(batch.hidden)
        _, features = self.encode(start.encoder, steps, batch.observations, batch.previous_actions)

        def advance(state: MessagingState, row: tuple[Array, TimeStep, Any]) -> tuple[MessagingState, Array]:
            own_features, step, silent = row
            state, outputs = self.exchange(state, own_features, step)
            return self.with_gates(state, step, silent), outputs

        flags = steps._replace(observations=(), mask=None, state=None, metrics={})
        _, outputs = jax.lax.scan(advance, start._replace(encoder=None), (features, flags, batch.extras))
        return self.distribution(outputs, steps, batch.extras)

    def encode(
        self, hidden: Hidden, steps: TimeStep, observations: tuple[Observation, ...], previous_actions: Array | None
    ) -> tuple[Hidden, Array]:
        inputs = Inputs(observations, steps.first, steps.acting, previous_actions)
        return self.encoder.unroll(hidden, inputs, steps.links)

    def exchange(
        self, state: MessagingState, features: Float[Array, "... agent width"], step: TimeStep
    ) -> tuple[MessagingState, Float[Array, "... agent width"]]:
        """One step's rounds of messages. Gives the new state, and each agent's h."""
        cell, silent, may_send = zero_unless(self.remembers(step), (state.cell, state.silent, state.may_send))
        speaks = senders(step.links, step.acting)
        if may_send is not None:  # what a waiting player last had to say is still heard
            speaks = may_send = jnp.where(step.acting, speaks, may_send)
        hears = who_hears_whom(self.team, step.links, speaks if silent is None else speaks & ~silent)
        width = features.shape[-1]
        for _ in range(self.rounds):
            x = features if self.aggregator is None else features + self.aggregator(cell[..., :width], hears)
            cell = self.cell(cell, x[None], jnp.zeros_like(step.first[None]), step.acting[None])[0][0]
        return state._replace(cell=cell, silent=silent, may_send=may_send), cell[..., :width]

    def remembers(self, step: TimeStep) -> Bool[Array, "... agent"]:
        """Whoever comes into a slot must not inherit its memory. A player who waits for its turn is not gone."""
        return ~step.first[..., None] & (step.acting | self.team.env.turn_based)

    def with_gates(self, state: MessagingState, step: TimeStep, silent: Array | None) -> MessagingState:
        return state._replace(silent=select(step.acting, silent, state.silent))

    def distribution(self, outputs: Array, steps: TimeStep, silent: Any) -> ActionDistribution | GatedDistribution:
        log_stds = log_stds_by_agent(self.team, self.log_stds)
        actions = ActionDistribution.of(self.team, self.head(outputs), self.team.legal(steps), log_stds)
        if self.gate is None:
            return actions
        return GatedDistribution(actions, self.gate(outputs)[..., 0] + _FIRST_GATE_LOGIT, silent)


class MessagingNoise(NamedTuple):
    action: ActionNoise
    gate: Float[Array, " agent"] | None  # uniform draws


class MessagingPolicy(Policy):
    actor: MessagingActor
    normaliser: TeamNormaliser

    def initial_memory(self) -> Memory:
        return Memory.start(self.actor.initial_hidden(), self.actor.team, self.actor.action_inputs)

    def noise(self, key: PRNGKeyArray) -> MessagingNoise:
        team = self.actor.team
        if self.actor.gate is None:
            return MessagingNoise(ActionNoise.draw(team, key), None)
        action_key, gate_key = jax.random.split(key)
        return MessagingNoise(ActionNoise.draw(team, action_key), jax.random.uniform(gate_key, (team.size,)))

    def act(self, memory: Memory, step: TimeStep, noise: MessagingNoise, mode: Mode) -> tuple[Memory, Action, Extras]:
        actor, (memory, state, outputs) = self.actor, self._forward(memory, step)
        distribution, silent = actor.distribution(outputs, step, None), None
        actions = distribution.actions if isinstance(distribution, GatedDistribution) else distribution
        action = actions.mode() if mode == "greedy" else actions.sample(noise.action)
        if isinstance(distribution, GatedDistribution):
            assert noise.gate is not None
            silent = jax.nn.sigmoid(distribution.open_logit) < (0.5 if mode == "greedy" else noise.gate)
            distribution = distribution._replace(silent=silent)
        extras = Extras(memory.hidden, memory.previous_actions, distribution.log_prob(action), silent)
        hidden = actor.with_gates(state, step, silent)
        return memory.advanced(actor.team, actor.action_inputs, step, hidden, action), action, extras

    def preferences(self, memory: Memory, step: TimeStep, noise: MessagingNoise) -> Preferences:
        distribution = self.actor.distribution(self._forward(memory, step)[2], step, None)
        return (distribution.actions if isinstance(distribution, GatedDistribution) else distribution).preferences()

    def _forward(self, memory: Memory, step: TimeStep) -> tuple[Memory, MessagingState, Array]:
        """The memory that the step starts from, the state after its messages, and each agent's h."""
        actor, memory, step = self.actor, memory.reset_if_first(step), with_roles_padded(self.actor.team, step)
        memory = memory._replace(previous_action=zero_unless(actor.remembers(step), memory.previous_action))
        row = index((step, self.normaliser(step), memory.previous_actions), None)
        encoder_hidden, features = index(actor.encode(memory.hidden.encoder, *row), -1)
        return memory, *actor.exchange(memory.hidden._replace(encoder=encoder_hidden), features, step)
