"""What a stochastic actor and a Q-network have in common."""

from abc import abstractmethod
from typing import Generic, TypeVar

import equinox as eqx
import jax
from jaxtyping import Array

from covey.core.arrays import index
from covey.core.steps import Observation, TimeStep
from covey.core.team import Team
from covey.errors import InputError
from covey.parts.agents.memory import ActionInputs, Memory
from covey.parts.networks.inputs import Hidden
from covey.parts.networks.many_roles import with_roles_padded
from covey.parts.networks.team_network import TeamNetwork
from covey.parts.rl.batch import Batch, first_row
from covey.parts.rl.normalisers import TeamNormaliser

Outputs = TypeVar("Outputs")


class AgentNetwork(eqx.Module, Generic[Outputs]):
    """A network from which agents act. It reads each agent's observation and any previous actions."""

    network: TeamNetwork
    team: Team = eqx.field(static=True)
    action_inputs: ActionInputs = eqx.field(static=True)

    @abstractmethod
    def unroll(
        self, hidden: Hidden, steps: TimeStep, observations: tuple[Observation, ...], previous_actions: Array | None
    ) -> tuple[Hidden, Outputs]:
        """Run over a leading time axis. Gives the hidden state before every row and after the last, and the outputs."""

    def __call__(self, batch: Batch) -> Outputs:
        """Run the network over a batch, and return its outputs for every row."""
        lacks_hidden = batch.hidden is None and jax.tree.leaves(self.network.initial_hidden())
        if lacks_hidden or (batch.previous_actions is None and self.action_inputs.size(self.team)):
            raise InputError(
                "This network needs the memory that ActorPolicy and EpsilonGreedy record as they act. With a policy of "
                "your own, turn off recurrent and previous_action, or call `unroll` with what you keep in its extras."
            )
        return self.unroll(first_row(batch.hidden), batch.steps, batch.observations, batch.previous_actions)[1]


def initial_memory(agents: AgentNetwork[Outputs]) -> Memory:
    return Memory.start(agents.network.initial_hidden(), agents.team, agents.action_inputs)


def forward_one_step(
    agents: AgentNetwork[Outputs], memory: Memory, step: TimeStep, normaliser: TeamNormaliser
) -> tuple[Hidden, Outputs]:
    """The new hidden state and the outputs, on one step of one environment."""
    step = with_roles_padded(agents.team, step)
    row = index((step, normaliser(step), memory.previous_actions), None)
    return index(agents.unroll(memory.hidden, *row), -1)
