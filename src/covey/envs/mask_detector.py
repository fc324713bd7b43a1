"""Finds out in the probe's random play how an environment gives its action masks."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from covey.envs.adapters.game import Traits
from covey.envs.instance import Instance
from covey.envs.spaces.descriptions import leaves
from covey.envs.spaces.mapping import Adapter, Slot
from covey.envs.spaces.masks import VAGUE_NAMES, mask_candidates, mask_form
from covey.envs.spaces.rows import rules_out_actions
from covey.envs.trial import TraitsFound


class MaskDetector:
    def __init__(self, adapter: Adapter, traits: Traits) -> None:
        self._adapter, self._traits = adapter, traits
        self._keys: dict[str, None] = {}
        self._forms: set[str | None] = set()
        self._masked: set[str] = set()  # the roles that have moved with a mask
        self._unmasked: set[str] = set()
        self._restricts = self._in_infos = self._at_reset = self._has_idled = False
        self._most_acting = 0

    def observe(self, instance: Instance, row: Any) -> None:
        if row.last:
            return
        outcome = instance.outcome
        self._restricts = self._restricts or rules_out_actions(self._adapter.spec, row)
        self._most_acting = max(self._most_acting, int(row.acting.sum()))
        for agent, slot in instance.moving_slots().items():
            observation = outcome.observations.get(agent)
            found = next(mask_candidates(observation, outcome.infos.get(agent), self._traits.not_masks), None)
            (self._masked if found else self._unmasked).add(slot.role)
            self._has_idled |= not row.acting[slot.index]
            if found and slot.action.spec.choices:
                self._note(*found, slot, observation, bool(row.first))

    def result(self, adapter: Adapter) -> Adapter:
        """`adapter` with what was found. If the masks let one agent act at a time, the agents take turns."""
        masks = dataclasses.replace(
            adapter.masks,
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

    def _note(self, key: str, value: Any, slot: Slot, observation: Any, is_first: bool) -> None:
        is_observed = isinstance(observation, Mapping) and key in observation
        form = mask_form(key, value, slot.action.space)
        if form is None or (is_observed and key in VAGUE_NAMES and _has_rows(slot, np.size(value))):
            raise TraitsFound({"not_masks": (*self._traits.not_masks, key)})
        self._keys[key] = None
        self._forms.add(form)
        self._in_infos |= not is_observed
        self._at_reset |= is_first and not is_observed


def _has_rows(slot: Slot, count: int) -> bool:
    """Whether the observation has a table of that many rows, so that an entry `mask` may say which are padding."""
    return any(len(leaf["shape"]) == 2 and leaf["shape"][0] == count for _, leaf in leaves(slot.observation.space))
