"""A folder of episodes, with a file for each and one that describes them."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from covey.core.errors import InputError
from covey.core.specs import EnvSpec
from covey.core.steps import Action, Episode
from covey.data.episode_files import Misfit, from_arrays, to_arrays
from covey.envs.spaces.rows import Rows
from covey.storage.files import FORMAT, cannot_read, replacing, require_format, write_file

_ABOUT, _EPISODES = "about.json", "episode-*.npz"


def require_empty(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} exists, and is not an empty folder. Choose another for the episodes.")


def write_folder(path: Path, spec: EnvSpec, about: dict[str, Any], episodes: Iterable[tuple[int, Episode]]) -> None:
    """Each episode is written as it comes, so that the folder can be used however early it is stopped."""
    for count, (number, episode) in enumerate(episodes):
        if not count:
            write_file(path / _ABOUT, json.dumps({"format": FORMAT, **about, "agents": spec.agents}, indent=1))
        with replacing(path / _EPISODES.replace("*", f"{number:06d}")) as partial:
            np.savez_compressed(partial, **to_arrays(spec, episode))


def episode_paths(path: Path) -> list[Path]:
    if not (paths := sorted(path.glob(_EPISODES))):
        raise InputError(f"{path} has no files {_EPISODES}. Write them with `covey record` or covey.write_episodes.")
    if (path / _ABOUT).exists():
        try:
            require_format(json.loads((path / _ABOUT).read_bytes())["format"], path / _ABOUT)
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
            raise InputError(
                f"{path / _ABOUT} is damaged ({error!r}). The episodes do not need it: delete it."
            ) from None
    return paths


def data_digest(path: Path) -> str:
    """It changes if an episode is added, removed, or replaced by one of another size."""
    listing = [(file.name, file.stat().st_size) for file in episode_paths(path)]
    return hashlib.sha256(repr(listing).encode()).hexdigest()[:12]


def read_episode(path: Path, spec: EnvSpec, links: Collection[str]) -> tuple[Rows, Action]:
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
    except OSError as error:
        raise cannot_read(path, error) from error
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects ({error}). Remove it, or write it again."
        ) from None
    try:
        return from_arrays(spec, arrays, links)
    except Misfit as misfit:
        raise InputError(
            f"{path} does not fit the environment: {misfit}. Use the environment and the options that it came from."
        ) from None
