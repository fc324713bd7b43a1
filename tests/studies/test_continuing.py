"""A study or a search that is given again continues its own work, and nobody else's."""

import json
import resource
import shutil
from pathlib import Path

import pytest
from support.runs import covey_command, covey_process, flags
from support.stored import SEARCH, STORED

import covey

pytestmark = pytest.mark.usefixtures("undrawn")

SMALL = {"num_envs": 2, "rollout_steps": 24, "hidden": (8,)}
SETTINGS = {"seeds": 1, "steps": 100, "episodes": 4, "eval_episodes": 1, "algo_options": SMALL, "quiet": True}
MINE = ["notes/.tmp_notes", ".thesis.partial.tex", ".lock", "notes/.tmpAbC123"]


def write_environment(folder, pay):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "env.py").write_text(f"from support.hosted import Toy\n\ndef make():\n    return Toy(pay={pay})\n")
    return f"{folder}/env.py:make"


@pytest.fixture(scope="module")
def _finished(tmp_path_factory):
    """A study in a folder that holds the user's own files too."""
    home = tmp_path_factory.mktemp("finished")
    (home / "notes").mkdir()
    for name in MINE:
        (home / name).write_text("mine")
    env = write_environment(home / "a", 1)
    covey.study("ippo", env, out=home, **SETTINGS)
    return home, env


@pytest.fixture
def finished(_finished):
    """A copy of that study, and its environment."""
    return shutil.copytree(_finished[0], Path("study")), _finished[1]


def test_a_study_deletes_none_of_the_users_files(_finished):
    assert [(_finished[0] / name).read_text() for name in MINE] == ["mine"] * len(MINE)


@pytest.mark.parametrize("has_record", [True, False], ids=["format 2", "format 1"])
def test_another_file_of_the_same_name_is_refused(finished, has_record):
    study, _ = finished
    if not has_record:
        (study / "sources.json").unlink()
    for algo in ("ippo", "iql"):
        with pytest.raises(covey.InputError, match=r"was .*a/env.py:make, and .*b/env.py:make has other code"):
            covey.study(algo, write_environment("b", 2), out=study, **SETTINGS)


def test_a_moved_file_continues_and_an_edited_one_needs_the_users_word(finished, caplog):
    study, _ = finished
    assert len(covey.study("ippo", write_environment("moved", 1), out=study, **SETTINGS).runs) == 1
    assert "has the same code" in caplog.text
    edited = write_environment("moved", 2)
    with pytest.raises(covey.InputError, match=r"has changed since runs in .* finished.*delete study/sources.json"):
        covey.study("ippo", edited, out=study, **SETTINGS)


def test_a_report_keeps_two_files_of_one_name_apart(finished):
    study, env = finished
    options = {"steps": 100, "eval_episodes": 1, "algo_options": SMALL, "quiet": True}
    covey.train("ippo", write_environment("b", 2), out="other", **options)
    covey.train("ippo", env, out="same", seed=1, **options)
    table = covey.report([study, "other", "same"], replays=0, episodes=2).table
    assert sorted((row[0].rpartition("/env.py")[0][-1], row[2]) for row in table[1:]) == [("a", "2"), ("b", "1")]


def test_other_episodes_score_a_finished_study_again(finished):
    study, env = finished
    policy = next(study.glob("*/ippo/seed-0/policy.safetensors"))
    trained_at = policy.stat().st_mtime_ns
    covey.study("ippo", env, out=study, **SETTINGS | {"episodes": 9})
    assert json.loads(policy.with_name("final.json").read_text())["episodes"] == 9
    covey.report(study, episodes=120, replays=0)
    assert json.loads(policy.with_name("final.json").read_text())["episodes"] == 120
    assert policy.stat().st_mtime_ns == trained_at


@pytest.mark.slow
def test_an_ablation_that_changes_nothing_is_warned_of(finished, caplog):
    study, env = finished
    covey.study(["ippo", covey.IPPO(previous_action=True), covey.IPPO(clip=0.1)], env, out=study, **SETTINGS)
    (warning,) = caplog.messages
    assert "ippo previous_action=true on env.py:make resolve to the same settings" in warning
    assert warning in covey.report(study, replays=0).warnings


@pytest.mark.parametrize("ending", [b'{"op_code":7,"wor', b'{"op_code":7,"wor{"op_code":0}\n{"op_c'])
@pytest.mark.slow
def test_a_search_continues_after_a_line_of_its_journal_was_cut(ending, monkeypatch):
    def no_symlinks(*arguments):
        raise OSError("A required privilege is not held by the client")

    monkeypatch.setattr("os.symlink", no_symlinks)  # as on Windows
    search = shutil.copytree(STORED / "format-1" / "search", Path("search"))
    with (search / "optuna.journal").open("ab") as journal:
        journal.write(ending)
    assert covey.tune(out=search, trials=2, **SEARCH).trials == {"finished": 2, "pruned": 0, "failed": 0}


@pytest.mark.slow
def test_a_full_disk_stops_a_search_and_the_same_command_continues_it(capfd):
    words = ["tune", "ippo", "support.hosted:Toy", "--out=search", "--trials=2", "--seeds=1", "--steps=100"]
    words += ["--search.lr=1e-3..1e-2", "--eval-episodes=1", *flags(SMALL)]
    result = covey_process(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)))
    assert result.returncode == 1
    assert "Make room on the disk" in result.stderr
    assert "Traceback" not in result.stderr
    status, out, _ = covey_command(capfd, *words)
    assert (status, "2 finished, 0 pruned, 0 failed" in out) == (0, True)


def test_a_search_does_not_replace_the_users_best_toml():
    Path("best.toml").write_text("mine")
    with pytest.raises(covey.InputError, match="not from a search"):
        covey.tune("ippo", "matrix", out=".")
