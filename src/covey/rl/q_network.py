"""The agents' Q-network, and the policy that it defines."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core.algorithm import Mode, Policy, Preferences
from covey.core.steps import Action, Observation, TimeStep
from covey.core.team import Team
from covey.nn.distributions import split_outputs
from covey.nn.inputs import Hidden, Inputs
from covey.nn.networks import TeamNetwork
from covey.nn.settings import NetworkSettings
from covey.rl.action_values import ActionValues, epsilon_greedy_policy, greedy_actions, require_discrete
from covey.rl.agent_network import AgentNetwork, forward_one_step, initial_memory
from covey.rl.batch import Batch, Critic
from covey.rl.exploration import EpsilonNoise
from covey.rl.memory import ActionInputs, Extras, Memory, with_waiting_flag
from covey.rl.normalisers import TeamNormaliser


class QNetwork(AgentNetwork[ActionValues]):
    """Each agent's utilities q(history, choice). With several heads, an action's utility is the sum over them.

    Called on a `Batch`, it gives an array of [time, sequence, agent, head, choice]. `settings` is the algorithm.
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
    """Each agent takes its best legal action, or with chance `epsilon` a random one, unless it is to be greedy.

    Given a `temperature`, it draws from the softmax of its utilities in place of taking the best.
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

    def _preferences(self, memory: Memory, step: TimeStep, noise: EpsilonNoise | BoltzmannNoise) -> Preferences:
        q = forward_one_step(self.q_network, memory.reset_if_first(step), step, self.normaliser)[1]
        legal = self.q_network.team.legal(step)
        return Preferences(epsilon_greedy_policy(q, legal, self.epsilon, self.temperature), values=q)
