"""The MADDPG family's actor, and the policy that it defines."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.core.algorithm import Mode, Policy, Preferences
from covey.core.arrays import index, select, split_key, with_leading_axes
from covey.core.steps import Action, Observation, TimeStep
from covey.core.team import Team
from covey.parts.agents.memory import ActionInputs, Extras, Memory
from covey.parts.layers.settings import NetworkSettings
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.many_roles import with_roles_padded
from covey.parts.networks.team_network import TeamNetwork
from covey.parts.rl.batch import Batch, first_row
from covey.parts.rl.distributions import ActionNoise, mask_illegal, split_outputs, squashed, within_bounds
from covey.parts.rl.normalisers import TeamNormaliser


class ActorOutput(eqx.Module):
    """What a deterministic actor gives: logits for the discrete heads, and the continuous part before its tanh."""

    logits: Float[Array, "... agent head choice"]
    legal: Bool[Array, "... agent head choice"]
    pre_tanh: Float[Array, "... agent dim"]
    team: Team = eqx.field(static=True)

    def continuous(self, noise: Array | float = 0.0) -> Float[Array, "... agent dim"]:
        """The vector, squashed by tanh toward each bound that exists, with `noise` added."""
        real_dims = with_leading_axes(jnp.asarray(self.team.real_dims), self.pre_tanh)
        return within_bounds(self.team, squashed(self.team, self.pre_tanh) + noise) * real_dims

    def action(self, gumbel: Array | float = 0.0, noise: Array | float = 0.0) -> Action:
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

    def mean_square(self) -> Float[Array, "... agent"]:
        """The mean square of the outputs that are not padding."""
        choices, dims = jnp.asarray(self.team.real_choices), jnp.asarray(self.team.real_dims)
        total = (self.logits**2 * with_leading_axes(choices, self.logits)).sum((-2, -1))
        total += (self.pre_tanh**2 * with_leading_axes(dims, self.pre_tanh)).sum(-1)
        return total / with_leading_axes(jnp.maximum(choices.sum((1, 2)) + dims.sum(1), 1), total)


class DeterministicActor(eqx.Module):
    """μ(history) for every agent, from the member of the ensemble whose episode it is."""

    members: tuple[TeamNetwork, ...]
    team: Team = eqx.field(static=True)
    action_inputs: ActionInputs = eqx.field(static=True)

    @classmethod
    def build(cls, team: Team, settings: NetworkSettings, key: PRNGKeyArray, members: int) -> "DeterministicActor":
        action_inputs = ActionInputs.of(settings)
        networks = tuple(
            TeamNetwork(
                team,
                settings,
                member_key,
                outputs=team.action_size,
                extra=action_inputs.size(team),
                gain=0.1,
                encoder=getattr(settings, "encoder", None),
                scores_actions=True,
            )
            for member_key in split_key(key, members)
        )
        return cls(networks, team, action_inputs)

    def __call__(self, batch: Batch) -> ActorOutput:
        """The outputs on every row of a batch, whose extras say which member played."""
        hidden = first_row(batch.hidden)
        return self.unroll(hidden, batch.steps, batch.observations, batch.previous_actions, batch.extras)[1]

    def unroll(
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


class EnsembleMemory(NamedTuple):
    member: Int[Array, ""]  # the one that plays this episode
    agents: Memory


class ExplorationNoise(NamedTuple):
    action: ActionNoise
    coins: Float[Array, " agent"]  # uniform draws, which decide who acts at random
    member: Float[Array, ""]  # a uniform draw, which picks the member for a new episode


class NoisyPolicy(Policy):
    """Explores by Gumbel noise on its logits, Gaussian noise of scale `sigma`, and random actions with chance ε."""

    actor: DeterministicActor
    normaliser: TeamNormaliser
    sigma: Float[Array, ""]
    epsilon: Float[Array, ""]

    def initial_memory(self) -> EnsembleMemory:
        agents = Memory.start(self.actor.members[0].initial_hidden(), self.actor.team, self.actor.action_inputs)
        return EnsembleMemory(jnp.zeros((), jnp.int32), agents)

    def noise(self, key: PRNGKeyArray) -> ExplorationNoise:
        action_key, uniform_key = jax.random.split(key)
        draws = jax.random.uniform(uniform_key, (self.actor.team.size + 1,))
        return ExplorationNoise(ActionNoise.draw(self.actor.team, action_key), draws[1:], draws[0])

    def act(
        self, memory: EnsembleMemory, step: TimeStep, noise: ExplorationNoise, mode: Mode
    ) -> tuple[EnsembleMemory, Action, Extras]:
        team, agents = self.actor.team, memory.agents.reset_if_first(step)
        member, hidden, output = self._forward(memory, step, noise)
        if mode == "greedy":
            action = output.action()
        else:
            action = output.action(noise.action.gumbel, self.sigma * noise.action.normal)
        if mode == "explore":
            action = select(noise.coins < self.epsilon, noise.action.uniform(team, step), action)
        advanced = agents.advanced(team, self.actor.action_inputs, step, hidden, action)
        return (
            EnsembleMemory(member, advanced),
            action,
            Extras(agents.hidden, agents.previous_actions, policy_data=member),
        )

    def preferences(self, memory: EnsembleMemory, step: TimeStep, noise: ExplorationNoise) -> Preferences:
        output = self._forward(memory, step, noise)[2]
        probabilities = jax.nn.softmax(mask_illegal(output.logits, output.legal))
        return Preferences(probabilities, output.continuous(), self.sigma * self.actor.team.real_dims)

    def _forward(
        self, memory: EnsembleMemory, step: TimeStep, noise: ExplorationNoise
    ) -> tuple[Int[Array, ""], Hidden, ActorOutput]:
        """The member that plays, the new hidden state, and the outputs."""
        agents = memory.agents.reset_if_first(step)
        member = jnp.where(step.first, (noise.member * len(self.actor.members)).astype(jnp.int32), memory.member)
        step = with_roles_padded(self.actor.team, step)
        row = index((step, self.normaliser(step), agents.previous_actions, member), None)
        return member, *index(self.actor.unroll(agents.hidden, *row), -1)

    def members(self) -> tuple[Policy, ...]:
        if len(self.actor.members) == 1:
            return ()
        actors = (dataclasses.replace(self.actor, members=(network,)) for network in self.actor.members)
        return tuple(dataclasses.replace(self, actor=actor) for actor in actors)
