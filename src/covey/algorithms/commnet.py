"""CommNet (Sukhbaatar et al. 2016), IC3Net (Singh et al. 2019) and TarMAC (Das et al. 2019), trained by PPO.

Each agent's hidden state moves as h_i ← cell(encode(o_i), m_i, h_i), with a message m_i that is made of the others' h.
A minibatch keeps each team whole, so the gradient of one agent's loss reaches the others through their messages. The
critic, its loss and the advantages are MAPPO's.
"""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core import (
    MOST_COPIES,
    Action,
    Metrics,
    Mode,
    Observation,
    Policy,
    Preferences,
    Preset,
    Progress,
    RolloutShape,
    Team,
    TimeStep,
    fixed,
    select,
    senders,
    setting,
    with_leading_axes,
    zero_unless,
)
from covey.parts import (
    CELLS,
    PPO_PRESETS,
    TEAM_CRITIC_PRESETS,
    ActingNetwork,
    ActionDistribution,
    ActionInputs,
    ActionNoise,
    ActorAndCritic,
    ActorCritic,
    ActorPolicy,
    Attention,
    Batch,
    Cell,
    CentralCriticSettings,
    Choice,
    Dense,
    Head,
    Hidden,
    Inputs,
    LearnerState,
    LogStds,
    Neighbourhood,
    Sampling,
    TeamNetwork,
    ValueCritic,
    action_distribution,
    communication_note,
    first_row,
    initial_log_stds,
    only_architecture,
    ppo_defaults,
    require_no_entity_actions,
    require_silent_network,
)

FIRST_GATE_LOGIT = 2.0  # a gate starts out mostly open, since nothing can be learned of messages that are not sent


class MeanAggregator(eqx.Module):
    """CommNet's C·mean(h_j), over those whom an agent hears (eq. 2)."""

    projection: Dense

    def __call__(self, hidden: Float[Array, "... agent width"], hears: Bool[Array, "... listener speaker"]) -> Array:
        return self.projection(hears / jnp.maximum(hears.sum(-1, keepdims=True), 1) @ hidden)


class AttentionAggregator(eqx.Module):
    """TarMAC's Σ_j softmax_j(q_i·k_j / √d)·v_j (eqs. 2 and 3). An agent also attends to itself."""

    attention: Attention

    def __call__(self, hidden: Float[Array, "... agent width"], hears: Bool[Array, "... listener speaker"]) -> Array:
        return self.attention(hidden, hidden, hears | with_leading_axes(jnp.eye(hears.shape[-1], dtype=bool), hears))


class MessagingState(NamedTuple):
    hidden: Float[Array, "... agent state"]  # the cell's
    silent: Bool[Array, "... agent"] | None  # its gate, as it chose on its last step
    may_send: Bool[Array, "... agent"] | None  # in a game of turns, whether it could on its last
    encoder_hidden: Hidden  # only a network of the user's own has memory here

    def with_gates(self, step: TimeStep, silent: Array | None) -> "MessagingState":
        return self._replace(silent=select(step.acting, silent, self.silent))


class GatedDistribution(NamedTuple):
    """The distribution of an action and of IC3Net's gate, for which `silent` was chosen."""

    actions: ActionDistribution
    open_logit: Float[Array, "... agent"]
    silent: Bool[Array, "... agent"]

    def log_prob(self, action: Action) -> Float[Array, "... agent"]:
        return self.actions.log_prob(action) + jax.nn.log_sigmoid(jnp.where(self.silent, -1, 1) * self.open_logit)

    def imitation_loss(self, action: Action, noise: Array) -> Float[Array, "... agent"]:
        return self.actions.imitation_loss(action, noise)

    def kl_from(self, other: "GatedDistribution") -> Float[Array, "... agent"]:
        return self.actions.kl_from(other.actions)

    def entropy(self) -> Float[Array, "... agent"]:
        """The gate earns no bonus, which would only lose messages."""
        return self.actions.entropy()


class MessagingActor(ActingNetwork):
    encoder: TeamNetwork
    aggregator: Any  # None if nobody may speak
    cell: Cell
    head: Dense
    gate: Dense | None
    log_stds: LogStds
    rounds: int = eqx.field(static=True)
    output_layers: ClassVar[tuple[str, ...]] = ("head",)

    def __init__(self, team: Team, settings: "MessagingPPO", key: PRNGKeyArray) -> None:
        self.team, self.action_inputs, self.rounds = team, ActionInputs.of(settings), settings.rounds
        keys, (*earlier, width) = jax.random.split(key, 5), settings.hidden
        layers = only_architecture(settings).replace(recurrent=False, hidden=earlier or [width])
        extra = self.action_inputs.size(team)
        self.encoder = TeamNetwork(team, layers, keys[0], outputs=width, extra=extra, encoder=settings.encoder)
        self.aggregator = None if settings.cut_channel else settings.make_aggregator(width, keys[1])
        self.cell = CELLS[settings.cell](width, width, keys[2])
        self.head = Dense(width, team.action_size, keys[3], gain=0.01)
        self.gate = Dense(width, 1, keys[4], gain=0.01) if settings.has_gate() else None
        self.log_stds = initial_log_stds(team, settings, settings.initial_std)

    def __call__(self, batch: Batch) -> ActionDistribution | GatedDistribution:
        """Replay a batch. The messages are worked out again, so gradients cross them, and the gates are as chosen."""
        steps, start = batch.steps, first_row(batch.hidden)
        inputs = Inputs(batch.observations, steps.first, steps.acting, batch.previous_actions)
        _, features = self.encoder.unroll(start.encoder_hidden, inputs, steps.links)

        def advance(state: MessagingState, row: tuple[Array, TimeStep, Any]) -> tuple[MessagingState, Array]:
            own_features, step, silent = row
            state, outputs = self.exchange(state, own_features, step)
            return state.with_gates(step, silent), outputs

        flags = steps._replace(observations=(), mask=None, state=None, metrics={})
        _, outputs = jax.lax.scan(advance, start._replace(encoder_hidden=None), (features, flags, batch.extras))
        return self.distribution(outputs, steps, batch.extras)

    def exchange(self, state: MessagingState, features: Array, step: TimeStep) -> tuple[MessagingState, Array]:
        """One step's rounds of messages. Gives the new state, and each agent's h."""
        hidden, silent, may_send = zero_unless(self.stays(step), (state.hidden, state.silent, state.may_send))
        speaks, width = senders(step.links, step.acting), features.shape[-1]
        if may_send is not None:  # what a waiting player last had to say is still heard
            speaks = may_send = jnp.where(step.acting, speaks, may_send)
        hears = Neighbourhood(self.team, step.links).hears(speaks if silent is None else speaks & ~silent)
        for _ in range(self.rounds):
            x = features if self.aggregator is None else features + self.aggregator(hidden[..., :width], hears)
            hidden = self.cell(hidden, x[None], jnp.zeros_like(step.first[None]), step.acting[None])[0][0]
        return state._replace(hidden=hidden, silent=silent, may_send=may_send), hidden[..., :width]

    def stays(self, step: TimeStep) -> Bool[Array, "... agent"]:
        """Whoever comes into a slot must not inherit its memory. A player who waits for its turn is not gone."""
        return ~step.first[..., None] & (step.acting | self.team.env.turn_based)

    def distribution(self, outputs: Array, steps: TimeStep, silent: Any) -> ActionDistribution | GatedDistribution:
        actions = action_distribution(self.team, self.head(outputs), steps, self.log_stds)
        if self.gate is None:
            return actions
        return GatedDistribution(actions, self.gate(outputs)[..., 0] + FIRST_GATE_LOGIT, silent)

    def initial_hidden(self) -> MessagingState:
        nobody, width = jnp.zeros(self.team.size, bool), self.head.weight.shape[0]
        flags = None if self.gate is None else nobody, nobody if self.team.env.turn_based else None
        hidden = jnp.zeros((self.team.size, self.cell.states * width))
        return MessagingState(hidden, *flags, self.encoder.initial_hidden())

    def recall(self, memory: Any, step: TimeStep, noise: Any) -> Any:
        memory = super().recall(memory, step, noise)
        return memory._replace(previous_action=zero_unless(self.stays(step), memory.previous_action))

    def forward(self, memory: Any, step: TimeStep, observations: tuple[Observation, ...]) -> tuple[MessagingState, Any]:
        inputs = Inputs(observations, step.first, step.acting, memory.previous_actions)
        encoder_hidden, features = self.encoder.step(memory.hidden.encoder_hidden, inputs, step.links)
        state, outputs = self.exchange(memory.hidden._replace(encoder_hidden=encoder_hidden), features, step)
        return state, self.distribution(outputs, step, None)

    def remember(self, memory: Any, step: TimeStep, hidden: MessagingState, choice: Choice) -> Any:
        return super().remember(memory, step, hidden.with_gates(step, choice.extras), choice)


class GatedSampling(Head):
    """Samples each agent's action, and whether it stays silent on its next step."""

    def noise(self, actor: Any, key: PRNGKeyArray) -> tuple[ActionNoise, Array]:
        action_key, gate_key = jax.random.split(key)
        return ActionNoise.draw(actor.team, action_key), jax.random.uniform(gate_key, (actor.team.size,))

    def choose(self, actor: Any, outputs: GatedDistribution, step: TimeStep, noise: Any, mode: Mode) -> Choice:
        action = Sampling().choose(actor, outputs.actions, step, noise[0], mode).action
        silent = jax.nn.sigmoid(outputs.open_logit) < (0.5 if mode == "greedy" else noise[1])
        return Choice(action, outputs._replace(silent=silent).log_prob(action), silent)

    def preferences(self, actor: Any, outputs: GatedDistribution, step: TimeStep, noise: Any) -> Preferences:
        return outputs.actions.preferences()


class MessagingPPO(CentralCriticSettings, ActorCritic):
    """The methods below differ in how messages are joined, in their gate, and in whose rewards an agent learns from."""

    recurrent: bool = fixed(True)
    rounds: int = setting(
        2, "Exchanges of messages before each action. The first carries the last step's.", low=1, high=MOST_COPIES
    )
    cut_channel: bool = setting(False, "No communication: let nobody speak, as a baseline.")

    presets = [
        *PPO_PRESETS,
        *TEAM_CRITIC_PRESETS,
        Preset("traffic-junction", steps=200_000, eval_episodes=256, hidden=(32, 32)),
        Preset("traffic-junction", entropy_coef=0.15, entropy_power=1.0),  # with less, cars can settle on always going
    ]

    @abstractmethod
    def make_aggregator(self, width: int, key: PRNGKeyArray) -> eqx.Module:
        """Build what turns the hidden states that an agent hears into one message."""

    def has_gate(self) -> bool:
        """Return whether each agent also chooses if it will speak."""
        return False

    def networks(self, team: Team, key: PRNGKeyArray) -> ActorAndCritic:
        actor_key, critic_key = jax.random.split(key)
        critic = ValueCritic(team, self, critic_key, self.critic_input())
        return ActorAndCritic(MessagingActor(team, self, actor_key), critic)

    def policy(self, state: LearnerState, progress: Progress) -> Policy:
        head = GatedSampling() if self.has_gate() else Sampling()
        return self.with_team_noise(ActorPolicy(state.weights.actor, state.normaliser, head=head), progress)

    def actor_loss(self, weights: ActorAndCritic, target: Any, batch: Batch) -> tuple[Array, Metrics]:
        """PPO's loss. A gate counts as a part of the action, and messages have no loss of their own."""
        return self.policy_loss(weights.actor(batch), target, batch)

    def communicates(self) -> bool:
        return not self.cut_channel

    def policy_links(self) -> tuple[str, ...]:
        return (*super().policy_links(), *(() if self.cut_channel else ("can_send", "neighbours")))

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        return super().adapt_to_task(team, shape, steps, memory).with_defaults(**ppo_defaults(self, team, steps))

    def check_task(self, team: Team, shape: RolloutShape) -> None:
        require_no_entity_actions(self.name, self, team)
        if self.cut_channel:
            require_silent_network(self)

    def notes(self, team: Team, shape: RolloutShape) -> list[str]:
        return super().notes(team, shape) + ([] if self.cut_channel else [communication_note(team)])


class CommNet(MessagingPPO):
    """Each agent receives the mean of the other agents' hidden states, and learns from the team's reward."""

    name = "commnet"

    share_rewards: bool = True

    def make_aggregator(self, width: int, key: PRNGKeyArray) -> eqx.Module:
        return MeanAggregator(Dense(width, width, key))


class IC3Net(MessagingPPO):
    """CommNet in which each agent learns from its own reward, and chooses whether to send a message."""

    name = "ic3net"
    presets = [Preset("traffic-junction", gate=False)]  # as in the paper, since no car gains by silence

    gate: bool = setting(True, "Let each agent choose whether it speaks on its next step. Without this, all do.")

    def make_aggregator(self, width: int, key: PRNGKeyArray) -> eqx.Module:
        return MeanAggregator(Dense(width, width, key))

    def has_gate(self) -> bool:
        return self.gate and not self.cut_channel

    def unused_settings(self, team: Team) -> dict[str, str]:
        return super().unused_settings(team) | ({"gate": "with cut_channel"} if self.cut_channel else {})


class TarMAC(MessagingPPO):
    """Each agent uses attention over the other agents' hidden states to choose which of them to listen to."""

    name = "tarmac"

    def make_aggregator(self, width: int, key: PRNGKeyArray) -> eqx.Module:
        return AttentionAggregator(Attention(width, key, key_width=16, gain=1.0))
