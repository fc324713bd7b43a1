"""The wheel and a git URL, each installed outside the checkout with no extras."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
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
        wanted = {"py.typed", "__init__.pyi", "core/__init__.pyi", "storage/stored_names.toml"}
        assert {f"covey/{name}" for name in wanted} <= set(wheel.namelist())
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
def test_the_lowest_declared_versions_train_resume_and_report(built):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = [*project["dependencies"], *project["optional-dependencies"]["tune"]]
    lowest = [f"{match[1]}=={match[2]}" for line in declared if (match := re.match(r"([\w-]+)>=([\d.]+)", line))]
    assert len(lowest) == len(declared) - 1  # ml-dtypes only has a release that is excluded
    if sys.version_info >= (3, 13):
        pytest.skip("the lowest versions have no builds for this Python")
    call(sys.executable, "-m", "venv", "venv")
    call("venv/bin/pip", "install", next(built.glob("*.whl")), *lowest)
    bare = {"PATH": os.defpath, "HOME": str(Path.cwd())}
    for line in [
        "train mappo spread --steps=3k --out=run",
        "resume run --steps=4k",
        "watch run",
        f"train qmix {ROOT / 'examples' / 'junctions.py'}:Junctions --steps=1k --workers=2",
        "tune ippo matrix --trials=1 --seeds=1 --steps=500 --out=search",
        "report run search",
    ]:
        call("venv/bin/covey", *line.split(), env=bare)
    assert "data:image/gif" in Path("report.html").read_text()
