"""From a user's own log of an episode, in PettingZoo's dictionaries, to its steps and actions."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from covey.core.errors import InputError, first_few, unknown
from covey.core.specs import LinkSpec
from covey.core.steps import Episode
from covey.data.episode_files import from_arrays, in_policy_units, to_arrays
from covey.envs.adapters.game import EVERYBODY
from covey.envs.spaces.codecs import ContractError, mismatch
from covey.envs.spaces.links import has_links
from covey.envs.spaces.mapping import Adapter, Slot
from covey.envs.spaces.naming import agent_name
from covey.envs.spaces.rows import Rows, blank_actions

_KEYS = ("observations", "infos", "actions", "rewards", "terminations", "truncations")


def episode_from_log(adapter: Adapter, number: int, log: Iterable[Mapping[str, Any]]) -> Episode:
    entries, time = [copy.deepcopy(entry) for entry in log], 0  # a log may reuse its arrays and its dicts
    try:
        for time, entry in enumerate(entries):  # noqa: B007
            _require_entry(entry)
        if not any(has_links(info) for entry in entries for info in entry.get("infos", {}).values()):
            adapter = adapter.with_spec(links=LinkSpec())
        spec = adapter.spec
        entries += [{}] if not entries or "actions" in entries[-1] else []  # the last observation was not logged
        rows, count = Rows(spec, (len(entries),)), len(entries) - 1
        actions = blank_actions(spec, (count,))
        present = np.zeros(spec.size, bool)
        for time, entry in enumerate(entries):
            row = rows.view(time)
            slots = adapter.slots(row)
            _write_observations(entry, slots, row)
            may_be_unobserved = spec.turn_based or time == count
            present = row.alive[:] = (row.alive | (present & may_be_unobserved)) & ~row.terminated
            if time < count:
                _write_actions(entry, slots, row, actions.discrete[time], actions.continuous[time])
                _write_outcome(entry, slots, rows.view(time + 1), present)
    except (ContractError, InputError) as error:
        raise InputError(f"Episode {number}, step {time}: {str(error).rstrip('.')}.") from None
    rows.step.terminal[-1] = not present.any()
    episode = Episode(rows.step, actions._replace(continuous=in_policy_units(spec, actions.continuous)))
    try:
        from_arrays(spec, to_arrays(spec, episode))
    except InputError as error:
        raise InputError(f"Episode {number}, {error}.") from None
    return episode


def _require_entry(entry: Any) -> None:
    if not isinstance(entry, Mapping) or "observations" not in entry:
        raise InputError(f"expected a dict with 'observations' and 'actions', got {entry!r:.60}")
    for key, value in entry.items():
        if key not in _KEYS:
            raise unknown("key", key, _KEYS)
        if not isinstance(value, Mapping):
            raise mismatch(f"key {key!r}", (), "a dict by agent", f"{value!r:.60}")


def _by_slot(entry: Mapping[str, Any], key: str, slots: Mapping[str, Slot]) -> list[tuple[Slot, Any, Any]]:
    """Each agent's slot, its own id, and its value under this key."""
    found = []
    for agent, value in entry.get(key, {}).items():
        if agent == EVERYBODY:
            continue
        if (slot := slots.get(agent_name(agent) or "")) is None:
            raise InputError(f"agent {agent!r}, key {key!r}: the environment's agents are {first_few(list(slots))}")
        found.append((slot, agent, value))
    return found


def _write_outcome(entry: Mapping[str, Any], slots: Mapping[str, Slot], row: Any, present: Any) -> None:
    """What the entry's actions brought about. `row` is the step after them."""
    for slot, agent, reward in _by_slot(entry, "rewards", slots):
        try:
            row.reward[slot.index] = float(np.asarray(reward).item())
        except (TypeError, ValueError):
            raise mismatch(f"agent {agent!r}, reward", (), "one number", f"{reward!r:.60}") from None
    for slot, _, flag in _by_slot(entry, "terminations", slots):
        row.terminated[slot.index] = flag
    if entry.get("terminations", {}).get(EVERYBODY):
        row.terminated[:] = present


def _write_observations(entry: Mapping[str, Any], slots: Mapping[str, Slot], row: Any) -> None:
    for slot, agent, observation in _by_slot(entry, "observations", slots):
        if observation is not None and not row.terminated[slot.index]:
            slot.write(observation, entry.get("infos", {}).get(agent), acting=agent in entry.get("actions", {}))
            slot.require_finite()
            slot.require_in_range()
            row.alive[slot.index], row.acting[slot.index] = True, "actions" not in entry


def _write_actions(entry: Mapping[str, Any], slots: Mapping[str, Slot], row: Any, discrete: Any, vectors: Any) -> None:
    if "actions" not in entry:
        raise InputError("key 'actions': only an episode's last step may have none")
    for slot, agent, action in _by_slot(entry, "actions", slots):
        if entry["observations"].get(agent) is None:
            raise mismatch(f"agent {agent!r}, observation", (), "one for every agent that acts", "none")
        try:
            slot.action.encode(action, discrete[slot.index], vectors[slot.index], clips=False)
        except (ContractError, LookupError, TypeError, ValueError) as error:
            problem = error if isinstance(error, ContractError) else f"action: {action!r:.60} is not in its space"
            raise InputError(f"agent {agent!r}, {problem}") from None
        row.acting[slot.index] = row.alive[slot.index]
