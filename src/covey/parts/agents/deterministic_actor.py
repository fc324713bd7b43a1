"""A deterministic actor, and the head with which it explores."""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.core import Action, Mode, Observation, Preferences, Team, TimeStep
from covey.core.arrays import index, select, split_key, with_leading_axes
from covey.parts.agents.agent_network import ActingNetwork, Choice, history_network
from covey.parts.agents.memory import ActionInputs, Extras, Memory
from covey.parts.agents.policy import Head
from covey.parts.layers.settings import NetworkSettings
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.team_network import TeamNetwork
from covey.parts.rl.batch import Batch, first_row
from covey.parts.rl.distributions import ActionNoise, mask_illegal, split_outputs, squashed, within_bounds
from covey.parts.rl.imitation import choice_imitation, vector_imitation


class ActorOutput(eqx.Module):
    """What a deterministic actor gives: logits for the discrete heads, and the continuous part before its tanh."""

    logits: Float[Array, "... agent head choice"]
    legal: Bool[Array, "... agent head choice"]
    pre_tanh: Float[Array, "... agent dim"]
    team: Team = eqx.field(static=True)

    @property
    def log_probs(self) -> Float[Array, "... agent head choice"]:
        return jax.nn.log_softmax(mask_illegal(self.logits, self.legal))

    def mode(self) -> Action:
        return self.action()

    def continuous(self, noise: Array | float = 0.0) -> Float[Array, "... agent dim"]:
        """The vector, squashed by tanh toward each bound that exists, with `noise` added."""
        real_dims = with_leading_axes(jnp.asarray(self.team.real_dims), self.pre_tanh)
        return within_bounds(self.team, squashed(self.team, self.pre_tanh) + noise) * real_dims

    def action(self, gumbel: Array | float = 0.0, noise: Array | float = 0.0) -> Action:
        """The best legal choices and the vector, each after its noise."""
        return Action(mask_illegal(self.logits + gumbel, self.legal).argmax(-1), self.continuous(noise))

    def differentiable_features(
        self, gumbel: Array, temperature: float, noise: Array | float = 0.0, *, straight_through: bool = True
    ) -> Array:
        """A sample's `action_features`, in which each head has the gradient of a Gumbel-softmax.

        With `straight_through`, each head is one-hot. Otherwise it is the Gumbel-softmax's soft vector.
        """
        scores = mask_illegal((self.logits + gumbel) / temperature, self.legal)
        heads = jax.nn.softmax(scores)
        if straight_through:
            heads = jax.nn.one_hot(scores.argmax(-1), self.team.choices) + (heads - jax.lax.stop_gradient(heads))
        flat = heads.reshape(*heads.shape[:-2], self.team.heads * self.team.choices)
        return jnp.concatenate([flat, self.continuous(noise)], -1)

    def imitation_loss(self, action: Action, noise: Array) -> Float[Array, "... agent"]:
        real_dims = with_leading_axes(jnp.asarray(self.team.real_dims), self.pre_tanh)
        of_heads = choice_imitation(self.log_probs, action.discrete, noise)
        return of_heads + vector_imitation(self.continuous(), None, action.continuous, real_dims)

    def mean_square(self) -> Float[Array, "... agent"]:
        """The mean square of the outputs that are not padding."""
        choices, dims = jnp.asarray(self.team.real_choices), jnp.asarray(self.team.real_dims)
        total = (self.logits**2 * with_leading_axes(choices, self.logits)).sum((-2, -1))
        total += (self.pre_tanh**2 * with_leading_axes(dims, self.pre_tanh)).sum(-1)
        return total / with_leading_axes(jnp.maximum(choices.sum((1, 2)) + dims.sum(1), 1), total)


class EnsembleMemory(NamedTuple):
    member: Int[Array, ""]  # the one that plays this episode
    agents: Memory


class ExplorationNoise(NamedTuple):
    action: ActionNoise
    coins: Float[Array, " agent"]  # uniform draws, which decide who acts at random
    member: Float[Array, ""]  # a uniform draw, which picks the member for a new episode


class DeterministicActor(ActingNetwork):
    """μ(history) for every agent. Calling it on a `Batch` returns an `ActorOutput`. It acts with a `NoisyHead`.

    Args:
        team: The agents that the actor is for.
        settings: The settings that choose the architecture. Pass the algorithm itself.
        key: The random key for the initial weights.
        members: The size of its ensemble, of which one member is drawn for each episode.
    """

    members: tuple[TeamNetwork, ...]

    def __init__(self, team: Team, settings: NetworkSettings, key: PRNGKeyArray, members: int = 1) -> None:
        self.team, self.action_inputs = team, ActionInputs.of(settings)
        self.members = tuple(
            history_network(team, settings, member_key, team.action_size, gain=0.1, scores_actions=True)
            for member_key in split_key(key, members)
        )

    def __call__(self, batch: Batch) -> ActorOutput:
        """Return the outputs on every row of a batch, from the member that played there."""
        hidden = first_row(batch.hidden)
        return self._unroll(hidden, batch.steps, batch.observations, batch.previous_actions, batch.extras)[1]

    def initial_hidden(self) -> Hidden:
        return self.members[0].initial_hidden()

    def initial_memory(self) -> EnsembleMemory:
        return EnsembleMemory(jnp.zeros((), jnp.int32), super().initial_memory())

    def recall(self, memory: EnsembleMemory, step: TimeStep, noise: ExplorationNoise) -> EnsembleMemory:
        member = jnp.where(step.first, (noise.member * len(self.members)).astype(jnp.int32), memory.member)
        return EnsembleMemory(member, memory.agents.reset_if_first(step))

    def forward(
        self, memory: EnsembleMemory, step: TimeStep, observations: tuple[Observation, ...]
    ) -> tuple[Hidden, ActorOutput]:
        row = index((step, observations, memory.agents.previous_actions, memory.member), None)
        return index(self._unroll(memory.agents.hidden, *row), -1)

    def remember(
        self, memory: EnsembleMemory, step: TimeStep, hidden: Hidden, choice: Choice
    ) -> tuple[EnsembleMemory, Extras]:
        agents, extras = super().remember(memory.agents, step, hidden, choice._replace(extras=memory.member))
        return EnsembleMemory(memory.member, agents), extras

    def ensemble(self) -> tuple[Self, ...]:
        members = self.members if len(self.members) > 1 else ()
        return tuple(eqx.tree_at(lambda actor: actor.members, self, (member,)) for member in members)

    def _unroll(
        self,
        hidden: Hidden,
        steps: TimeStep,
        observations: tuple[Observation, ...],
        previous_actions: Array | None,
        member: Int[Array, "time ..."],
    ) -> tuple[Hidden, ActorOutput]:
        """Gives the hidden state after each row, and the outputs. The member changes only between episodes."""
        inputs = Inputs(observations, steps.first, steps.acting, previous_actions)
        (states, outputs), *others = (network.unroll(hidden, inputs, steps.links) for network in self.members)
        after = index(states, slice(1, None))
        for number, (states, own_outputs) in enumerate(others, 1):
            after, outputs = select(member == number, (index(states, slice(1, None)), own_outputs), (after, outputs))
        logits, pre_tanh = split_outputs(self.team, outputs)
        return after, ActorOutput(logits, self.team.legal(steps), pre_tanh, self.team)


class NoisyHead(Head):
    """Explores by Gumbel noise on the logits, Gaussian noise of scale `sigma`, and random actions with chance ε."""

    sigma: Float[Array, ""]
    epsilon: Float[Array, ""]

    def noise(self, actor: DeterministicActor, key: PRNGKeyArray) -> ExplorationNoise:
        action_key, uniform_key = jax.random.split(key)
        draws = jax.random.uniform(uniform_key, (actor.team.size + 1,))
        return ExplorationNoise(ActionNoise.draw(actor.team, action_key), draws[1:], draws[0])

    def choose(
        self, actor: DeterministicActor, outputs: ActorOutput, step: TimeStep, noise: ExplorationNoise, mode: Mode
    ) -> Choice:
        if mode == "greedy":
            return Choice(outputs.action())
        action = outputs.action(noise.action.gumbel, self.sigma * noise.action.normal)
        if mode == "explore":
            action = select(noise.coins < self.epsilon, noise.action.uniform(actor.team, step), action)
        return Choice(action)

    def preferences(
        self, actor: DeterministicActor, outputs: ActorOutput, step: TimeStep, noise: ExplorationNoise
    ) -> Preferences:
        probabilities = jax.nn.softmax(mask_illegal(outputs.logits, outputs.legal))
        return Preferences(probabilities, outputs.continuous(), self.sigma * actor.team.real_dims)
