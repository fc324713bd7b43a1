"""What the particle tasks share: their state, actions and episodes, and the physics of discs with soft contacts."""

from abc import abstractmethod
from functools import cached_property
from string import ascii_uppercase
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpy.typing import NDArray

from covey.core import MOST_COUNTED, Action, TimeStep, setting
from covey.core.specs import ActionSpec, EntitySpec, EnvSpec, LinkSpec, ObservationSpec, Role, Side
from covey.envs.canvas import Canvas, Colour, Picture
from covey.envs.tasks.task import Task, discount_for

_DT = 0.1
_DAMPING = 0.25
_CONTACT_FORCE = 100.0
_CONTACT_MARGIN = 1e-3
_MOVES = 5  # none, −x, +x, −y, +y


class Body(NamedTuple):
    radius: float = 0.05
    solid: bool = False
    force: float = 5.0  # 0 for a body that cannot move
    top_speed: float = np.inf


def distances(a: Float[Array, "a 2"], b: Float[Array, "b 2"]) -> Float[Array, "a b"]:
    return length(a[:, None] - b[None])


def length(vectors: Float[Array, "... 2"]) -> Float[Array, "..."]:
    # Written out, because XLA's reduction over an axis of two is slow.
    return jnp.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)


class World(NamedTuple):
    positions: Float[Array, "agent 2"]
    velocities: Float[Array, "agent 2"]
    landmarks: Float[Array, "landmark 2"]
    speech: Float[Array, "agent word"]
    goals: Int[Array, " agent"]  # a landmark for each agent; tasks with one goal read the first
    time: Int[Array, ""]

    def to_landmarks(self) -> Float[Array, "agent landmark*2"]:
        return (self.landmarks[None] - self.positions[:, None]).reshape(len(self.positions), -1)

    def to_others(self) -> Float[Array, "agent other*2"]:
        count = len(self.positions)
        return (self.positions[others(count)] - self.positions[:, None]).reshape(count, -1)


def others(count: int) -> NDArray[np.int_]:
    """Row i lists 0 to count − 1 without i."""
    return np.array([[j for j in range(count) if j != i] for i in range(count)], int)


class AgentKind(NamedTuple):
    """The agents of one role."""

    name: str
    number: int
    body: Body
    observation_size: int
    speaks: bool = False
    entities: tuple[EntitySpec, ...] = ()


class ParticleTask(Task):
    words: ClassVar[int] = 0
    opposed: ClassVar[bool] = False
    landmark_range: ClassVar[float] = 1.0
    metric_names: ClassVar[tuple[str, ...]] = ()

    max_cycles: int = setting(25, "Steps in an episode.", low=1, high=MOST_COUNTED)
    continuous_actions: bool = setting(False, "Actions are vectors between 0 and 1, not choices.")
    positions: bool = setting(False, "Give the agents' positions as links, for a graph or a mean action with a radius.")

    @abstractmethod
    def kinds(self) -> list[AgentKind]: ...

    @abstractmethod
    def landmarks(self) -> list[Body]: ...

    @abstractmethod
    def observe(self, world: World) -> list[Array]: ...

    @abstractmethod
    def rewards(self, world: World) -> Array: ...

    @abstractmethod
    def colours(self, world: World) -> tuple[list[Colour], list[Colour]]:
        """The colours of the agents, and of the landmarks."""

    def metrics(self, world: World) -> dict[str, Array]:
        return {}

    @cached_property
    def spec(self) -> EnvSpec:
        roles = tuple(map(self._role, self.kinds()))
        sides = tuple(Side(role.name, role.agents) for role in roles) if self.opposed else ()
        links = LinkSpec(positions=2 if self.positions else 0)
        return EnvSpec(roles, sides=sides, metrics=self.metric_names, links=links)

    @property
    def discount(self) -> float:
        return discount_for(self.max_cycles)  # for 25 steps, that of the paper that introduced these tasks

    def reset(self, key: PRNGKeyArray) -> tuple[World, TimeStep]:
        agents, landmarks = self.spec.size, len(self.landmarks())
        draws = jax.random.uniform(key, (agents + landmarks, 3))
        world = World(
            positions=2 * draws[:agents, :2] - 1,
            velocities=jnp.zeros((agents, 2)),
            landmarks=self.landmark_range * (2 * draws[agents:, :2] - 1),
            speech=jnp.zeros((agents, self.words)),
            goals=(draws[:agents, 2] * landmarks).astype(jnp.int32),
            time=jnp.zeros((), jnp.int32),
        )
        return world, self._timestep(world)

    def step(self, state: World, actions: Action, key: PRNGKeyArray) -> tuple[World, TimeStep]:
        kinds = zip(self.kinds(), self.spec.slices, strict=True)
        decoded = [self._decode(kind, actions, place) for kind, place in kinds]
        moves, speech = (jnp.concatenate(part) for part in zip(*decoded, strict=True))
        world = self._pushed(state, moves[:, 2::2] - moves[:, 1::2])._replace(speech=speech, time=state.time + 1)
        return world, self._timestep(world, reward=self.rewards(world), truncated=world.time >= self.max_cycles)

    def render(self, state: World) -> Picture:
        reach = max(1.25, float(np.abs(state.positions).max()) + 0.2)
        canvas = Canvas(-reach, reach)
        agent_colours, landmark_colours = self.colours(state)
        for body, position, colour in zip(self.landmarks(), state.landmarks, landmark_colours, strict=True):
            canvas.disc(position, body.radius, colour)
        for body, position, colour in zip(self._bodies(), state.positions, agent_colours, strict=True):
            canvas.disc(position, body.radius, colour, opacity=0.7)
        said = zip(self.spec.agents, state.speech, strict=True)
        canvas.caption([f"{agent} says {ascii_uppercase[speech.argmax()]}" for agent, speech in said if speech.any()])
        return canvas.pixels()

    def _pushed(self, world: World, pushes: Float[Array, "agent 2"]) -> World:
        """With new positions and velocities. Positions move first, by the old velocities."""
        _, solid, force, top_speed = (np.array(column)[:, None] for column in zip(*self._bodies(), strict=True))
        forces = pushes * force
        if solid.any():
            obstacles = np.flatnonzero([body.solid for body in self.landmarks()])
            bodies = self._bodies() + [body for body in self.landmarks() if body.solid]
            forces += _contacts(bodies, world.positions, jnp.concatenate([world.positions, world.landmarks[obstacles]]))
        moved = world.positions + world.velocities * _DT
        velocities = world.velocities * (1 - _DAMPING) + forces * _DT
        if np.isfinite(top_speed).any():
            velocities *= jnp.minimum(1, top_speed / length(velocities)[:, None])
        return world._replace(positions=moved, velocities=velocities)

    def _timestep(self, world: World, **outcome: Any) -> TimeStep:
        links: dict[str, Any] = {"positions": world.positions} if self.positions else {}
        return self.timestep(self.observe(world), metrics=self.metrics(world), **outcome, **links)

    def _bodies(self) -> list[Body]:
        return [kind.body for kind in self.kinds() for _ in range(kind.number)]

    def _role(self, kind: AgentKind) -> Role:
        moves, words = _MOVES if kind.body.force else 0, self.words if kind.speaks else 0
        vector = ActionSpec(low=(0.0,) * (moves + words), high=(1.0,) * (moves + words))
        action = vector if self.continuous_actions else ActionSpec((max(moves, 1) * max(words, 1),))
        agents = tuple(f"{kind.name}_{i}" for i in range(kind.number))
        return Role(kind.name, agents, ObservationSpec(kind.observation_size, entities=kind.entities), action)

    def _decode(self, kind: AgentKind, actions: Action, place: slice) -> tuple[Array, Array]:
        """How hard each move is made, and how loudly each word is said."""
        start = _MOVES if kind.body.force else 0
        if self.continuous_actions:
            moves, speech = actions.continuous[place, :start], actions.continuous[place, start : start + self.words]
        else:
            word, move = jnp.divmod(actions.discrete[place, 0], max(start, 1))
            moves, speech = jax.nn.one_hot(move, _MOVES), jax.nn.one_hot(word, self.words)
        return (
            moves if kind.body.force else jnp.zeros((kind.number, _MOVES)),
            speech if kind.speaks else jnp.zeros((kind.number, self.words)),
        )


def _contacts(bodies: list[Body], positions: Array, everything: Array) -> Array:
    """The force on each agent from `bodies`, which list the agents first."""
    count = len(positions)
    radii, solid = np.array([body.radius for body in bodies]), np.array([body.solid for body in bodies])
    touchable = solid[:count, None] & solid[None] & ~np.eye(count, len(bodies), dtype=bool)
    offsets = positions[:, None] - everything[None]
    gaps = length(offsets)
    overlap = _CONTACT_MARGIN * jax.nn.softplus((radii[:count, None] + radii[None] - gaps) / _CONTACT_MARGIN)
    strength = jnp.where(touchable, _CONTACT_FORCE * overlap / jnp.maximum(gaps, 1e-12), 0)
    return (offsets * strength[..., None]).sum(1)
