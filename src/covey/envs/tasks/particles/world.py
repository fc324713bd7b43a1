"""What the particle tasks share: their state, their actions and the course of an episode."""

import dataclasses
from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpy.typing import NDArray

from covey.core.limits import MOST_COUNTED
from covey.core.settings import setting
from covey.core.specs import ActionSpec, EntitySpec, EnvSpec, LinkSpec, ObservationSpec, Role, Side
from covey.core.steps import Action, TimeStep
from covey.envs.canvas import Canvas, Colour
from covey.envs.tasks.particles.physics import Body, advance
from covey.envs.tasks.task import Task, discount_for

_MOVES = 5  # none, −x, +x, −y, +y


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


def relative_positions(start: int, **counts: int) -> tuple[EntitySpec, ...]:
    """Kinds of entity that follow each other in an observation from `start` on, each as its x and y."""
    kinds = []
    for name, count in counts.items():
        kinds.append(EntitySpec(name, count, ((start, 2),)))
        start += 2 * count
    return tuple(kinds)


def with_features(kind: EntitySpec, start: int, width: int) -> EntitySpec:
    """This kind of entity with further features, which lie elsewhere in the observation."""
    return dataclasses.replace(kind, blocks=(*kind.blocks, (start, width)))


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
        roles = tuple(
            Role(
                kind.name,
                tuple(f"{kind.name}_{i}" for i in range(kind.number)),
                ObservationSpec(kind.observation_size, entities=kind.entities),
                self._action_spec(kind),
            )
            for kind in self.kinds()
        )
        sides = tuple(Side(role.name, role.agents) for role in roles) if self.opposed else ()
        return EnvSpec(
            roles, sides=sides, metrics=self.metric_names, links=LinkSpec(positions=2 if self.positions else 0)
        )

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
        decoded = [
            self._decode(kind, actions, place) for kind, place in zip(self.kinds(), self.spec.slices, strict=True)
        ]
        moves, speech = (jnp.concatenate(part) for part in zip(*decoded, strict=True))
        pushes = moves[:, 2::2] - moves[:, 1::2]
        positions, velocities = advance(self._bodies(), self.landmarks(), *state[:3], pushes)
        world = state._replace(positions=positions, velocities=velocities, speech=speech, time=state.time + 1)
        over = world.time >= self.max_cycles
        return world, self._timestep(world, reward=self.rewards(world), truncated=over)

    def render(self, state: World) -> NDArray[np.uint8]:
        reach = max(1.25, float(np.abs(state.positions).max()) + 0.2)
        canvas = Canvas(-reach, reach)
        agent_colours, landmark_colours = self.colours(state)
        for body, position, colour in zip(self.landmarks(), state.landmarks, landmark_colours, strict=True):
            canvas.disc(position, body.radius, colour)
        for body, position, colour in zip(self._bodies(), state.positions, agent_colours, strict=True):
            canvas.disc(position, body.radius, colour, opacity=0.7)
        said = zip(self.spec.agents, state.speech, strict=True)
        canvas.caption(
            [f"{agent} says {chr(ord('A') + int(speech.argmax()))}" for agent, speech in said if speech.any()]
        )
        return canvas.pixels()

    def _timestep(self, world: World, **outcome: Any) -> TimeStep:
        links: dict[str, Any] = {"positions": world.positions} if self.positions else {}
        return self.timestep(self.observe(world), metrics=self.metrics(world), **outcome, **links)

    def _bodies(self) -> list[Body]:
        return [kind.body for kind in self.kinds() for _ in range(kind.number)]

    def _action_spec(self, kind: AgentKind) -> ActionSpec:
        moves, words = _MOVES if kind.body.force else 0, self.words if kind.speaks else 0
        if self.continuous_actions:
            return ActionSpec(low=(0.0,) * (moves + words), high=(1.0,) * (moves + words))
        return ActionSpec(choices=(max(moves, 1) * max(words, 1),))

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
