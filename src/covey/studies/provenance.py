"""The identity of what a study or a search was run with, so that it is not continued with something else."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from covey.config import identity
from covey.config.environments.identity import identify_unbuilt
from covey.config.environments.names import EnvReference, short_name
from covey.config.teams import by_team, is_saved
from covey.core.algorithm import EncoderFactory
from covey.errors import InputError, warn_once
from covey.policies.trained import algorithms_of
from covey.storage.folder import RunFolder, find_policy
from covey.studies.design import Cell, algorithm_kind
from covey.studies.final_scores import read_final_score
from covey.studies.manifest import read_record_file, write_record_file
from covey.user_code.fingerprints import file_digest
from covey.user_code.loading import load_code
from covey.user_code.named_code import remember_options
from covey.user_code.names import split_file
from covey.user_code.origins import FROM_PYTHON, origin_of

SOURCES = "sources.json"


class Dependency(NamedTuple):
    """An entry of a run's identity, with the name of the environment, the code, the data or the saved policy."""

    name: str
    digest: str | None


def environment_of(cell: Cell) -> dict[str, Dependency]:
    return _named("environment", EnvReference.of(cell.env).name, identify_unbuilt(cell.env, cell.config["env"]))


def method_of(cell: Cell, encoder: EncoderFactory | None) -> dict[str, Dependency]:
    found: dict[str, Dependency] = {}
    players = by_team(cell.algo)
    for team, player in players.items():
        of_team = "" if team == "all" else f" of team {team}"
        if not is_saved(player):
            found |= _code(f"algorithm{of_team}", algorithm_kind(player))
            if own_encoder := encoder or getattr(player, "encoder", None):
                found |= _code(f"encoder{of_team}", own_encoder)
        elif isinstance(player, str | os.PathLike):
            found[f"saved policy{of_team}"] = _saved_policy(os.fspath(player))
        else:
            weights = identity.weights_digest(algorithms_of([player]))
            found[f"saved policy{of_team}{identity.WEIGHTS}"] = Dependency("", weights)
    for key, name in cell.code_settings.items():
        found |= _code(key.removeprefix("algo.").removeprefix("team.all."), load_code(name))
    remember_options({"algo": cell.config["algo"], "code": cell.code_settings})
    if cell.config.get("init"):
        found["policy of --init"] = _saved_policy(cell.config["init"])
    if data := cell.config.get("data"):
        found["data"] = Dependency(data, identity.identify_data(data)["data"])
    return found


def require_same_dependencies(path: Path, groups: Mapping[str, Mapping[str, Dependency]]) -> None:
    """Check the runs in each subfolder of `path` against its record, and then bring that record up to date."""
    records = read_record_file(path / SOURCES, "groups")
    for group, now in groups.items():
        started = sorted(config.parent for config in (path / group).glob("**/config.toml"))
        if started and group in records:
            before = {what: Dependency(*pair) for what, pair in records[group].items()}
            for what in sorted(before.keys() | now.keys()):
                if _can_be_compared(what, before, now, started[0]):
                    _compare(path, path / group, what, before.get(what), now.get(what), started)
        elif started and "environment" in now:
            _compare_with_config(started[0], now["environment"])
        records[group] = dict(now)
    write_record_file(path / SOURCES, "groups", records)


def _can_be_compared(what: str, before: Mapping[str, Dependency], now: Mapping[str, Dependency], run: Path) -> bool:
    """An earlier release recorded less. Only a run can tell whether its environment reads a file, or writes it."""
    if what.startswith(identity.FILE):
        return what in before and what in now and what in RunFolder(run).read_config().get("digests", {})
    if not identity.is_detail(what) and what != "data":
        return True
    if what.endswith(identity.INPUTS) and what not in before and now[what].name.startswith(FROM_PYTHON):
        warn_once(f"{run.parent} has no full record of {now[what].name}, which is taken to be what its runs had.")
    return what in before and what in now


def _compare(
    path: Path, runs: Path, what: str, old: Dependency | None, new: Dependency | None, started: Sequence[Path]
) -> None:
    advice = f"Give another --out or, if the difference does not matter to those runs, delete {path / SOURCES}."
    subject = identity.subject_of(what)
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
    if edited and (old.name != new.name or any(map(read_final_score, started))):
        raise InputError(f"{change} since runs in {runs} finished. {advice}")
    if edited:
        warn_once(f"{change}. The unfinished runs go on with it as it is now.")
    elif old.name != new.name:
        warn_once(f"The {subject} was {old.name}. {new.name} has the same code, and is taken to be the same.")


def _compare_with_config(run: Path, new: Dependency) -> None:
    """Without a record, as in format 1, a run still names its environment. A file that is gone has been moved."""
    name = RunFolder(run).read_config()["environment"]
    file = split_file(name)[0]
    if name != new.name and file and file_digest(file) not in (None, new.digest):
        raise _other_file(run.parent, "environment", name, new.name)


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
