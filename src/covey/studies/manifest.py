"""A study's record of its cells, by which it refuses to continue one with other settings."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from covey.errors import InputError
from covey.privacy.redaction import without_secrets
from covey.storage.files import FORMAT, cannot_read, require_format, write_file
from covey.storage.folder import RunFolder
from covey.studies.design import Cell
from covey.studies.grids import flattened

MANIFEST = "study.json"
JOURNAL = "optuna.journal"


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


def record_cells(path: Path, cells: Sequence[Cell]) -> None:
    records = read_manifest(path)
    for cell in cells:
        new = cell.record()
        was, now = (flattened(record.get("request", {})) for record in (records.get(cell.folder, new), new))
        changed = sorted(key for key in was.keys() | now.keys() if was.get(key) != now.get(key))
        if changed and RunFolder(path / cell.folder).config_path.exists():
            key = changed[0]
            raise InputError(
                f"{path / cell.folder} was run with {key} = {was.get(key, 'its default')}, and now it is "
                f"{now.get(key, 'left to its default')}. Give the same settings to continue, or another --out."
            )
        records[cell.folder] = new
    write_record_file(path / MANIFEST, "cells", records)


def _not_ours(path: Path, fault: str) -> InputError:
    return InputError(
        f"{path} is damaged, or is not Covey's ({fault}). If it is your own, choose another --out. If not, delete it "
        "and give the study again."
    )
