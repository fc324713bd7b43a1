"""Scripted teams for `tag`. They read only their observations, so they also play the real mpe2."""

from abc import abstractmethod
from typing import ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from covey.core import Action, RolloutShape, Script, Team, TimeStep
from covey.envs.tasks.particles.tasks import Tag
from covey.envs.tasks.particles.world import length
from covey.errors import InputError

_EDGE = 0.9  # beyond which prey are fined


class TagScript(Script):
    side: ClassVar[str]

    @abstractmethod
    def heading(self, position: Array, others: Float[Array, "agent other 2"], task: Tag) -> Float[Array, "agent 2"]:
        """`others` are relative to each agent, predators first."""

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        self._task(team)
        return self

    def play(self, team: Team, step: TimeStep) -> Action:
        task, seen = self._task(team), step.observations[0].vector
        others = seen[:, 4 + 2 * task.num_obstacles :][:, : 2 * team.env.size - 2].reshape(team.size, -1, 2)
        x, y = self.heading(seen[:, 2:4], others, task).T
        moves = jnp.stack([jnp.zeros_like(x), -x, x, -y, y], -1).clip(0)
        strengths = moves / jnp.maximum(moves.max(-1, keepdims=True), 1e-9)
        return Action(moves.argmax(-1, keepdims=True)[:, : team.heads], 2 * strengths[:, : team.dims] - 1)

    def _task(self, team: Team) -> Tag:
        """The options, worked out from the spaces."""
        roles = team.env.roles
        if len(roles) == 2 and [role.name for role in team.roles] == [self.side]:
            predators, prey = (len(role.agents) for role in roles)
            obstacles = max(roles[0].observation.size // 2 - 1 - predators - 2 * prey, 0)
            task = Tag(
                num_adversaries=predators, num_good=prey, num_obstacles=obstacles, continuous_actions=team.dims > 0
            )
            if task.spec.roles == roles:
                return task
        raise InputError(f"{self.name} plays only the team {self.side!r} of tag. Here, use random or a saved run.")


class Chaser(TagScript):
    """In tag, each predator heads straight for the nearest prey."""

    name, side = "chaser", "adversary"

    def heading(self, position: Array, others: Array, task: Tag) -> Array:
        prey = others[:, task.num_adversaries - 1 :]
        return prey[jnp.arange(len(prey)), length(prey).argmin(1)]


class Evader(TagScript):
    """In tag, each prey flees the predators, the nearer the more, and turns back at the edge."""

    name, side = "evader", "agent"

    def heading(self, position: Array, others: Array, task: Tag) -> Array:
        predators = others[:, : task.num_adversaries]
        away = -(predators / (length(predators)[..., None] ** 3 + 1e-9)).sum(1)
        return away / (length(away)[:, None] + 1e-9) - 2 * (position / _EDGE) ** 5
