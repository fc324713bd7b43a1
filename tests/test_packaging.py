"""The wheel and a git URL, each installed outside the checkout with no extras."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", out, ROOT)  # the wheel is built from the sdist
    return out


def test_the_distributions_hold_what_is_not_python_too(built):
    with zipfile.ZipFile(next(built.glob("*.whl"))) as wheel, tarfile.open(next(built.glob("*.tar.gz"))) as sdist:
        assert {"covey/py.typed", "covey/api/presets.toml", "covey/runs/folder.py"} <= set(wheel.namelist())
        assert any(name.endswith("/LICENSE") for name in sdist.getnames())


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_trains_and_draws_a_replay(built, tmp_path, source):
    if source == "git" and not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("not in a git checkout")
    call(sys.executable, "-m", "venv", "venv")
    call("venv/bin/pip", "install", next(built.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}")
    (tmp_path / "blocked").touch()  # no cache folder can be made under a file
    bare = {"PATH": os.defpath, "HOME": str(tmp_path / "blocked")}
    call("venv/bin/covey", "train", "mappo", "spread", "--steps=5k", "--out=run", env=bare)
    call("venv/bin/covey", "watch", "run", env=bare)
    assert Path("replay.gif").stat().st_size > 10_000


@pytest.mark.slow
def test_the_oldest_pettingzoo_and_gymnasium_train(tmp_path):
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target=old", "pettingzoo==1.25.0", "gymnasium==1.0.0")
    command = [sys.executable, "-m", "covey", "train", "ippo", "pettingzoo:classic/tictactoe-v3", "--steps=500"]
    call(*command, env=os.environ | {"PYTHONPATH": str(tmp_path / "old")})
    assert Path("runs/ippo-tictactoe-v3/policy.safetensors").exists()
