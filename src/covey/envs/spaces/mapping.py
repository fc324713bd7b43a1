"""How outside observations and actions map to a policy's. It is stored with the policy, as data."""

import dataclasses
import json
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from covey.core import EntitySpec, EnvSpec, Role
from covey.envs.spaces.codecs import ActionCodec, ContractError, ObservationCodec, mismatch
from covey.envs.spaces.descriptions import Space, describe_action, describe_observation
from covey.envs.spaces.entities import NO_ENTITIES, EntityRequest
from covey.envs.spaces.joint import JointSpaces
from covey.envs.spaces.links import partial_link, read_links, require_no_links
from covey.envs.spaces.mask_names import MASK_KEY, VAGUE_NAMES, meaning
from covey.envs.spaces.masks import MaskUse, as_flags, mask_form
from covey.envs.spaces.naming import agent_name, agent_names, prefix
from covey.errors import InputError

_TURN_KEY = "active_agent"  # in the infos of PettingZoo's Parallel form of a turn-based game


@dataclass(frozen=True)
class Adapter:
    spec: EnvSpec
    observation_spaces: tuple[Space, ...]  # one a role
    action_spaces: tuple[Space, ...]
    image_size: int = 0
    wrapper: Mapping[str, Any] | None = None  # the name and arguments of one that comes before the spaces
    waits_by_last_choice: bool = False  # as in Hanabi, a player who is not to move has only its last choice left
    suite: str = ""  # where `act` takes a suite's own observations, its name
    masks: MaskUse = dataclasses.field(default_factory=MaskUse)
    joint: JointSpaces | None = None  # where the environment has one observation and one action for the team
    state_entry: str = ""  # the entry of the observations that only the critic was given
    partial_links: tuple[str, ...] = ()  # the links that only some infos give
    absent_links: tuple[str, ...] = ()  # those that an algorithm would read, but that no info gave

    @classmethod
    def for_spec(cls, spec: EnvSpec) -> Self:
        """For a JAX environment, whose arrays are its spaces."""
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

    def with_entities(self, by_role: Sequence[tuple[EntitySpec, ...]]) -> Self:
        """For an environment whose flat observations are known to hold these entities."""
        roles = tuple(
            dataclasses.replace(role, observation=dataclasses.replace(role.observation, entities=entities))
            for role, entities in zip(self.spec.roles, by_role, strict=True)
        )
        return self.with_spec(roles=roles)

    def with_declared_masks(self) -> Self:
        """For a JAX environment, whose spec says whether every step has masks, unless its adapter ignores them."""
        roles = tuple(role.name for role in self.spec.roles if role.action.choices)
        restricts = self.spec.masked and MASK_KEY not in self.masks.ignored
        return dataclasses.replace(self, masks=MaskUse(ignored=VAGUE_NAMES, restricts=restricts, always=roles))

    def with_masks_seen(self) -> Self:
        """For a run in which masks have ruled out actions, whether or not they did in the probe."""
        return dataclasses.replace(self, masks=dataclasses.replace(self.masks, restricts=True))

    def reading_links(self, names: Collection[str]) -> Self:
        """With only these of the links."""
        for name in self.partial_links:
            if name in names:
                raise InputError(f"{partial_link(name)}, because the algorithm reads it.")
        links = self.spec.links.only(names)
        absent = tuple(name for name in dict.fromkeys(names) if name not in links.arrays(0))
        return dataclasses.replace(self.with_spec(links=links), absent_links=absent)

    def to_json(self) -> dict[str, Any]:
        spaces = {"observation_spaces": self.observation_spaces, "action_spaces": self.action_spaces}
        suite = {"waits_by_last_choice": self.waits_by_last_choice, "suite": self.suite}
        data = {"spec": self.spec.to_json(), **spaces, "image_size": self.image_size, "lens": self.wrapper, **suite}
        joint = self.joint and dataclasses.asdict(self.joint)
        return data | {"masks": dataclasses.asdict(self.masks), "joint": joint, "state_entry": self.state_entry}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        spaces = tuple(data["observation_spaces"]), tuple(data["action_spaces"])
        later = {name: data[name] for name in ("waits_by_last_choice", "suite", "state_entry") if name in data}
        later["masks"] = MaskUse.from_json(data.get("masks", {"entry": "none"}))
        later["joint"] = JointSpaces.from_json(data["joint"]) if data.get("joint") else None
        return cls(EnvSpec.from_json(data["spec"]), *spaces, data["image_size"], data["lens"], **later)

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
        self.index, self.name, self.role = index, adapter.spec.agents[index], adapter.spec.roles[role].name
        self.has_mask = False  # whether the last observation came with one
        self.observation, self.action = adapter.codecs[role]
        self._vector = row.observations[role].vector[member]
        self._images = [image[member] for image in row.observations[role].images]
        self._unmasked, self._reads_masks = adapter.spec.real_choices[index], row.mask is not None
        self._mask = row.mask[index] if self._reads_masks else self._unmasked.copy()  # the copy is never read
        self._is_plain = False  # whether the last write found no mask, and there is nothing else to write
        self._mask_use, self._mask_names, self._absent_links = adapter.masks, adapter.masks.names, adapter.absent_links
        self._links, self._places = row.links if adapter.spec.links else None, adapter.spec.places
        self._targets = None  # the flags of the entities that actions are aimed at
        for kind in self.observation.spec.entities:
            if kind.targeted and kind.presence is not None and self._reads_masks:
                self._targets = self._vector[kind.presence : kind.presence + kind.count]

    def write(self, observation: Any, info: Any, acting: bool) -> bool:
        """Copy in an observation, the mask that comes in it or in the info, and the info's links. None is all zeros.

        Gives False if the agent was to act but cannot, because it has no legal action or it is another agent's turn.
        """
        try:
            is_bare = type(observation) is np.ndarray and (info is None or (type(info) is dict and not info))
            if is_bare and self._is_plain:  # as on most steps
                self.observation.encode(observation, self._vector, self._images)
                return True
            if observation is None:
                self.clear()
            else:
                self.observation.encode(observation, self._vector, self._images)
            if self._links is not None:
                read_links(info, self._links, self.index, self._places, acting)
            can_act = self._read_entries(observation, info, acting)
        except ContractError as violation:
            raise ContractError(f"agent {self.name!r}, {violation}") from None
        if not can_act:
            self._keep_first_choice()
        elif not self.has_mask and not self._is_plain:
            self._mask[...] = self._unmasked
        if self._targets is not None:
            self._mask_absent_targets(self._targets)
        self._is_plain = can_act and not self.has_mask and self._links is None and self._targets is None
        return can_act

    def first_legal(self, observation: Any, info: Any) -> list[int] | None:
        """The first legal choice in each head, or None with no mask. An environment may want it of a dead agent."""
        out = self._unmasked.copy()
        return None if self._read_mask(observation, info, out) is None else out.argmax(-1).tolist()

    def _read_entries(self, observation: Any, info: Any, acting: bool) -> bool:
        may_wait, is_its_turn = acting and self._mask_use.idle != "any", True
        if type(info) is dict or isinstance(info, Mapping):
            if self._absent_links and acting:
                require_no_links(info, self._absent_links)
            if may_wait and _TURN_KEY in info and isinstance(turn := info[_TURN_KEY], Hashable):
                is_its_turn = (name := agent_name(turn)) == self.name or name not in self._places
        has_choice = self._read_mask(observation, info, self._mask) if self._reads_masks else None
        self.has_mask = has_choice is not None
        if has_choice is False and not may_wait:  # as on an episode's last step
            self._mask[...] = self._unmasked
        return is_its_turn and not (may_wait and has_choice is False)

    def _read_mask(self, observation: Any, info: Any, out: NDArray[np.bool_]) -> bool | None:
        """Gives whether the agent has anything to choose, or None if it has no mask."""
        if not self.action.spec.choices or (type(observation) is np.ndarray and type(info) is dict and not info):
            return None
        for held in (observation, info):
            if type(held) is dict and (mask := held.get(MASK_KEY)) is not None:  # the usual case, made quick
                return self.action.read_mask(mask, out)
        use, space = self._mask_use, self.action.space
        for key, value in self._mask_names.candidates(observation, info):
            form = mask_form(key, value, space)
            if (form is None and key not in use.keys) or meaning(key) == "illegal":
                continue
            is_list = form == "list" or (form == "either" and bool(use.are_lists))
            # Only for two choices can a value be read in both ways, so there the form must not change.
            has_changed = key in use.keys and self.action.spec.choices == (2,) and is_list != use.are_lists
            if form is None or (has_changed and key != MASK_KEY):
                expected = "a list of the legal actions" if use.are_lists else "a flag for each action"
                advice = f"{value!r:.60}. Give a flag for each action, under the name {MASK_KEY!r}"
                raise mismatch(key, (), f"{expected}, as on earlier steps", advice)
            return self.action.read_mask(as_flags(value, space) if is_list else value, out)
        return None

    def _keep_first_choice(self) -> None:
        self._mask[:, 0], self._mask[:, 1:], self._is_plain = True, False, False

    def _mask_absent_targets(self, present: NDArray[np.float32]) -> None:
        """An action cannot be aimed at padding, unless there is nothing else to choose."""
        legal = self._mask[0, : self.action.spec.choices[0]]
        remaining = legal & np.pad(present > 0, (len(legal) - len(present), 0), constant_values=True)
        if remaining.any():
            legal[:] = remaining

    def clear(self) -> None:
        for array in (self._vector, *self._images):
            array.fill(0)
        for links in self._links or ():
            if links is not None:
                links[self.index] = 0
        self._mask[...] = self._unmasked

    def wait(self) -> None:
        """An agent that waits unobserved sees zeros, and has only its first choice, which is ignored."""
        self.clear()
        self._keep_first_choice()

    def require_finite(self) -> None:
        try:
            self.observation.require_finite(self._vector, self._images)
        except ContractError as violation:
            raise ContractError(f"agent {self.name!r}, {violation}") from None

    def mask_info(self, row: Any) -> dict[str, Any]:
        """An info that holds the agent's mask in a row, as PettingZoo would give it."""
        if row.mask is None or not (counts := self.action.spec.choices):
            return {}
        heads = [legal[:count].astype(np.int8) for legal, count in zip(row.mask[self.index], counts, strict=False)]
        return {MASK_KEY: heads[0] if len(heads) == 1 else tuple(heads)}

    def decode(self, discrete: Any, continuous: NDArray[np.float32]) -> Any:
        """Its own action, from those of all agents."""
        return self.action.decode(discrete[self.index], continuous[self.index])
