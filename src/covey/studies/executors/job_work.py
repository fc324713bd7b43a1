"""What a job does: train each of its seeds, together where that is possible, and score them."""

from collections.abc import Callable, Mapping
from typing import Any

from covey.api.packing import can_pack, train_together
from covey.api.session.planning import resumed_plan
from covey.api.training import resume, train
from covey.config.environments.stored_options import secrets_among
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.config.teams import by_team
from covey.core.algorithm import Algorithm
from covey.errors import InputError, RunError
from covey.runtime.devices import on_device
from covey.runtime.jax_settings import covey_jax_settings
from covey.runtime.memory import sharing_memory
from covey.storage.files import CannotWrite
from covey.storage.folder import RunFolder
from covey.studies.executors.jobs import Job
from covey.studies.final_scores import final_score, read_final_score, write_final_score


def do_job(job: Job, memory: int | None, wait_for_memory: Callable[[int], None]) -> None:
    """A seed that fails stops no other. The errors are raised at the end."""
    folders = {seed: RunFolder(path) for seed, path in job.folders.items()}
    untrained = {seed: folder for seed, folder in folders.items() if not read_final_score(folder.path)}
    fresh = {seed: folder for seed, folder in untrained.items() if not folder.config_path.exists()}
    started = {seed: folder for seed, folder in untrained.items() if seed not in fresh}
    with sharing_memory(memory, wait_for_memory):
        failures = _train(job, started, resuming=True) | _train(job, fresh, resuming=False)
    wait_for_memory(0)
    for seed in folders.keys() - failures.keys():
        try:
            with on_device(job.config.get("device", "auto")):
                score = final_score(folders[seed], job.episodes, job.env, job.config.get("env"), job.encoder)
        except (InputError, RunError) as error:
            failures[seed] = error
        else:
            write_final_score(folders[seed].path, score)
    if len(set(map(str, failures.values()))) > 1:
        raise RunError(" ".join(f"Seed {seed}: {error}" for seed, error in sorted(failures.items())))
    for failure in failures.values():
        raise failure


def _train(job: Job, folders: Mapping[int, RunFolder], resuming: bool) -> dict[int, Exception]:
    machine: dict[str, Any] = {name: job.config.get(name) for name in ("workers", "device")}
    if len(folders) > 1 and (not resuming or _differ_only_in_seed(folders)):
        with covey_jax_settings():
            if resuming:
                plan = resumed_plan(
                    next(iter(folders.values())),
                    machine,
                    job.env,
                    job.config.get("env"),
                    job.encoder,
                    _secret_settings(job),
                )
            else:
                plan = make_plan(job.algo, job.env, SettingsLayer.from_config(job.config), SettingsLayer(), job.encoder)
            if can_pack(plan):
                with on_device(plan.settings.device):
                    return train_together(plan, folders, resuming)
    failures: dict[int, Exception] = {}
    for seed, folder in folders.items():
        try:
            if resuming:
                resume(
                    folder.path,
                    env=job.env,
                    env_options=job.config.get("env"),
                    algo_options=_secret_settings(job),
                    encoder=job.encoder,
                    quiet=True,
                    **machine,
                )
            else:
                config = {**job.config, "seed": seed}
                train(job.algo, job.env, out=folder.path, config=config, encoder=job.encoder, quiet=True)
        except CannotWrite:
            raise
        except (InputError, RunError) as error:
            failures[seed] = error
    return failures


def _secret_settings(job: Job) -> dict[str, Any]:
    players = by_team(job.algo)
    given = {team: secrets_among(player.given()) for team, player in players.items() if isinstance(player, Algorithm)}
    return {team: own for team, own in given.items() if own} | secrets_among(job.config.get("algo", {}))


def _differ_only_in_seed(folders: Mapping[int, RunFolder]) -> bool:
    try:
        first, *others = (folder.read_config() | {"seed": 0, "sources": {}} for folder in folders.values())
    except InputError:  # resuming that seed will report it
        return False
    return all(config == first for config in others)
