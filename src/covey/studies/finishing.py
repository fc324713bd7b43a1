"""Bringing a run to its end: the rest of its training, and its final score."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from covey.api.evaluation import evaluate
from covey.api.policy import load
from covey.api.self_play import fixed_opponent
from covey.api.sources import EnvLike
from covey.api.training import resume, train
from covey.core.algorithm import EncoderFactory
from covey.runs.files import write_file
from covey.runs.folder import RunFolder
from covey.studies.jobs import Job
from covey.training.memory import sharing_memory

FINAL = "final.json"


def finish(job: Job, memory: int | None, ask: Callable[[int], None]) -> None:
    folder, given = RunFolder(job.folder), {"env_options": job.config.get("env"), "encoder": job.encoder}
    with sharing_memory(memory, ask):
        if read_final_score(job.folder):
            ask(0)  # it has been trained, and is only scored again
        elif folder.config_path.exists():
            machine: dict[str, Any] = {name: job.config.get(name) for name in ("workers", "device")}
            resume(job.folder, env=job.env, quiet=True, **given, **machine)
        else:
            train(job.algo, job.env, out=job.folder, config=job.config, encoder=job.encoder, quiet=True)
    write_final_score(job.folder, final_score(folder, job.episodes, job.env, **given))


def final_score(
    folder: RunFolder,
    episodes: int,
    env: EnvLike | None = None,
    env_options: Mapping[str, Any] | None = None,
    encoder: EncoderFactory | None = None,
) -> dict[str, Any]:
    """The last policy on fresh episodes. Each seed plays its own, so that their luck shows between seeds."""
    config, policy = folder.read_config(), load(folder.path, encoder=encoder)
    against = fixed_opponent(config["environment"]) if config.get("self_play") else None
    episodes = _played(episodes, against)
    found = evaluate(policy, env, against=against, episodes=episodes, seed=config["seed"], env_options=env_options)
    side = next((name for name in found.teams if name in policy._file.learners), next(iter(found.teams)))
    return {"steps": policy.steps, "side": side, "against": against, **found.to_json()}


def is_scored(run: Path, episodes: int) -> bool:
    """Whether the run has a final score from this many episodes."""
    score = read_final_score(run)
    return score is not None and score["episodes"] == _played(episodes, score.get("against"))


def _played(episodes: int, against: str | None) -> int:
    """Against an opponent, each side is played equally often."""
    return episodes + episodes % 2 if against else episodes


def write_final_score(run: Path, score: Mapping[str, Any]) -> None:
    write_file(run / FINAL, json.dumps(score, indent=1))


def read_final_score(run: Path) -> dict[str, Any] | None:
    """None if there is none, or none that is whole, so that the run is scored again."""
    try:
        score: dict[str, Any] = json.loads((run / FINAL).read_text("utf-8"))
        is_whole = {"steps", "episodes", "metrics"} <= score.keys() and "mean_return" in score["teams"][score["side"]]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    return score if is_whole else None
