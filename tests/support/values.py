"""Reading values out of a learner's state."""

import jax
import jax.numpy as jnp
import numpy as np

import covey
from covey.algorithms.communicating import CommunicatingQLearning
from covey.algorithms.maddpg import DDPG
from covey.algorithms.qmix import mix
from covey.algorithms.qplex import duplex_value
from covey.algorithms.sac import SAC
from covey.core import Action
from covey.core.arrays import index
from covey.core.env import blank_action
from covey.parts import Batch, chosen_values
from covey.parts.agents.memory import ActionInputs
from covey.parts.learners.q_learning import QLearning
from covey.parts.rl.action_values import greedy_actions


def first_batch(algorithm, state, step, choices=None):
    """A batch with one row, which is the first step of an episode, and with these choices."""
    team, progress = state.team, covey.core.Progress(jnp.zeros(()), jnp.ones(()))
    action = blank_action(team) if choices is None else Action(choices, blank_action(team).continuous)
    memory = algorithm.policy(state, progress).initial_memory()
    hidden = getattr(memory, "agents", memory).hidden
    size = ActionInputs.of(algorithm).size(team)
    previous = jnp.zeros((team.size, size)) if size else None
    critic_hidden = jax.tree.map(jnp.zeros_like, index(state.critic_hidden, 0))
    batch = Batch(team, step, action, None, previous, None, hidden, critic_hidden)
    return algorithm._normalised(state, index(batch, (None, None)))


def joint_values(algorithm, state, step, choices, q_star=False):
    """A Q-learner's values for a batch of joint actions on the first step of an episode."""

    def values(state, choices):
        batch, (q_network, mixer, critic) = first_batch(algorithm, state, step, choices), state.weights
        chosen = batch.actions.discrete
        utilities = chosen_values(q_network(batch), chosen, batch.steps)
        found = critic(batch, chosen) if q_star and critic else mix(mixer, utilities, batch)
        return (found * batch.reward_scale).ravel()

    return jax.jit(jax.vmap(values, (None, 0)))(state, choices)


def first_values(algorithm, state, step):
    """On the first step of an episode, for any family: a value for each agent, or one for the team."""
    if isinstance(algorithm, QLearning) and algorithm.name != "qplex":
        return joint_values(algorithm, state, step, jnp.zeros((1, len(step.alive), 1), int), q_star=True)[0]

    def values(state):
        if isinstance(algorithm, CommunicatingQLearning):
            network, moments = state.weights, state.statistics.message_moments
            q = network.forward(network.initial_memory(), step, state.normaliser(step), moments).q
            return q[:, 0, 0] * state.reward_scale.value
        batch = first_batch(algorithm, state, step)
        critic, chosen = getattr(state.weights, "critic", None), batch.actions.discrete
        if algorithm.name == "qplex":
            q_total = duplex_value(state.weights.mixer, state.weights.q_network(batch), chosen, batch)
            return q_total[0] * batch.reward_scale
        if algorithm.name == "pqn":  # it has no replay, so once ε is low, only the greedy action's value stays trained
            q = state.weights(batch)
            greedy = greedy_actions(batch.team, q, batch.steps)
            return chosen_values(q, greedy, batch.steps).sum(-1)[0] * batch.reward_scale
        if algorithm.name == "facmac":
            return critic(batch, None)[0] * batch.reward_scale
        if isinstance(algorithm, SAC):
            return critic(batch)[0].of(chosen)[0, 0] * batch.reward_scale
        if algorithm.name == "coma":
            return state.statistics.returns.restore(state.team, critic(batch)[0].of(chosen))[0, 0]
        if isinstance(algorithm, DDPG):
            return state.weights.critic(batch)[0, 0, 0] * batch.reward_scale
        return state.statistics.returns.restore(state.team, state.weights.critic(batch))[0, 0]

    return jax.jit(values)(state)


def train_with_state(algorithm, env, **settings):
    """The run, and its last state."""
    states = []

    def keep(report):
        states[:] = [report.state["all"]]

    return covey.train(algorithm, env, quiet=True, callbacks=[keep], **settings), states[0]


def joint_table(run, state, step, q_star=False):
    (team, algorithm), *_ = run._plan.assignment.members
    choices = jnp.array(list(np.ndindex(team.choices, team.choices)))[..., None]
    return np.reshape(joint_values(algorithm, state, step, choices, q_star), (team.choices, -1))
