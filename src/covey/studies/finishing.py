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
        if folder.config_path.exists():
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
    episodes += episodes % 2 * bool(against)
    found = evaluate(policy, env, against=against, episodes=episodes, seed=config["seed"], env_options=env_options)
    side = next((name for name in found.teams if name in policy._file.learners), next(iter(found.teams)))
    return {"steps": policy.steps, "side": side, "against": against, **found.to_json()}


def write_final_score(run: Path, score: Mapping[str, Any]) -> None:
    write_file(run / FINAL, json.dumps(score, indent=1))


def read_final_score(run: Path) -> dict[str, Any] | None:
    try:
        score: dict[str, Any] = json.loads((run / FINAL).read_text("utf-8"))
    except (OSError, ValueError):
        return None
    return score
