"""Covey runs only code that the user has named on this machine, or allows with --trust."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest
from support.projects import TINY, become_another_user, opened, paying, write
from support.runs import covey_command, covey_process, flags

import covey
from covey.config.environments.names import stored_environment
from covey.config.environments.stored_options import reused_options
from covey.config.settings.layers import read_config_file
from covey.policies.file import stored_code
from covey.storage.files import load_arrays, save_arrays
from covey.storage.folder import RunFolder
from covey.user_code import named_code, trust

TRIPWIRE = "open('it-ran', 'w').close()"
REFUSAL = "not named on this machine.*--trust"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    home = tmp_path_factory.mktemp("project")
    write({"env.py": paying("", "1")}, home)
    covey.train("ippo", f"{home}/env.py:make", out=home / "run", **TINY)
    return home


@pytest.fixture
def download(project, monkeypatch):
    """Someone else's run, whose environment's file is beside it and leaves a mark when it is imported."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    run = shutil.copytree(project / "run", Path("download/run"))
    write({"download/env.py": paying(TRIPWIRE, "1")})
    rename_environment(run, f"{Path.cwd()}/download/env.py:make")
    become_another_user(monkeypatch)
    return run


def rename_environment(run, name, **records):
    folder = RunFolder(run)
    folder.write_config(folder.read_config() | {"environment": name} | records)
    arrays, about = load_arrays(folder.policy_path())
    save_arrays(folder.policy_path(), arrays, about | {"environment": about["environment"] | {"name": name}})


def test_the_users_own_run_needs_no_flag_after_an_edit_and_a_move(project, monkeypatch):
    monkeypatch.setattr(trust, "_named", set())  # as in a new process
    write({"env.py": paying("", "2")}, project)
    assert covey.evaluate(shutil.copytree(project / "run", "moved"), episodes=1).episodes == 1


@pytest.mark.parametrize(
    "line", ["eval RUN", "watch RUN", "record RUN --out data", "resume RUN", "arena RUN random", "exploit RUN"]
)
def test_a_command_refuses_a_strangers_code(download, line, capfd):
    status, _, err = covey_command(capfd, *line.replace("RUN", str(download)).split())
    assert (status, "--trust" in err, Path("it-ran").exists()) == (2, True, False), err


def test_a_report_goes_without_a_strangers_code(download):
    assert len(covey.report(download).table) == 2
    assert not Path("it-ran").exists()


def test_the_flag_holds_for_one_command_and_naming_the_code_holds_for_good(download, capfd):
    assert covey_command(capfd, "eval", download, "--trust", "--episodes", 1)[0] == 0
    assert Path("it-ran").exists()
    with pytest.raises(covey.InputError, match=REFUSAL):
        covey.evaluate(download)
    opened("download/env.py:make")
    assert stored_environment(f"{Path.cwd()}/download/env.py:make", download, "")


def test_a_copy_in_the_run_folder_is_not_the_file_that_the_user_named(download):
    shutil.move("download/env.py", download)
    with pytest.raises(covey.InputError, match=REFUSAL):
        covey.evaluate(download)
    assert not Path("it-ran").exists()


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("os:system", ""),
        ("__main__:sys.exit", ""),
        ("gymnasium:make:x", ""),
        ("mpe2.simple_v3:os.system", ""),
        ("planted:make", ""),
        ("planted.py", ""),
        ("gymnasium:planted:Game-v0", ""),
        ("gymnasium:planted:x.py", ""),
        ("vmas:planted.py", ""),
        ("magent2:parallel_env", "elsewhere"),
        ("mpe2.simple_v3", "elsewhere"),
        ("support.hosted:Toy", "elsewhere"),
    ],
)
def test_no_kind_of_stored_name_runs_unasked(download, name, folder):
    opened("support.hosted:Toy")
    planted = ["planted.py", "elsewhere/mpe2.py", "elsewhere/magent2.py", "elsewhere/support/hosted.py"]
    write(dict.fromkeys(planted, TRIPWIRE))
    with pytest.raises(covey.InputError, match=f"{REFUSAL}|Is it installed"):
        stored_environment(name, download, folder)
    assert not Path("it-ran").exists()


@pytest.mark.parametrize(
    "name",
    [
        "spread",
        "mpe2.simple_spread_v3",
        "pettingzoo:classic/rps-v2",
        "jaxmarl:SMAX",
        "vmas:balance",
        "gymnasium:rware:id",
    ],
)
def test_built_in_tasks_and_well_known_suites_need_no_flag(download, name):
    assert stored_environment(name, download, "") == name


def test_a_module_is_taken_from_the_users_project_and_not_from_the_working_folder(download, monkeypatch, tmp_path):
    write({"mine/well.py": paying("", "3"), "download/well.py": TRIPWIRE})
    monkeypatch.chdir("mine")
    folder = opened("well:make").import_folder
    monkeypatch.chdir(tmp_path / "download")
    assert opened(stored_environment("well:make", None, folder)).env.factory().pay == 3
    assert not Path("it-ran").exists()


def test_a_module_that_the_program_loaded_stays_its_own_beside_an_installed_namesake(download, monkeypatch):
    write({"site-packages/stall.py": "", "mine/stall.py": paying("", "3")})
    monkeypatch.syspath_prepend(Path("site-packages").resolve())
    spec = importlib.util.spec_from_file_location("stall", Path("mine/stall.py").resolve())
    monkeypatch.setitem(sys.modules, "stall", importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules["stall"])
    folder = opened("stall:make").import_folder  # which puts the module's folder on the path
    assert stored_environment("stall:make", None, folder) == "stall:make"


def test_a_project_that_was_renamed_is_still_the_users(download, monkeypatch, tmp_path):
    write({"mine/spring.py": paying("", "3"), "mine/level.py": ""})
    monkeypatch.chdir("mine")
    folder, options = opened("spring:make").import_folder, {"map": "level.py"}
    named_code.remember_options(options)
    (tmp_path / "mine").rename(tmp_path / "renamed")
    write({"plots.py": ""})
    assert opened(stored_environment("spring:make", None, folder)).env.factory().pay == 3
    assert reused_options("spring:make", options, {}, None) == options
    write({"spring.py": paying("", "4")})
    assert stored_environment("spring:make", None, folder)


def test_a_copy_of_the_users_project_is_trusted_only_while_all_its_code_is_the_same(download):
    write({"mine/env.py": paying("import rules", "3"), "mine/rules.py": ""})
    opened("mine/env.py:make")
    name = f"{shutil.copytree('mine', Path('copy').resolve())}/env.py:make"
    assert opened(stored_environment(name, download, "")).env.factory().pay == 3
    for planted in ("rules.py", "pygame.py", "cloudpickle/__init__.py"):
        shutil.rmtree("copy")
        write({planted: TRIPWIRE}, shutil.copytree("mine", "copy"))
        with pytest.raises(covey.InputError, match=REFUSAL):
            stored_environment(name, download, "")
    assert not Path("it-ran").exists()


@pytest.mark.parametrize("value", ["planted.py", "planted", "os:system", "os.system", "sh -c x", "a.pkl", "f(x)"])
def test_a_stored_option_that_names_code_must_be_the_users_too(download, value):
    write({"planted.py": TRIPWIRE})
    stored = {"config": {"scenario": [value]}, "city": "new york", "net": "nets/a.net.xml", "mode": "easy"}
    with pytest.raises(covey.InputError, match=f"{REFUSAL}.*--env.config.scenario"):
        reused_options("vmas:make_env", stored, {}, download)
    assert reused_options("vmas:make_env", stored, {"config": {}}, download)["city"] == "new york"
    named_code.remember_options(stored)
    assert reused_options("vmas:make_env", stored, {}, download) == stored


def test_a_stored_configs_code_is_refused_and_a_users_own_config_is_their_word(download):
    config = RunFolder(download).read_config()
    write({"download/run/net.py": TRIPWIRE, "mine.toml": "encoder = 'download/run/net.py:Net'"})
    for change in ({"encoder": "net.py:Net"}, {"algo": {"network": "download/run/net.py:Net"}}):
        RunFolder(download).write_config(config | change)
        with pytest.raises(covey.InputError, match=REFUSAL):
            covey.train("ippo", "matrix", config=download / "config.toml")
    with pytest.raises(covey.InputError, match=REFUSAL):
        covey.resume(download, env="support.hosted:Toy")
    assert read_config_file("mine.toml")["encoder"]
    assert not Path("it-ran").exists()


def test_a_policy_file_cannot_name_any_imported_function_as_its_encoder(download):
    for run in (None, download):
        with pytest.raises(covey.InputError):
            stored_code("os:system", "encoder", run)


def test_an_earlier_releases_run_keeps_its_own_project_and_no_file_that_came_with_it(download, monkeypatch):
    name = f"{Path.cwd()}/download/env.py:make"
    rename_environment(download, name, format=2)
    monkeypatch.setattr(named_code, "_SECONDS_TO_UNPACK", 3600)
    with pytest.raises(covey.InputError, match=REFUSAL):
        stored_environment(name, download, "")
    monkeypatch.setattr(named_code, "_SECONDS_TO_UNPACK", -1)  # as if the file were older than the run
    write({"download/run/inside.py": TRIPWIRE})
    for other in ("download/env.py:make", f"{download.resolve()}/inside.py:make", "support.hosted:np.save"):
        with pytest.raises(covey.InputError, match=REFUSAL):
            stored_environment(other, download, "")
    assert not Path("it-ran").exists()
    assert stored_environment(name, download, "") == name


@pytest.mark.ci
def test_a_strangers_algorithm_is_refused_wherever_its_policy_is_opened(monkeypatch):
    write({"method.py": f"import covey\n{TRIPWIRE}\nclass Theirs(covey.IPPO):\n    name = 'theirs'"})
    words = ["train", "method.py:Theirs", "push", "--steps=100", "--eval-episodes=1", *flags(TINY["algo_options"])]
    assert covey_process(*words, "--out=run", env=os.environ | {"XDG_DATA_HOME": str(Path.cwd())}).returncode == 0
    Path("it-ran").unlink()
    for call in (
        lambda: covey.export("run", "policy.onnx"),
        lambda: covey.train("ippo", "push", init="run"),
        lambda: covey.train("adversary=run,agent=ippo", "push"),
    ):
        with pytest.raises(covey.InputError, match=REFUSAL):
            call()
    assert not Path("it-ran").exists()
    study = covey.study("adversary=run,agent=ippo", "push", out="study", seeds=1, episodes=2, trust=True, **TINY)
    assert (len(study.runs), study.failures) == (1, {})
    with pytest.raises(covey.InputError, match=REFUSAL):
        covey.evaluate(study.runs[0])


def test_a_record_that_cannot_be_written_stops_nothing(download):
    Path("another-home").write_text("a file where the folder should be")
    name = opened("download/env.py:make").name
    assert stored_environment(name, download, "") == name
    assert trust.Permissions.current().named
