"""The networks from which agents act, and how they carry their memory from one step to the next."""

from abc import abstractmethod
from typing import Any, Generic, NamedTuple, Self, TypeVar

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core import Action, Observation, Team, TimeStep, index
from covey.core.algorithm import Messages
from covey.errors import InputError
from covey.parts.agents.memory import ActionInputs, Extras, Memory
from covey.parts.layers.settings import NetworkSettings
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.team_network import TeamNetwork
from covey.parts.rl.batch import Batch, first_row

Outputs = TypeVar("Outputs")


class Choice(NamedTuple):
    """What a policy's head chose on one step.

    Attributes:
        action: The team's actions.
        log_prob: Each agent's log-probability of its action, which a loss finds in `batch.log_probs`.
        extras: Any other arrays that a loss needs, which it finds in `batch.extras`.
    """

    action: Action
    log_prob: Float[Array, " agent"] | None = None
    extras: Any = None


class ActingNetwork(eqx.Module):
    """What `ActorPolicy` needs of a network. On each step it calls `recall`, `forward` and `remember`, in that order.

    Most networks extend `AgentNetwork`, which defines all of this.

    Attributes:
        team: The agents that the network is for.
        action_inputs: Which earlier actions they read.
    """

    team: Team = eqx.field(static=True)
    action_inputs: ActionInputs = eqx.field(static=True)

    @abstractmethod
    def initial_hidden(self) -> Hidden:
        """Return the hidden state at the start of an episode, or None if the network has none."""

    @abstractmethod
    def forward(self, memory: Any, step: TimeStep, observations: tuple[Observation, ...]) -> tuple[Hidden, Any]:
        """Return the new hidden state and the outputs, on one step of one environment, from normalised inputs."""

    def initial_memory(self) -> Any:
        """Return the policy's memory before its first step."""
        return Memory.start(self.initial_hidden(), self.team, self.action_inputs)

    def recall(self, memory: Any, step: TimeStep, noise: Any) -> Any:
        """Return the memory that this step starts from. By default it is cleared on an episode's first step."""
        return memory.reset_if_first(step)

    def remember(self, memory: Any, step: TimeStep, hidden: Hidden, choice: Choice) -> tuple[Any, Extras]:
        """Return the memory for the next step, and what the rollout records of this one."""
        extras = Extras(memory.hidden, memory.previous_actions, choice.log_prob, choice.extras)
        return memory.advanced(self.team, self.action_inputs, step, hidden, choice.action), extras

    def messages(self, memory: Any) -> Messages | None:
        """Return the messages that were just sent, as `Policy.messages` does."""
        return None

    def ensemble(self) -> tuple[Self, ...]:
        """Return each member of an ensemble as a network of its own. Other networks return `()`."""
        return ()


class AgentNetwork(ActingNetwork, Generic[Outputs]):
    """A network that reads each agent's history: its observations, and any previous actions.

    A subclass builds `network` with `history_network`, and defines `read`. Calling it on a `Batch` returns what `read`
    gives, for every row.
    """

    network: TeamNetwork

    @abstractmethod
    def read(self, outputs: Float[Array, "... agent output"], steps: TimeStep) -> Outputs:
        """Return what the network's raw outputs stand for, such as a distribution or action values."""

    def __call__(self, batch: Batch) -> Outputs:
        """Run the network over a batch, and return its outputs for every row."""
        return self.read(self.raw_outputs(batch), batch.steps)

    def raw_outputs(self, batch: Batch) -> Float[Array, "time sequence agent output"]:
        """Run the network over a batch, and return its outputs before `read`."""
        lacks_hidden = batch.hidden is None and jax.tree.leaves(self.initial_hidden())
        if lacks_hidden or (batch.previous_actions is None and self.action_inputs.size(self.team)):
            raise InputError(
                "This network needs the memory that ActorPolicy and EpsilonGreedy record as they act. With a policy of "
                "your own, turn off recurrent and previous_action, or call `unroll` with what you keep in its extras."
            )
        inputs = self.inputs(batch.steps, batch.observations, batch.previous_actions)
        return self.network.unroll(first_row(batch.hidden), inputs, batch.steps.links)[1]

    def unroll(
        self, hidden: Hidden, steps: TimeStep, observations: tuple[Observation, ...], previous_actions: Array | None
    ) -> tuple[Hidden, Outputs]:
        """Run over a time axis. Return the hidden state before every row and after the last, and the outputs."""
        hidden, outputs = self.network.unroll(hidden, self.inputs(steps, observations, previous_actions), steps.links)
        return hidden, self.read(outputs, steps)

    def inputs(self, steps: TimeStep, observations: tuple[Observation, ...], previous_actions: Array | None) -> Inputs:
        """Return what the network reads on these steps."""
        return Inputs(observations, steps.first, steps.acting, previous_actions)

    def initial_hidden(self) -> Hidden:
        return self.network.initial_hidden()

    def forward(self, memory: Memory, step: TimeStep, observations: tuple[Observation, ...]) -> tuple[Hidden, Outputs]:
        return index(self.unroll(memory.hidden, *index((step, observations, memory.previous_actions), None)), -1)


def history_network(
    team: Team, settings: NetworkSettings, key: PRNGKeyArray, outputs: int, extra: int = 0, **options: Any
) -> TeamNetwork:
    """Build a `TeamNetwork` that reads what the settings say of each agent's history, and `extra` further inputs.

    `options` are further arguments of `TeamNetwork`.
    """
    extra += ActionInputs.of(settings).size(team)
    encoder = getattr(settings, "encoder", None)
    return TeamNetwork(team, settings, key, outputs=outputs, extra=extra, encoder=encoder, **options)
