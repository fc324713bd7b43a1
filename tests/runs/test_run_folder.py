"""The run folder, and what it survives. These runs have one shape, so they share a compilation."""

import json
import resource
import shutil
import signal
import sys
import threading
import tomllib
from pathlib import Path

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from support.compiled import Bandit
from support.runs import assert_same_run, checkpoints, covey_process, flags, start_covey, stop_at, wait_for, weights

import covey
from covey.storage.files import load_arrays, save_arrays
from covey.storage.folder import RunFolder

SMALL = {"hidden": (16,), "num_envs": 4, "rollout_steps": 104}


def train(out, steps=2000, algo=None, **settings):
    settings = {"eval_episodes": 4, "quiet": True, "algo_options": SMALL | (algo or {})} | settings
    return covey.train("mappo", "spread", out=out, steps=steps, **settings)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "whole", keep_at=[500], checkpoint_every=500, watch_every=1500)


@pytest.fixture(scope="module")
def _halted(tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "halted", checkpoint_every=500, callbacks=[stop_at(1200)])


@pytest.fixture
def halted(_halted):
    return Path(shutil.copytree(_halted.path, "halted"))


def test_what_the_folder_holds(whole):
    files = {str(path.relative_to(whole.path)) for path in whole.path.rglob("[!.]*") if path.is_file()}
    assert files == {
        "config.toml",
        "metrics.jsonl",
        "policy.safetensors",
        "best.safetensors",
        "kept/500.safetensors",
        "replays/1500.gif",
        "checkpoints/000000001500.safetensors",
        "checkpoints/000000002000.safetensors",
    }
    config = tomllib.loads((whole.path / "config.toml").read_text())
    assert (config["format"], config["algorithm"], config["env"]["N"], config["algo"]["hidden"]) == (
        3,
        "mappo",
        3,
        [16],
    )
    assert {"covey", "jax"} <= config["versions"].keys()
    rows = [json.loads(line) for line in (whole.path / "metrics.jsonl").read_text().splitlines()]
    assert [row["steps"] for row in rows] == list(range(100, 2001, 100))  # the rows between episodes are not steps
    assert (rows[-1]["episodes"], rows[-1]["length"]) == (80, 25)
    with Image.open(whole.path / "replays/1500.gif") as replay:
        assert replay.n_frames > 20


def test_policies_are_named_by_run_best_and_step(whole):
    best = max((row for row in whole.metrics if "eval/return" in row), key=lambda row: row["eval/return"])
    assert [covey.load(f"{whole}{suffix}").steps for suffix in ("", "@best", "@500", "@5e2")] == [
        2000,
        best["steps"],
        500,
        500,
    ]
    with pytest.raises(covey.InputError, match="It has: last, best, 500"):
        covey.load(f"{whole}@7")
    with pytest.raises(covey.InputError, match=r"Did you mean.*whole"):
        covey.load(f"{whole}e")


def test_its_config_repeats_the_run_and_logging_and_evaluation_do_not_change_it(whole):
    config, quiet = whole.path / "config.toml", {"watch_every": 0, "quiet": True}
    again = covey.train("mappo", "spread", config=config, eval_every=300, report_every=700, checkpoint_every=0, **quiet)
    assert all((array == weights(whole)[name]).all() for name, array in weights(again).items())
    other = covey.train("mappo", "spread", config=config, seed=1, **quiet)
    assert (again.path, other.path) == (Path("runs/mappo-spread"), Path("runs/mappo-spread-2"))
    assert any((array != weights(whole)[name]).any() for name, array in weights(other).items())


def test_a_run_is_never_overwritten_or_written_twice(halted):
    with pytest.raises(covey.InputError, match="covey resume halted"):
        train(halted)
    with pytest.raises(covey.InputError, match="not an empty folder"):
        train(".")
    with RunFolder(halted).locked(), pytest.raises(covey.InputError, match="Another process"):
        covey.resume(halted)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-100], lambda data: data[:-50] + b"\x55" + data[-49:]], ids=["cut", "flipped"]
)
def test_a_damaged_newest_checkpoint_falls_back_and_says_so(halted, whole, damage, caplog):
    newest = checkpoints(halted)[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    (halted / "checkpoints/.000000001300.partial.safetensors").write_bytes(b"from a save that was killed")
    with (halted / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"steps": 13')
    covey.resume(halted, quiet=True)
    assert "Falling back to the checkpoint before it, at step 1,000" in caplog.text
    assert_same_run(halted, whole)
    assert not list(halted.rglob(".*partial*"))


def test_with_no_sound_checkpoint_nothing_is_touched(halted):
    for checkpoint in checkpoints(halted):
        checkpoint.write_bytes(b"")
    with pytest.raises(covey.InputError, match="cannot be resumed"):
        covey.resume(halted)
    assert covey.load(halted).steps == 1200


def test_a_full_disk_loses_nothing_already_saved(tmp_path):
    path = tmp_path / "saved.safetensors"
    save_arrays(path, {"a": np.arange(6).reshape(2, 3).T}, {"note": 1})
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        with pytest.raises(covey.RunError, match="Make room"):
            save_arrays(path, {"a": np.zeros(10**6)}, {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert load_arrays(path)[0]["a"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.slow
def test_a_larger_budget_and_an_edited_config_are_announced(halted, caplog):
    with pytest.raises(covey.InputError, match="1,200 steps already"):
        covey.resume(halted, steps=1000, quiet=True)
    config = halted / "config.toml"
    config.write_text(config.read_text().replace("eval_episodes = 4", "eval_episodes = 3"))
    assert covey.resume(halted, steps="3k", quiet=True).steps == 3000
    assert "stretches the schedules" in caplog.text
    assert "uses the new eval_episodes" in caplog.text
    assert covey.resume(halted, quiet=True).evaluation.episodes == 3
    config.write_text(config.read_text().replace("agent_ids = false", "agent_ids = true"))
    with pytest.raises(covey.InputError, match=r"Undo the change to algo\.agent_ids"):
        covey.resume(halted, quiet=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_checkpoints_and_exits_130(number):
    process = start_covey("train", "mappo", "spread", "--out=run", "--steps=1B", "--report-every=1000", *flags(SMALL))
    wait_for(lambda: len(RunFolder(Path("run")).read_metrics()) > 2, process)
    process.send_signal(number)
    out, err = process.communicate(timeout=100)
    assert (process.returncode, out) == (130, "")
    assert f"Stopped at step {int(checkpoints('run')[-1].stem):,}" in err
    assert int(checkpoints("run")[-1].stem) >= 3000


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint():
    with pytest.raises(covey.RunError, match=r"(?s)mappo's \w+_loss.*not finite.*lower --algo.lr.*kept in run"):
        train("run", algo={"lr": 1e30, "epochs": 1, "minibatches": 1})
    assert all(np.isfinite(array).all() for array in load_arrays(checkpoints("run")[-1])[0].values())


def test_a_jax_environments_nan_is_blamed_on_it():
    with pytest.raises(covey.RunError, match="environment's reward for 'agent_0', 'agent_1' was not finite"):
        covey.train("iac", lambda: Bandit(np.nan), quiet=True)


def test_a_run_too_large_for_memory_is_refused_before_anything_is_written():
    with pytest.raises(covey.InputError, match="GB of memory"):
        train("run", algo={"hidden": (200_000, 200_000)})
    assert not Path("run").exists()


def test_callbacks_and_a_hook_with_metrics_by_agent():
    def hook(update):
        moved = (
            update.after.weights.actor.network.roles[0].head.bias
            - update.before.weights.actor.network.roles[0].head.bias
        )
        return {"moved": jnp.abs(moved).sum(), "slot": jnp.arange(update.team.size), "share": update.progress.fraction}

    def callback(report):
        seen.append((report, report.state["all"].normaliser.roles[0].own.moments[0].count))
        if len(seen) == 3:
            raise LookupError("from the callback")

    seen = []
    with pytest.raises(LookupError, match="from the callback"):
        train("run", hook=hook, callbacks=[callback])
    assert [count for _, count in seen] == [27 * 4 * 3 * i for i in (1, 2, 3)]
    metrics = seen[-1][0].metrics
    assert (metrics["hook/slot/agent_2"], metrics["hook/share"]) == pytest.approx((2, 0.1))
    assert metrics["hook/moved"] > 0
    assert covey.load("run").steps == 300


def test_training_works_outside_the_main_thread():
    thread = threading.Thread(target=train, args=("run", 200))
    thread.start()
    thread.join()
    assert covey.load("run").steps == 200


@pytest.mark.slow
def test_tensorboard_and_wandb_get_the_metrics(monkeypatch, tmp_path):
    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CONFIG_DIR": tmp_path,
        "DATA_DIR": tmp_path,
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    result = covey_process(
        "train", "mappo", "spread", "--steps=300", "--out=run", "--tensorboard", "--wandb=test", *flags(SMALL)
    )
    assert result.returncode == 0, result.stderr
    for pattern in ("tensorboard/events*", "wandb/offline*/*.wandb"):
        assert b"critic_loss" in next(Path("run").glob(pattern)).read_bytes()


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(covey.InputError, match=r"pip install '.\[tensorboard\]'"):
        train("run", tensorboard=True)


class Encoder(eqx.Module):
    mlp: eqx.nn.MLP

    def __init__(self, spec, key):
        self.mlp = eqx.nn.MLP(spec.size, 7, 9, 1, activation=lambda x: jnp.sin(x), key=key)

    def __call__(self, observation):
        return self.mlp(observation.vector)


@pytest.mark.slow
def test_a_users_encoder_is_trained_saved_and_handed_back():
    class Local(Encoder):
        """No program can import it, so the run cannot find it by its name."""

    run = train("run", steps=400, algo={"share_weights": False}, encoder=Local, callbacks=[stop_at(200)])
    before = weights(run)
    for needs_it in (covey.load, covey.resume):
        with pytest.raises(covey.InputError, match="encoder"):
            needs_it(run)
    after = weights(covey.resume(run, encoder=Local, quiet=True))
    of_encoder = [name for name in after if name.startswith("team0/") and "mlp" in name]
    assert [(after[name] != before[name]).any() for name in of_encoder] == [True] * 4
    assert covey.load(run, encoder=Local).act({"agent_0": np.zeros(18)})["agent_0"] in range(5)
