"""`study`: many runs, side by side, that can be stopped and continued."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey.api.sources import overridden
from covey.bridges.factories import split_file
from covey.core.algorithm import EncoderFactory
from covey.core.errors import InputError
from covey.core.settings import plain_key
from covey.runs.config import read_toml
from covey.runs.files import FORMAT, require_format, write_file
from covey.runs.folder import RunFolder
from covey.studies.design import Cell, flattened, make_cells
from covey.studies.executors import Executor, working_in
from covey.studies.finishing import read_final_score
from covey.studies.jobs import Job
from covey.studies.settings import ExecutorSettings

MANIFEST = "study.json"


@dataclass(frozen=True)
class Study:
    """A study's folder. It can be given wherever a path can, as in `covey.report(study)`."""

    path: Path
    runs: tuple[Path, ...]  # those that finished
    failures: Mapping[Path, str]  # the cause for each of the others

    def __fspath__(self) -> str:
        return str(self.path)


def study(
    algos: Any = None,
    envs: Any = None,
    *,
    seeds: int | Sequence[int] | None = None,
    grid: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    algo_options: Mapping[str, Any] | None = None,
    env_options: Mapping[str, Any] | None = None,
    encoder: EncoderFactory | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Study:
    """Train every algorithm on every environment, for every seed and every point of `grid`, each in its own process.

    `algos` and `envs` are lists of what `train` takes, or mappings that name them. `grid` is like
    `{"algo.lr": [1e-3, 3e-3], "env.N": [3, 4]}`. `config` is a study file. `settings` are `train`'s, and `ray`, `jobs`,
    `cpus`, `gpus`, `ship` and `episodes`. A second call continues what is unfinished. A run that fails stops no other,
    and is listed in the result's `failures`.
    """
    design = _read_design(config)
    given = {"algos": algos, "envs": envs, "seeds": seeds, "out": out, **settings}
    design = overridden(design, {key: value for key, value in given.items() if value is not None})
    for key, table in (("algo", algo_options), ("env", env_options), ("grid", flattened(grid or {}))):
        design |= {key: overridden(design.get(key, {}), table)} if table else {}
    where, design = take_executor_settings(design)
    if not (out := design.pop("out", None)):
        raise InputError("A study needs a folder, in which it can be continued. Give one with --out.")
    path, cells = Path(out).expanduser(), make_cells(design)
    with working_in(path, where) as executor:
        return run_cells(path, cells, executor, encoder, quiet)


def take_executor_settings(settings: Mapping[str, Any]) -> tuple[ExecutorSettings, dict[str, Any]]:
    own = {key: value for key, value in settings.items() if plain_key(key) in ExecutorSettings.options()}
    rest = {key: value for key, value in settings.items() if key not in own}
    return ExecutorSettings(**ExecutorSettings.spelled({k: v for k, v in own.items() if v is not None})), rest


def run_cells(
    path: Path, cells: Sequence[Cell], executor: Executor, encoder: EncoderFactory | None, quiet: bool
) -> Study:
    _enrol(path, cells)
    by_folder, failures = {path / cell.folder: cell for cell in cells}, {}
    for folder, cell in by_folder.items():
        if read_final_score(folder) is None:
            executor.submit(Job(folder, cell.algo, cell.env, cell.config, encoder, executor.settings.episodes))
    done = len(cells) - len(executor)
    say(quiet, f"{len(cells)} runs, of which {done} have finished. Running up to {executor.slots()} at a time.")
    while len(executor):
        for job, ending in executor.endings():
            cell, done = by_folder[job.folder], done + 1
            if score := read_final_score(job.folder):
                outcome = f"return {score['teams'][score['side']]['mean_return']:.4g}"
            else:
                failures[job.folder], outcome = ending.message, f"failed. {ending.message}"
            say(quiet, f"[{done}/{len(cells)}] {cell.method} on {cell.task}, seed {cell.seed}: {outcome}")
    return Study(path, tuple(folder for folder in by_folder if folder not in failures), failures)


def say(quiet: bool, message: str) -> None:
    if not quiet:
        print(message, file=sys.stderr, flush=True)


def read_manifest(path: Path) -> dict[str, Any]:
    """Each cell's record, by its folder; nothing if `path` is no study's."""
    try:
        manifest = json.loads((path / MANIFEST).read_text("utf-8-sig"))
        require_format(manifest["format"], path / MANIFEST)
        return dict(manifest["cells"])
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
        raise InputError(f"{path / MANIFEST} is damaged ({error!r}). Delete it, and give the study again.") from error


def _enrol(path: Path, cells: Sequence[Cell]) -> None:
    records = read_manifest(path)
    for cell in cells:
        new = cell.record()
        was, now = (flattened(record["request"]) for record in (records.get(cell.folder, new), new))
        changed = sorted(key for key in was.keys() | now.keys() if was.get(key) != now.get(key))
        if changed and RunFolder(path / cell.folder).config_path.exists():
            key = changed[0]
            raise InputError(
                f"{path / cell.folder} was run with {key} = {was.get(key, 'its default')}, and now it is "
                f"{now.get(key, 'left to its default')}. Give the same settings to continue, or another --out."
            )
        records[cell.folder] = new
    write_file(path / MANIFEST, json.dumps({"format": FORMAT, "cells": records}, indent=1))


def _read_design(config: str | os.PathLike[str] | Mapping[str, Any] | None) -> dict[str, Any]:
    if isinstance(config, Mapping | None):
        return dict(config or {})
    design, home = read_toml(Path(config).expanduser()), Path(config).expanduser().parent

    def found(env: Any) -> Any:
        """An environment's file may lie beside the study's."""
        if isinstance(env, list | dict):
            return list(map(found, env)) if isinstance(env, list) else {k: found(v) for k, v in env.items()}
        file = split_file(env)[0] if isinstance(env, str) else None
        return str(home / env) if file and (home / file).exists() else env

    for table in (design, *design.get("part", ())):
        if isinstance(table, dict) and "envs" in table:
            table["envs"] = found(table["envs"])
    return design
