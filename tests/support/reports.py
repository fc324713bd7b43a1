"""Copies of one tiny run, with scores of the test's choosing."""

import csv
import json
import shutil
from pathlib import Path

import covey
from covey.storage.folder import RunFolder


def tiny_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "run"
    return covey.train("ippo", "spread", steps=3000, eval_episodes=2, out=out, quiet=True).path


def copy(run, path, score, seed=0, metrics=None, **changes):
    """The run with another seed and score, and a curve that was once far higher."""
    folder = RunFolder(Path(shutil.copytree(run, path, ignore=shutil.ignore_patterns("checkpoints"))))
    config, rows = folder.read_config(), folder.read_metrics()
    folder.write_config(config | {"seed": seed} | changes | {"algo": config["algo"] | changes.get("algo", {})})
    rows = [row | {"return": score * i / len(rows), "eval/return": 999} for i, row in enumerate(rows)]
    rows = [{key: x for key, x in row.items() if key != "eval/return" or i == 1} for i, row in enumerate(rows)]
    folder.metrics_path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    reported = {name: {"mean": mean} for name, mean in (metrics or {}).items()}
    final = {"steps": rows[-1]["steps"], "side": "all", "episodes": 9, "metrics": reported}
    (folder.path / "final.json").write_text(json.dumps(final | {"teams": {"all": {"mean_return": score}}}))


def rows(name):
    return list(csv.DictReader(Path(f"report-files/{name}.csv").read_text().splitlines()))
