"""One space for the whole team, with an entry or a row for each agent, and its division among the agents."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from covey.envs.spaces.codecs import ObservationCodec, mismatch
from covey.envs.spaces.descriptions import Space, leaves, size
from covey.envs.spaces.mask_names import MaskNames
from covey.envs.spaces.masks import mask_size, split_masks

_PER_NUMBER = ("counts", "starts", "low", "high")  # the fields of a description that have a value for each number


@dataclass(frozen=True)
class JointSpaces:
    """The described spaces of a team of `agents`.

    An observation with a row or an entry for each agent is divided. Any other is seen whole by every agent.

    Attributes:
        form: "list" or "array" if `step` takes the entries of a Tuple action in that form.
        names: What the environment calls the agents, if it has names for them.
        divides_squares: Whether an array whose first two axes both match the number of agents has a row for each. It
            may also be a board.
    """

    agents: int
    observation: Space
    action: Space
    form: str = ""
    names: tuple[str | int, ...] = ()
    divides_squares: bool = True

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        values: dict[str, Any] = {**data, "names": tuple(data.get("names", ()))}
        return cls(**values)

    def observation_of(self, index: int) -> Space:
        return self._own(self.observation, index, self._own_observation)

    def action_of(self, index: int) -> Space:
        return self._own(self.action, index, self._own_action)

    def split(self, observation: Any, names: MaskNames) -> list[Any]:
        """Each agent's observation, with its part of any mask that the team's has."""
        if self.observation["kind"] != "dict" and isinstance(observation, Mapping) and "observation" in observation:
            own = [{"observation": part} for part in self._split(self.observation, observation["observation"])]
        else:
            own = self._split(self.observation, observation)
        if isinstance(observation, Mapping) and (keys := [key for key in observation if key in names]):
            places = range(self.agents)
            sizes = [mask_size(self.action_of(index)) for index in places]
            masks = {key: split_masks(self.renamed(observation[key], places), places, sizes) for key in keys}
            for index, seen in enumerate(own):
                unread = {key: masks[key].get(index) for key in keys}
                own[index] = unread | seen if isinstance(seen, dict) else unread | {"observation": seen}
        return own

    def renamed(self, value: Any, agents: Sequence[Any]) -> Any:
        """A dict by the environment's names for the agents, as a dict by `agents`. Anything else stays as it is."""
        if not isinstance(value, Mapping) or not any(name in value for name in self.names):
            return value
        ours = dict(zip(self.names, agents, strict=True))
        return {ours.get(key, key): item for key, item in value.items()}

    def join(self, actions: Sequence[Any]) -> Any:
        """The team's action, from each agent's."""
        if self.form:
            return list(actions) if self.form == "list" else np.array(actions)
        return self._join(self.action, actions)

    @property
    def has_agent_entries(self) -> bool:
        """Whether each entry of the action is one agent's."""
        return self._is_by_item(self.action)

    def _is_by_item(self, space: Space) -> bool:
        """Whether each entry is one agent's. Otherwise each may be an array with a row for every agent."""
        if "items" not in space or len(space["items"]) != self.agents:
            return False
        if space is self.action:
            return space["kind"] == "tuple" or not all(leaf["shape"][:1] == [self.agents] for _, leaf in leaves(space))
        is_alike = all(item == space["items"][0] for item in space["items"])
        is_keyed_alike = space["keys"] == self.action.get("keys") and self._is_by_item(self.action)
        return space is self.observation and (is_keyed_alike or (is_alike and space["kind"] == "tuple"))

    def _has_rows(self, leaf: Space) -> bool:
        is_picture = leaf["dtype"] == "uint8" and len(leaf["shape"]) == 3 and ObservationCodec(leaf).spec.images
        is_board = leaf["shape"][1:2] == [self.agents] and not self.divides_squares
        return len(leaf["shape"]) > 1 and leaf["shape"][0] == self.agents and not is_picture and not is_board

    def _own(self, space: Space, index: int, of_leaf: Callable[[Space, int], Space]) -> Space:
        if self._is_by_item(space):
            item: Space = space["items"][index]
            return item
        if "items" in space:
            return space | {"items": [self._own(item, index, of_leaf) for item in space["items"]]}
        return of_leaf(space, index)

    def _own_observation(self, space: Space, index: int) -> Space:
        return _row(space, index, self.agents, space["shape"][1:]) if self._has_rows(space) else space

    def _own_action(self, space: Space, index: int) -> Space:
        width = size(space) // self.agents
        is_scalar = width == 1 and space["kind"] != "box"
        row = _row(space, index, self.agents, [] if is_scalar else [width])
        return row | {"kind": "discrete"} if is_scalar else row

    def _split(self, space: Space, value: Any) -> list[Any]:
        try:
            if self._is_by_item(space):
                return [value[key] for key in space["keys"]]
            if "items" in space:
                parts = [self._split(item, value[key]) for key, item in zip(space["keys"], space["items"], strict=True)]
                rows = zip(*parts, strict=True)
                return [row if space["kind"] == "tuple" else dict(zip(space["keys"], row, strict=True)) for row in rows]
            if not self._has_rows(space):
                return [value] * self.agents
            if len(value) == self.agents:
                return list(value)
        except (LookupError, TypeError):
            pass
        raise mismatch("observation", (), f"one for each of {self.agents} agents", f"{value!r:.60}")

    def _join(self, space: Space, actions: Sequence[Any]) -> Any:
        if "items" not in space:
            return np.array(actions, space["dtype"]).reshape(space["shape"])
        if not self._is_by_item(space):
            pairs = zip(space["keys"], space["items"], strict=True)
            actions = [self._join(item, [action[key] for action in actions]) for key, item in pairs]
        return tuple(actions) if space["kind"] == "tuple" else dict(zip(space["keys"], actions, strict=True))


def can_divide(action: Space, agents: int) -> bool:
    """Whether a described action space has an entry, a row or an equal stretch of numbers for each agent."""
    if "items" in action:
        return len(action["items"]) == agents or all(leaf["shape"][:1] == [agents] for _, leaf in leaves(action))
    if len(action["shape"]) != 1 or action["shape"] == [agents]:
        return bool(action["shape"][:1] == [agents])
    # A flat vector could be laid out in other ways than agent by agent, and its bounds then do not repeat.
    fields = [action[name] for name in _PER_NUMBER if name in action]
    width = size(action) // agents
    return not size(action) % agents and all(field == field[:width] * agents for field in fields)


def _row(leaf: Space, index: int, agents: int, shape: Sequence[int]) -> Space:
    width = math.prod(leaf["shape"]) // agents
    own = {name: leaf[name][index * width : (index + 1) * width] for name in _PER_NUMBER if name in leaf}
    return leaf | own | {"shape": list(shape)}
