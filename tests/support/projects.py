"""Users' projects on disk, and another user of the same machine."""

import os
from pathlib import Path

from covey.config.environments.opening import open_source
from covey.training.settings import EnvSettings
from covey.user_code import trust

TINY = {
    "steps": 100,
    "eval_episodes": 1,
    "algo_options": {"hidden": (8,), "num_envs": 2, "rollout_steps": 24},
    "quiet": True,
}


def write(files, folder="."):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def paying(imports, pay="PAY"):
    """The source of an environment `make`, whose reward comes from what it imports."""
    return f"{imports}\nfrom support.hosted import Toy\n\ndef make():\n    return Toy(pay={pay})\n"


def opened(env, **options):
    return open_source(env, options, EnvSettings())


def become_another_user(monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("another-home").resolve()))
    monkeypatch.setattr(trust, "_named", set())


def files_holding(text, folder):
    """The files under `folder` that have the text in their names or their contents."""
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return [path for path in paths if text in os.path.relpath(path, folder) or text.encode() in path.read_bytes()]
