"""The agents' utility network, and the ε-greedy policy that it defines."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.core.algorithm import EncoderFactory, Mode, Policy
from covey.core.steps import Action, Observation, TimeStep
from covey.core.team import Team
from covey.parts.arrays import index
from covey.parts.distributions import mask_illegal, split_outputs
from covey.parts.memory import Memory
from covey.parts.networks import Hidden, Inputs, NetworkSettings, TeamNetwork
from covey.parts.normalisers import TeamNormaliser


class Utilities(eqx.Module):
    """q(history, choice) for every agent. With several heads, an action's utility is the sum over them."""

    network: TeamNetwork
    team: Team = eqx.field(static=True)

    def __init__(
        self, team: Team, settings: NetworkSettings, key: PRNGKeyArray, encoder: EncoderFactory | None
    ) -> None:
        extra = 1 + team.action_size * settings.previous_action
        self.network = TeamNetwork(
            team, settings, key, outputs=team.action_size, extra=extra, gain=0.1, encoder=encoder
        )
        self.team = team

    def __call__(
        self, hidden: Hidden, steps: TimeStep, seen: tuple[Observation, ...], previous: Array | None
    ) -> tuple[Hidden, Float[Array, "time ... agent head choice"]]:
        waiting = (steps.alive & ~steps.acting)[..., None].astype(jnp.float32)
        extra = waiting if previous is None else jnp.concatenate([waiting, previous], -1)
        hidden, outputs = self.network.unroll(hidden, Inputs(seen, steps.first, steps.acting, extra))
        return hidden, split_outputs(self.team, outputs)[0]

    def greedy(self, utilities: Array, steps: TimeStep) -> Int[Array, "... agent head"]:
        """Each agent's best legal choices. One that is not acting has no choice, which is written as 0."""
        return mask_illegal(utilities, self.team.legal(steps)).argmax(-1) * steps.acting[..., None]


def utility_of(utilities: Array, choices: Int[Array, "... agent head"], steps: TimeStep) -> Float[Array, "... agent"]:
    """An absent agent adds nothing."""
    taken = jax.nn.one_hot(choices, utilities.shape[-1], dtype=bool) & steps.alive[..., None, None]
    return jnp.where(taken, utilities, 0).sum((-2, -1))


class Exploration(NamedTuple):
    coin: Float[Array, "agent 1"]
    scores: Float[Array, "agent head choice"]


class EpsilonGreedy(Policy):
    utilities: Utilities
    normaliser: TeamNormaliser
    epsilon: Float[Array, ""]
    reads_previous: bool = eqx.field(static=True)

    def initial_memory(self) -> Memory:
        return Memory.start(self.utilities.network, self.utilities.team, self.reads_previous)

    def noise(self, key: PRNGKeyArray) -> Exploration:
        team = self.utilities.team
        draws = jax.random.uniform(key, (team.size, 1 + team.heads * team.choices))
        return Exploration(draws[:, :1], draws[:, 1:].reshape(team.real_choices.shape))

    def act(self, memory: Memory, step: TimeStep, noise: Exploration, mode: Mode) -> tuple[Memory, Action, Memory]:
        """Its extras are the memory that it acted from, which replay keeps to start sequences with."""
        team, memory = self.utilities.team, memory.arriving(step)
        row = index((step, self.normaliser(step), memory.previous), None)
        hidden, utilities = index(self.utilities(memory.hidden, *row), -1)
        if mode != "greedy":
            utilities = jnp.where(noise.coin[..., None] < self.epsilon, noise.scores, utilities)
        action = Action(self.utilities.greedy(utilities, step), jnp.zeros((team.size, 0)))
        return memory.leaving(team, step, hidden, action), action, memory
