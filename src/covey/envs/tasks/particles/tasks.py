"""The six particle tasks. In the last three, the sides `adversary` and `agent` are opposed."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from covey.core import EntitySpec, setting
from covey.core.limits import MOST_AGENTS
from covey.envs.canvas import Colour
from covey.envs.tasks.particles.world import AgentKind, Body, ParticleTask, World, distances, length, others

_LOCAL_RATIO = "The share of an agent's reward that is its own; the rest is common to all."
_RED, _GREEN, _BLUE, _GREY = (0.85, 0.35, 0.35), (0.35, 0.85, 0.35), (0.35, 0.35, 0.85), (0.25, 0.25, 0.25)


def _relative_positions(start: int, **counts: int) -> tuple[EntitySpec, ...]:
    """Kinds of entity that follow each other in an observation from `start` on, each as its x and y."""
    kinds = []
    for name, count in counts.items():
        kinds.append(EntitySpec(name, count, ((start, 2),)))
        start += 2 * count
    return tuple(kinds)


def _with_features(kind: EntitySpec, start: int, width: int) -> EntitySpec:
    """This kind of entity with further features, which lie elsewhere in the observation."""
    return dataclasses.replace(kind, blocks=(*kind.blocks, (start, width)))


# Only its place in the observation says which colour a landmark has, so each is a kind of its own.
_COLOURED_LANDMARKS = _relative_positions(2, red=1, green=1, blue=1)


class Spread(ParticleTask):
    """Agents cover as many landmarks, without colliding."""

    has_dense_reward = True
    N: int = setting(3, "The number of agents, and of landmarks.", low=1, high=MOST_AGENTS)
    local_ratio: float = setting(0.5, _LOCAL_RATIO, low=0, high=1)

    def kinds(self) -> list[AgentKind]:
        landmarks, agents = _relative_positions(4, landmarks=self.N, agents=self.N - 1)
        entities = landmarks, _with_features(agents, 4 * self.N + 2, 2)  # what each says, which is always nothing
        return [AgentKind("agent", self.N, Body(radius=0.15, solid=True), 6 * self.N, entities=entities)]

    def resized(self, sizes: Mapping[str, tuple[int, int]]) -> Self:
        return self.replace(N=sizes["agent"][1] // 6)

    def landmarks(self) -> list[Body]:
        return [Body()] * self.N

    def observe(self, world: World) -> list[Array]:
        silence = jnp.zeros((self.N, 2 * (self.N - 1)))
        return [jnp.hstack([world.velocities, world.positions, world.to_landmarks(), world.to_others(), silence])]

    def rewards(self, world: World) -> Array:
        uncovered = distances(world.landmarks, world.positions).min(1).sum()
        collisions = (distances(world.positions, world.positions) < 0.3).sum(1) - 1
        return -(1 - self.local_ratio) * uncovered - self.local_ratio * collisions

    def colours(self, world: World) -> tuple[list[Colour], list[Colour]]:
        return [_BLUE] * self.N, [_GREY] * self.N


class SpeakerListener(ParticleTask):
    """A speaker who cannot move guides a listener who cannot see the goal."""

    has_dense_reward = True
    words = 3
    metric_names = ("at_target",)
    _palette = 0.15 + 0.5 * np.eye(3)
    _listener, _landmark = Body(radius=0.075), Body(radius=0.04)

    def kinds(self) -> list[AgentKind]:
        return [
            AgentKind("speaker", 1, Body(radius=0.075, force=0), 3, speaks=True),
            AgentKind("listener", 1, self._listener, 11, entities=_COLOURED_LANDMARKS),
        ]

    def landmarks(self) -> list[Body]:
        return [self._landmark] * 3

    def observe(self, world: World) -> list[Array]:
        heard = jnp.hstack([world.velocities[1:], world.to_landmarks()[1:], world.speech[:1]])
        return [jnp.asarray(self._palette)[world.goals[:1]], heard]

    def rewards(self, world: World) -> Array:
        return -(self._miss(world) ** 2)

    def metrics(self, world: World) -> dict[str, Array]:
        return {"at_target": self._miss(world) < self._listener.radius + self._landmark.radius}

    def colours(self, world: World) -> tuple[list[Colour], list[Colour]]:
        return [_GREY, self._palette[world.goals[0]] + 0.3], list(self._palette)

    def _miss(self, world: World) -> Array:
        return length(world.positions[1] - world.landmarks[world.goals[0]])


class Reference(ParticleTask):
    """Two agents each know only the other's goal, and must tell each other."""

    has_dense_reward = True
    words = 10
    _palette = 0.25 + 0.5 * np.eye(3)

    local_ratio: float = setting(0.5, _LOCAL_RATIO, low=0, high=1)

    def kinds(self) -> list[AgentKind]:
        return [AgentKind("agent", 2, Body(), 21, speaks=True, entities=_COLOURED_LANDMARKS)]

    def landmarks(self) -> list[Body]:
        return [Body()] * 3

    def observe(self, world: World) -> list[Array]:
        goals = jnp.asarray(self._palette)[world.goals]
        return [jnp.hstack([world.velocities, world.to_landmarks(), goals, world.speech[::-1]])]

    def rewards(self, world: World) -> Array:
        own = -length(world.positions[::-1] - world.landmarks[world.goals])
        return (1 - self.local_ratio) * own.mean() + self.local_ratio * own

    def colours(self, world: World) -> tuple[list[Colour], list[Colour]]:
        return list(self._palette[world.goals[::-1]]), list(self._palette)


class Tag(ParticleTask):
    """Slow predators (`adversary`) chase fast prey (`agent`) among obstacles."""

    opposed = True
    landmark_range = 0.9
    _predator = Body(radius=0.075, solid=True, force=3.0, top_speed=1.0)
    _prey = Body(radius=0.05, solid=True, force=4.0, top_speed=1.3)

    num_good: int = setting(1, "The number of prey.", low=1, high=MOST_AGENTS)
    num_adversaries: int = setting(3, "The number of predators.", low=1, high=MOST_AGENTS)
    num_obstacles: int = setting(2, "The number of obstacles.", low=0, high=MOST_AGENTS)

    def kinds(self) -> list[AgentKind]:
        size = 2 + 2 * self.num_obstacles + 2 * self.num_adversaries + 4 * self.num_good
        predators, prey = self.num_adversaries, self.num_good
        return [
            AgentKind("adversary", predators, self._predator, size, entities=self._entities(predators - 1, prey)),
            AgentKind("agent", prey, self._prey, size - 2, entities=self._entities(predators, prey - 1)),
        ]

    def resized(self, sizes: Mapping[str, tuple[int, int]]) -> Self:
        (predators, size), (prey, _) = sizes["adversary"], sizes["agent"]
        return self.replace(
            num_adversaries=predators, num_good=prey, num_obstacles=size // 2 - 1 - predators - 2 * prey
        )

    def _entities(self, predators: int, prey: int) -> tuple[EntitySpec, ...]:
        """For an agent that sees this many others of each kind. The prey's velocities come last."""
        *kinds, of_prey = _relative_positions(4, obstacles=self.num_obstacles, adversaries=predators, agents=prey)
        return *kinds, _with_features(of_prey, 4 + 2 * (self.num_obstacles + predators + prey), 2)

    def landmarks(self) -> list[Body]:
        return [Body(radius=0.2, solid=True)] * self.num_obstacles

    def observe(self, world: World) -> list[Array]:
        count = self.num_adversaries
        common = jnp.hstack([world.velocities, world.positions, world.to_landmarks(), world.to_others()])
        fleeing = world.velocities[count:]
        return [
            jnp.hstack([common[:count], fleeing.reshape(1, -1).repeat(count, 0)]),
            jnp.hstack([common[count:], fleeing[others(self.num_good)].reshape(self.num_good, -1)]),
        ]

    def rewards(self, world: World) -> Array:
        predators, prey = jnp.split(world.positions, [self.num_adversaries])
        caught = (distances(prey, predators) < self._predator.radius + self._prey.radius).sum(1)
        out = jnp.abs(prey)
        straying = jnp.where(out < 1, 10 * jnp.maximum(out - 0.9, 0), jnp.minimum(jnp.exp(2 * out - 2), 10)).sum(1)
        return jnp.concatenate([jnp.full(self.num_adversaries, 10.0 * caught.sum()), -10.0 * caught - straying])

    def colours(self, world: World) -> tuple[list[Colour], list[Colour]]:
        return [*[_RED] * self.num_adversaries, *[_GREEN] * self.num_good], [_GREY] * self.num_obstacles


class Adversary(ParticleTask):
    """Physical deception: agents reach a goal without showing an adversary which landmark it is."""

    opposed = True
    metric_names = ("adversary_at_goal", "agent_at_goal")
    _body, _landmark = Body(radius=0.15), Body(radius=0.08)

    N: int = setting(2, "The number of agents besides the adversary, and of landmarks.", low=1, high=MOST_AGENTS)

    def kinds(self) -> list[AgentKind]:
        of_adversary = _relative_positions(0, landmarks=self.N, agents=self.N)
        of_agents = _relative_positions(2, landmarks=self.N, adversaries=1, agents=self.N - 1)
        return [
            AgentKind("adversary", 1, self._body, 4 * self.N, entities=of_adversary),
            AgentKind("agent", self.N, self._body, 4 * self.N + 2, entities=of_agents),
        ]

    def resized(self, sizes: Mapping[str, tuple[int, int]]) -> Self:
        return self.replace(N=next(iter(sizes.values()))[1] // 4)

    def landmarks(self) -> list[Body]:
        return [self._landmark] * self.N

    def observe(self, world: World) -> list[Array]:
        common = jnp.hstack([world.to_landmarks(), world.to_others()])
        return [common[:1], jnp.hstack([_to_goal(world), common])[1:]]

    def rewards(self, world: World) -> Array:
        misses = length(_to_goal(world))
        return jnp.concatenate([-misses[:1], jnp.full(self.N, misses[0] - misses[1:].min())])

    def metrics(self, world: World) -> dict[str, Array]:
        touching = length(_to_goal(world)) < self._body.radius + self._landmark.radius
        return {"adversary_at_goal": touching[0], "agent_at_goal": touching[1:].any()}

    def colours(self, world: World) -> tuple[list[Colour], list[Colour]]:
        return [_RED, *[_BLUE] * self.N], [_GREEN if i == world.goals[0] else _GREY for i in range(self.N)]


class Push(ParticleTask):
    """Keep-away: an adversary who cannot see the goal pushes an agent off it."""

    opposed = True
    _landmark_colours = 0.1 + 0.8 * np.eye(3)[1:]
    _agent_colours = 0.25 + 0.5 * np.eye(3)[1:]

    def kinds(self) -> list[AgentKind]:
        landmarks = _with_features(_relative_positions(7, landmarks=2)[0], 11, 3)  # with their colours
        return [
            AgentKind("adversary", 1, Body(solid=True), 8, entities=_relative_positions(2, landmarks=2, agents=1)),
            AgentKind("agent", 1, Body(solid=True), 19, entities=(landmarks, *_relative_positions(17, adversaries=1))),
        ]

    def landmarks(self) -> list[Body]:
        return [Body()] * 2

    def observe(self, world: World) -> list[Array]:
        velocities, landmarks, other = world.velocities, world.to_landmarks(), world.to_others()
        colour, palette = jnp.asarray(self._agent_colours)[world.goals[0]], self._landmark_colours.ravel()
        return [
            jnp.hstack([velocities[0], landmarks[0], other[0]])[None],
            jnp.hstack([velocities[1], _to_goal(world)[1], colour, landmarks[1], palette, other[1]])[None],
        ]

    def rewards(self, world: World) -> Array:
        adversary, agent = length(_to_goal(world))
        return jnp.stack([agent - adversary, -agent])

    def colours(self, world: World) -> tuple[list[Colour], list[Colour]]:
        return [_RED, self._agent_colours[world.goals[0]]], list(self._landmark_colours)


def _to_goal(world: World) -> Array:
    return world.landmarks[world.goals[:1]] - world.positions
