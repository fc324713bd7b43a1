"""What an environment looks like: its agents, and the shapes of what they see and do."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from covey.core.errors import InputError

# Environments write "unbounded" as the largest float32 as often as they write it as infinity.
_PRACTICALLY_INFINITE = 1e30

LONGEST_EPISODE = 10_000  # where no time limit is given, so that an evaluation always ends

AnyArray = TypeVar("AnyArray", bound=Any)


@dataclass(frozen=True)
class ImageSpec:
    """An image of this `shape`, as height, width and channels."""

    shape: tuple[int, int, int]
    dtype: str = "uint8"


@dataclass(frozen=True)
class EntitySpec:
    """Where `count` entities of one kind lie in an observation's vector.

    Each of `blocks` is a start and a width: from that start on, the vector has that many features for each entity in
    turn. If `presence` is given, a flag for each entity starts there, which is 0 for padding. If the entities are
    `targeted`, the last `count` choices of the action's first head are aimed at them, in the same order.
    """

    name: str
    count: int
    blocks: tuple[tuple[int, int], ...]
    presence: int | None = None
    targeted: bool = False

    @property
    def width(self) -> int:
        """The number of an entity's features."""
        return sum(width for _, width in self.blocks)

    @property
    def entries(self) -> NDArray[np.int_]:
        """The place in the vector of each feature of each entity, as [entity, feature]."""
        return np.hstack([start + np.arange(self.count * n).reshape(self.count, n) for start, n in self.blocks])


@dataclass(frozen=True)
class ObservationSpec:
    """A float32 vector of `size` numbers, and any number of images. Parts of the vector may describe `entities`."""

    size: int
    images: tuple[ImageSpec, ...] = ()
    # They only say how to read the vector, so they play no part in whether two observations are alike.
    entities: tuple[EntitySpec, ...] = dataclasses.field(default=(), compare=False)

    def __post_init__(self) -> None:
        taken = self._entity_entries
        if len(taken) and (len(np.unique(taken)) < len(taken) or taken.min() < 0 or taken.max() >= self.size):
            raise InputError(f"The entities {self.entities} overlap, or do not fit in a vector of {self.size} numbers.")

    @property
    def own_entries(self) -> NDArray[np.int_]:
        """The places in the vector that belong to no entity."""
        return np.setdiff1d(np.arange(self.size), self._entity_entries)

    @property
    def without_entities(self) -> "ObservationSpec":
        """The spec of those entries, and of the images."""
        return ObservationSpec(len(self.own_entries), self.images)

    @property
    def _entity_entries(self) -> NDArray[np.int_]:
        flags = [kind.presence + np.arange(kind.count) for kind in self.entities if kind.presence is not None]
        return np.concatenate([np.zeros(0, int), *(kind.entries.ravel() for kind in self.entities), *flags])

    def __str__(self) -> str:
        kinds = ", ".join(f"{kind.count} {kind.name}" for kind in self.entities)
        numbers = f"{self.size} numbers, with {kinds} as entities" if kinds else f"{self.size} numbers"
        parts = [numbers] if self.size or not self.images else []
        return " + ".join(parts + [f"{'×'.join(map(str, image.shape))} {image.dtype} image" for image in self.images])


@dataclass(frozen=True)
class ActionSpec:
    """Categorical heads with `choices` options each, and a vector between `low` and `high`."""

    choices: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    def __str__(self) -> str:
        parts = [f"{'×'.join(map(str, self.choices))} choices"] if self.choices else []
        return " + ".join(parts + ([f"{len(self.low)} continuous"] if self.low else []))


@dataclass(frozen=True)
class LinkSpec:
    """Which `Links` an environment gives: the most `neighbours` that an agent has, and the axes of its `positions`."""

    can_send: bool = False
    neighbours: int = 0
    positions: int = 0
    grid: int = 0  # if positions are distinct cells of a square grid, its side, which speeds the search for neighbours
    messages: int = 0  # if `can_send` is a mask over the messages that an agent may send, their number

    def __post_init__(self) -> None:
        if self.messages and not self.can_send:
            raise InputError("A LinkSpec's messages are given through can_send, so it needs can_send=True as well.")

    def __bool__(self) -> bool:
        return bool(self.arrays(0))

    def only(self, names: Collection[str]) -> "LinkSpec":
        dropped: dict[str, Any] = {name: 0 for name in self.arrays(0) if name not in names}
        if "can_send" in dropped:
            dropped["messages"] = 0
        return dataclasses.replace(self, **dropped)

    def arrays(self, agents: int) -> dict[str, tuple[Any, tuple[int, ...]]]:
        """The type and shape of each that is given."""
        every = {
            "can_send": (np.bool_, (agents, self.messages) if self.messages else (agents,)),
            "neighbours": (np.int32, (agents, self.neighbours)),
            "positions": (np.float32, (agents, self.positions)),
        }
        return {name: layout for name, layout in every.items() if getattr(self, name)}


@dataclass(frozen=True)
class Role:
    """Agents with the same spaces. They form an array axis, and share weights unless told not to."""

    name: str
    agents: tuple[str, ...]
    observation: ObservationSpec
    action: ActionSpec


@dataclass(frozen=True)
class Side:
    """Agents whose returns may be averaged together."""

    name: str
    agents: tuple[str, ...]


@dataclass(frozen=True)
class Roster:
    """Roles laid end to end on one agent axis, with their actions padded to one shape."""

    roles: tuple[Role, ...]

    @cached_property
    def agents(self) -> tuple[str, ...]:
        """The agents' names, in the order of the agent axis."""
        return tuple(agent for role in self.roles for agent in role.agents)

    @cached_property
    def places(self) -> dict[str, int]:
        """Each agent's place on the agent axis."""
        return {agent: place for place, agent in enumerate(self.agents)}

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """Each role's place on the agent axis."""
        ends = [0, *itertools.accumulate(len(role.agents) for role in self.roles)]
        return tuple(itertools.starmap(slice, itertools.pairwise(ends)))

    @property
    def size(self) -> int:
        """The number of agents."""
        return len(self.agents)

    @property
    def heads(self) -> int:
        """The most categorical heads that any role's action has."""
        return max(len(role.action.choices) for role in self.roles)

    @property
    def choices(self) -> int:
        """The most choices that any head has."""
        return max(max(role.action.choices, default=1) for role in self.roles)

    @property
    def dims(self) -> int:
        """The most continuous dimensions that any role's action has."""
        return max(len(role.action.low) for role in self.roles)

    @property
    def action_size(self) -> int:
        """The width of an action written as one-hot heads followed by the vector."""
        return self.heads * self.choices + self.dims

    @property
    def has_entity_actions(self) -> bool:
        """Whether some role has actions that are aimed at entities."""
        return any(kind.targeted for role in self.roles for kind in role.observation.entities)

    @cached_property
    def real_choices(self) -> NDArray[np.bool_]:
        """[agent, head, choice]: the choices that are not padding. A padded head keeps choice 0."""
        counts = np.ones((self.size, self.heads), int)
        for role, place in zip(self.roles, self.slices, strict=True):
            counts[place, : len(role.action.choices)] = role.action.choices
        return np.arange(self.choices) < counts[..., None]

    @cached_property
    def real_dims(self) -> NDArray[np.bool_]:
        """[agent, dim]: the continuous dimensions that leave a choice, so neither padding nor fixed."""
        return np.less(*self.bounds)

    @cached_property
    def bounds(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        low, high = np.zeros((2, self.size, self.dims))
        for role, place in zip(self.roles, self.slices, strict=True):
            low[place, : len(role.action.low)] = role.action.low
            high[place, : len(role.action.low)] = role.action.high
        low[low <= -_PRACTICALLY_INFINITE], high[high >= _PRACTICALLY_INFINITE] = -np.inf, np.inf
        return low.astype(np.float32), high.astype(np.float32)

    @cached_property
    def unit_bounds(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The bounds as a policy writes them: −1 and 1, or infinite where the environment has none."""
        low, high = self.bounds
        return np.where(np.isfinite(low), np.float32(-1), low), np.where(np.isfinite(high), np.float32(1), high)

    @cached_property
    def centres_and_halves(self) -> tuple[NDArray[Any], NDArray[Any]]:
        low, high = self.bounds
        start = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
        end = np.where(np.isfinite(high), high, start + 2)
        return end / 2 + start / 2, end / 2 - start / 2

    def to_bounds(self, unit: AnyArray) -> AnyArray:
        """Map a policy's vector, for which −1 and 1 are the bounds, to the environment's own range.

        A missing bound is taken to lie 2 from the other (or both at ±1), and is not clipped to.
        """
        if not unit.shape[-1]:
            return unit
        centres, halves = self.centres_and_halves
        scaled: AnyArray = (unit * halves + centres).clip(*self.bounds)
        return scaled


@dataclass(frozen=True)
class EnvSpec(Roster):
    """All that an algorithm may know of an environment before it runs.

    With no `state`, critics and mixers read the joined observations. With no `sides`, all agents are on one.
    `masked` says that steps carry an action mask, and `metrics` names the numbers that they report. Without
    `observes_waiting`, an agent that is alive but not acting sees nothing, so learners look past those steps.
    """

    state: ObservationSpec | None = None
    sides: tuple[Side, ...] = ()
    masked: bool = False
    turn_based: bool = False
    metrics: tuple[str, ...] = ()
    links: LinkSpec = LinkSpec()
    observes_waiting: bool = True

    def __post_init__(self) -> None:
        if not self.roles or not all(role.agents for role in self.roles):
            raise InputError("An environment needs at least one role, and each role at least one agent.")
        if len(set(self.agents)) < len(self.agents):
            raise InputError(f"Agents need different names, but these are {list(self.agents)}.")
        for role in self.roles:
            targeted = [kind for kind in role.observation.entities if kind.targeted]
            if len(targeted) > 1 or (targeted and targeted[0].count > next(iter(role.action.choices), 0)):
                raise InputError(
                    f"Actions can be aimed at one kind of entity, with a choice for each. But {role.agents[0]!r} aims "
                    f"at {' and '.join(f'{kind.count} {kind.name}' for kind in targeted)}, and acts with {role.action}."
                )
        if not self.sides:
            object.__setattr__(self, "sides", (Side("all", self.agents),))

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        def observation(spec: Mapping[str, Any]) -> ObservationSpec:
            images = tuple(ImageSpec(tuple(image["shape"]), image["dtype"]) for image in spec["images"])
            kinds = (kind | {"blocks": tuple(map(tuple, kind["blocks"]))} for kind in spec.get("entities", ()))
            return ObservationSpec(spec["size"], images, tuple(EntitySpec(**kind) for kind in kinds))

        def role(spec: Mapping[str, Any]) -> Role:
            action = ActionSpec(**{key: tuple(value) for key, value in spec["action"].items()})
            return Role(spec["name"], tuple(spec["agents"]), observation(spec["observation"]), action)

        return cls(
            roles=tuple(map(role, data["roles"])),
            state=data["state"] and observation(data["state"]),
            sides=tuple(Side(side["name"], tuple(side["agents"])) for side in data["sides"]),
            masked=data["masked"],
            turn_based=data["turn_based"],
            metrics=tuple(data["metrics"]),
            links=LinkSpec(**data["links"]),
            observes_waiting=data.get("observes_waiting", True),
        )
