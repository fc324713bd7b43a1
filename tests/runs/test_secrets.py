"""A secret is stored nowhere and is asked for again, and what is made for sharing holds no local path."""

import json
import shutil
from pathlib import Path

import pytest
from support.hosted import Toy
from support.projects import TINY, become_another_user, files_holding, opened, write
from support.runs import covey_command, stop_at

import covey
from covey.config.changes import changed_settings
from covey.config.environments.stored_options import overridden
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.core import setting
from covey.storage.files import load_arrays, save_arrays
from covey.storage.folder import RunFolder
from covey.studies.design import make_cells

KEY, PASSWORD = "k3y-0f-the-c1ty", "0pen-s3same"
URL = f"postgres://ann:{PASSWORD}@db.test/city"
ENVIRONMENT = """
from support.hosted import Toy

def make(api_key="", db=None, net="", fails=False):
    print("connecting with", api_key)
    if fails:
        raise PermissionError(f"{api_key} was refused")
    assert len(api_key) == 15 and len(db["url"]) == 39 and db["pool"] == 2 and open(net).read() == "roads"
    return Toy()
"""
GIVEN = ["--env.api_key", KEY, "--env.db.url", URL]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with an environment and a halted run of it."""
    home = tmp_path_factory.mktemp("project")
    write({"city.py": ENVIRONMENT, "net.xml": "roads"}, home)
    covey.train(
        "ippo", f"{home}/city.py:make", out=home / "run", env_options=options(home), callbacks=[stop_at(1)], **TINY
    )
    return home


def options(home):
    return {"api_key": KEY, "db": {"url": URL, "pool": 2}, "net": f"{home}/net.xml"}


def test_a_run_holds_no_secret_and_asks_for_it_again(project, capfd):
    run = shutil.copytree(project / "run", Path("copy"))
    for command in ("resume", "eval"):
        status, _, err = covey_command(capfd, command, run)
        assert (status, "--env.api_key ... --env.db.url ..." in err) == (2, True), err
    assert covey_command(capfd, "resume", run, *GIVEN)[0] == 0
    assert covey_command(capfd, "eval", run, "--episodes", 1, *GIVEN)[0] == 0
    covey.report(run)
    assert files_holding(KEY, ".") == files_holding(PASSWORD, ".") == []
    assert [path for path in files_holding(str(project), ".") if "report" in str(path)] == []


def test_a_policy_file_holds_no_local_path_and_still_plays_from_anywhere(project, monkeypatch):
    assert {path.parent.name + path.suffix for path in files_holding(str(project), project / "run")} == {
        "run.toml",
        "checkpoints.safetensors",
    }
    alone, secrets = shutil.copy(project / "run/policy.safetensors", "."), {"api_key": KEY, "db": {"url": URL}}
    assert covey.evaluate(alone, env_options=secrets, episodes=1).episodes == 1
    become_another_user(monkeypatch)
    with pytest.raises(covey.InputError, match="--env.net ..."):
        covey.evaluate(alone, f"{project}/city.py:make", env_options=secrets)


def test_check_and_errors_do_not_show_a_secret(project, capfd):
    words = ["check", f"{project}/city.py:make", *GIVEN, "--env.db.pool", 2, "--env.net", project / "net.xml"]
    status, out, _ = covey_command(capfd, *words, "--episodes", 1)
    assert (status, "--env.api_key '<secret>'" in out, KEY in out, PASSWORD in out) == (0, True, False, False)
    with pytest.raises(covey.InputError, match="<secret> was refused"):
        opened(f"{project}/city.py:make", api_key="an0ther-key", fails=True)


def test_a_secret_in_an_earlier_releases_study_reaches_no_report(project):
    run = shutil.copytree(project / "run", Path("old/city/ippo/seed-0"))
    covey.resume(run, env_options=options(project), quiet=True)
    old = "0ld-key-0f-c1ty"
    config = (run / "config.toml").read_text()
    (run / "config.toml").write_text(config.replace('"<secret>"', f'"{old}"'))
    cell = {"task": f"city api_key={old}", "method": "ippo", "request": {"env": {"api_key": old}}}
    Path("old/study.json").write_text(json.dumps({"format": 2, "cells": {"city/ippo/seed-0": cell}}))
    covey.report("old", "new/report.html")
    assert files_holding(old, "new") == []


def test_an_earlier_releases_policy_is_kept_without_its_secret_and_its_paths(project):
    folder = RunFolder(shutil.copytree(project / "run", Path("old")))
    arrays, about = load_arrays(folder.policy_path())
    stored = {"name": f"{project}/city.py:make", "options": options(project) | {"maps": {f"{project}/a.xml": 1}}}
    save_arrays(folder.policy_path(), arrays, about | {"format": 2, "environment": about["environment"] | stored})
    folder.keep_last_policy(100)
    assert [files_holding(text, "old/kept") for text in (KEY, PASSWORD, str(project))] == [[], [], []]
    kept = covey.load("old@100")._file.environment
    assert (kept["name"], kept["options"]["maps"]) == (stored["name"], stored["options"]["maps"])


def test_a_plain_word_under_an_ambiguous_name_tells_two_environments_apart():
    def paying(reward_token):
        return lambda: Toy(pay=len(reward_token))

    assert opened(paying("coin")).identity != opened(paying("gem")).identity
    assert opened(paying("x7Kq2Lm9Zt4w")).identity == opened(paying("b3Vn8Rc1Hy6d")).identity


def test_no_label_or_record_of_a_study_holds_a_secret(project):
    design = {"algos": ["ippo"], "envs": [f"{project}/city.py:make"], "seeds": 1, "env": {"api_key": KEY}}
    cells = make_cells(design | {"grid": {"env.net": [URL, URL.replace("city", "town")]}})
    assert [cell.config["env"]["api_key"] for cell in cells] == [KEY, KEY]
    stored = repr([(cell.folder, cell.record()) for cell in cells])
    assert (KEY in stored, PASSWORD in stored) == (False, False)
    with pytest.raises(covey.InputError, match="differ only in a secret"):
        make_cells(design | {"grid": {"env.api_key": [KEY, "an0ther-key"]}})


@pytest.mark.ci
def test_a_studys_job_gets_the_secret_and_its_log_does_not(project):
    settings = {"seeds": 1, "episodes": 1, "env_options": options(project), **TINY}
    assert len(covey.study("ippo", f"{project}/city.py:make", out="study", **settings).runs) == 1
    assert "connecting with <secret>" in next(Path("study").rglob("*.log")).read_text()
    assert files_holding(KEY, "study") == files_holding(PASSWORD, "study") == []


def test_a_secret_that_an_earlier_release_stored_is_no_changed_setting():
    assert list(changed_settings({"env": {"api_key": KEY, "n": 1}}, {"env": {"api_key": "<secret>", "n": 2}})) == [
        "env.n"
    ]


def test_a_table_is_merged_only_to_fill_in_a_secret():
    assert overridden({"db": {"token": "<secret>", "n": 1}}, {"db": {"token": "t"}}) == {"db": {"n": 1, "token": "t"}}
    assert overridden({"db": {"m": 2, "n": 1}}, {"db": {"m": 3}}) == {"db": {"m": 3}}


def test_an_algorithms_secret_is_not_stored_either():
    class Judged(covey.IPPO):
        name = "judged"
        api_key: str = setting("", "The key of a service that judges the agents.")

    config = make_plan(Judged(api_key=KEY), "matrix", SettingsLayer(), SettingsLayer()).config()
    assert KEY not in repr(config)
    with pytest.raises(covey.InputError, match="--algo.api_key ..."):
        make_plan(Judged, "matrix", SettingsLayer.from_config(config), SettingsLayer())
