"""Which methods learn from the team's reward, and what that reward is."""

import pytest

import covey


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
