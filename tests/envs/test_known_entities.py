"""The entities that Covey declares for other people's environments."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mpe2 import simple_spread_v4
from pettingzoo.utils import BaseParallelWrapper

import covey
from covey.envs.suites import jaxmarl
from covey.envs.suites.base import SuiteRequest
from covey.envs.tasks.particles.tasks import Spread
from covey.parts.layers.entities import split_entities


@pytest.mark.ci
@jax.numpy_rank_promotion("allow")  # which JaxMARL relies on
def test_smaxs_attacks_are_aimed_at_the_rows_of_the_enemies_in_order_for_both_armies():
    inner = jaxmarl.make("SMAX", num_allies=2, num_enemies=3)
    env = jaxmarl.JaxMarlEnv(inner, SuiteRequest())
    places = jnp.array([[10.0, 10], [10, 16], [14, 10], [17, 10], [30, 30]])  # marines see 9, and shoot 5
    state = inner.reset(jax.random.key(0))[1].replace(unit_positions=places)
    step = env._observed(inner.get_obs(state) | {"world_state": inner.get_world_state(state)}, state)[1]
    for role, seen, agents in zip(env.spec.roles, step.observations, env.spec.slices, strict=True):
        _, (_, enemies), (friend_is_seen, enemy_is_seen) = split_entities(role.observation, seen.vector)
        in_range = enemy_is_seen & (9 * np.linalg.norm(enemies[..., 1:3], axis=-1) < 5)
        np.testing.assert_array_equal(step.mask[agents, 0, 5 : 5 + in_range.shape[1]], in_range)
        assert in_range.any()
        assert friend_is_seen[0].sum() == 1


def entities_of(env, **options):
    return covey.Trainer("mappo", env, env_options=options, quiet=True)._session.plan.source.spec.roles[0].observation


class UsersWrapper(BaseParallelWrapper):
    pass


def test_the_real_mpe2_has_the_entities_of_the_built_in_task_unless_they_may_have_moved():
    assert entities_of("mpe2.simple_spread_v4", N=4).entities == Spread(N=4).spec.roles[0].observation.entities
    assert not entities_of(lambda: UsersWrapper(simple_spread_v4.parallel_env())).entities
    assert not entities_of("mpe2.simple_spread_v4", num_landmark_neighbors=1, num_agent_neighbors=3).entities


@pytest.mark.ci
def test_one_environment_of_jaxmarl_is_imported_alone_and_the_rest_when_it_is_wanted():
    program = """
import sys
from covey.envs.suites.jaxmarl import make
env = make("overcooked", layout="coord_ring")
assert "jaxmarl.environments.storm" not in sys.modules
import jaxmarl
from jaxmarl.environments import Hanabi, spaces
assert type(jaxmarl.make("overcooked")) is type(env) is jaxmarl.environments.overcooked.Overcooked
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
