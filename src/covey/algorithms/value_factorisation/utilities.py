"""The agents' utility network, and the ε-greedy policy that it defines."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core.algorithm import EncoderFactory, Mode, Policy
from covey.core.arrays import index
from covey.core.steps import Action, Observation, TimeStep
from covey.core.team import Team
from covey.nn.distributions import split_outputs
from covey.nn.many_roles import with_roles_padded
from covey.nn.networks import Hidden, Inputs, TeamNetwork
from covey.rl.action_values import Exploration, greedy, own_inputs
from covey.rl.memory import ActionInputs, Memory, RecallSettings
from covey.rl.normalisers import TeamNormaliser


class Utilities(eqx.Module):
    """q(history, choice) for every agent. With several heads, an action's utility is the sum over them."""

    network: TeamNetwork
    team: Team = eqx.field(static=True)

    def __init__(self, team: Team, settings: RecallSettings, key: PRNGKeyArray, encoder: EncoderFactory | None) -> None:
        extra = 1 + settings.recall().size(team)
        self.network = TeamNetwork(
            team, settings, key, outputs=team.action_size, extra=extra, gain=0.1, encoder=encoder
        )
        self.team = team

    def __call__(
        self, hidden: Hidden, steps: TimeStep, seen: tuple[Observation, ...], previous: Array | None
    ) -> tuple[Hidden, Float[Array, "time ... agent head choice"]]:
        hidden, outputs = self.network.unroll(
            hidden, Inputs(seen, steps.first, steps.acting, own_inputs(steps, previous))
        )
        return hidden, split_outputs(self.team, outputs)[0]


class Boltzmann(NamedTuple):
    """The best of Q/T + gumbel is a draw from the softmax of Q/T."""

    coin: Float[Array, "agent 1 1"]
    gumbel: Float[Array, "agent head choice"]


class EpsilonGreedy(Policy):
    utilities: Utilities
    normaliser: TeamNormaliser
    epsilon: Float[Array, ""]
    temperature: Float[Array, ""] | None  # if there is one, it draws from the softmax in place of the best
    recall: ActionInputs = eqx.field(static=True)

    def initial_memory(self) -> Memory:
        return Memory.start(self.utilities.network, self.utilities.team, self.recall)

    def noise(self, key: PRNGKeyArray) -> Exploration | Boltzmann:
        drawn = Exploration.draw(self.utilities.team.real_choices.shape, key)
        if self.temperature is None:
            return drawn
        return Boltzmann(drawn.coin, -jnp.log(-jnp.log(drawn.scores.clip(1e-30))))

    def act(self, memory: Memory, step: TimeStep, noise: Any, mode: Mode) -> tuple[Memory, Action, Memory]:
        """Its extras are the memory that it acted from, which replay keeps to start sequences with."""
        team, memory = self.utilities.team, memory.arriving(step)
        step = with_roles_padded(team, step)
        row = index((step, self.normaliser(step), memory.previous), None)
        hidden, utilities = index(self.utilities(memory.hidden, *row), -1)
        if mode != "greedy" and self.temperature is not None:
            utilities = utilities / self.temperature + noise.gumbel
        scores = utilities if mode == "greedy" else Exploration(*noise).over(utilities, self.epsilon)
        action = Action(greedy(team, scores, step), jnp.zeros((team.size, 0)))
        return memory.leaving(team, self.recall, step, hidden, action), action, memory
