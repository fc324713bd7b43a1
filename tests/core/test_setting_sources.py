"""A run knows where each of its settings came from, and a copy of a method gets the settings of the original."""

import dataclasses
import inspect
import shutil
from pathlib import Path

import pytest
from support.runs import assert_same_run, covey_command

import covey
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.storage.folder import RunFolder
from covey.studies.design import make_cells
from covey.user_code.loading import load_code

CONTEST = "support.profiles:JaxContest"


def plan(algo="mappo", env="spread", config=None, algo_options=None, env_options=None, **run):
    arguments = SettingsLayer(run, algo_options or {}, env_options or {})
    return make_plan(algo, env, SettingsLayer.from_config(config), arguments)


def resumed(started, edit=None, **run):
    """The plan of the run that goes on from `started`, after an edit to the algorithm's settings in its config."""
    folder, config = RunFolder(Path("run")), started.config()
    folder.write_config(config | {"algo": config["algo"] | (edit or {})})
    stored = SettingsLayer.from_config(folder.read_config())
    return make_plan(started.players, started.source.name, stored, SettingsLayer(run), presets=False)


def from_every_source():
    config = {"seed": 3, "algo": {"clip": 0.3, "epochs": 7, "network": "mlp"}}
    return plan(config=config, algo_options={"clip": "0.1"}, env_options={"n": 5})


def test_each_value_has_the_strongest_source_that_sets_it():
    expected = {
        "algo.max_grad_norm": (0.5, "default"),
        "algo.entropy_coef": (0.05, "default for this task"),
        "algo.gamma": (0.8, "preset"),
        "steps": (3_500_000, "preset"),
        "algo.epochs": (7, "config"),
        "seed": (3, "config"),
        "algo.clip": (0.1, "argument"),
        "env.N": (5, "argument"),
        "env.max_cycles": (25, "default"),
    }
    resolved = from_every_source().resolved
    assert {name: resolved[name][:2] for name in expected} == expected
    assert "short run" in plan("ippo", "two-step", steps=100).resolved["algo.rollout_steps"].reason


def test_each_team_has_its_own_sources():
    resolved = plan("adversary=iql,agent=ippo", "tag", algo_options={"agent": {"lr": 0.2}}).resolved
    assert [resolved[f"algo.{team}.lr"].source for team in ("adversary", "agent")] == ["preset", "argument"]
    assert resolved["algo.adversary.replay_steps"] == (50_000, "preset", "")
    assert "same rollouts" in resolved["algo.adversary.rollout_steps"].reason


def test_a_resumed_run_keeps_its_sources_except_for_what_was_edited():
    started = from_every_source()
    assert resumed(started).resolved == started.resolved
    changed = resumed(started, {"gamma": 0.5, "max_grad_norm": 9.0}, steps=10**7).resolved
    found = {name: setting.source for name, setting in changed.items() if setting != started.resolved[name]}
    assert found == {"algo.gamma": "config", "algo.max_grad_norm": "config", "steps": "argument"}


@pytest.mark.parametrize("given", [{}, {"gamma": 0.99, "gae_lambda": covey.MAPPO().gae_lambda}])
def test_a_revised_profile_changes_a_resumed_run_as_it_would_have_changed_the_first(given):
    started = plan(env=CONTEST, algo_options=given, steps=100_000)
    revision = {"discount": 1.0, "final_delay": 200, "paid_after_leaving": True, "episode_length": 90}
    profile = dataclasses.replace(started.source.profile, **revision)
    revised = started.with_profile(profile).resolved
    assert resumed(started).with_profile(profile).resolved == revised
    assert [revised[f"algo.{name}"].value for name in ("gamma", "rollout_steps")] == [given.get("gamma", 1.0), 2880]


def test_the_opening_lines_and_the_help_say_what_overrides_a_default(capfd):
    preset, adapted = from_every_source().notes[-2:]
    assert preset.startswith("From the preset: steps=3_500_000 num_envs=64")
    assert ("gamma=0.8" in preset, "epochs" in preset, "entropy_coef=0.05" in adapted) == (True, False, True)
    Path("mine.toml").write_text("[algo]\nepochs = 7\nnetwork = 'mlp'")
    words = ["train", "mappo", "spread", "--config", "mine.toml", "--algo.clip", "0.1", "--help"]
    out = " ".join(covey_command(capfd, *words)[1].split())
    for text in ("[7 (config)]", "[0.1 (argument)]", "[0.8 (preset)]", "[0.08 (default for this task: ", "[0.5]"):
        assert text in out


def copy_of(kind, file="copy.py"):
    return f"{shutil.copy(inspect.getfile(kind), file)}:{kind.__name__}"


@pytest.mark.parametrize("kind", [covey.MAPPO, covey.QMIX])
def test_a_copy_of_a_method_gets_the_same_settings_from_the_same_sources(kind):
    name = copy_of(kind)
    for env in ("tag", "support.hosted:Nim"):  # with a preset or sides of its own, and with turns
        assert plan(name, env, steps=20_000).resolved == plan(kind, env, steps=20_000).resolved


def test_a_study_tells_a_method_from_a_copy_with_the_same_name():
    name = copy_of(covey.MAPPO)
    designs = [
        {"algos": ["mappo", name]},
        {"algos": [covey.MAPPO, load_code(name)]},
        {"part": [{"algos": ["mappo"]}, {"algos": [name]}]},
    ]
    for design in designs:
        cells = make_cells({"envs": ["matrix"], "seeds": 1, **design})
        assert [cell.method for cell in cells] == ["mappo", "copy.py:MAPPO"]
    Path("other").mkdir()
    parts = [{"algos": [name]}, {"algos": [copy_of(covey.MAPPO, "other/copy.py")]}]
    with pytest.raises(covey.InputError, match="files of one name in two folders"):
        make_cells({"envs": ["matrix"], "part": parts})


@pytest.mark.ci
def test_in_a_study_a_copy_trains_as_the_original_and_the_report_finds_no_difference():
    done = covey.study(["mappo", copy_of(covey.MAPPO)], "spread", seeds=1, steps=2000, episodes=4, out="study")
    assert_same_run(*done.runs)
    report = covey.report(done, replays=0)
    assert (sorted(row[1] for row in report.table[1:]), report.settings) == (["copy.py:MAPPO", "mappo"], {})
