import jax
import jax.numpy as jnp
import numpy as np
import pytest

import covey
from covey.core import Action
from covey.envs.tasks.stag_hunt import Grid, StagHunt

RIGHT, DOWN, LEFT, UP, STAY, CATCH = range(6)
TASK = StagHunt(size=6, agents=3, prey=2)
STEP = jax.jit(jax.vmap(TASK.step, (None, None, 0)))


def outcomes(hunters, prey, actions):
    """One step, under 400 keys."""
    grid = Grid(jnp.array(hunters + prey), jnp.ones(5, bool), jnp.int32(0))
    keys = jax.random.split(jax.random.key(0), 400)
    return jax.device_get(STEP(grid, Action(jnp.array(actions)[:, None], jnp.zeros((3, 0))), keys))


def test_two_catch_a_prey_and_leave_with_it():
    grid, step = outcomes([(0, 0), (1, 1), (5, 5)], [(0, 1), (3, 3)], [CATCH, CATCH, STAY])
    assert set(step.reward.ravel()) == {10}
    assert (grid.present == np.array([[0, 0, 1, 0, 1]], bool)).all()
    assert not step.observations[0].vector[:, :2].any()
    assert step.mask[0, :2, 0].tolist() == [[0, 0, 0, 0, 1, 0]] * 2
    assert not (step.acting[:, :2].any() or step.last.any())


def test_all_who_catch_leave_and_the_episode_ends_without_hunters():
    _, step = outcomes([(0, 0), (1, 1), (0, 2)], [(0, 1), (3, 3)], [CATCH] * 3)
    assert set(step.reward.ravel()) == {10}
    assert step.terminal.all()


def test_a_lone_catcher_pays_once_for_each_prey_beside_it():
    _, step = outcomes([(2, 2), (0, 0), (5, 5)], [(2, 3), (3, 2)], [CATCH, STAY, STAY])
    assert set(step.reward.ravel()) == {-4}


def test_a_contested_cell_goes_to_either_and_prey_move_to_a_free_neighbour():
    grid, _ = outcomes([(0, 0), (0, 2), (4, 5)], [(5, 5), (2, 2)], [RIGHT, LEFT, STAY])
    winners = grid.cells[:, :2, 1] == 1
    assert (winners.sum(1) == 1).all()
    assert winners[:, 0].mean() == pytest.approx(0.5, abs=0.08)
    assert set(map(tuple, grid.cells[:, 3])) == {(5, 4)}
    cells, counts = np.unique(grid.cells[:, 4], axis=0, return_counts=True)
    assert cells.tolist() == [[1, 2], [2, 1], [2, 3], [3, 2]]
    assert counts.min() > 70


def test_observations_state_and_masks():
    grid, step = outcomes([(0, 1), (1, 0), (5, 5)], [(0, 0), (3, 3)], [STAY] * 3)  # the first prey is penned in
    window, state = step.observations[0].vector[0, 0].reshape(5, 5, 3), step.state.vector[0].reshape(6, 6, 3)
    assert np.argwhere(window).tolist() == [[2, 1, 1], [2, 2, 0], [3, 1, 0]]
    assert np.argwhere(state[..., 0]).tolist() == [[0, 1], [1, 0], [5, 5]]
    assert np.argwhere(state[..., 1]).tolist() == [[0, 0], grid.cells[0, 4].tolist()]
    assert step.mask[0, :, 0].tolist() == [[1, 1, 1, 0, 1, 1], [1, 1, 0, 1, 1, 1], [0, 0, 1, 1, 1, 0]]


def test_bodies_never_share_a_cell_and_never_catching_pays_nothing():
    env = covey.to_pettingzoo("stag-hunt", render_mode="rgb_array")
    _, infos = env.reset(seed=0)
    generator, steps = np.random.default_rng(0), 0
    while env.agents:
        actions = {agent: generator.choice(np.flatnonzero(infos[agent]["action_mask"][:CATCH])) for agent in env.agents}
        _, rewards, _, truncations, infos = env.step(actions)
        assert env.state().reshape(100, 3).max(1).sum() == 16
        assert not any(rewards.values())
        steps += 1
    assert (steps, all(truncations.values())) == (200, True)
    assert env.render().std() > 0


@pytest.mark.parametrize("payoff", ["1,2,3;4,5,6", "[[1,2,3],[4,5,6]]", [[1, 2, 3], [4, 5, 6]]])
def test_matrix_takes_any_table(payoff):
    env = covey.to_pettingzoo("matrix", payoff=payoff, render_mode="rgb_array")
    env.reset()
    assert [env.action_space(agent).n for agent in env.agents] == [2, 3]
    assert env.step({"agent_0": 1, "agent_1": 2})[1] == {"agent_0": 6, "agent_1": 6}
    assert env.render().std() > 0
    with pytest.raises(covey.InputError, match="rows of one length"):
        covey.to_pettingzoo("matrix", payoff="1,2;3")
