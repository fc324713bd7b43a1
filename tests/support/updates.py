"""A few iterations of training, with no run around them."""

import functools

import jax
import jax.numpy as jnp

from covey.core import Team
from covey.envs.jax_env import JaxEnv
from covey.play.assignment import AssignedTeam, TeamAssignment
from covey.training.collectors.compiled import CompiledCollector
from covey.training.iteration import Iteration


@functools.lru_cache(1)
def _collector(algorithm, env):
    assignment = TeamAssignment(env.spec, (AssignedTeam(Team.of(env.spec), algorithm),))
    collector = CompiledCollector(JaxEnv(env, env.spec), Iteration(assignment), seed=0)
    collector.compile()
    return collector


def updates(algorithm, env, count=4, start=None):
    """The algorithm's state after `count` iterations from `start`, and the sum of each metric in each."""
    collector = _collector(algorithm, env)
    state = collector.start()
    state = state if start is None else state._replace(learners={"all": jax.tree.map(jnp.array, start)})
    state, stats = collector.advance(state, total=1000, steps=10**6, iterations=count, interrupted=None)
    return state.learners["all"], {names[0]: rows[:, 0, 0] for names, rows in stats.sums.items()}


def assert_options_matter(algorithm, env, changes):
    def losses(algorithm):
        return [values[-1] for name, values in updates(algorithm, env)[1].items() if name.endswith("loss")]

    unchanged = jnp.array(losses(algorithm))
    changed = {name: jnp.array(losses(algorithm.replace(**{name: value}))) for name, value in changes.items()}
    assert [name for name, found in changed.items() if jnp.allclose(found, unchanged, rtol=1e-5)] == []
