"""Recurrent Q-learning without replay, through a rollout of the whole team."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.algorithms.communication.channels import Channel
from covey.algorithms.communication.talkers import Extras, Memory, Rows, Talkers, TalkingPolicy, Thought, Wiring
from covey.core.algorithm import Algorithm, Metrics, Policy
from covey.core.arrays import index, masked_mean
from covey.core.errors import InputError
from covey.core.limits import MOST_COPIES, MOST_WIDTH
from covey.core.settings import setting
from covey.core.steps import Progress, Rollout, RolloutShape, TimeStep
from covey.core.team import Team
from covey.nn.many_roles import with_roles_padded
from covey.nn.networks import LayerSettings, TeamNetwork
from covey.rl.action_values import EpsilonSettings, greedy, require_discrete, value_of
from covey.rl.normalisers import Moments, TeamNormaliser
from covey.rl.optimisers import OptimiserSettings
from covey.rl.returns import Transitions, agent_transitions, lambda_returns
from covey.rl.rewards import RewardScale, RewardSettings
from covey.rl.targets import TargetSettings

NOW = slice(-1)  # the rows on which actions were taken
_WIDEST_MESSAGE = 1024
_MESSAGE_DECAY = 0.99  # the messages' moments follow the last hundred or so rollouts


class State(NamedTuple):
    weights: Talkers
    target: Talkers
    optimiser: Any
    normaliser: TeamNormaliser
    moments: Moments | None  # of the messages
    scale: RewardScale
    target_memory: Memory  # where the next rollout starts
    updates: Array  # since the target last moved


class Batch(NamedTuple):
    """A rollout, with all that the loss holds fixed."""

    rows: Rows
    memory: Memory  # on arriving at the first row
    moments: Moments | None
    transitions: Transitions  # with scaled rewards
    steps: TimeStep  # with the row after the last action
    ahead: Thought  # the target network's, on each of those


class TalkLearner(EpsilonSettings, RewardSettings, TargetSettings, OptimiserSettings, LayerSettings, Algorithm[State]):
    learned = ("weights", "target", "scale/moments", "scale/largest")

    reads_own_message: ClassVar[bool] = False

    rollout_steps: int = setting(
        256, "Steps in each update, over all environments. Gradients reach no further back than its start.", low=1
    )
    hidden: tuple[int, ...] = setting(
        (64, 64), "Widths of the hidden layers, of which the last is a GRU.", low=1, high=MOST_WIDTH
    )
    lr: float = 2e-3
    max_grad_norm: float = 10.0
    target_every: int = 10
    bits: int = setting(1, "Bits in a message.", low=1)
    cut_channel: bool = setting(False, "Let nobody speak: the baseline without communication.")
    td_lambda: float = setting(0.6, "λ of the targets, whose traces end at exploration: 0 for one-step.", low=0, high=1)
    previous_action: bool = setting(True, "Give each agent its own previous action, and in RIAL its message.")
    gru_layers: int = setting(1, "GRUs, one on top of another.", low=1, high=MOST_COPIES)
    dropout: float = setting(0.0, "The share of each GRU's outputs that an update drops.", low=0, high=0.95)
    normalise_messages: bool = setting(False, "Standardise what is heard by running moments, and not just to ±1.")

    @abstractmethod
    def make_channel(self) -> Channel: ...

    @abstractmethod
    def chance(self, progress: Progress) -> Array:
        """Its level in the channel."""

    def gru_depth(self) -> int:
        return self.gru_layers

    def reads_links(self) -> tuple[str, ...]:
        return () if self.cut_channel else ("can_send", "neighbours")

    def fitted(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        require_discrete(self.name, team)
        if self.bits > _WIDEST_MESSAGE or self.make_channel().width > _WIDEST_MESSAGE:
            raise InputError(
                f"A message of {self.bits} bits would take more than {_WIDEST_MESSAGE:,} outputs. Lower --algo.bits, "
                "or use dial's narrow channel, which has one for each bit."
            )
        if shape.length < 2:
            raise InputError(
                f"A rollout of {self.rollout_steps} steps gives each of {shape.envs} environments one, so no gradient "
                f"could pass through a message or a memory. Raise --algo.rollout-steps to {16 * shape.envs} or so."
            )
        return self

    def notes(self, team: Team, shape: RolloutShape) -> list[str]:
        if self.cut_channel or team.size == 1:
            return [f"Nobody in team {team.name!r} can be heard."]
        links = team.env.links
        heard = ("its neighbours" if links.neighbours else "its whole side") + " when they may send" * links.can_send
        return [
            f"Each agent hears {self.bits}-bit messages from {heard}. Gradients reach up to {shape.length} steps back."
        ]

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> State:
        channel, own = self.make_channel(), self.previous_action
        wiring = Wiring(team, channel, self.cut_channel, own, own and self.reads_own_message)
        extra, outputs = 1 + wiring.own_size + wiring.ears * channel.width, team.action_size + channel.width
        network = TeamNetwork(team, self, key, outputs=outputs, extra=extra, gain=0.1, encoder=self.encoder)
        talkers = Talkers(network, wiring)
        return State(
            weights=talkers,
            target=talkers,
            optimiser=self.start_optimiser(talkers),
            normaliser=TeamNormaliser.start(team, self.normalise_observations),
            moments=Moments.start(channel.width) if self.normalise_messages else None,
            scale=RewardScale.start((shape.envs, team.size)),
            target_memory=jax.vmap(talkers.start, axis_size=shape.envs)(),
            updates=jnp.zeros((), jnp.int32),
        )

    def policy(self, state: State, progress: Progress) -> TalkingPolicy:
        return TalkingPolicy(
            state.weights, state.normaliser, state.moments, self.epsilon_at(progress), self.chance(progress)
        )

    def update(
        self, state: State, rollout: Rollout, policies: Mapping[str, Policy], progress: Progress, key: PRNGKeyArray
    ) -> tuple[State, Metrics]:
        team = state.weights.wiring.team
        rollout, lr = team.view_rollout(rollout), self.learning_rate(progress)
        rollout = rollout._replace(steps=with_roles_padded(team, rollout.steps))
        state, batch = self.read(state, rollout, progress, key)
        gradients, metrics = jax.grad(self.loss, has_aux=True)(state.weights, batch)
        weights, optimiser, norm = self.descend(state.weights, state.optimiser, gradients, lr)
        heard: Memory = rollout.extras[team.name].memory
        state = state._replace(
            weights=weights,
            target=self.follow(state.target, weights, state.updates + 1),
            optimiser=optimiser,
            normaliser=state.normaliser.update(batch.rows.steps),
            moments=state.moments and state.moments.update(heard.message, heard.sent, _MESSAGE_DECAY),
            updates=(state.updates + 1) % self.target_every,
        )
        metrics["value"] *= self.reward_unit(state.scale)
        return state, metrics | {"grad_norm": norm, "epsilon": self.epsilon_at(progress), "lr": lr}

    def read(self, state: State, rollout: Rollout, progress: Progress, key: PRNGKeyArray) -> tuple[State, Batch]:
        """Unroll the target network, which has its own memory and noise, over the team's view of a rollout."""
        (team, channel, *_), (noise_key, dropout_key) = state.weights.wiring, jax.random.split(key)
        extras: Extras = rollout.extras[team.name]
        actions, drawn = jax.tree.map(lambda x: jnp.concatenate([x, x[-1:]]), (rollout.actions, extras.drawn))
        rows = Rows(rollout.steps, state.normaliser(rollout.steps), actions, drawn)
        own_rows = rows._replace(drawn=channel.redraw(drawn, self.chance(progress), noise_key))
        memories, ahead = state.target.unroll(state.target_memory, own_rows, state.moments)
        transitions = agent_transitions(rollout.steps)
        scale = state.scale.update(transitions, self.gamma)
        transitions = transitions._replace(rewards=transitions.rewards / self.reward_unit(scale))
        if self.dropout:
            kept = jax.random.bernoulli(dropout_key, 1 - self.dropout, (*rollout.steps.alive.shape, self.hidden[-1]))
            rows = rows._replace(dropout=kept / (1 - self.dropout))
        batch = Batch(index(rows, NOW), index(extras.memory, 0), state.moments, transitions, rollout.steps, ahead)
        return state._replace(scale=scale, target_memory=index(memories, -1)), batch

    def loss(self, weights: Talkers, batch: Batch) -> tuple[Array, dict[str, Any]]:
        """Σ (Q(a) − y)². The team is unrolled together, so whatever gradient the channel passes reaches the senders."""
        team, steps = weights.wiring.team, batch.rows.steps
        _, thought = weights.unroll(batch.memory, batch.rows, batch.moments)
        taken = batch.rows.actions.discrete * steps.acting[..., None]
        values = value_of(thought.scores, taken, steps)
        best = value_of(batch.ahead.scores, greedy(team, batch.ahead.scores, batch.steps), batch.steps)
        followed = (greedy(team, thought.scores, steps) == taken).all(-1)
        losses = self.losses(weights.wiring, batch, thought, values, best, followed)
        return sum(losses.values(), jnp.zeros(())), losses | {
            "value": masked_mean(values, batch.transitions.valid),
            "message_size": masked_mean(jnp.abs(thought.outputs).mean(-1), weights.wiring.senders(steps)),
        }

    def losses(
        self, wiring: Wiring, batch: Batch, thought: Thought, values: Array, best: Array, followed: Array
    ) -> dict[str, Array]:
        """`best` is max Q⁻ over legal actions on every row, and `followed` says where the action was greedy."""
        return {"td_loss": masked_mean((values - self.returns(batch, best, followed)) ** 2, batch.transitions.valid)}

    def returns(self, batch: Batch, best: Array, followed: Array) -> Float[Array, "time env agent"]:
        """y = r + γ·(1 − d)·best′, or its TD(λ) form."""
        traces = self.td_lambda * jnp.concatenate([followed[1:], followed[-1:]])
        return lambda_returns(batch.transitions, best, self.gamma, traces)
