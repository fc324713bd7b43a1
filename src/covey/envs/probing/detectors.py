"""Finding out in the probe's random play how an environment gives its action masks and its global state."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from covey.envs.apis.game import Game, Outcome, Traits
from covey.envs.introspection import numbers_in
from covey.envs.probing.trial import TraitsFound
from covey.envs.spaces.codecs import ObservationCodec
from covey.envs.spaces.descriptions import Space, describe_value, follow, leaves
from covey.envs.spaces.mapping import Adapter, Slot
from covey.envs.spaces.mask_names import VAGUE_NAMES, meaning
from covey.envs.spaces.masks import mask_form
from covey.envs.spaces.rows import rules_out_actions
from covey.envs.stepping.instance import Instance
from covey.errors import InputError

_VIEW = "(obs|observations?|view)"
_FOR_CRITIC = re.compile(
    rf"(global|world)_states?|share_obs|(critic|privileged)(_(states?|{_VIEW}))?"
    rf"|(cent|central|centrali[sz]ed)_(states?|{_VIEW})"
)
# These may be part of what the agent sees, as in {"image", "state"}, unless another entry is named as all that it sees.
_COMMON = re.compile(r"global|central|(global|shared?|joint|full)_(obs|observations?)|(env|shared?|joint)_states?")
_OWN_OR_COMMON = re.compile(r"(full_)?states?")
_WHOLE_VIEW = re.compile(rf"((local|own|agents?|actor|partial)_)?{_VIEW}|local(_state)?|actor|policy")


class MaskDetector:
    def __init__(self, adapter: Adapter, traits: Traits) -> None:
        self._adapter, self._traits = adapter, traits
        self._keys: dict[str, None] = {}
        self._forms: set[str | None] = set()
        self._masked: set[str] = set()  # the roles that have moved with a mask
        self._unmasked: set[str] = set()
        self._restricts = self._in_infos = self._at_reset = self._has_idled = False
        self._most_acting = 0
        self._first_values: dict[str, Any] = {}  # of the entries with a vague name
        self._are_alike: dict[str, bool] = {}  # for entries that may have a flag for each agent

    def observe(self, instance: Instance, row: Any) -> None:
        if row.last:
            return
        outcome, by_agent = instance.outcome, dict[str, list[Any]]()
        self._restricts = self._restricts or rules_out_actions(self._adapter.spec, row)
        self._most_acting = max(self._most_acting, int(row.acting.sum()))
        for agent, slot in instance.moving_slots().items():
            observation = outcome.observations.get(agent)
            found = next(iter(self._traits.mask_names.candidates(observation, outcome.infos.get(agent))), None)
            (self._masked if found else self._unmasked).add(slot.role)
            self._has_idled |= not row.acting[slot.index]
            form = self._note(*found, slot, observation, row) if found and slot.action.spec.choices else None
            if found and form == "flags" and self._may_be_by_agent(*found):
                by_agent.setdefault(found[0], []).append(found[1])
        for key, (first, *others) in by_agent.items():
            if others:
                is_alike = all(np.array_equal(first, other) for other in others)
                self._are_alike[key] = is_alike and self._are_alike.get(key, True)

    def result(self) -> Adapter:
        """The adapter with what was found. If the masks let one agent act at a time, the agents take turns."""
        adapter, entry = self._adapter, self._traits.mask_entry
        if unused := [key for key in self._keys if key in self._first_values or meaning(key) == "illegal"]:
            self._ignore(*unused)
        for key in (key for key, is_alike in self._are_alike.items() if is_alike):
            raise _ambiguous(key, "a flag for each agent, since it is the same for all of them")
        if entry not in ("auto", "none", *self._keys):
            raise InputError(
                f"--mask-entry names {entry!r}, but no entry, method or attribute of that name gave a mask that fits "
                "the action space. Correct the name, or leave the flag out."
            )
        masks = dataclasses.replace(
            adapter.masks,
            ignored=tuple(dict.fromkeys([*adapter.masks.ignored, *(VAGUE_NAMES if entry == "auto" else ())])),
            keys=tuple(self._keys),
            are_lists="flags" not in self._forms if self._forms else None,
            restricts=self._restricts or (self._has_idled and bool(self._keys)),
            always=tuple(sorted(self._masked - self._unmasked)),
            in_infos=self._in_infos or not self._keys,
            at_reset=self._at_reset or not self._keys,
        )
        if self._has_idled and self._most_acting == 1 and adapter.spec.size > 1:
            adapter = adapter.with_spec(turn_based=True, observes_waiting=self._traits.observe_waiting)
        return dataclasses.replace(adapter, masks=masks)

    def _note(self, key: str, value: Any, slot: Slot, observation: Any, row: Any) -> str | None:
        is_observed = isinstance(observation, Mapping) and self._traits.mask_names.find(observation, None) is value
        is_chosen, form = key == self._traits.mask_entry, mask_form(key, value, slot.action.space)
        if form is None:
            if not is_chosen:
                self._ignore(key)
            return None
        if meaning(key) == "illegal" and (np.any(value) if form == "flags" else len(value)):
            raise InputError(
                f"{key!r} may mark the actions that are illegal. If it does, give a flag for each action under the "
                "name 'action_mask', with 1 for a legal one. If it does not, give --mask-entry none."
            )
        if meaning(key) == "vague" and not is_chosen:
            first = self._first_values.setdefault(key, np.array(value))
            is_for_agents = np.shape(value) == row.alive.shape and any(
                np.array_equal(value, x) for x in (first, row.alive)
            )
            if not is_for_agents and not (is_observed and _marks_padding(value, observation, slot)):
                raise _ambiguous(key, "a mask of something else")
        self._keys[key] = None
        self._forms.add(form)
        self._in_infos |= not is_observed
        self._at_reset |= bool(row.first) and not is_observed
        return form

    def _may_be_by_agent(self, key: str, value: Any) -> bool:
        """`valid_moves` may also say which agents' last moves were valid."""
        is_doubtful = meaning(key) == "legal" and key.lower().startswith("valid") and key != self._traits.mask_entry
        return is_doubtful and len(value) == self._adapter.spec.size

    def _ignore(self, *keys: str) -> None:
        raise TraitsFound({"not_masks": (*self._traits.not_masks, *keys)})


def _ambiguous(key: str, other_reading: str) -> InputError:
    return InputError(
        f"{key!r} has the shape of an action mask, but it may also be {other_reading}. If it says which actions are "
        f"legal, give --mask-entry {key}. If not, give --mask-entry none."
    )


def _marks_padding(mask: Any, observation: Any, slot: Slot) -> bool:
    """Whether the observation has a table with a row for each flag, or readings that are 0 just where a flag is."""
    for path, leaf in leaves(slot.observation.space):
        if not path or leaf["shape"][:1] != [np.size(mask)] or (entry := follow(observation, path)) is mask:
            continue
        if len(leaf["shape"]) == 2 or np.array_equal(np.not_equal(entry, 0), np.ravel(mask)):
            return True
    return False


def find_state_entry(space: Space) -> str:
    """The entry of a described observation whose name says that it is meant for the critic, or "" if there is none."""
    return _entry(space, _FOR_CRITIC) or (_entry(space, _WHOLE_VIEW) and _entry(space, _COMMON))


def named_like_state(space: Space) -> str:
    return _entry(space, _COMMON) or _entry(space, _OWN_OR_COMMON)


def _entry(space: Space, pattern: re.Pattern[str]) -> str:
    keys = space["keys"] if space["kind"] == "dict" and len(space["keys"]) > 1 else []
    return next((key for key in keys if pattern.fullmatch(str(key).lower())), "")


class StateEntryDetector:
    """Tells by its values whether an entry `state` beside `obs` is the global state, or each agent's own."""

    def __init__(self, game: Game, spaces: Iterable[Space]) -> None:
        entries = (_entry(space, _OWN_OR_COMMON) for space in spaces if _entry(space, _WHOLE_VIEW))
        is_open = game.traits.state_entry == "auto" and len(game.possible_agents()) > 1
        self._game, self._entry = game, next(filter(None, entries), "") if is_open else ""
        self._first: Any = None
        self._has_one_size = True
        self._differs: Any = False  # for each number, whether it has differed between agents on a step
        self._changes: Any = False

    def observe(self, outcome: Outcome) -> None:
        if not self._entry:
            return
        seen = [outcome.observations.get(agent) for agent in outcome.agents if not outcome.has_ended(agent)]
        states = [numbers_in(own[self._entry]) for own in seen if isinstance(own, Mapping) and self._entry in own]
        if len(states) > 1:
            self._first = states[0].copy() if self._first is None else self._first
            self._has_one_size &= all(state.size == self._first.size for state in states)
            if self._has_one_size:
                self._differs |= (np.array(states) != states[0]).any(0)
                self._changes |= states[0] != self._first

    def result(self) -> str:
        """The entry, if it is for the critic. MARLlib's always is, though each agent may have its own version."""
        if not self._entry or hasattr(self._game.env, "get_env_info"):
            return self._entry
        if not self._has_one_size:
            return ""
        if self._first is None:
            reason = "no two agents were observed on the same step"
        elif not self._differs.any():
            return self._entry
        elif (self._changes & ~self._differs).any():
            reason = "only a part of it is the same for all agents"
        else:
            return ""
        raise InputError(
            f"Covey cannot tell whether the observations' entry {self._entry!r} is the global state or an agent's own, "
            f"because {reason}. If only a critic may see it, give --state-entry {self._entry}. If the agents may see "
            "it, give --state-entry none."
        )


class StateDetector:
    """Finds out whether `state()` works, and whether it adds anything to the observations."""

    def __init__(self, image_size: int, wanted: bool) -> None:
        self._image_size = image_size
        self._codec: ObservationCodec | None = None
        self._fault = "" if wanted else "turned off"
        self._only_observations = True

    def observe(self, game: Game, row: Any) -> None:
        if self._fault or row.last:
            return
        try:
            state = game.state()
            self._codec = self._codec or ObservationCodec(describe_value(state), self._image_size, "state()")
            vector = np.zeros(self._codec.spec.size, np.float32)
            images = [np.zeros(image.shape, image.dtype) for image in self._codec.spec.images]
            self._codec.encode(state, vector, images)
            self._codec.require_finite(vector, images)
        except Exception as error:
            absent = isinstance(error, NotImplementedError) or (
                isinstance(error, AttributeError) and error.name == "state"
            )
            first_line = str(error).partition("\n")[0]
            self._fault = "absent" if absent else f"unusable ({type(error).__name__}: {first_line})"
        else:
            joined = np.concatenate([observation.vector.ravel() for observation in row.observations])
            self._only_observations &= not images and np.array_equal(vector, joined)

    def result(self) -> tuple[Space | None, str]:
        if self._fault or self._codec is None:
            return None, f"{self._fault or 'absent'}, so the joined observations stand in"
        if self._only_observations:
            return None, "the joined observations, so it is not called"
        return self._codec.space, str(self._codec.spec)
