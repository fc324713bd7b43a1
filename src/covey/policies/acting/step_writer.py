"""Writing the observations and infos of a call to `policy.act` into the arrays that the networks read."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from covey.envs.spaces.codecs import ContractError
from covey.envs.spaces.mapping import Adapter, Slot
from covey.envs.spaces.naming import agent_name, anonymous_name, prefix
from covey.envs.spaces.rows import Rows, float_arrays
from covey.errors import InputError


class StepWriter:
    """`anonymous` holds the names that were given to agents whose ids make no name, and is added to."""

    def __init__(self, adapter: Adapter, anonymous: dict[Hashable, str]) -> None:
        self._adapter, self._anonymous = adapter, anonymous
        self.row = Rows(adapter.spec, ()).step
        self.slots = adapter.slots(self.row)
        self.idle: list[Hashable] = []  # the agents of the last call that had no legal action
        self._prefixes = {prefix(agent) for agent in self.slots}

    def slot(self, agent: Hashable) -> Slot | None:
        """An agent's slot. It is None for a key that is no agent, since an environment may add some."""
        name = agent_name(agent) or self._anonymous.setdefault(agent, anonymous_name(len(self._anonymous)))
        if name not in self.slots and (not isinstance(agent, str) or prefix(agent) in self._prefixes):
            known = ", ".join(self._adapter.spec.agents[:12])
            raise InputError(f"This policy has no agent {name!r}. It was trained for {known}.")
        return self.slots.get(name)

    def write(
        self, slots: Mapping[Any, Slot], observations: Mapping[Any, Any], infos: Mapping[Any, Any], is_first: bool
    ) -> None:
        row = self.row
        for slot in self.slots.values():
            if row.alive[slot.index]:
                slot.clear()
        row.first[...], row.alive[:] = is_first, False
        row.alive[[slot.index for slot in slots.values()]] = True
        row.acting[:] = row.alive
        try:
            self.idle = [a for a, slot in slots.items() if not slot.write(observations[a], infos.get(a), acting=True)]
            for agent in self.idle:
                row.acting[slots[agent].index] = False
                if not self._adapter.spec.observes_waiting:
                    slots[agent].wait()
            if self._adapter.waits_by_last_choice:
                self._find_who_waits(slots.values())
            if not all(np.isfinite(array).all() for array in float_arrays(row)):
                for slot in slots.values():
                    slot.require_finite()
        except ContractError as violation:
            raise InputError(f"This does not fit the policy: {violation}.") from None

    def _find_who_waits(self, slots: Iterable[Slot]) -> None:
        if not all(slot.has_mask for slot in slots):
            raise InputError("This policy needs each agent's legal moves, as infos={agent: {'action_mask': mask}}.")
        self.row.acting[:] &= self.row.mask[:, 0, :-1].any(-1)
