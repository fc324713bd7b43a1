"""How outside observations and actions map to a policy's. It is stored with the policy, as data."""

import dataclasses
import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from covey.core.errors import warn_once
from covey.core.specs import EnvSpec, Role
from covey.envs.spaces.codecs import ActionCodec, ContractError, ObservationCodec
from covey.envs.spaces.descriptions import MASK_KEY, Space, describe_action, describe_observation
from covey.envs.spaces.entities import NO_ENTITIES, EntityRequest
from covey.envs.spaces.links import read_links
from covey.envs.spaces.naming import agent_names, prefix


@dataclass(frozen=True)
class Adapter:
    spec: EnvSpec
    observation_spaces: tuple[Space, ...]  # one a role
    action_spaces: tuple[Space, ...]
    image_size: int = 0
    wrapper: Mapping[str, Any] | None = None  # the name and arguments of one that comes before the spaces
    waits_by_last_choice: bool = False  # as in Hanabi, a player who is not to move has only its last choice left
    suite: str = ""  # where `act` takes a suite's own observations, its name

    @classmethod
    def for_spec(cls, spec: EnvSpec) -> Self:
        """For a compiled environment, whose arrays are its spaces."""
        observations = tuple(describe_observation(role.observation) for role in spec.roles)
        return cls(spec, observations, tuple(describe_action(role.action) for role in spec.roles))

    @classmethod
    def for_spaces(
        cls, spaces: Mapping[Hashable, tuple[Space, Space]], image_size: int = 0, entities: EntityRequest = NO_ENTITIES
    ) -> Self:
        """Group agents into roles by their name prefix and their observation and action spaces."""
        groups: dict[tuple[str, str], list[Hashable]] = {}
        for agent, pair in spaces.items():
            groups.setdefault((prefix(agent), json.dumps(pair)), []).append(agent)
        names, prefixes = agent_names(spaces), [name for name, _ in groups]
        observations, actions = zip(*(spaces[agents[0]] for agents in groups.values()), strict=True)
        observations = tuple(map(entities.marked, observations))
        entities.require_found(observations)
        roles = tuple(
            Role(
                name if prefixes.count(name) == 1 else names[agents[0]],
                tuple(names[agent] for agent in agents),
                ObservationCodec(observation, image_size).spec,
                ActionCodec(action).spec,
            )
            for name, agents, observation, action in zip(prefixes, groups.values(), observations, actions, strict=True)
        )
        return cls(EnvSpec(roles, masked=any(role.action.choices for role in roles)), observations, actions, image_size)

    def with_spec(self, **changes: Any) -> Self:
        return dataclasses.replace(self, spec=dataclasses.replace(self.spec, **changes))

    def to_json(self) -> dict[str, Any]:
        spaces = {"observation_spaces": self.observation_spaces, "action_spaces": self.action_spaces}
        suite = {"waits_by_last_choice": self.waits_by_last_choice, "suite": self.suite}
        return {"spec": self.spec.to_json(), **spaces, "image_size": self.image_size, "lens": self.wrapper, **suite}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        spaces = tuple(data["observation_spaces"]), tuple(data["action_spaces"])
        suite = {name: data[name] for name in ("waits_by_last_choice", "suite") if name in data}
        return cls(EnvSpec.from_json(data["spec"]), *spaces, data["image_size"], data["lens"], **suite)

    @cached_property
    def codecs(self) -> list[tuple[ObservationCodec, ActionCodec]]:
        """One pair a role."""
        pairs = zip(self.observation_spaces, self.action_spaces, strict=True)
        return [(ObservationCodec(seen, self.image_size), ActionCodec(done)) for seen, done in pairs]

    def slots(self, row: Any) -> dict[str, "Slot"]:
        """Each agent's place in `row`, which is one step of `Rows`."""
        places = [(i, j, agent) for i, role in enumerate(self.spec.roles) for j, agent in enumerate(role.agents)]
        return {agent: Slot(self, row, index, role, member) for index, (role, member, agent) in enumerate(places)}


class Slot:
    """One agent's part of one row."""

    def __init__(self, adapter: Adapter, row: Any, index: int, role: int, member: int) -> None:
        self.index, self.name = index, adapter.spec.agents[index]
        self.observation, self.action = adapter.codecs[role]
        self._vector = row.observations[role].vector[member]
        self._images = [image[member] for image in row.observations[role].images]
        self._mask = None if row.mask is None else row.mask[index]
        self._unmasked, self._has_mask = adapter.spec.real_choices[index], True
        self._links, self._places = row.links if adapter.spec.links else None, adapter.spec.places
        aimed = [kind for kind in self.observation.spec.entities if kind.targeted and kind.presence is not None]
        self._targets = None  # the flags of the entities that actions are aimed at, and the first head's mask
        if aimed and aimed[0].presence is not None and self._mask is not None:
            present = self._vector[aimed[0].presence : aimed[0].presence + aimed[0].count]
            self._targets = present, self._mask[0, : self.action.spec.choices[0]]

    def write(self, observation: Any, info: Any, acting: bool) -> None:
        """Copy in an observation, the mask that comes in it or in the info, and the info's links. None is all zeros."""
        try:
            if observation is None:
                self.clear()
            else:
                self.observation.encode(observation, self._vector, self._images)
            if self._links is not None:
                read_links(info, self._links, self.index, self._places, acting)
            if self._mask is None:
                return
            mask = find_mask(observation, info)
            if mask is None and self._has_mask:
                self._mask[...] = self._unmasked
            elif mask is not None and not self.action.read_mask(mask, self._mask) and acting:
                warn_once(f"Agent {self.name!r} had to act with an all-zero action mask, which is read as all legal.")
            self._has_mask = mask is not None or self._targets is not None
            if self._targets is not None:
                self._mask_absent_targets(*self._targets)
        except ContractError as violation:
            raise ContractError(f"agent {self.name!r}, {violation}") from None

    @staticmethod
    def _mask_absent_targets(present: NDArray[np.float32], legal: NDArray[np.bool_]) -> None:
        """An action cannot be aimed at padding, unless there is nothing else to choose."""
        remaining = legal & np.pad(present > 0, (len(legal) - len(present), 0), constant_values=True)
        if remaining.any():
            legal[:] = remaining

    def clear(self) -> None:
        for array in (self._vector, *self._images):
            array.fill(0)
        for links in self._links or ():
            if links is not None:
                links[self.index] = 0
        if self._mask is not None:
            self._mask[...] = self._unmasked

    def wait(self) -> None:
        """An agent that waits unobserved sees zeros, and has only its first choice, which is ignored."""
        self.clear()
        if self._mask is not None:
            self._mask[:, 1:], self._has_mask = False, True

    def require_finite(self) -> None:
        try:
            self.observation.require_finite(self._vector, self._images)
        except ContractError as violation:
            raise ContractError(f"agent {self.name!r}, {violation}") from None

    def require_in_range(self) -> None:
        try:
            self.observation.require_in_range(self._vector)
        except ContractError as violation:
            raise ContractError(f"agent {self.name!r}, {violation}") from None

    def decode(self, discrete: Any, continuous: NDArray[np.float32]) -> Any:
        """Its own action, from those of all agents."""
        return self.action.decode(discrete[self.index], continuous[self.index])


def find_mask(observation: Any, info: Any) -> Any:
    if type(observation) is not np.ndarray and isinstance(observation, Mapping) and MASK_KEY in observation:
        return observation[MASK_KEY]
    return info.get(MASK_KEY) if info and isinstance(info, Mapping) else None
