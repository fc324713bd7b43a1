"""Which methods learn from the team's reward, and how a reward reaches an agent that has left."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.compiled import Sacrifice
from support.rewarding import Doors, PythonDoors
from support.updates import updates

import covey
from covey.core import Team
from covey.core.env import blank_step
from covey.parts import Batch


@pytest.mark.parametrize(
    ("algorithm", "expected"),
    [
        (covey.VDN(), True),
        (covey.FACMAC(), True),
        (covey.COMA(), True),
        (covey.CommNet(), True),
        (covey.MAPPO(share_rewards=True), True),
        (covey.MAT(share_rewards=False), True),
        (covey.MAPPO(), False),
        (covey.PQN(team_reward="own"), False),
        (covey.DIAL(), False),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_a_method_says_whether_it_needs_its_agents_to_cooperate(algorithm, expected):
    assert algorithm.is_cooperative() == expected


def test_a_sample_from_replay_holds_the_reward_at_the_end_of_a_long_wait():
    algorithm = covey.IQL(
        hidden=(4,), num_envs=2, rollout_steps=32, replay_steps=128, batch_steps=2048, sequence_length=2
    ).replace(gamma=0.9, normalise_rewards=False, warmup_steps=10**6)
    batch = jax.jit(algorithm._sample)(updates(algorithm, Doors(), count=3)[0], jax.random.key(0))
    _, rewards, continues = (np.asarray(each[-1, :, 0]) for each in batch.transitions)
    first_rows = np.asarray(batch.steps.first[0]) & ~continues
    is_right = np.asarray(batch.actions.discrete[0, :, 0, 0] == batch.steps.observations[0].vector[0, :, 0].argmax(-1))
    assert is_right[first_rows].any()
    np.testing.assert_allclose(rewards[first_rows], is_right[first_rows] * 0.9 ** (Doors.LENGTH - 2), rtol=1e-4)
    assert (np.asarray(batch.steps.first[0]) & continues).any()  # the second episodes, which are not over


@pytest.mark.ci
@pytest.mark.parametrize("name", ["iql", "ippo", "pqn"])
def test_an_agent_learns_which_way_of_leaving_is_paid_much_later(name):
    """The wait is longer than a sequence from replay, and than the usual rollout of so short a run."""
    evaluation = covey.train(name, PythonDoors, steps=40_000, quiet=True).evaluation
    assert evaluation.mean_return == 0.5  # the runner always earns 1, and the keeper nothing


@pytest.mark.parametrize("algorithm", [covey.VDN(), covey.IPPO(share_rewards=True)], ids=lambda each: each.name)
def test_the_value_of_having_left_is_what_is_paid_afterwards(algorithm):
    team, algorithm = Team.of(Sacrifice.spec, "first", ["agent_0"]), algorithm.replace(gamma=0.5)
    steps, column = team.view(blank_step(team.env, (4, 1))), jnp.arange(4).reshape(4, 1, 1)
    is_last = column[..., 0] == 3
    steps = steps._replace(alive=column == 0, acting=column == 0, reward=8.0 * (column == 3))
    transitions = algorithm._transitions(steps._replace(last=is_last, terminal=is_last))
    values = algorithm._after_waiting(Batch(team, steps, None), transitions, jnp.zeros_like(transitions.rewards))
    assert values.ravel().tolist() == [4, 8, 0]
