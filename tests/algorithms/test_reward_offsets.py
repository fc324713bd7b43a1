"""A large constant in the rewards is subtracted, but only where it cannot change which behaviour is best."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.rewarding import Quitting, Signs
from support.updates import updates

import covey
from covey.parts.rl.returns import Transitions
from covey.parts.rl.rewards import RewardOffset

ci = pytest.mark.ci
SMALL = {"hidden": (16,), "num_envs": 8, "rollout_steps": 128}
REPLAY = SMALL | {"replay_steps": 1024, "warmup_steps": 1}
_update = jax.jit(RewardOffset.update)


def offsets(*rollouts):
    """The offset after each rollout of one agent. A reward of None is an episode's last step, and "end" terminates."""
    offset, found = RewardOffset.start(1, 1), []
    for rollout in rollouts:
        valid = np.array([each not in (None, "end") for each in rollout])
        rewards = np.float32([each if counts else 0 for each, counts in zip(rollout, valid, strict=True)])
        continues = np.array([each != "end" for each in [*rollout[1:], None]])
        transitions = Transitions(*(jnp.array(each)[:, None, None] for each in (valid, rewards, continues)))
        offset = _update(offset, transitions, jnp.zeros((len(valid), 1), bool))
        found.append(offset.value.item())
    return found


@pytest.mark.parametrize(
    ("rollouts", "expected"),
    [
        ([[100, 101, 100, None], [101, None, 101, 101]], [100, 100]),
        ([[-100, -99, -99, "end"], [-99, -99, -99, "end"]], [-100, -100]),
        ([[100, 101, 100, 100], [100, "end", 101, 100], [100, 100, 100, "end"]], [100, 100, 100]),
        ([[100, 101, 100, None], [101, "end", 100, 100], [100, 101, 100, 100]], [100, 0, 0]),
        ([[100, 101, "end", 100], [100, 101, 100, 100]], [100, 0]),
        ([[0, 1, 0, 1], *[[1, 1, 1, 1]] * 100], [0] * 101),
        ([[-1, -1, -1, -1], [-1, -1, -1, -1]], [0, 0]),
        ([[100, 100, 100, 100], [100, 100, 101, 100]], [0, 100]),
        ([[-100, -99, -98, -97], [-1, 0, -1, 0], [-1, 0, -1, 0]], [-100, 0, 0]),
    ],
    ids=[
        "time limits",
        "a fixed length",
        "a fixed length across rollouts",
        "an early end",
        "a longer episode",
        "a policy that is always right",
        "constant rewards",
        "a rare bonus",
        "rewards that move to 0",
    ],
)
def test_when_rewards_are_centred(rollouts, expected):
    assert offsets(*rollouts) == expected


@pytest.mark.parametrize(
    ("algorithm", "offset", "terminates"),
    [
        (covey.QMIX(**REPLAY), 100, False),
        pytest.param(covey.IQL(**REPLAY), -1000, True, marks=ci),
        pytest.param(covey.MADDPG(**REPLAY), 100, True, marks=ci),
        pytest.param(covey.MAPPO(**SMALL), 100, True, marks=ci),
        pytest.param(covey.COMA(**SMALL), -100, False, marks=ci),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_an_offset_changes_nothing_that_is_learned(algorithm, offset, terminates):
    plain, shifted = (updates(algorithm, Signs(each, terminates))[0].weights for each in (0.0, float(offset)))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), plain, shifted)


@ci
@pytest.mark.parametrize(("offset", "length"), [(100.0, Signs.LENGTH), (-100.0, 1)])
def test_an_offset_still_says_whether_to_end_an_episode(offset, length):
    run = covey.train(covey.VDN(gamma=0.9), Quitting(offset), steps=20_000, quiet=True)
    assert run.evaluation.lengths.mean == length
