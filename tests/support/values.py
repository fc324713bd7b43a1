"""Reading values out of a learner's state."""

import jax
import jax.numpy as jnp
import numpy as np

import covey
from covey.algorithms.communication.learner import TalkLearner
from covey.algorithms.ddpg.learner import DDPG
from covey.algorithms.ddpg.learner import Rows as DDPGRows
from covey.algorithms.value_factorisation.learner import QLearner, Rows
from covey.core.arrays import concatenate, index


def joint_values(algorithm, state, step, choices, estimator=0):
    """A Q-learner's values for a batch of joint actions on the first step of an episode."""

    def values(state, choices):
        network = state.weights[estimator]
        hidden = (network.utilities.network.initial_hidden(),) * len(state.weights)
        size = algorithm.recall().size(network.utilities.team)
        previous = jnp.zeros((len(choices), size)) if size else None
        batch = algorithm.read(state, index(Rows(step, choices, previous, hidden), (None, None)))
        return network.mix(network.score(batch, estimator), batch.rows.choices, batch)[0, 0] * algorithm.reward_unit(
            state.scale
        )

    return jax.jit(jax.vmap(values, (None, 0)))(state, choices)


def first_values(algorithm, state, step):
    """On the first step of an episode, for any family: a value for each agent, or one for the team."""
    if isinstance(algorithm, QLearner):
        return joint_values(algorithm, state, step, jnp.zeros((1, len(step.alive), 1), int), estimator=-1)[0]
    if isinstance(algorithm, TalkLearner):
        thought = jax.jit(lambda s: s.weights.think(s.weights.start(), step, s.normaliser(step), s.moments))(state)
        return thought.scores[:, 0, 0] * algorithm.reward_unit(state.scale)
    if isinstance(algorithm, DDPG):
        moves = jnp.tile(jnp.array([1.0, 0, 1]), (2, 1, len(step.alive), 1))
        batch = algorithm.read(state, DDPGRows(concatenate([index(step, (None, None))] * 2), moves, None, moves))
        critic = jax.jit(lambda critic: critic(batch.now, batch.moves, batch.moves))
        return critic(state.weights.critics[0])[0] * algorithm.reward_unit(state.scale)

    def values(state):
        steps, critic = index(step, (None, None)), state.weights.critic
        recall = algorithm.recall()
        recalled = jnp.zeros((*steps.alive.shape, recall.size(state.weights.actor.team))) if recall.mean else None
        _, outputs = critic(critic.network.initial_hidden((1,)), steps, state.normaliser(steps), state.reader, recalled)
        return state.returns.restore(state.weights.actor.team, outputs)[0, 0]

    return jax.jit(values)(state)


def train_with_state(algorithm, env, **settings):
    """The run, and its last state."""
    states = []

    def keep(report):
        states[:] = [report.state["all"]]

    return covey.train(algorithm, env, quiet=True, callbacks=[keep], **settings), states[0]


def joint_table(run, state, step, estimator=0):
    (team, algorithm), *_ = run._plan.assignment.members
    choices = jnp.array(list(np.ndindex(team.choices, team.choices)))[..., None]
    return np.reshape(joint_values(algorithm, state, step, choices, estimator), (team.choices, -1))
