"""The policy with which every built-in method acts: a network, and a head that turns its outputs into actions."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
from jaxtyping import PRNGKeyArray

from covey.core import Action, TimeStep
from covey.core.algorithm import Messages, Mode, Policy, Preferences
from covey.parts.agents.agent_network import ActingNetwork, Choice
from covey.parts.agents.memory import Extras
from covey.parts.networks.inputs import Hidden
from covey.parts.networks.many_roles import with_roles_padded
from covey.parts.rl.distributions import ActionDistribution, ActionNoise
from covey.parts.rl.normalisers import TeamNormaliser


class Head(eqx.Module):
    """How a network's outputs become actions, on one step of one environment. Its fields hold any schedules."""

    def noise(self, actor: Any, key: PRNGKeyArray) -> Any:
        """Draw the random numbers for one call of `choose`. By default they are an `ActionNoise`."""
        return ActionNoise.draw(actor.team, key)

    @abstractmethod
    def choose(self, actor: Any, outputs: Any, step: TimeStep, noise: Any, mode: Mode) -> Choice:
        """Choose the team's actions from the `outputs` of the network `actor`."""

    @abstractmethod
    def preferences(self, actor: Any, outputs: Any, step: TimeStep, noise: Any) -> Preferences:
        """Return the distribution that `choose` draws from in the mode `"sample"`."""


class Sampling(Head):
    """Samples from an `ActionDistribution`, or in greedy mode takes its most likely action."""

    def choose(self, actor: Any, outputs: ActionDistribution, step: TimeStep, noise: Any, mode: Mode) -> Choice:
        action = outputs.mode() if mode == "greedy" else outputs.sample(noise)
        return Choice(action, outputs.log_prob(action))

    def preferences(self, actor: Any, outputs: ActionDistribution, step: TimeStep, noise: Any) -> Preferences:
        return outputs.preferences()


class ActorPolicy(Policy):
    """Normalises the observations, runs a network on them, and lets a head choose the actions.

    Attributes:
        actor: The network, such as an `Actor`.
        normaliser: The normaliser of the observations, which is usually `LearnerState.normaliser`.
        head: How the network's outputs become actions. By default, they are sampled from an `ActionDistribution`.
    """

    actor: ActingNetwork
    normaliser: TeamNormaliser
    head: Head = eqx.field(default_factory=Sampling, kw_only=True)

    def initial_memory(self) -> Any:
        return self.actor.initial_memory()

    def noise(self, key: PRNGKeyArray) -> Any:
        return self.head.noise(self.actor, key)

    def act(self, memory: Any, step: TimeStep, noise: Any, mode: Mode) -> tuple[Any, Action, Extras]:
        memory = self.actor.recall(memory, step, noise)
        hidden, outputs = self.forward(memory, step)
        choice = self.head.choose(self.actor, outputs, step, noise, mode)
        memory, extras = self.actor.remember(memory, step, hidden, choice)
        return memory, choice.action, extras

    def preferences(self, memory: Any, step: TimeStep, noise: Any) -> Preferences:
        outputs = self.forward(self.actor.recall(memory, step, noise), step)[1]
        return self.head.preferences(self.actor, outputs, step, noise)

    def forward(self, memory: Any, step: TimeStep) -> tuple[Hidden, Any]:
        """Return the network's new hidden state and its outputs, after normalising the step's observations."""
        step = with_roles_padded(self.actor.team, step)
        return self.actor.forward(memory, step, self.normaliser(step))

    def messages(self, memory: Any) -> Messages | None:
        return self.actor.messages(memory)

    def members(self) -> tuple[Policy, ...]:
        return tuple(ActorPolicy(member, self.normaliser, head=self.head) for member in self.actor.ensemble())
