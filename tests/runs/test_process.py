"""What a run tells Weights & Biases, and that drawing and exporting leave the process as it was."""

import logging
import os
import signal
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support.hosted import Toy
from support.logs import Remote
from support.runs import SUPPORT, covey_process
from support.stored import STORED

import covey
from covey.storage.loggers import WeightsAndBiases
from covey.storage.videos import write_video

TINY = {"steps": 40, "eval_episodes": 1, "algo_options": {"hidden": (4,), "num_envs": 2, "rollout_steps": 10}}


@pytest.fixture
def wandb(monkeypatch):
    module = mock.MagicMock(run=None)
    module.init.return_value = mock.MagicMock(id="abc", summary={})
    monkeypatch.setitem(sys.modules, "wandb", module)
    monkeypatch.delenv("WANDB_RUN_GROUP", raising=False)
    return module


@pytest.mark.parametrize(
    ("folder", "name", "group"),
    [
        ("first/spread/qmix/seed-3", "qmix on spread, seed 3", "first/spread/qmix"),
        ("rates/trials/0012", "rates, trial 12", "rates"),
        ("runs/mine", "mine", None),
    ],
)
def test_wandb_names_and_groups_the_runs_of_a_study(wandb, folder, name, group):
    WeightsAndBiases(Path(folder), "project", {})
    assert (wandb.init.call_args.kwargs["name"], wandb.init.call_args.kwargs["group"]) == (name, group)


def test_wandb_is_told_how_a_run_ended(wandb):
    class Breaks(Toy):
        is_broken = False

        def step(self, actions):
            assert not Breaks.is_broken
            return super().step(actions)

    def ending(callback):
        covey.train("ippo", Breaks, wandb="project", callbacks=[callback], quiet=True, **TINY)

    run = wandb.init.return_value
    ending(lambda status: None)
    assert (run.finish.call_args, run.summary) == (mock.call(exit_code=0), {"outcome": "finished"})
    for callback, error, code, outcome in (
        (lambda status: signal.raise_signal(signal.SIGTERM), KeyboardInterrupt, 255, "interrupted"),
        (lambda status: 1 / 0, ZeroDivisionError, 1, "failed"),
        (lambda status: setattr(Breaks, "is_broken", True), covey.RunError, 1, "failed"),
    ):
        run.reset_mock()
        with pytest.raises(error):
            ending(callback)
        assert (run.finish.call_args, run.summary) == (mock.call(exit_code=code), {"outcome": outcome})


def test_wandbs_config_has_no_secret_and_no_local_path(wandb):
    WeightsAndBiases(Path("run"), "project", {"environment": "/home/me/env.py:make", "env": {"api_key": "open-sesame"}})
    assert wandb.init.call_args.kwargs["config"] == {"environment": ".../env.py:make", "env": {"api_key": "<secret>"}}


@pytest.mark.slow
def test_no_file_of_wandbs_has_a_secret_from_the_command_line(monkeypatch, tmp_path):
    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CONFIG_DIR": tmp_path,
        "DATA_DIR": tmp_path,
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    words = ["train", "ippo", f"support.logs:{Remote.__name__}", "--env.api_key", "open-sesame", "--steps=100"]
    done = covey_process(*words, "--wandb=test", "--out=run")
    assert done.returncode == 0, done.stderr
    files = [path for path in Path("run/wandb").rglob("*") if path.is_file()]
    assert any(b"critic_loss" in path.read_bytes() for path in files)
    assert [path for path in files if b"open-sesame" in path.read_bytes()] == []


@pytest.mark.parametrize(("platform", "driver"), [("linux", "dummy"), ("darwin", None)])
def test_sdls_dummy_driver_is_chosen_only_without_a_display_and_only_while_drawing(monkeypatch, platform, driver):
    class Drawn(Toy):
        def render(self):
            drivers.add(os.environ.get("SDL_VIDEODRIVER"))
            return np.zeros((4, 4, 3), np.uint8)

    for name in ("SDL_VIDEODRIVER", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("covey.storage.videos.sys", mock.Mock(platform=platform))
    drivers = set()
    covey.watch("random", "replay.gif", Drawn)
    assert drivers == {driver}
    assert "SDL_VIDEODRIVER" not in os.environ


@pytest.mark.parametrize(("count", "is_cut"), [(1000, False), (1001, True)])
def test_a_replay_that_is_cut_short_says_so(caplog, count, is_cut):
    write_video(Path("replay.gif"), np.zeros((count, 2, 2, 3), np.uint8))
    assert ("only the first 1,000 frames" in caplog.text) == is_cut


@pytest.mark.ci
def test_export_leaves_logging_as_it_was_and_writes_no_local_path(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    policy, filters = covey.load(STORED / "format-2" / "muon"), list(warnings.filters)
    covey.export(policy, "policy.onnx")
    assert (logging.root.handlers, logging.getLogger("jax2onnx").level, warnings.filters) == ([], 0, filters)
    for folder in (SUPPORT.parents[1], Path(sys.prefix), Path.cwd()):
        assert not any(bytes(folder) in path.read_bytes() for path in Path().glob("policy.onnx*"))
