"""Training reaches the right return with no flag, and adapts when its play contradicts the profile."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import profiles
from support.runs import assert_same_run, covey_command, stop_at, weights

import covey
from covey.storage.config_files import read_toml

ci, slow = pytest.mark.ci, pytest.mark.slow


def train(env, algo="mappo", steps=6000, **settings):
    return covey.train(algo, env, steps=steps, **settings)


def config(run):
    return read_toml(Path(run) / "config.toml")


@pytest.mark.parametrize(
    ("env", "options", "steps", "best"),
    [
        pytest.param(profiles.Savings, {"length": 30}, 20_000, 3, marks=pytest.mark.optimised),
        (profiles.Decoy, {}, 6000, 5),
        pytest.param(profiles.Courier, {}, 6000, 5, marks=slow),
        pytest.param(profiles.JaxDecoy, {}, 6000, 5, marks=ci),
        pytest.param(profiles.Savings, {"length": 300}, 400_000, 3, marks=slow),
    ],
)
def test_the_best_behaviour_is_learned(env, options, steps, best):
    run = train(env, steps=steps, env_options=options)
    assert run.evaluation.mean_return == best
    assert covey.evaluate(run, env, episodes=2).mean_return == best


@slow
@pytest.mark.parametrize(
    ("env", "entry"), [(profiles.Decoy, "shared_reward"), (profiles.Courier, "paid_after_leaving")]
)
def test_without_that_entry_of_the_profile_it_is_not(env, entry):
    assert train(env, assume=[f"{entry}=false"]).evaluation.mean_return <= 1


@slow
@pytest.mark.parametrize("algo", ["ippo", "iql", "qmix", "maddpg"])
def test_every_family_learns_of_a_late_reward(algo):
    assert train(profiles.Courier, algo, steps=12_000).evaluation.mean_return == 5


def test_a_run_starts_again_if_early_play_contradicts_its_profile(capsys):
    run = train(profiles.LateCourier, out="whole")
    assert "can still be paid" in capsys.readouterr().err.partition("has shown more of the task")[2]
    assert run.evaluation.mean_return == 5
    assert config(run)["profile"]["paid_after_leaving"]
    steps = [row["steps"] for row in run.metrics]
    assert steps == sorted(set(steps))


@ci
def test_a_run_that_started_again_equals_one_that_was_told_and_resumes_exactly():
    told = train(profiles.LateCourier, steps=2000, assume=["paid_after_leaving"], out="told")
    train(profiles.LateCourier, steps=2000, callbacks=[stop_at(1000)], out="found")
    assert_same_run(told, covey.resume("found", env=profiles.LateCourier))


@ci
def test_a_later_contradiction_keeps_what_was_learned(capsys):
    run = train(profiles.LateCourier, report_every=2000, steps=7000)
    assert "The run goes on" in capsys.readouterr().err
    assert (len(run.metrics), config(run)["profile"]["keeps_dead"]) == (4, True)
    assert covey.resume(run, env=profiles.LateCourier, steps=7500).steps >= 7500


@ci
def test_opponents_that_only_training_shows_get_their_own_teams_or_stop_the_run():
    run = train(profiles.JaxContest, "vdn", steps=1500)
    assert config(run)["algorithm"] == {"agent_0": "vdn", "agent_1": "vdn"}
    assert list(run.evaluation.teams) == ["agent_0", "agent_1"]
    with pytest.raises(covey.RunError, match="Train again with agent_0=vdn,agent_1=vdn"):
        train(profiles.JaxContest, "vdn", steps=1500, report_every=1000, out="late")
    assert covey.load("late").steps >= 1000


@slow
def test_a_seed_of_a_pack_adapts_too():
    done = covey.study(algos=["ippo"], envs=["support.profiles:JaxDecoy"], seeds=2, steps=6000, out="study", pack=2)
    assert [json.loads((run / "final.json").read_text())["mean_return"] for run in done.runs] == [5, 5]


def test_self_play_of_simultaneous_moves_ends_near_uniform_play():
    policy = covey.load(train(profiles.Hands, steps=20_000, self_play=True))
    seen = dict.fromkeys(profiles.Hands.possible_agents, np.zeros(2, np.float32))
    np.testing.assert_allclose(policy.probabilities(seen)["agent_0"], 1 / 3, atol=0.06)
    assert len({policy.act(seen)["agent_0"] for _ in range(50)}) == 3


@ci
def test_a_shared_simulator_trains_with_no_flag(capfd):
    words = ["train", "ippo", "support.profiles:OneSimulator", "--steps=200", "--algo.num-envs=2", "--eval-episodes=2"]
    assert covey_command(capfd, *words, "--out=run")[0] == 0
    rows = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert {row[name] for row in rows for name in ("return", "length", "eval/return") if name in row} == {20}


@ci
def test_instances_with_one_list_of_episodes_train_on_different_ones():
    first_days = []

    def hook(update):
        steps = update.rollout.steps
        days = steps.observations[0].vector[0, :, 0, 0]
        is_repeated = (days[:, None] == days[None]) & ~np.eye(len(days), dtype=bool)
        return {"repeats": (is_repeated & ~steps.terminal[0, :, None]).sum()}  # a terminal step is all zeros

    train(profiles.Diary, steps=200, hook=hook, callbacks=[lambda status: first_days.append(status.metrics)])
    assert {row["hook/repeats"] for row in first_days} == {0}


@ci
def test_greedy_play_that_never_ends_is_passed_over(monkeypatch):
    monkeypatch.setattr("covey.training.validation._SHORTEST_WAIT_FOR_GREEDY", 100)
    monkeypatch.setattr("covey.config.environments.building.LONGEST_EPISODE", 2000)
    run = train(profiles.Gate, steps=300, env_options={"length": 0}, algo_options={"lr": 3e-4})
    assert run.evaluation.sampled
    assert "eval/greedy_return" not in run.metrics[-1]


@ci
def test_a_finished_policy_is_kept_when_its_run_gets_more_steps():
    finished = weights(run := train(profiles.Strangers, steps=300))
    covey.resume(run, env=profiles.Strangers, steps=900)
    assert covey.load(f"{run}@300").steps == run.steps < covey.load(run).steps
    assert any((array != finished[name]).any() for name, array in weights(run).items())
