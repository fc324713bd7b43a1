"""Reading the Flashbax vaults in which OG-MARL keeps its data sets.

A vault's arrays have the axes [batch, time, agent, ...]. A row holds an observation, the action that was taken on it,
and the reward and the flags that followed. Episodes lie end to end, without their last observations.
"""

import contextlib
import io
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from covey.core import EnvSpec
from covey.errors import InputError, first_few, import_extra

_METADATA = "metadata.json"
_NEEDED = ("observations", "actions", "rewards", "terminals", "truncations")


def is_vault(path: Path) -> bool:
    return bool(_data_sets(path))


def vault_files(path: Path) -> list[Path]:
    return sorted(file for file in _data_set(path).rglob("*") if file.is_file())


def _data_sets(path: Path) -> list[Path]:
    """A vault is a folder with a folder for each data set, such as Good and Poor. `path` may be either."""
    found = [path / _METADATA, *sorted(path.glob(f"*/{_METADATA}"))]
    return [file.parent for file in found if file.is_file() and (file.parent / "manifest.ocdbt").exists()]


def _data_set(path: Path) -> Path:
    if len(found := _data_sets(path)) > 1:
        names = first_few([folder.name for folder in found])
        raise InputError(f"The vault {path} has several data sets: {names}. Name one, as in --data {found[0]}.")
    return found[0]


class VaultEpisodes:
    def __init__(self, path: Path, spec: EnvSpec, agents: Sequence[str]) -> None:
        """`agents` are those along the agent axis."""
        self._spec, self._agents, self._arrays = spec, agents, _read(_data_set(path))
        if missing := [name for name in _NEEDED if name not in self._arrays]:
            raise InputError(f"The vault {path} has no {first_few(missing)}. OG-MARL's have {', '.join(_NEEDED)}.")
        for name, array in self._arrays.items():
            if name != "state" and array.shape[2:3] != (len(agents),):
                raise InputError(
                    f"The vault {path} has {name} of shape {array.shape}, and the axes must be batch, time and the "
                    f"environment's {len(agents)} agents. Use the environment and the options that it came from."
                )
        flags = self._arrays["terminals"].astype(bool) | self._arrays["truncations"].astype(bool)
        if not flags.size:
            raise InputError(f"The vault {path} is empty. Write its buffer into it first.")
        self._places = []
        for column, is_over in enumerate(flags.reshape(*flags.shape[:2], -1).all(-1)):
            edges = np.union1d(np.flatnonzero(is_over) + 1, [0, len(is_over)])
            self._places += [(column, slice(start, stop)) for start, stop in itertools.pairwise(edges)]

    def __len__(self) -> int:
        return len(self._places)

    def episode(self, number: int) -> dict[str, NDArray[Any]]:
        """Its arrays, under the names that they have in an episode's file."""
        own = {name: array[self._places[number]] for name, array in self._arrays.items()}
        count = len(own["rewards"])
        has_died = np.logical_or.accumulate(own["terminals"].astype(bool).reshape(count, -1))
        alive = np.vstack([np.ones_like(has_died[:1]), ~has_died])
        acting, terminated = _with_blank_row(alive[:-1]), np.diff(alive, axis=0, prepend=True)
        arrays = {"time_limit": np.array(alive[-1].any())}
        arrays |= {"state": _with_blank_row(own["state"].reshape(count, -1))} if "state" in own else {}
        roles = {agent: role for role in self._spec.roles for agent in role.agents}
        for i, agent in enumerate(self._agents):
            seen, action = roles[agent].observation, roles[agent].action
            observations, taken = (own[name][:, i].reshape(count, -1) for name in ("observations", "actions"))
            entries = {"alive": alive[:, i], "acting": acting[:, i], "terminated": terminated[:, i]}
            entries["observation"] = _with_blank_row(_unpadded(observations, seen.size) * alive[:-1, i, None])
            entries["reward"] = own["rewards"][:, i].reshape(-1)
            if action.low:  # the others' padding may hold anything
                entries["continuous"] = taken[:, : len(action.low)] if taken.shape[1] == self._spec.dims else taken
            else:
                entries["discrete"] = taken
            if "legals" in own and action.choices:
                entries["action_mask"] = _with_blank_row(_unpadded(own["legals"][:, i], sum(action.choices)))
            arrays |= {f"{agent}/{name}": array for name, array in entries.items()}
        return arrays


def _read(folder: Path) -> dict[str, NDArray[Any]]:
    vault = import_extra("flashbax.vault", "vaults")
    try:
        with contextlib.redirect_stdout(io.StringIO()), jax.default_device(jax.local_devices(backend="cpu")[0]):
            experience = vault.Vault("", rel_dir=str(folder.parent), vault_uid=folder.name).read().experience
        infos = experience.get("infos", {})
        found = {name: experience.get(name) for name in _NEEDED} | {
            name: infos.get(name) for name in ("legals", "state")
        }
    except (OSError, ValueError, LookupError, AssertionError, AttributeError) as error:
        raise InputError(f"The vault {folder} is damaged ({error!s:.200}). Download or write it again.") from None
    if by_name := [name for name, value in found.items() if isinstance(value, Mapping)]:
        raise InputError(f"The vault {folder} holds {by_name[0]} by name. Stack the agents' along a third axis.")
    return {name: np.asarray(array) for name, array in found.items() if array is not None}


def _with_blank_row(array: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([array, np.zeros_like(array[:1])])


def _unpadded(rows: NDArray[Any], size: int) -> NDArray[Any]:
    """OG-MARL pads unlike agents' rows with zeros. Anything else stays, and is then refused for its shape."""
    return rows if rows[:, size:].any() else rows[:, :size]
