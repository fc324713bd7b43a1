import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from covey.core.env import blank_action
from covey.envs.tasks.traffic_junction import TrafficJunction


def test_always_pressing_gas_succeeds_as_often_as_in_the_original():
    env = TrafficJunction()

    def succeeds(key):
        def step(state, key):
            state, timestep = env.step(state, blank_action(env.spec), key)
            return state, (timestep.metrics["success"], timestep.last)

        return jax.lax.scan(step, env.reset(key)[0], jax.random.split(key, 20))[1]

    success, last = jax.jit(jax.vmap(succeeds))(jax.random.split(jax.random.key(0), 40_000))
    assert last[0].tolist() == [False] * 19 + [True]
    assert success[:, -1].mean() == pytest.approx(0.282, abs=0.008)


@pytest.mark.parametrize(("level", "entries", "count"), [("easy", 2, 2), ("medium", 4, 12), ("hard", 8, 56)])
def test_routes_cross_the_grid_cell_by_cell_and_never_meet_head_on(level, entries, count):
    env = TrafficJunction(level=level)
    routes = [env._roads.cells[route[route >= 0]] for route in env._roads.routes]
    assert len({(*route[0], *route[-1]) for route in routes}) == len(routes) == count
    assert len({tuple(route[0]) for route in routes}) == entries
    moves = {(tuple(a), tuple(b)) for route in routes for a, b in itertools.pairwise(route)}
    assert all(np.abs(np.subtract(a, b)).sum() == 1 and (b, a) not in moves for a, b in moves)
    assert all({0, env._level.side - 1} & set(cell) for route in routes for cell in route[[0, -1]])


def test_a_car_pays_for_its_age_and_for_a_crash_and_only_those_on_the_road_speak():
    env, key = TrafficJunction(arrival=1.0), jax.random.key(0)
    advance = jax.jit(env.step)
    state, step = advance(jax.jit(env.reset)(key)[0], blank_action(env.spec), key)
    assert step.links.can_send.tolist() == step.mask[:, 0, 1].tolist() == [True, True, False, False, False]
    first_brakes = blank_action(env.spec)._replace(discrete=jnp.array([[1], [0], [0], [0], [0]]))
    _, step = advance(state, first_brakes, key)
    np.testing.assert_allclose(step.reward, [-10.01, -0.01, -10, 0, 0])
    assert not step.metrics["success"]
