"""The agents' Q-network, and the policy that it defines."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core.algorithm import Mode, Policy, Preferences
from covey.core.steps import Action, Observation, TimeStep
from covey.core.team import Team
from covey.parts.agents.agent_network import AgentNetwork, forward_one_step, initial_memory
from covey.parts.agents.exploration import EpsilonNoise
from covey.parts.agents.memory import ActionInputs, Extras, Memory, with_waiting_flag
from covey.parts.layers.settings import NetworkSettings
from covey.parts.networks.inputs import Hidden, Inputs
from covey.parts.networks.team_network import TeamNetwork
from covey.parts.rl.action_values import ActionValues, epsilon_greedy_policy, greedy_actions, require_discrete
from covey.parts.rl.batch import Batch, Critic
from covey.parts.rl.distributions import split_outputs
from covey.parts.rl.normalisers import TeamNormaliser


class QNetwork(AgentNetwork[ActionValues]):
    """The network that computes each agent's action values, or utilities, q(history, choice).

    Calling it on a `Batch` returns an array of shape `[time, sequence, agent, head, choice]`. If an action has several
    heads, its utility is the sum over the heads.

    Args:
        team: The agents that the network is for. Their actions must be discrete.
        settings: The settings that choose the architecture. Pass the algorithm itself.
        key: The random key for the initial weights.
        gain: A multiplier for the initial weights of the output layer.
    """

    def __init__(self, team: Team, settings: NetworkSettings, key: PRNGKeyArray, gain: float = 0.1) -> None:
        require_discrete(getattr(settings, "name", "Q-learning"), team)
        self.team, self.action_inputs = team, ActionInputs.of(settings)
        self.network = TeamNetwork(
            team,
            settings,
            key,
            outputs=team.action_size,
            extra=1 + self.action_inputs.size(team),
            gain=gain,
            encoder=getattr(settings, "encoder", None),
            scores_actions=True,
        )

    def unroll(
        self, hidden: Hidden, steps: TimeStep, observations: tuple[Observation, ...], previous_actions: Array | None
    ) -> tuple[Hidden, ActionValues]:
        inputs = Inputs(observations, steps.first, steps.acting, with_waiting_flag(steps, previous_actions))
        hidden, outputs = self.network.unroll(hidden, inputs, steps.links)
        return hidden, split_outputs(self.team, outputs)[0]


class ActionValueCritic(Critic):
    """A Q-network that is used only in training, and so has hidden states of its own."""

    q_network: QNetwork

    def action_values(self, batch: Batch) -> ActionValues:
        return self._unroll(batch)[1]

    def initial_hidden(self, batch: tuple[int, ...]) -> Hidden:
        return self.q_network.network.initial_hidden(batch)

    def hidden_states(self, batch: Batch) -> Hidden:
        return self._unroll(batch)[0]

    def _unroll(self, batch: Batch) -> tuple[Hidden, ActionValues]:
        return self.q_network.unroll(self.start_of(batch), batch.steps, batch.observations, batch.previous_actions)


class BoltzmannNoise(NamedTuple):
    """The best of Q/T + `gumbel` is a draw from the softmax of Q/T."""

    coin: Float[Array, "agent 1 1"]
    gumbel: Float[Array, "agent head choice"]


class EpsilonGreedy(Policy):
    """The ε-greedy policy of a `QNetwork`.

    Each agent takes a random legal action with probability `epsilon`, and otherwise takes its best legal action. In
    greedy mode, it always takes the best action.

    Attributes:
        q_network: The network that computes the utilities.
        normaliser: The normaliser of the observations, which is usually `LearnerState.normaliser`.
        epsilon: The probability of a random action.
        temperature: If it is given, an agent samples from the softmax of its utilities at this temperature, in place of
            taking the best action. Greedy mode ignores it.
    """

    q_network: QNetwork
    normaliser: TeamNormaliser
    epsilon: Float[Array, ""]
    temperature: Float[Array, ""] | None = None

    def initial_memory(self) -> Memory:
        return initial_memory(self.q_network)

    def noise(self, key: PRNGKeyArray) -> EpsilonNoise | BoltzmannNoise:
        uniform = EpsilonNoise.draw(self.q_network.team.real_choices.shape, key)
        if self.temperature is None:
            return uniform
        return BoltzmannNoise(uniform.coin, -jnp.log(-jnp.log(uniform.scores.clip(1e-30))))

    def act(
        self, memory: Memory, step: TimeStep, noise: EpsilonNoise | BoltzmannNoise, mode: Mode
    ) -> tuple[Memory, Action, Extras]:
        team, memory = self.q_network.team, memory.reset_if_first(step)
        hidden, q = forward_one_step(self.q_network, memory, step, self.normaliser)
        if mode != "greedy":
            coin, random_scores = noise
            if self.temperature is not None:
                q = q / self.temperature + random_scores
            q = EpsilonNoise(coin, random_scores).applied_to(q, self.epsilon)
        action = Action(greedy_actions(team, q, step), jnp.zeros((team.size, 0)))
        extras = Extras(memory.hidden, memory.previous_actions)
        return memory.advanced(team, self.q_network.action_inputs, step, hidden, action), action, extras

    def preferences(self, memory: Memory, step: TimeStep, noise: EpsilonNoise | BoltzmannNoise) -> Preferences:
        q = forward_one_step(self.q_network, memory.reset_if_first(step), step, self.normaliser)[1]
        legal = self.q_network.team.legal(step)
        return Preferences(epsilon_greedy_policy(q, legal, self.epsilon, self.temperature), values=q)
