"""A few iterations of training, with no run around them."""

import functools

import jax
import jax.numpy as jnp

from covey.core import Team
from covey.envs.jax_env import JaxEnv
from covey.play.assignment import AssignedTeam, TeamAssignment
from covey.training.collectors.jax_env import JaxCollector
from covey.training.iteration import Iteration
from covey.training.runner import Runner


@functools.lru_cache(1)
def _runner(algorithm, env):
    assignment = TeamAssignment(env.spec, (AssignedTeam(Team.of(env.spec), algorithm),))
    return Runner(JaxCollector(JaxEnv(env, env.spec), Iteration(assignment)), seed=0, total=1000)


def updates(algorithm, env, count=4, start=None):
    """The algorithm's state after `count` iterations from `start`, and the sum of each metric in each."""
    runner = _runner(algorithm, env)
    state = runner.first_state()
    runner.load(state if start is None else state._replace(learners={"all": jax.tree.map(jnp.array, start)}))
    stats = runner.advance(steps=10**6, iterations=count, interrupted=None)
    return runner.whole().learners["all"], {names[0]: rows[:, 0, 0] for names, rows in stats.sums.items()}


def assert_options_matter(algorithm, env, changes):
    def losses(algorithm):
        return [values[-1] for name, values in updates(algorithm, env)[1].items() if name.endswith("loss")]

    unchanged = jnp.array(losses(algorithm))
    changed = {name: jnp.array(losses(algorithm.replace(**{name: value}))) for name, value in changes.items()}
    assert [name for name, found in changed.items() if jnp.allclose(found, unchanged, rtol=1e-5)] == []
