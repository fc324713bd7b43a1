"""Faults of disks, of machines and of the user's code cost no work, and nothing changes without a word."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.runs import assert_same_run, checkpoints, covey_command, covey_process, start_covey, stop_at, wait_for

import covey
from covey.storage import files
from covey.storage.folder import RunFolder
from covey.user_code.fingerprints import file_digest

SMALL = {"hidden": (8,), "num_envs": 2, "rollout_steps": 24}
ENVIRONMENT = """
import os, time
from rules import PAY
from support.hosted import Toy


class Mine(Toy):
    def __init__(self):
        super().__init__(pay=PAY)

    def step(self, actions):
        if os.path.exists("hang"):
            open("hanging", "w").close()
            time.sleep(1000)
        return super().step(actions)
"""


def write_environment(folder):
    sys.modules.pop("rules", None)
    (folder / "mine.py").write_text(ENVIRONMENT)
    (folder / "rules.py").write_text("PAY = 1.0\n")
    return f"{folder / 'mine.py'}:Mine"


def halt_a_run(folder):
    options = {"steps": 400, "checkpoint_every": 100, "eval_episodes": 1, "callbacks": [stop_at(200)], "quiet": True}
    return covey.train("ippo", write_environment(folder), algo_options=SMALL, out=folder / "run", **options).path


@pytest.fixture(scope="module")
def _halted(tmp_path_factory):
    return halt_a_run(tmp_path_factory.mktemp("project"))


@pytest.fixture
def halted(_halted):
    return Path(shutil.copytree(_halted, "run"))


def test_the_users_files_in_a_run_folder_are_left_alone(halted):
    names = [
        "notes/.tmp_notes",
        ".thesis.partial.tex",
        ".lock",
        ".policy.partial.safetensors",
        "checkpoints/1.safetensors",
    ]
    for name in names:
        (halted / name).parent.mkdir(exist_ok=True)
        (halted / name).write_text("mine")
    killed_save = halted / "checkpoints" / f"{files.PARTIAL_PREFIX}0a1b2c3d"
    killed_save.mkdir()
    (killed_save / ".tmpAbC123").touch()
    covey.resume(halted, quiet=True)
    assert [(halted / name).read_text() for name in names] == ["mine"] * len(names)
    assert not killed_save.exists()


def test_a_checkpoint_that_cannot_be_read_is_not_called_damaged(halted, monkeypatch):
    before, real = checkpoints(halted), files.safetensors.safe_open

    def failing(path, *arguments):
        if path == before[-1]:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return real(path, *arguments)

    monkeypatch.setattr(files.safetensors, "safe_open", failing)
    with pytest.raises(covey.InputError, match="Cannot read .*Input/output error"):
        covey.resume(halted, quiet=True)
    assert checkpoints(halted) == before


def test_a_save_waits_for_a_file_that_windows_holds_open(monkeypatch):
    real, refusals = Path.replace, [PermissionError(), PermissionError()]

    def replace(source, target):
        if refusals:
            raise refusals.pop()
        return real(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    files.write_file(Path("saved"), "whole")
    assert [path.read_text() for path in Path().iterdir()] == ["whole"]


def test_a_change_to_the_environments_code_is_noticed(tmp_path, caplog):
    halted = halt_a_run(tmp_path)
    Path("mine.py").write_text(ENVIRONMENT + "# A comment.\nif __name__ == '__main__':\n    print(Mine())\n")
    covey.resume(halted, quiet=True, callbacks=[stop_at(0)])
    assert caplog.messages == []
    Path("rules.py").write_text("PAY = 2.0\n")
    covey.evaluate(halted, episodes=1)
    covey.resume(halted, quiet=True)
    assert "is not that which the policy was trained on" in caplog.messages[0]
    assert "mine.py:Mine, has changed since the checkpoint" in caplog.messages[1]


def test_a_digest_follows_imports_within_a_package():
    Path("game").mkdir()
    for name, text in {
        "__init__": "",
        "env": "from . import rules",
        "rules": "import game.size",
        "size": "N = 1",
    }.items():
        Path(f"game/{name}.py").write_text(text)
    before = file_digest(Path("game/env.py").resolve(), "game")
    Path("game/size.py").write_text("N = 2")
    assert file_digest(Path("game/env.py").resolve(), "game") not in (before, None)


def test_a_line_that_is_no_row_of_metrics_is_named(halted, capfd):
    with (halted / "metrics.jsonl").open("a") as metrics:
        metrics.write("12\n")
    for command in ("resume", "report"):
        status, _, err = covey_command(capfd, command, halted)
        assert (status, "metrics.jsonl is 12" in err, "Delete that line" in err) == (2, True, True)


@pytest.mark.slow
def test_the_command_resumes_with_the_threads_that_a_run_had_and_python_says_that_it_cannot(caplog, monkeypatch):
    """On this task, one thread and two give other weights."""
    monkeypatch.delenv("PJRT_NPROC", raising=False)
    script = (
        "import covey; from support.runs import stop_at\n"
        "for out, callbacks in (('whole', []), ('halted', [stop_at(10_000)])):\n"
        "    covey.train('mappo', 'speaker-listener', steps=30_000, out=out, callbacks=callbacks, quiet=True,\n"
        "                algo_options={'rollout_steps': 6656}, eval_episodes=2)"
    )
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"PJRT_NPROC": "1"}, check=True)
    assert RunFolder(Path("halted")).read_config()["machine"]["threads"] == 1
    shutil.copytree("halted", "copy")
    result = covey_process("resume", "halted", env=os.environ | {"NPROC": "2"})
    assert "the number of threads that it had, 1" in result.stderr
    assert_same_run("halted", "whole")
    monkeypatch.setenv("NPROC", "2")
    covey.resume("copy", quiet=True)
    assert "threads was 1 and is now 2. Nothing learned is lost. To repeat it exactly, set PJRT_NPROC=1" in caplog.text


@pytest.mark.ci
def test_a_second_sigterm_ends_a_hung_environment_with_a_checkpoint(halted):
    process, saved = start_covey("resume", halted, "--steps=1B"), checkpoints(halted)[-1]
    wait_for(lambda: checkpoints(halted)[-1] != saved, process)
    Path("hang").touch()
    wait_for(Path("hanging").exists, process)
    process.send_signal(signal.SIGTERM)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1)
    process.send_signal(signal.SIGTERM)
    _, err = process.communicate(timeout=100)
    assert process.returncode == 130
    assert f"Stopped at step {int(checkpoints(halted)[-1].stem):,}, with a checkpoint" in err


@pytest.mark.slow
def test_a_wandb_run_that_the_user_has_open_is_left_alone(monkeypatch, tmp_path):
    import wandb

    for name, value in {
        "MODE": "offline",
        "CONSOLE": "off",  # or the user's run would record the summary that W&B prints for Covey's
        "ERROR_REPORTING": "false",
        "CONFIG_DIR": tmp_path,
        "DATA_DIR": tmp_path,
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    with wandb.init(project="mine") as mine:
        covey.train("ippo", "support.hosted:Toy", algo_options=SMALL, steps=100, wandb="theirs", out="run", quiet=True)
        assert wandb.run is mine
        mine.log({"still open": 1})
    wandb.teardown()
    assert Path("run/wandb-id").read_text() != mine.id
    assert b"critic_loss" in next(Path("run").glob("wandb/offline*/*.wandb")).read_bytes()
    assert b"critic_loss" not in next(Path().glob("wandb/offline*/*.wandb")).read_bytes()
