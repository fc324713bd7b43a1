"""What an environment looks like: its agents, and the shapes of what they see and do."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from covey.core.measures import Limit
from covey.errors import InputError

# Environments write "unbounded" as the largest float32 as often as they write it as infinity.
_PRACTICALLY_INFINITE = 1e30

AnyArray = TypeVar("AnyArray", bound=Any)


@dataclass(frozen=True)
class ImageSpec:
    """The description of one image in an observation. Its `shape` is (height, width, channels)."""

    shape: tuple[int, int, int]
    dtype: str = "uint8"


@dataclass(frozen=True)
class EntitySpec:
    """The layout of one kind of entity, such as the visible enemies, within an observation's vector.

    Attributes:
        name: The name of this kind of entity.
        count: The number of entities that the vector has room for.
        blocks: Where the features are, as pairs of a start index and a width. From each start index, the vector holds
            `width` features of the first entity, then `width` features of the second, and so on.
        presence: The start index of `count` flags, one for each entity, which are 0 where the entity is only padding.
            It is None if there are no such flags.
        targeted: Whether actions are aimed at these entities. If so, the last `count` choices of the action's first
            head each select one entity, in the same order.
        zeros_are_absent: Whether an entity whose features are all 0 is absent, such as one that is out of sight. It is
            for a layout that has no `presence` flags.
    """

    name: str
    count: int
    blocks: tuple[tuple[int, int], ...]
    presence: int | None = None
    targeted: bool = False
    zeros_are_absent: bool = False

    @property
    def width(self) -> int:
        """The number of features that each entity has, over all the blocks."""
        return sum(width for _, width in self.blocks)

    @property
    def entries(self) -> NDArray[np.int_]:
        """The index in the vector of each feature of each entity, as an array of shape `[entity, feature]`."""
        return np.hstack([start + np.arange(self.count * n).reshape(self.count, n) for start, n in self.blocks])


@dataclass(frozen=True)
class BoardSpec:
    """The place of a small grid, such as the board of a game, within an observation's vector.

    Attributes:
        shape: The shape from which it was flattened: its rows, its columns and its planes.
        start: The index in the vector at which it starts.
        planes_first: Whether `shape` has the planes before the rows and the columns.
    """

    shape: tuple[int, int, int]
    start: int = 0
    planes_first: bool = False

    @property
    def size(self) -> int:
        """The number of entries that it takes up."""
        return math.prod(self.shape)

    @property
    def planes(self) -> int:
        """The number of features that each cell has."""
        return self.shape[0 if self.planes_first else -1]


@dataclass(frozen=True)
class ObservationSpec:
    """The description of an observation or a global state.

    Attributes:
        size: The length of its float32 vector.
        images: The description of each of its images.
        entities: The parts of the vector that describe entities, with one entry for each kind of entity.
        board: The part of the vector that is the board of a game, if there is one.
    """

    size: int
    images: tuple[ImageSpec, ...] = ()
    # They only say how to read the vector, so they play no part in whether two observations are alike.
    entities: tuple[EntitySpec, ...] = dataclasses.field(default=(), compare=False)
    board: BoardSpec | None = dataclasses.field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        taken = self._entity_entries
        if len(taken) and (len(np.unique(taken)) < len(taken) or taken.min() < 0 or taken.max() >= self.size):
            raise InputError(f"The entities {self.entities} overlap, or do not fit in a vector of {self.size} numbers.")
        if self.board and not 0 <= self.board.start <= self.size - self.board.size:
            raise InputError(f"The board {self.board} does not fit in a vector of {self.size} numbers.")

    @property
    def own_entries(self) -> NDArray[np.int_]:
        """The indices in the vector that do not belong to any entity."""
        return np.setdiff1d(np.arange(self.size), self._entity_entries)

    @property
    def without_entities(self) -> "ObservationSpec":
        """The spec of what remains when the entities are removed: the `own_entries` of the vector, and the images."""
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
    """The description of an agent's action, which can have a discrete part, a continuous part, or both.

    Attributes:
        choices: The number of choices in each categorical head. For example, `(5,)` describes `Discrete(5)`.
        low: The lower bound of each continuous dimension.
        high: The upper bound of each continuous dimension.
    """

    choices: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    def __str__(self) -> str:
        parts = [f"{'×'.join(map(str, self.choices))} choices"] if self.choices else []
        return " + ".join(parts + ([f"{len(self.low)} continuous"] if self.low else []))


@dataclass(frozen=True)
class LinkSpec:
    """A declaration of which `Links` an environment provides on each step.

    Attributes:
        can_send: Whether the steps say which agents may send a message.
        neighbours: The largest number of neighbours that an agent can have, or 0 if the steps do not list neighbours.
        positions: The number of coordinates in an agent's position, or 0 if the steps have no positions.
        grid: If the positions are distinct cells of a square grid, the length of its side, and otherwise 0. It makes
            the search for neighbours faster.
        messages: If `can_send` has a flag for each possible message, the number of messages, and otherwise 0.
    """

    can_send: bool = False
    neighbours: int = 0
    positions: int = 0
    grid: int = 0
    messages: int = 0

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
        """Return the dtype and the shape of each declared link, by name, for the given number of agents."""
        every = {
            "can_send": (np.bool_, (agents, self.messages) if self.messages else (agents,)),
            "neighbours": (np.int32, (agents, self.neighbours)),
            "positions": (np.float32, (agents, self.positions)),
        }
        return {name: layout for name, layout in every.items() if getattr(self, name)}


@dataclass(frozen=True)
class Role:
    """A group of agents that have the same observation space and the same action space.

    Their observations are stacked along one array axis. They share a network, unless the algorithm's setting
    `share_weights` is off.
    """

    name: str
    agents: tuple[str, ...]
    observation: ObservationSpec
    action: ActionSpec

    @property
    def without_counts(self) -> tuple[Any, ...]:
        """All of its spaces that does not depend on the number of its entities."""
        kinds, choices = self.observation.entities, list(self.action.choices)
        for kind in kinds:
            if kind.targeted:
                choices[0] -= kind.count
        layout = [(kind.name, kind.width, kind.targeted) for kind in kinds]
        return self.observation.without_entities, layout, choices, self.action.low, self.action.high


@dataclass(frozen=True)
class Side:
    """A group of allied agents, whose returns are averaged into one score."""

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
        """The index of each agent on the agent axis, by the agent's name."""
        return {agent: place for place, agent in enumerate(self.agents)}

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """For each role, the slice of the agent axis that holds its agents."""
        ends = [0, *itertools.accumulate(len(role.agents) for role in self.roles)]
        return tuple(itertools.starmap(slice, itertools.pairwise(ends)))

    @property
    def size(self) -> int:
        """The number of agents."""
        return len(self.agents)

    @property
    def heads(self) -> int:
        """The largest number of categorical heads in any role's action. All actions are padded to this number."""
        return max(len(role.action.choices) for role in self.roles)

    @property
    def choices(self) -> int:
        """The largest number of choices in any head. All heads are padded to this number."""
        return max(max(role.action.choices, default=1) for role in self.roles)

    @property
    def dims(self) -> int:
        """The largest number of continuous dimensions in any role's action. All actions are padded to this number."""
        return max(len(role.action.low) for role in self.roles)

    @property
    def action_size(self) -> int:
        """The length of an action when it is encoded as a one-hot vector for each head, then the continuous part."""
        return self.heads * self.choices + self.dims

    @property
    def has_entity_actions(self) -> bool:
        """Whether any role has actions that are aimed at entities, as `EntitySpec.targeted` declares."""
        return any(kind.targeted for role in self.roles for kind in role.observation.entities)

    @cached_property
    def real_choices(self) -> NDArray[np.bool_]:
        """A mask of shape `[agent, head, choice]` that is true for the choices that exist, and false for padding.

        In a head that is only padding, choice 0 is still marked as true.
        """
        counts = np.ones((self.size, self.heads), int)
        for role, place in zip(self.roles, self.slices, strict=True):
            counts[place, : len(role.action.choices)] = role.action.choices
        return np.arange(self.choices) < counts[..., None]

    @cached_property
    def real_dims(self) -> NDArray[np.bool_]:
        """A mask of shape `[agent, dim]` that is true for the continuous dimensions that an agent can vary.

        It is false for padding, and for a dimension whose two bounds are equal.
        """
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
        """The lower and upper bounds of the continuous actions, on the scale that policies use.

        They are −1 and 1, or infinite where the environment has no bound.
        """
        low, high = self.bounds
        return np.where(np.isfinite(low), np.float32(-1), low), np.where(np.isfinite(high), np.float32(1), high)

    @cached_property
    def centres_and_halves(self) -> tuple[NDArray[Any], NDArray[Any]]:
        low, high = self.bounds
        start = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
        end = np.where(np.isfinite(high), high, start + 2)
        return end / 2 + start / 2, end / 2 - start / 2

    def to_bounds(self, unit: AnyArray) -> AnyArray:
        """Rescale continuous actions from a policy's range of −1 to 1 to the environment's bounds, and clip them.

        If one bound is infinite, the scaling treats it as lying 2 away from the other bound. If both are infinite, it
        treats them as −1 and 1. An action is never clipped on a side that has no bound.
        """
        if not unit.shape[-1]:
            return unit
        centres, halves = self.centres_and_halves
        scaled: AnyArray = (unit * halves + centres).clip(*self.bounds)
        return scaled


@dataclass(frozen=True)
class EnvSpec(Roster):
    """The description of an environment, which is all that an algorithm can know about it before it runs.

    Attributes:
        roles: The agents, grouped by their spaces. The agent axis of every array lists them role by role.
        state: The description of the global state. If it is None, critics and mixers read the concatenated observations
            of all agents instead.
        sides: The groups of allied agents. By default, all agents are on one side.
        masked: Whether the steps have an action mask.
        turn_based: Whether the agents take turns, and do not act simultaneously.
        metrics: The names of the metrics that the steps report.
        links: Which links between agents the steps provide.
        observes_waiting: Whether an agent that is alive but not acting still gets an observation. If it does not,
            learners bootstrap from the agent's next turn, and not from the steps on which it waits.
        observes_seat: Whether self-play has added an entry to each observation that says which side the agent is on.
        costs: The names of the costs that the steps give for each agent.
        limits: The limits that a run is to keep, each with the `name` of a metric and its `bound`.
        has_rules: Whether the steps have `rule_actions`.
        has_teacher: Whether the learners are to imitate those at first.
    """

    state: ObservationSpec | None = None
    sides: tuple[Side, ...] = ()
    masked: bool = False
    turn_based: bool = False
    metrics: tuple[str, ...] = ()
    links: LinkSpec = LinkSpec()
    observes_waiting: bool = True
    observes_seat: bool = False
    costs: tuple[str, ...] = ()
    # These belong to one run or match, so a saved policy does not keep them.
    limits: tuple[Limit, ...] = ()
    has_rules: bool = False
    has_teacher: bool = False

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

    @property
    def has_images(self) -> bool:
        """Whether any agent observes an image."""
        return any(role.observation.images for role in self.roles)

    def to_json(self) -> dict[str, Any]:
        return {k: v for k, v in dataclasses.asdict(self).items() if k not in ("limits", "has_rules", "has_teacher")}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        def observation(spec: Mapping[str, Any]) -> ObservationSpec:
            images = tuple(ImageSpec(tuple(image["shape"]), image["dtype"]) for image in spec["images"])
            kinds = (kind | {"blocks": tuple(map(tuple, kind["blocks"]))} for kind in spec.get("entities", ()))
            board = spec.get("board") and BoardSpec(**spec["board"] | {"shape": tuple(spec["board"]["shape"])})
            return ObservationSpec(spec["size"], images, tuple(EntitySpec(**kind) for kind in kinds), board)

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
            observes_seat=data.get("observes_seat", False),
            costs=tuple(data.get("costs", ())),
        )
