"""Reading a folder of episodes, with a file for each and one that describes them."""

import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from covey.core import Action, EnvSpec
from covey.data.episode_files import Misfit, from_arrays
from covey.data.vaults import VaultEpisodes, is_vault, vault_files
from covey.envs.spaces.rows import Rows
from covey.errors import InputError
from covey.storage.files import cannot_read, require_format

ABOUT, EPISODES = "about.json", "episode-*.npz"


def episode_path(folder: Path, number: int) -> Path:
    return folder / EPISODES.replace("*", f"{number:06d}")


def episode_paths(path: Path) -> list[Path]:
    if not (paths := sorted(path.glob(EPISODES))):
        raise InputError(f"{path} has no files {EPISODES}. Write them with `covey record` or covey.write_episodes.")
    read_about(path)
    return paths


def read_about(folder: Path) -> dict[str, Any]:
    """The description of the episodes. A folder that was written without Covey may have none."""
    if not os.path.lexists(path := folder / ABOUT):
        return {}
    try:
        about: dict[str, Any] = json.loads(path.read_bytes())
        number, texts = about["format"], [about.get("environment", ""), *about.get("options", {}).values()]
        if not all(isinstance(text, str) for text in [*texts, *about.get("identity", {}).values()]):
            raise TypeError("the environment, its options and its identity must be text")
    except OSError as error:
        raise cannot_read(path, error) from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error!r}). The episodes do not need it: delete it.") from None
    require_format(number, path)
    return about


def data_digest(path: Path) -> str:
    """It changes if an episode is added, removed or changed."""
    digest = hashlib.sha256()
    for episode in vault_files(path) if is_vault(path) else episode_paths(path):
        try:
            with episode.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise cannot_read(episode, error) from error
    return digest.hexdigest()[:12]


def episode_reader(
    path: Path, spec: EnvSpec, wanted: Collection[str], agents: Sequence[str]
) -> tuple[Callable[[int], tuple[Rows, Action]], int]:
    """A function that reads an episode of a folder or of a vault by its number, and the number of episodes.

    `wanted` is as in `from_arrays`. `agents` are in the environment's own order, which is that of a vault's arrays.
    """
    if is_vault(path):
        vault = VaultEpisodes(path, spec, agents)
        return lambda i: _fitted(f"Episode {i} of {path}", vault.episode(i), spec, wanted), len(vault)
    paths = episode_paths(path)
    return lambda i: read_episode(paths[i], spec, wanted), len(paths)


def read_episode(path: Path, spec: EnvSpec, wanted: Collection[str]) -> tuple[Rows, Action]:
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
    except OSError as error:
        raise cannot_read(path, error) from error
    except (ValueError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects ({error}). Remove it, or write it again."
        ) from None
    for name, member in arrays.items():
        if not isinstance(member, np.ndarray):
            raise InputError(f"{path} holds {name!r}, which is not a NumPy array. Write the file with numpy.savez.")
    return _fitted(str(path), arrays, spec, wanted)


def _fitted(episode: str, arrays: Mapping[str, Any], spec: EnvSpec, wanted: Collection[str]) -> tuple[Rows, Action]:
    if spec.state and "state" in wanted and "state" not in arrays:
        raise InputError(f"{episode} has no global state, which this method reads. Use one that does not, such as vdn.")
    try:
        return from_arrays(spec, arrays, wanted)
    except Misfit as misfit:
        raise InputError(
            f"{episode} does not fit the environment: {misfit}. Use the environment and the options that it came from."
        ) from None
