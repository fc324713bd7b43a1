"""A study's records of its cells and of their identities, so that it is not continued with something else."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from covey.config import identity
from covey.config.environments.identity import identify_unbuilt
from covey.config.environments.names import EnvReference, short_name
from covey.config.teams import by_team, is_saved
from covey.errors import InputError, warn_once
from covey.policies.trained import algorithms_of
from covey.privacy.redaction import without_secrets
from covey.storage.files import FORMAT, cannot_read, require_format, write_file
from covey.storage.folder import RunFolder, find_policy
from covey.studies.design import Cell, algorithm_kind
from covey.studies.final_scores import read_final_score
from covey.studies.grids import flattened
from covey.user_code.fingerprints import file_digest
from covey.user_code.loading import load_code
from covey.user_code.named_code import remember_options
from covey.user_code.names import split_file
from covey.user_code.origins import FROM_PYTHON, origin_of

MANIFEST, SOURCES, JOURNAL = "study.json", "sources.json", "optuna.journal"


def read_record_file(path: Path, key: str) -> dict[str, dict[str, Any]]:
    """The records under `key` in one of a study's JSON files, or none if there is no such file."""
    try:
        content = json.loads(path.read_bytes())
        number, records = content["format"], {name: dict(record) for name, record in content[key].items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise cannot_read(path, error) from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise _not_ours(path, repr(error)) from error
    require_format(number, path)
    return records


def write_record_file(path: Path, key: str, records: dict[str, Any]) -> None:
    write_file(path, json.dumps({"format": FORMAT, key: records}, indent=1))


def read_manifest(path: Path) -> dict[str, Any]:
    """Each cell's record, by its folder; nothing if `path` is no study's."""
    records = read_record_file(path / MANIFEST, "cells")
    for name, record in records.items():
        if not all(isinstance(record.get(label), str) for label in ("task", "method")):
            raise _not_ours(path / MANIFEST, f"{name} has no task or no method")
        record["request"] = without_secrets(record.get("request", {}))  # an earlier release stored them
    return records


def _not_ours(path: Path, fault: str) -> InputError:
    return InputError(
        f"{path} is damaged, or is not Covey's ({fault}). If it is your own, choose another --out. If not, delete it "
        "and give the study again."
    )


def record_cells(path: Path, cells: Sequence[Cell]) -> None:
    """Add the cells to the study's records. Those that have started must have the same settings and identity."""
    records = read_manifest(path)
    for cell in cells:
        record = cell.record()
        if cell.folder in records and any(
            (path / cell.folder / name).exists() for name in ("config.toml", "final.json")
        ):
            require_same_request(path / cell.folder, records[cell.folder]["request"], record["request"])
        records[cell.folder] = record
    write_record_file(path / MANIFEST, "cells", records)
    tasks = {cell.folder.partition("/")[0]: cell for cell in cells}
    methods = {cell.folder.rpartition("/")[0]: cell for cell in cells}
    groups = {task: environment_of(cell) for task, cell in tasks.items()}
    require_same_dependencies(path, groups | {method: method_of(cell) for method, cell in methods.items()})


def require_same_request(folder: Path, before: Mapping[str, Any], request: Mapping[str, Any]) -> None:
    was, now = flattened(before), flattened(request)
    was = {"metric": now.get("metric"), **was}  # runs of formats 1 and 2 had none
    for key in sorted(key for key in was.keys() | now.keys() if was.get(key) != now.get(key)):
        raise InputError(
            f"{folder} was run with {key.removeprefix('request.')} = {was.get(key, 'its default')}, and now it is "
            f"{now.get(key, 'left to its default')}. Give the same settings to continue, or another --out."
        )


class Dependency(NamedTuple):
    """An entry of a run's identity, with the name of the environment, the code, the data or the saved policy."""

    name: str
    digest: str | None


def environment_of(cell: Cell) -> dict[str, Dependency]:
    return _named("environment", EnvReference.of(cell.env).name, identify_unbuilt(cell.env, cell.config["env"]))


def method_of(cell: Cell) -> dict[str, Dependency]:
    found: dict[str, Dependency] = {}
    for team, player in by_team(cell.algo).items():
        of_team = "" if team == "all" else f" of team {team}"
        if not is_saved(player):
            found |= _code(f"algorithm{of_team}", algorithm_kind(player))
            if encoder := cell.encoder or getattr(player, "encoder", None):
                found |= _code(f"encoder{of_team}", encoder)
        elif isinstance(player, str | os.PathLike):
            found[f"saved policy{of_team}"] = _saved_policy(os.fspath(player))
        else:
            weights = identity.weights_digest(algorithms_of([player]))
            found[f"saved policy{of_team}{identity.WEIGHTS}"] = Dependency("", weights)
    for key, name in cell.code_settings.items():
        found |= _code(key.removeprefix("algo.").removeprefix("team.all."), load_code(name))
    remember_options({"algo": cell.config["algo"], "code": cell.code_settings})
    if cell.config.get("init") and "init" not in cell.code_settings:
        found["policy of --init"] = _saved_policy(cell.config["init"])
    if data := cell.config.get("data"):
        found["data"] = Dependency(data, identity.identify_data(data)["data"])
    return found


def require_same_dependencies(path: Path, groups: Mapping[str, Mapping[str, Dependency]]) -> None:
    """Check the runs in each subfolder of `path` against its record, and then bring that record up to date."""
    records = read_record_file(path / SOURCES, "groups")
    for group, now in groups.items():
        started = _started(path / group)
        if started and group in records:
            before = {what: Dependency(*pair) for what, pair in records[group].items()}
            for what in sorted(before.keys() | now.keys()):
                if _can_be_compared(what, before, now, started[0]):
                    _compare(path, group, what, before.get(what), now.get(what))
        elif started and "environment" in now:
            # Without a record, as in format 1, a run still names its environment. A file that is gone has been moved.
            was, new = RunFolder(started[0]).read_config()["environment"], now["environment"]
            if was != new.name and (file := split_file(was)[0]) and file_digest(file) not in (None, new.digest):
                raise _other_file(started[0].parent, "environment", was, new.name)
        records[group] = dict(now)
    write_record_file(path / SOURCES, "groups", records)


def _started(folder: Path) -> list[Path]:
    return sorted(config.parent for config in folder.glob("**/config.toml"))


def _can_be_compared(what: str, before: Mapping[str, Dependency], now: Mapping[str, Dependency], run: Path) -> bool:
    """An earlier release recorded less. Only a run can tell whether its environment reads a file, or writes it."""
    if what.startswith(identity.FILE):
        return what in before and what in now and what in RunFolder(run).read_config().get("digests", {})
    if not identity.is_detail(what) and what != "data":
        return True
    if what.endswith(identity.INPUTS) and what not in before and now[what].name.startswith(FROM_PYTHON):
        warn_once(f"{run.parent} has no full record of {now[what].name}, which is taken to be what its runs had.")
    return what in before and what in now


def _compare(path: Path, group: str, what: str, old: Dependency | None, new: Dependency | None) -> None:
    advice = f"Give another --out or, if the difference does not matter to those runs, delete {path / SOURCES}."
    runs, subject = path / group, identity.subject_of(what)
    if old is None or new is None or short_name(old.name) != short_name(new.name):
        was, now = (each.name if each else "none" for each in (old, new))
        raise InputError(f"The {subject} of the runs in {runs} was {was}, and now it is {now}. {advice}")
    if identity.is_unknown(old.digest) or identity.is_unknown(new.digest):
        raise InputError(
            f"The {subject}, {new.name}, holds a Python object that cannot be compared, such as an open file, so Covey "
            f"cannot tell whether the runs in {runs} had the same. Build that object inside a factory that is named "
            f"as file.py:factory, and give another --out. If you know that it is the same, delete {path / SOURCES}."
        )
    edited = None not in (old.digest, new.digest) and old.digest != new.digest
    if edited and old.name != new.name and not identity.is_detail(what):
        raise _other_file(runs, what, old.name, new.name)
    change = identity.describe_change(what, new.name, old.digest, new.digest)
    if edited and (old.name != new.name or any(map(read_final_score, _started(runs)))):
        raise InputError(f"{change} since runs in {runs} finished. {advice}")
    if edited:
        warn_once(f"{change}. The unfinished runs go on with it as it is now.")
    elif old.name != new.name:
        warn_once(f"The {subject} was {old.name}. {new.name} has the same code, and is taken to be the same.")


def _other_file(runs: Path, what: str, old: str, new: str) -> InputError:
    return InputError(
        f"The {what} of the runs in {runs} was {old}, and {new} has other code. Give another --out, or give both in "
        "one study."
    )


def _code(what: str, thing: Any) -> dict[str, Dependency]:
    return _named(what, origin_of(thing), identity.identify_code(what, thing))


def _named(what: str, name: str, entries: identity.Identity) -> dict[str, Dependency]:
    return {what: Dependency(name, None)} | {entry: Dependency(name, digest) for entry, digest in entries.items()}


def _saved_policy(reference: str) -> Dependency:
    return Dependency(reference, hashlib.sha256(find_policy(reference)[1].read_bytes()).hexdigest()[:12])
