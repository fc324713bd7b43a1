"""What a stochastic actor and a Q-network have in common."""

from abc import abstractmethod
from typing import Generic, TypeVar

import equinox as eqx
from jaxtyping import Array

from covey.core.arrays import index
from covey.core.steps import Observation, TimeStep
from covey.core.team import Team
from covey.nn.inputs import Hidden
from covey.nn.many_roles import with_roles_padded
from covey.nn.networks import TeamNetwork
from covey.rl.batch import Batch, first_row
from covey.rl.memory import ActionInputs, Memory
from covey.rl.normalisers import TeamNormaliser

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
        """The outputs on every row of a batch."""
        return self.unroll(first_row(batch.hidden), batch.steps, batch.observations, batch.previous_actions)[1]

    def initial_memory(self) -> Memory:
        return Memory.start(self.network.initial_hidden(), self.team, self.action_inputs)

    def step(self, memory: Memory, step: TimeStep, normaliser: TeamNormaliser) -> tuple[Hidden, Outputs]:
        """For a policy: the new hidden state and the outputs, on one step of one environment."""
        step = with_roles_padded(self.team, step)
        row = index((step, normaliser(step), memory.previous_actions), None)
        return index(self.unroll(memory.hidden, *row), -1)
