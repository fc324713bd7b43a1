"""The agents' Q-network, and the policy that it defines."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core import Action, Mode, Observation, Preferences, Team, TimeStep
from covey.parts.agents.agent_network import AgentNetwork, Choice, history_network
from covey.parts.agents.exploration import EpsilonNoise
from covey.parts.agents.memory import ActionInputs, with_waiting_flag
from covey.parts.agents.policy import ActorPolicy, Head
from covey.parts.layers.settings import NetworkSettings
from covey.parts.networks.inputs import Hidden, Inputs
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
        self.network = history_network(team, settings, key, team.action_size, extra=1, gain=gain, scores_actions=True)

    def inputs(self, steps: TimeStep, observations: tuple[Observation, ...], previous_actions: Array | None) -> Inputs:
        return super().inputs(steps, observations, with_waiting_flag(steps, previous_actions))

    def read(self, outputs: Array, steps: TimeStep) -> ActionValues:
        return split_outputs(self.team, outputs)[0]


class QNetworkCritic(Critic):
    """A `QNetwork` that is used only in training, and so has hidden states of its own."""

    q_network: QNetwork

    def action_values(self, batch: Batch) -> ActionValues:
        """Return each agent's value of each choice, on every row of a batch."""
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


class EpsilonGreedyHead(Head):
    """With chance ε a random legal choice, and otherwise the best, or given a `temperature` one from the softmax."""

    epsilon: Float[Array, ""]
    temperature: Float[Array, ""] | None = None

    def noise(self, actor: Any, key: PRNGKeyArray) -> EpsilonNoise | BoltzmannNoise:
        uniform = EpsilonNoise.draw(actor.team.real_choices.shape, key)
        if self.temperature is None:
            return uniform
        return BoltzmannNoise(uniform.coin, -jnp.log(-jnp.log(uniform.scores.clip(1e-30))))

    def choose(self, actor: Any, outputs: ActionValues, step: TimeStep, noise: Any, mode: Mode) -> Choice:
        q = outputs
        if mode != "greedy":
            coin, random_scores = noise
            if self.temperature is not None:
                q = q / self.temperature + random_scores
            q = EpsilonNoise(coin, random_scores).applied_to(q, self.epsilon)
        return Choice(Action(greedy_actions(actor.team, q, step), jnp.zeros((actor.team.size, 0))))

    def preferences(self, actor: Any, outputs: ActionValues, step: TimeStep, noise: Any) -> Preferences:
        probabilities = epsilon_greedy_policy(outputs, actor.team.legal(step), self.epsilon, self.temperature)
        return Preferences(probabilities, values=outputs)


class EpsilonGreedy(ActorPolicy):
    """The `ActorPolicy` of a `QNetwork`, with an ε-greedy head.

    Each agent takes a random legal action with probability `epsilon`, and otherwise takes its best legal action. In
    greedy mode, it always takes the best action.

    Args:
        q_network: The network that computes the utilities.
        normaliser: The normaliser of the observations, which is usually `LearnerState.normaliser`.
        epsilon: The probability of a random action.
        temperature: If it is given, an agent samples from the softmax of its utilities at this temperature, in place of
            taking the best action. Greedy mode ignores it.
    """

    def __init__(
        self, q_network: QNetwork, normaliser: TeamNormaliser, epsilon: Array, temperature: Array | None = None
    ) -> None:
        self.actor, self.normaliser, self.head = q_network, normaliser, EpsilonGreedyHead(epsilon, temperature)
