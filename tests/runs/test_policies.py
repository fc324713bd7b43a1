"""Loaded policies: acting, evaluation, and teams from different runs."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from mpe2 import simple_tag_v4
from scipy import stats
from support.runs import play, stop_at

import covey

SMALL = {"hidden": (16,), "num_envs": 4, "rollout_steps": 104, "recurrent": True, "previous_action": True, "lr": 0.03}
SEEN = {"adversary_0": np.zeros(16), "agent_0": np.zeros(14)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out, options = tmp_path_factory.mktemp("a") / "b", SMALL | {"agent_ids": False}
    return covey.train("ippo", "tag", steps=1000, algo_options=options, out=out, quiet=True)


def test_it_plays_the_real_environment_as_evaluate_does(run):
    from covey.play.seeds import derive_seed

    policy = covey.load(run)
    by_hand = [play(policy, simple_tag_v4.parallel_env(), derive_seed("0 evaluation", i))["agent_0"] for i in range(10)]
    evaluation = covey.evaluate(policy, "mpe2.simple_tag_v4", episodes=10)
    assert list(evaluation.teams) == ["adversary", "agent"]  # opposed sides are never averaged together
    assert evaluation.teams["agent"].values == pytest.approx(by_hand, rel=1e-4, abs=1e-4)
    interval = np.clip(stats.ttest_1samp(by_hand, 0).confidence_interval(), min(by_hand), max(by_hand))
    assert evaluation.teams["agent"].ci95 == pytest.approx(tuple(interval), rel=1e-3)


def test_evaluation_repeats_and_an_episode_does_not_depend_on_how_many_are_played(run):
    few, many, other = (
        covey.evaluate(run, episodes=count, seed=seed, sample=True).teams["agent"].values
        for count, seed in ((5, 0), (300, 0), (5, 1))
    )
    assert few == pytest.approx(many[:5], rel=1e-4)
    assert (len(many), len(set(many)) > 100, few.tolist() != other.tolist()) == (300, True, True)


def test_sampling_repeats_with_a_seed(run):
    policy = covey.load(run, sample=True)

    def actions(seed):
        policy.reset(seed)
        return [policy.act(SEEN) for _ in range(30)]

    assert actions(1) == actions(1) != actions(2)


def test_an_agent_left_out_keeps_its_memory(run):
    policy, seen = covey.load(run), np.random.default_rng(0).normal(size=(40, 16))

    def actions(pauses):
        policy.reset()
        taken = []
        for observation in seen:
            taken.append(policy.act({"adversary_0": observation, "common": "not an agent"}))
            for _ in range(pauses):
                assert list(policy.act({"adversary_1": -observation})) == ["adversary_1"]
        return taken

    assert actions(0) == actions(3)


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        ({"adversary_3": np.zeros(18)}, r"'adversary_3', observation: expected shape \(16,\)"),
        ({"agent_0": np.zeros(16)}, r"'agent_0', observation: expected shape \(14,\), got shape \(16,\)"),
        ({"agent_0": np.full(14, np.nan)}, "expected finite"),
        ({"agnet_0": np.zeros(14)}, "Did you mean 'agent_0'"),
        (np.zeros(14), "dict of observations"),
    ],
)
def test_observations_that_do_not_fit_are_refused(run, observations, message):
    with pytest.raises(covey.InputError, match=message):
        covey.load(run).act(observations)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"num_adversaries": 2}, "sees 14 numbers.*saw 16"), ({"continuous_actions": True}, "acts with 5 continuous")],
)
def test_an_environment_that_does_not_fit_is_refused(run, options, message):
    with pytest.raises(covey.InputError, match=message):
        covey.evaluate(run, env_options=options)


def test_loading_imports_no_environment(run):
    script = f"""import sys, covey, numpy
covey.load({str(run)!r}).act({{"agent_0": numpy.zeros(14)}})
assert not [name for name in sys.modules if name.startswith(("pettingzoo", "gymnasium", "covey.envs.tasks"))]"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_each_side_of_a_run_plays_alone_as_it_did_in_the_whole(run):
    whole, parts = (covey.evaluate(players, episodes=20) for players in (run, {"adversary": run, "agent": run}))
    for side in ("adversary", "agent"):
        assert parts.teams[side].values == pytest.approx(whole.teams[side].values, rel=1e-4)


@pytest.mark.slow
def test_a_frozen_team_stays_as_it_was_and_travels_with_the_run(run):
    shutil.copytree(run.path, "prey")
    mixed = covey.train("adversary=iac,agent=./prey", "tag", steps=600, quiet=True, callbacks=[stop_at(300)])
    shutil.rmtree("prey")
    resumed = covey.resume(mixed, quiet=True)
    assert {"return/adversary", "return/agent", "actor_loss"} <= {key for row in resumed.metrics for key in row}
    seen = np.random.default_rng(0).normal(size=(30, 14))
    before, after = ([policy.act({"agent_0": x}) for x in seen] for policy in (covey.load(run), covey.load(resumed)))
    assert before == after


def test_a_frozen_team_that_was_told_to_sample_still_does_when_it_is_read_back(run):
    with covey.Trainer({"adversary": "iac", "agent": covey.load(run, sample=True)}, "tag", out="mixed") as trainer:
        trainer.save()
    greedy, stored = covey.load(run, sample=False), covey.load("mixed")
    seen = [{"agent_0": x} for x in np.random.default_rng(0).normal(size=(30, 14)) / 100]
    assert list(map(stored.act, seen)) != list(map(greedy.act, seen))


@pytest.mark.slow
def test_scripts_play_the_real_mpe2_better_than_chance():
    def catches(predators, prey):
        return covey.evaluate({"adversary": predators, "agent": prey}, "tag", episodes=200).mean_return

    assert catches("chaser", "random") > 3 * catches("random", "random") > 3 * catches("random", "evader")
    real = covey.evaluate({"adversary": "chaser", "agent": "random"}, "mpe2.simple_tag_v4", episodes=20)
    assert real.mean_return > 3 * catches("random", "random")
    with pytest.raises(covey.InputError, match="plays only the team 'adversary' of tag"):
        covey.evaluate({"adversary": "chaser", "agent": "random"}, "push")


@pytest.mark.slow
@pytest.mark.parametrize("prey", ["ippo", "evader"])
def test_an_off_policy_team_learns_beside_an_on_policy_or_scripted_one(prey):
    mixed = covey.train(f"adversary=maddpg,agent={prey}", "tag", steps=200_000, quiet=True)
    trained, untrained = (
        covey.evaluate({"adversary": predators, "agent": "random"}, "tag").mean_return
        for predators in (mixed, "random")
    )
    assert trained > 2 * untrained
    assert {"return/adversary", "return/agent"} <= mixed.metrics[-1].keys()
