"""`auto` picks a method from the profile and the budget, says why, and stores its choice."""

from pathlib import Path

import pytest
from support.hosted import Toy
from support.logs import Camera, Rivals, toy_logs
from support.runs import assert_same_run, covey_command, stop_at
from support.slow import Patience, Pointing, Together

import covey
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.storage.folder import RunFolder


def plan(env, algo="auto", options=None, env_options=None, **settings):
    return make_plan(algo, env, SettingsLayer(), SettingsLayer(settings, options or {}, env_options or {}))


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        (Together, {"steps": 100_000}, "vdn"),
        (Together, {"steps": 400_000}, "mappo"),
        (Together, {}, "mappo"),
        (Toy, {"steps": 100_000}, "mappo"),  # each agent has a reward of its own
        (Toy, {"steps": 5000}, "vdn"),
        (lambda: Together(length=150), {"steps": 5000}, "mappo"),
        (Camera, {"steps": 5000}, "mappo"),
        (Pointing, {"steps": 100_000}, "masac"),
        (Pointing, {"steps": 400_000}, "mappo"),
        (Together, {"steps": 5000, "info": ["hit"], "limit": ["hit=1"]}, "mappo"),
        ("spread", {"steps": 100_000}, "vdn with attention"),
        ("tag", {"steps": 100_000}, "mappo"),
        (Rivals, {"steps": 5000}, "mappo in self-play"),
        ("battle", {}, "ippo in self-play"),
    ],
)
def test_the_choice_follows_the_task_and_the_budget(env, settings, expected):
    made = plan(env, **settings)
    assert made.request.auto_choice.startswith(f"auto chose {expected}: ")
    assert (made.players, made.settings.self_play) == (expected.split()[0], "self-play" in expected)


def test_it_trains_as_the_method_that_it_chose_does():
    chosen, named = plan(Pointing, steps=20_000), plan(Pointing, "masac", steps=20_000)
    assert chosen.assignment.members[0].algorithm == named.assignment.members[0].algorithm


def test_a_given_setting_holds_and_one_that_only_mappo_has_picks_mappo():
    made = plan("spread", options={"gamma": 0.5, "network": "mlp"}, steps=5000)
    algorithm = made.assignment.members[0].algorithm
    assert (algorithm.name, algorithm.gamma, algorithm.network) == ("vdn", 0.5, "mlp")
    assert "mappo: --algo.clip is one of" in plan("spread", options={"clip": 0.1}, steps=5000).request.auto_choice


def test_another_methods_setting_is_refused_with_that_methods_name():
    with pytest.raises(covey.InputError, match="To set batch-steps, name a method that has it"):
        plan(Toy, options={"batch-steps": 64})


def test_it_goes_on_in_self_play_from_a_run_of_self_play():
    with covey.Trainer("auto", Rivals, steps=1000, out="first") as trainer:
        trainer.save()
    assert plan(Rivals, init="first").settings.self_play


@pytest.mark.slow
def test_a_search_tunes_the_method_that_it_chose():
    found = covey.tune("auto", "two-step", steps=300, trials=2, seeds=1, out="search", quiet=True)
    assert "td_lambda" in found.settings or "target_every" in found.settings


def test_it_can_play_one_side():
    made = plan("tag", "adversary=auto,agent=random", steps=5000)
    assert made.players == {"adversary": "mappo", "agent": "random"}


def test_with_logs_it_picks_a_method_with_replay():
    data = str(covey.write_episodes(toy_logs(2), "data", Toy))
    assert plan(Toy, data=data, offline=True).players == plan(Toy, data=data, steps=2_000_000).players == "vdn"


@pytest.mark.ci
def test_the_choice_is_printed_and_stored_and_a_resumed_run_keeps_it(capfd):
    env, small = "support.slow:Together", {"steps": 600, "quiet": True}
    status, _, said = covey_command(capfd, "train", "auto", env, "--steps", 600, "--out", "whole")
    assert status == 0 and "auto chose vdn: the budget is small" in said
    covey.resume(covey.train("auto", env, out="parts", callbacks=[stop_at(300)], **small), quiet=True)
    assert_same_run("whole", "parts")
    config = RunFolder(Path("parts")).read_config()
    assert config["algorithm"] == "vdn" and config["auto"] in said
    assert plan(env, init="whole", steps=2_000_000).players == "vdn"


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("env", "least"),
    [(Toy, 5), pytest.param(Patience, 3, marks=pytest.mark.ci), pytest.param(Pointing, -0.05, marks=pytest.mark.ci)],
)
def test_it_solves_a_small_task_in_3000_steps(env, least):
    run = covey.train("auto", env, steps=3000, quiet=True)
    assert covey.evaluate(run, env=env, episodes=20).mean_return >= least
