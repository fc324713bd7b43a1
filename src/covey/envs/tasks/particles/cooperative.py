"""Particle tasks in which all agents are on one side."""

from collections.abc import Mapping
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from covey.core.limits import MOST_AGENTS
from covey.core.settings import setting
from covey.envs.canvas import Colour
from covey.envs.tasks.particles.physics import Body, distances, length
from covey.envs.tasks.particles.world import AgentKind, ParticleTask, World, relative_positions, with_features

_GREY = (0.25, 0.25, 0.25)
_LOCAL_RATIO = "The share of an agent's reward that is its own; the rest is common to all."
# Only its place in the observation says which colour a landmark has, so each is a kind of its own.
_COLOURED_LANDMARKS = relative_positions(2, red=1, green=1, blue=1)


class Spread(ParticleTask):
    """Agents cover as many landmarks, without colliding."""

    N: int = setting(3, "The number of agents, and of landmarks.", low=1, high=MOST_AGENTS)
    local_ratio: float = setting(0.5, _LOCAL_RATIO, low=0, high=1)

    def kinds(self) -> list[AgentKind]:
        landmarks, agents = relative_positions(4, landmarks=self.N, agents=self.N - 1)
        entities = landmarks, with_features(agents, 4 * self.N + 2, 2)  # what each says, which is always nothing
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
        return [(0.35, 0.35, 0.85)] * self.N, [_GREY] * self.N


class SpeakerListener(ParticleTask):
    """A speaker who cannot move guides a listener who cannot see the goal."""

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
