import json
import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image
from support.runs import SUPPORT, covey_command, covey_process

from covey.cli.arguments import parse

HOSTED = SUPPORT / "hosted.py"


@pytest.mark.draws
def test_train_eval_watch_and_resume(capfd):
    small = ["--algo.hidden", "16", "--algo.num-envs=4", "--algo.rollout-steps", "104", "--algo.no-sample"]
    status, out, err = covey_command(capfd, "train", "mappo", "spread", "--steps", "2e3", "--out", "my run", *small)
    assert status == 0
    assert "random play" in out
    assert "covey watch 'my run'" in out
    assert all(word in err for word in ("2,000/2,000 steps", "return", "steps/s", "left"))
    with Image.open("my run/curve.png") as curve:
        assert np.asarray(curve).std() > 0

    status, out, _ = covey_command(capfd, "eval", "my run@best", "--episodes", "7", "--json")
    result = json.loads(out)
    assert result["ci95"][0] < result["mean_return"] == result["teams"]["all"]["mean_return"] < result["ci95"][1]
    assert (status, result["episodes"], result["actions"]) == (0, 7, "greedy")
    assert "7 sampled episodes" in covey_command(capfd, "eval", "my run", "--episodes=7", "--sample")[1]

    assert covey_command(capfd, "watch", "my run")[:2] == (0, "Replay: replay.gif\n")
    assert covey_command(capfd, "watch", "my run", "--out", "films/two.mp4", "--episodes", "2")[0] == 0
    assert imageio_ffmpeg.count_frames_and_secs("films/two.mp4")[0] == 52
    assert "Trained for 2,500 steps" in covey_command(capfd, "resume", "my run", "--steps", "2_500")[1]


def test_what_an_environment_prints_stays_out_of_the_results():
    result = covey_process(
        "eval", "random", "--env", f"{HOSTED}:Faulty", "--env.after=-1", "--json", "--workers=2", "--episodes=1"
    )
    assert json.loads(result.stdout)["ci95"] == [None, None]
    assert "chatter" in result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train mappo", "covey train ALGO ENV"),
        ("train mappo spread --step 5", "Did you mean '--steps'"),
        ("train mappo spread --steps", "needs a value"),
        ("train mappo spread --steps many", "whole number"),
        ("train mappo spread --lr 1", "start with --algo."),
        ("train mappo spread --alg.lr 1", "Did you mean '--algo.lr'"),
        ("train mappo spread --algo.lr", "lr must be a finite number"),
        ("train mappo spread --config nowhere.toml", "Cannot read nowhere.toml"),
        ("resume nowhere", "not a run folder"),
        ("eval nowhere --episodes 0", "at least 1"),
        ("eval random", "needs an environment"),
        ("watch random --env spread --out film.avi", ".gif or .mp4"),
    ],
)
def test_wrong_input_gets_one_plain_message_and_status_2(capfd, line, message):
    status, out, err = covey_command(capfd, *line.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not list(Path().iterdir())
    assert "Traceback" in covey_command(capfd, *line.split(), "--debug")[2]


def test_flags_in_every_form():
    line = (
        "train a b --keep-at 1M 2k --algo.hidden 8 4 --algo.no-sample --algo.red.lr=1e-3 --env.x -1 --env.on --no-quiet"
    )
    _, arguments = parse([*line.split(), "--env.size", "(2, 3)", "--env.map", "3m", "--env.cap=none", "--env.n=1e3"])
    assert arguments.flags == {"keep_at": (1_000_000, 2000), "quiet": False}
    assert arguments.algo == {"hidden": ["8", "4"], "sample": False, "red": {"lr": "1e-3"}}
    assert arguments.env == {"x": -1, "on": True, "size": (2, 3), "map": "3m", "cap": None, "n": 1000}


def test_general_help_does_not_import_jax():
    script = "import sys, covey.cli as c; c.main(['--help']); c.main(['train', '-h']); assert 'jax' not in sys.modules"
    assert (
        "--checkpoint-every"
        in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    )


def test_help_shows_the_chosen_options_with_their_meaning_and_preset(capfd):
    out = " ".join(covey_command(capfd, "train", "seac", "tag", "--help")[1].split())
    assert "--algo.borrow X SEAC's λ, the weight of the other agents' experience. [1.0]" in out
    assert "--env.num-good N The number of prey. [1]" in out
    assert "side by side. [64 (preset)]" in " ".join(
        covey_command(capfd, "train", "qmix", "spread", "--help")[1].split()
    )
    assert "--env.ends-by" in covey_command(capfd, "train", "mappo", f"{HOSTED}:Toy", "--help")[1]


def test_list_shows_what_fits(capfd):
    rows = [line.split() for line in covey_command(capfd, "list")[1].splitlines()]
    presets = [row for row in rows if row[:1] == ["spread"]][-1]
    assert [row[0] for row in rows[1:3]] == ["auto", "mappo"]
    assert (presets[1:3], "mappo" in presets, "dial" in presets) == (["all", "but"], False, True)
    assert rows[-2] == ["speaker-listener", "seac"]
    assert rows[-1] == ["push", "seac"]
    assert ["switch", "rial", "dial"] in rows  # bc's default budget holds on any task, and is no preset for this one
