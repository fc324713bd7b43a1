"""Tasks that are unusually long or large, or whose numbers are."""

import pytest
from support.hosted import Toy

import covey
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.runtime.memory import sharing_memory

SMALL = {"hidden": (8,), "num_envs": 2, "rollout_steps": 24}


def test_a_tasks_own_time_limit_is_honoured_beyond_ten_thousand_steps(caplog):
    assert covey.evaluate("random", "spread", episodes=1, env_options={"max_cycles": 20_000}).lengths.mean == 20_000
    assert caplog.messages == []


def test_a_presets_replay_gives_way_to_the_budget_and_to_memory_but_the_users_does_not():
    def replay_steps(run, algo, agents):
        return make_plan("qmix", "spread", SettingsLayer(), SettingsLayer(run, algo, {"N": agents})).config()["algo"][
            "replay_steps"
        ]

    with sharing_memory(8 * 10**9, lambda needed: None):
        assert replay_steps({}, {}, 3) == 50_000
        assert replay_steps({"steps": 256}, {}, 30) < 1000
        assert 1000 < replay_steps({}, {}, 100) < 10_000
        assert replay_steps({"steps": 256}, {"replay_steps": 5000}, 3) == 5000


def test_huge_observations_are_named_as_the_cause():
    with pytest.raises(
        covey.RunError, match=r"not finite.*observation for 'agent_0', 'agent_1' has values above 1e\+16"
    ):
        covey.train("ippo", Toy, env_options={"scale": 1e20}, algo_options=SMALL, steps=200, quiet=True)


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "settings"), [("maddpg", {}), ("mappo", {"critic": "team"})])
def test_full_convolutions_train_with_a_critic_that_sees_no_images(algo, settings):
    settings = SMALL | settings | {"convolutions": "full"}
    battle = {"view": "full", "map_size": 12, "max_cycles": 10}
    run = covey.train(algo, "battle", algo_options=settings, env_options=battle, steps=300, eval_episodes=1, quiet=True)
    assert run.metrics[-1]["critic_loss"] > 0
