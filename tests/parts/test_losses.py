"""Each loss against values that were worked out by hand. The last entry of each batch is masked, and is garbage."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from covey.algorithms.a2c import shared_experience_loss
from covey.algorithms.maddpg import deterministic_policy_loss
from covey.algorithms.mfq import munchausen_terms
from covey.algorithms.weighted_qmix import central_weights, optimistic_weights
from covey.parts import Transitions, ppo_policy_loss, qmix_loss, td_loss, update_target, value_loss
from covey.parts.rl.action_values import boltzmann_policy
from covey.parts.rl.losses import approximate_kl
from covey.parts.rl.returns import one_step_returns, signed_root, signed_square

MASK = jnp.array([True, True, True, True, False])
RATIOS = jnp.array([1.5, 0.5, 1.5, 0.5, 1e30])
ADVANTAGES = jnp.array([2.0, 2, -1, -1, 1e6])


def test_ppo_clips_only_where_that_makes_the_objective_worse():
    def loss(log_probs, clip):
        return ppo_policy_loss(log_probs, jnp.zeros(5), ADVANTAGES, MASK, clip)

    # min(3, 2.4), min(1, 1.6), min(−1.5, −1.2) and min(−0.5, −0.8)
    assert loss(jnp.log(RATIOS), 0.2) == pytest.approx(-(2.4 + 1 - 1.5 - 0.8) / 4)
    assert jax.grad(loss)(jnp.log(RATIOS), 0.2).tolist() == pytest.approx([0, -0.25, 0.375, 0, 0])
    assert loss(jnp.log(RATIOS), 0) == pytest.approx(-(3 + 1 - 1.5 - 0.5) / 4)


def test_the_kl_estimate():
    expected = (0.5 - np.log(1.5) - 0.5 - np.log(0.5)) / 2
    assert approximate_kl(jnp.log(RATIOS), jnp.zeros(5), MASK) == pytest.approx(expected, rel=1e-5)


def test_the_value_loss_is_huber_and_takes_the_worse_of_the_clipped_and_the_plain():
    values, returns = jnp.array([2.0, 1, 0, 30, 1e6]), jnp.array([3.0, 0, 0, 0, 0])
    assert value_loss(values, returns, MASK) == pytest.approx((0.5 + 0.5 + 0 + 250) / 4)
    # The first may move only to 0.5, which is 2.5 from its return.
    assert value_loss(values, returns, MASK, jnp.zeros(5), clip=0.5) == pytest.approx((3.125 + 0.5 + 0 + 250) / 4)
    assert value_loss(values, returns, MASK, weights=jnp.array([2.0, 0, 0, 0, 1])) == pytest.approx(0.25)


def test_shared_experience_is_a_sum_over_the_other_agents():
    own, two_others = jnp.array([True, False, False]), jnp.array([False, True, True])
    assert shared_experience_loss(jnp.float32(3), jnp.float32(5), own, two_others, 0.5) == 3 + 0.5 * (5 + 5)


def test_no_gradient_reaches_a_td_target():
    values, targets = jnp.array([1.0, 2, 3, 4, 1e6]), jnp.array([0.0, 2, 5, 4, 0])
    assert td_loss(values, targets, MASK) == 1.25
    by_values, by_targets = jax.grad(td_loss, (0, 1))(values, targets, MASK)
    assert (by_values.tolist(), by_targets.tolist()) == ([0.5, 0, -1, 0, 0], [0] * 5)


# A step, a time limit, the idle row after it, and a termination.
EPISODES = Transitions(
    valid=jnp.array([True, True, False, True]),
    rewards=jnp.array([1.0, 2, 0, 3]),
    continues=jnp.array([True, True, True, False]),
)
NEXT_VALUES = jnp.array([4.0, 8, 1000, 1000])


@pytest.mark.parametrize(
    ("traces", "targets"),
    [(0.0, [3, 6, 3]), (0.5, [3.5, 6, 3]), (jnp.array([0.0, 1, 1, 1]), [3, 6, 3])],
    ids=["one step", "lambda", "cut"],
)
def test_qmix_bootstraps_at_a_time_limit_and_not_at_a_termination(traces, targets):
    q_total = jnp.array([1.0, 1, 1000, 1])
    expected = np.mean((np.array(targets) - 1) ** 2)
    assert qmix_loss(q_total, NEXT_VALUES, EPISODES, 0.5, traces) == pytest.approx(expected)


def test_one_step_returns():
    assert one_step_returns(EPISODES, NEXT_VALUES, 0.5)[EPISODES.valid].tolist() == [3, 6, 3]


def test_the_two_weightings_of_weighted_qmix():
    targets = jnp.array([1.0, 1, 1])
    assert optimistic_weights(jnp.array([0.0, 1, 2]), targets, 0.25).tolist() == [1, 0.25, 0.25]
    is_greedy, greedy_q_star = jnp.array([True, False, False]), jnp.array([5.0, 0, 5])
    assert central_weights(is_greedy, greedy_q_star, targets, 0.25).tolist() == [1, 1, 0.25]


def test_the_deterministic_policy_loss():
    values, squares = jnp.array([1.0, 2, 3, 6, 1e6]), jnp.array([4.0, 0, 0, 0, 1e6])
    assert deterministic_policy_loss(values, squares, MASK, 0.5) == -3 + 0.5


def test_a_boltzmann_policy_leaves_out_illegal_actions():
    q, legal = jnp.array([[2 * np.log(3), 0, 100]]), jnp.array([[True, True, False]])
    assert boltzmann_policy(q, legal, 2.0)[0].tolist() == pytest.approx([0.75, 0.25, 0])


def test_munchausens_bonus_is_a_clipped_log_probability_and_its_next_value_gains_an_entropy():
    policy = jnp.array([[[0.5, 0.5, 0]], [[0.99, 0.01, 0]], [[1.0, 0, 0]]])
    bonus, entropy = munchausen_terms(policy, policy, jnp.array([[0], [1], [2]]), 0.5)
    assert bonus.tolist() == pytest.approx([-0.34657, -2.30259, -15], abs=1e-5)
    assert entropy.tolist() == pytest.approx([0.34657, 0.02800, 0], abs=1e-5)


def test_the_root_of_a_value_has_an_inverse():
    values = jnp.array([-9.0, -1e-3, 0, 0.25, 100])
    assert signed_root(values)[-1] == pytest.approx(9.99, abs=1e-3)
    np.testing.assert_allclose(signed_square(signed_root(values)), values, rtol=1e-4)


def test_a_target_moves_its_share_of_the_way():
    assert update_target({"w": jnp.float32(2)}, {"w": jnp.float32(10)}, 0.25) == {"w": 4}
