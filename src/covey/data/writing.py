"""Writing a folder of episodes: one process at a time, and so that an unfinished attempt can be tried again."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from covey.core import EnvSpec
from covey.core.steps import Episode
from covey.data.episode_files import to_arrays
from covey.data.folder import ABOUT, EPISODES, episode_path, read_about
from covey.errors import InputError
from covey.storage.files import FORMAT, CannotWrite, replacing, write_file
from covey.storage.folder import RunFolder

# The key of about.json that is there until the last episode has been written. Its "players" say who plays, and its
# "digest" covers all else that decides the episodes. The digest is None if they cannot be made again, as with logs.
UNFINISHED = "unfinished"
_SCRATCH = ".covey-*"  # the lock, and files that a killed process had half written


def require_writable(path: Path) -> dict[str, Any]:
    """Refuse a folder that holds anything but an unfinished recording. Gives that recording's about.json, if any."""
    if not path.exists() or (path.is_dir() and all(file.match(_SCRATCH) for file in path.iterdir())):
        return {}
    with contextlib.suppress(InputError):
        if isinstance((about := read_about(path)).get(UNFINISHED), dict):
            return about
    advice = "Choose another for the episodes."
    if count := len(list(path.glob(EPISODES))):
        advice = (
            f"It holds {count:,} recorded episodes, which bc can learn from. The recording is finished, or comes from "
            "an earlier version of Covey and cannot be continued. Delete the folder to record again, or choose another."
        )
    raise InputError(f"{path} exists, and is not an empty folder. {advice}")


def write_folder(
    path: Path,
    spec: EnvSpec,
    about: Mapping[str, Any],
    episodes_from: Callable[[int], Iterable[tuple[int, Episode]]],
    count: int | None = None,
) -> None:
    """Write each episode as it comes, so that the folder can be used however early this is stopped.

    `episodes_from` gives the numbered episodes, starting from a number. `count` is their total, if it is known.
    """
    about = json.loads(json.dumps({"format": FORMAT, **about, "agents": spec.agents}))
    kept = min(_episodes_to_keep(path, about), (count or 1) - 1)
    episodes = iter(episodes_from(kept))
    if (first := next(episodes, None)) is None:  # up to here, a failure changes nothing on the disk
        raise InputError("There were no episodes to write. Give a list of them, each a list of steps.")
    require_writable(path)  # so that no lock is left in a folder that another process has finished meanwhile
    with RunFolder(path).locked():
        if _episodes_to_keep(path, about) < kept:
            raise InputError(f"Another process has changed {path}. Choose another folder for the episodes.")
        for old in set(path.glob(EPISODES)) - {episode_path(path, number) for number in range(kept)}:
            old.unlink()
        _write_about(path, about)
        try:
            for number, episode in itertools.chain([first], episodes):
                with replacing(episode_path(path, number)) as partial:
                    np.savez_compressed(partial, **to_arrays(spec, episode))
        except Exception:
            with contextlib.suppress(CannotWrite):
                _write_about(path, about | {UNFINISHED: about[UNFINISHED] | {"failed": True}})
            raise
        _write_about(path, {key: value for key, value in about.items() if key != UNFINISHED})
    for lock in path.glob(_SCRATCH):
        with contextlib.suppress(OSError):  # on Windows, while a process that is being refused has it open
            lock.unlink()


def _episodes_to_keep(path: Path, about: Mapping[str, Any]) -> int:
    """How many episodes an earlier attempt has written that this one would write too.

    Only the same command may take over a folder. After a failure it may have other options, which may be the cure.
    """
    if not (earlier := require_writable(path)):
        return 0
    before, now = earlier[UNFINISHED], about[UNFINISHED]
    has_same_options = earlier.get("options") == about["options"]
    has_same_names = (earlier.get("environment"), before.get("players")) == (about["environment"], now["players"])
    if not has_same_names or not (has_same_options or before.get("failed")):
        raise InputError(
            f"{path} holds an unfinished recording with another environment, options, policy or seed. Give the same "
            "ones to finish it, or choose another folder for the episodes."
        )
    if not has_same_options or now["digest"] is None or before.get("digest") != now["digest"]:
        return 0
    return next(number for number in itertools.count() if not episode_path(path, number).exists())


def _write_about(path: Path, about: Mapping[str, Any]) -> None:
    write_file(path / ABOUT, json.dumps(about, indent=1))
