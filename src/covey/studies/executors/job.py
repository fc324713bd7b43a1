"""A job: one run of a study or several seeds of it, which are trained, together where possible, and then scored."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle

from covey.api.packing import can_pack, train_together
from covey.api.session.planning import resumed_plan
from covey.api.training import resume, train
from covey.config.environments.stored_options import secrets_among
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.errors import InputError, RunError
from covey.runtime.devices import on_device
from covey.runtime.jax_settings import covey_jax_settings
from covey.runtime.memory import sharing_memory
from covey.storage.files import CannotWrite
from covey.storage.folder import RunFolder
from covey.studies.design import Cell
from covey.studies.final_scores import final_score, fixed_score, read_final_score, write_final_score
from covey.user_code.trust import Permissions


@dataclass(frozen=True, eq=False)
class Job:
    folder: Path
    cell: Cell
    episodes: int  # of the final score
    other_seeds: Mapping[int, Path] = field(default_factory=dict)  # to train along with it, each with its folder

    @property
    def folders(self) -> dict[int, Path]:
        return {self.cell.seed: self.folder, **self.other_seeds}

    def packed(self) -> bytes:
        """Only the job's own process unpacks it, since that may import the user's code."""
        try:
            return bytes(cloudpickle.dumps((self, Permissions.current())))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(f"This cannot be sent to a run's process: {error}. Name it as file.py:factory.") from error

    def run(self, memory: int | None, wait_for_memory: Callable[[int], None]) -> None:
        """A seed that fails stops no other. The errors are raised at the end."""
        cell, folders = self.cell, {seed: RunFolder(path) for seed, path in self.folders.items()}
        if not cell.learns:
            for seed, folder in folders.items():
                write_final_score(
                    folder.path, fixed_score(cell.algo, cell.env, cell.config | {"seed": seed}, self.episodes)
                )
            return
        untrained = {seed: folder for seed, folder in folders.items() if not read_final_score(folder.path)}
        fresh = {seed: folder for seed, folder in untrained.items() if not folder.config_path.exists()}
        started = {seed: folder for seed, folder in untrained.items() if seed not in fresh}
        with sharing_memory(memory, wait_for_memory):
            failures = _train(cell, started, resuming=True) | _train(cell, fresh, resuming=False)
        wait_for_memory(0)
        for seed in folders.keys() - failures.keys():
            try:
                with on_device(cell.config.get("device", "auto")):
                    score = final_score(
                        folders[seed],
                        self.episodes,
                        cell.env,
                        cell.config["env"],
                        cell.encoder,
                        cell.config.get("baseline", ""),
                    )
            except (InputError, RunError) as error:
                failures[seed] = error
            else:
                write_final_score(folders[seed].path, score)
        if len(set(map(str, failures.values()))) > 1:
            raise RunError(" ".join(f"Seed {seed}: {error}" for seed, error in sorted(failures.items())))
        for failure in failures.values():
            raise failure


def _train(cell: Cell, folders: Mapping[int, RunFolder], resuming: bool) -> dict[int, Exception]:
    machine: dict[str, Any] = {name: cell.config.get(name) for name in ("workers", "device")}
    # A run's folder holds no Python objects and no secrets, so a resumed run is given them again.
    unstored: dict[str, Any] = {"env": cell.env, "env_options": cell.config["env"], "encoder": cell.encoder}
    secrets = {team: own for team, given in cell.typed_settings.items() if (own := secrets_among(given))}
    secrets |= secrets_among(cell.config["algo"])
    if len(folders) > 1 and (not resuming or _differ_only_in_seed(folders)):
        with covey_jax_settings():
            if resuming:
                plan = resumed_plan(next(iter(folders.values())), machine, secret_settings=secrets, **unstored)
            else:
                stored = SettingsLayer.from_config(cell.config)
                plan = make_plan(cell.algo, cell.env, stored, SettingsLayer(), cell.encoder)
            if can_pack(plan):
                with on_device(plan.settings.device):
                    return train_together(plan, folders, resuming)
    failures: dict[int, Exception] = {}
    for seed, folder in folders.items():
        try:
            if resuming:
                resume(folder.path, algo_options=secrets, quiet=True, **unstored, **machine)
            else:
                config = cell.config | {"seed": seed}
                train(cell.algo, cell.env, out=folder.path, config=config, encoder=cell.encoder, quiet=True)
        except CannotWrite:
            raise
        except (InputError, RunError) as error:
            failures[seed] = error
    return failures


def _differ_only_in_seed(folders: Mapping[int, RunFolder]) -> bool:
    try:
        first, *others = (folder.read_config() | {"seed": 0, "sources": {}} for folder in folders.values())
    except InputError:  # resuming that seed will report it
        return False
    return all(config == first for config in others)
