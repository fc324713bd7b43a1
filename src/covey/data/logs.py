"""From a user's own log of an episode, in PettingZoo's dictionaries, to its steps and actions."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from covey.core import LinkSpec
from covey.core.conversion import BOOLEANS
from covey.core.steps import Episode
from covey.data.episode_files import from_arrays, in_policy_units, to_arrays
from covey.envs.apis.game import EVERYBODY
from covey.envs.apis.rewards import as_reward, team_reward
from covey.envs.spaces.codecs import ContractError, mismatch
from covey.envs.spaces.links import has_links
from covey.envs.spaces.mapping import Adapter, Slot
from covey.envs.spaces.naming import agent_name
from covey.envs.spaces.rows import Rows, blank_actions
from covey.errors import InputError, first_few, unknown

_KEYS = ("observations", "infos", "actions", "rewards", "terminations", "truncations")


def episodes_from_logs(adapter: Adapter, logs: Any) -> Iterator[tuple[int, Episode]]:
    if not _is_sequence(logs):
        advice = "If it holds them by name, pass its values()." if isinstance(logs, Mapping) else ""
        raise InputError(f"Expected a list of episodes, each a list of steps, got {logs!r:.60}. {advice}".strip())
    for number, log in enumerate(logs):
        if not _is_sequence(log):
            advice = "To write one episode, pass [steps]." if isinstance(log, Mapping) else ""
            raise InputError(f"Episode {number}: expected a list of steps, got {log!r:.60}. {advice}".strip())
        yield number, _episode_from_log(adapter, number, log)


def _is_sequence(value: Any) -> bool:
    is_iterable = isinstance(value, Iterable) or hasattr(value, "__getitem__")
    return is_iterable and not (isinstance(value, Mapping | os.PathLike | bytes) or np.isscalar(value))


def _episode_from_log(adapter: Adapter, number: int, log: Iterable[Mapping[str, Any]]) -> Episode:
    entries, time = [copy.deepcopy(entry) for entry in log], 0  # a log may reuse its arrays and its dicts
    try:
        for time, entry in enumerate(entries):  # noqa: B007
            _require_entry(entry)
        if not any(has_links(info) for entry in entries for info in entry.get("infos", {}).values()):
            adapter = adapter.with_spec(links=LinkSpec())
        adapter = adapter.with_spec(costs=())  # which a log does not have
        spec = adapter.spec
        entries += [{}] if not entries or "actions" in entries[-1] else []  # the last observation was not logged
        rows, count = Rows(spec, (len(entries),)), len(entries) - 1
        actions = blank_actions(spec, (count,))
        present, endings = np.zeros(spec.size, bool), _Endings(spec.size)
        for time, entry in enumerate(entries):
            row = rows.view(time)
            slots = adapter.slots(row)
            can_act = _write_observations(entry, slots, row, endings)
            may_be_unobserved = spec.turn_based or time == count
            present = row.alive[:] = (row.alive | (present & may_be_unobserved)) & ~row.terminated
            if time == count:
                _require_no_outcome(entry, slots, endings)
                break
            _write_actions(entry, slots, row, endings, actions.discrete[time], actions.continuous[time])
            row.acting[:] &= can_act  # as in play, an action counts for nothing on another agent's turn
            after = rows.view(time + 1)
            after.reward[:], after.terminated[:] = _rewards(entry, slots), endings.update(entry, slots, present)
    except (ContractError, InputError) as error:
        raise InputError(f"Episode {number}, step {time}: {str(error).rstrip('.')}.") from None
    rows.step.terminal[-1] = not present.any()
    episode = Episode(rows.step, actions._replace(continuous=in_policy_units(spec, actions.continuous)))
    try:
        from_arrays(spec, to_arrays(spec, episode))
    except InputError as error:
        raise InputError(f"Episode {number}, {error}.") from None
    return episode


class _Endings:
    """Which agents have ended so far. One comes back only if a later step says outright that it has not ended."""

    def __init__(self, size: int) -> None:
        self.terminated, self.truncated = np.zeros((2, size), bool)
        self._is_over = False

    @property
    def ended(self) -> Any:
        return self.terminated | self.truncated

    def update(self, entry: Mapping[str, Any], slots: Mapping[str, Slot], present: Any) -> Any:
        """Read a step's flags. Gives the agents that it terminates."""
        before, is_over = self.ended, self._is_over
        for key, flags in (("terminations", self.terminated), ("truncations", self.truncated)):
            for slot, agent, value in _by_slot(entry, key, slots):
                if value is not None:
                    flags[slot.index] = _as_flag(agent, key, value) or (is_over and flags[slot.index])
        for key, flags in (("terminations", self.terminated), ("truncations", self.truncated)):
            if (value := entry.get(key, {}).get(EVERYBODY)) is not None and _as_flag(EVERYBODY, key, value):
                flags |= ~self.ended
                self._is_over = True
        return self.terminated & ~before & present


def _as_flag(agent: Any, key: str, value: Any) -> bool:
    """A log that was read from a text file may hold "False" or "0", which `bool` would take for true."""
    item = value.item() if getattr(value, "size", 0) == 1 else value
    if isinstance(item, str) and item.strip().lower() in BOOLEANS:
        return BOOLEANS[item.strip().lower()]
    if isinstance(item, int | float) and item in (0, 1):
        return bool(item)
    raise mismatch(f"agent {agent!r}, key {key!r}", (), "true or false", f"{value!r:.60}")


def _require_entry(entry: Any) -> None:
    if not isinstance(entry, Mapping) or "observations" not in entry:
        raise InputError(f"expected a dict with 'observations' and 'actions', got {entry!r:.60}")
    for key, value in entry.items():
        if key not in _KEYS:
            raise unknown("key", key, _KEYS)
        if not isinstance(value, Mapping):
            raise mismatch(f"key {key!r}", (), "a dict by agent", f"{value!r:.60}")


def _require_no_outcome(last: Mapping[str, Any], slots: Mapping[str, Slot], endings: _Endings) -> None:
    """What a step without actions paid or ended would be lost."""
    before = endings.ended
    endings.update(last, slots, before)
    if _rewards(last, slots).any() or (endings.ended & ~before).any():
        raise InputError(
            "the last step has no actions, but it pays a reward or ends an agent. Give rewards and flags in the step "
            "whose actions brought them about"
        )


def _by_slot(entry: Mapping[str, Any], key: str, slots: Mapping[str, Slot]) -> list[tuple[Slot, Any, Any]]:
    """Each agent's slot, its own id, and its value under this key."""
    found = []
    for agent, value in entry.get(key, {}).items():
        if (name := agent_name(agent)) is not None and name in slots:
            found.append((slots[name], agent, value))
        elif agent != EVERYBODY or key == "actions":
            raise InputError(f"agent {agent!r}, key {key!r}: the environment's agents are {first_few(list(slots))}")
    return found


def _rewards(entry: Mapping[str, Any], slots: Mapping[str, Slot]) -> Any:
    """As in play, an agent that has left is still paid, and a key such as `__all__` may hold the team's reward."""
    given = entry.get("rewards", {})
    own = {agent: slots[name] for agent in given if (name := agent_name(agent)) is not None and name in slots}
    rewards = np.zeros(len(slots))
    for agent, slot in own.items():
        rewards[slot.index] = as_reward(agent, given[agent])
    return rewards + team_reward(given, own or slots)


def _write_observations(entry: Mapping[str, Any], slots: Mapping[str, Slot], row: Any, endings: _Endings) -> Any:
    """Gives which agents have a legal action, and need not wait for their turn."""
    can_act = np.zeros(len(slots), bool)
    for slot, agent, observation in _by_slot(entry, "observations", slots):
        if observation is not None and not endings.terminated[slot.index]:
            is_acting = agent in entry.get("actions", {}) and not endings.ended[slot.index]
            can_act[slot.index] = slot.write(observation, entry.get("infos", {}).get(agent), acting=is_acting)
            slot.require_finite()
            row.alive[slot.index], row.acting[slot.index] = True, "actions" not in entry
    return can_act


def _write_actions(
    entry: Mapping[str, Any], slots: Mapping[str, Slot], row: Any, endings: _Endings, discrete: Any, vectors: Any
) -> None:
    if "actions" not in entry:
        raise InputError("key 'actions': only an episode's last step may have none")
    for slot, agent, action in _by_slot(entry, "actions", slots):
        if endings.ended[slot.index] and action is None:  # as an AEC loop gives for a finished player
            continue
        if endings.ended[slot.index]:
            raise InputError(
                f"agent {agent!r}, key 'actions': the agent acts, but an earlier step ended it. Leave out the actions "
                "of agents that have ended, and give each episode a list of its own"
            )
        if entry["observations"].get(agent) is None:
            raise mismatch(f"agent {agent!r}, observation", (), "one for every agent that acts", "none")
        try:
            slot.action.encode(action, discrete[slot.index], vectors[slot.index], clips=False)
        except (ContractError, LookupError, TypeError, ValueError) as error:
            problem = error if isinstance(error, ContractError) else f"action: {action!r:.60} is not in its space"
            raise InputError(f"agent {agent!r}, {problem}") from None
        row.acting[slot.index] = row.alive[slot.index]
