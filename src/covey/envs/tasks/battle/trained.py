"""The battle as policies are trained on it: a chosen view, mirrored for blue so that one policy plays either side."""

import dataclasses
import math
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import NDArray

from covey.core.arrays import gather_around, select
from covey.core.env import Env
from covey.core.specs import EnvSpec, LinkSpec, ObservationSpec
from covey.core.steps import Action, TimeStep
from covey.envs.tasks.battle.features import WALL, Features, Sight
from covey.envs.tasks.battle.layout import FULL_HP, MIRRORED
from covey.envs.tasks.battle.rules import on_grid
from covey.envs.tasks.battle.simulator import BattleSimulator, BattleState

_MELEE_DENSITY = 0.5


class TrainedBattle(Env):
    """Its state is each agent's x, y and hp, with zeros for the dead."""

    def __init__(self, battle: BattleSimulator) -> None:
        self._battle, self._features = battle, Features(battle.view, battle.minimap_mode, battle.extra_features)

    @cached_property
    def spec(self) -> EnvSpec:
        spec = self._battle.spec
        return dataclasses.replace(
            spec,
            roles=tuple(dataclasses.replace(role, observation=self._features.spec) for role in spec.roles),
            state=ObservationSpec(3 * spec.size),
            links=LinkSpec(positions=2, grid=self._battle.map_size) if self._features.minimap else LinkSpec(),
        )

    @property
    def wrapper(self) -> dict[str, Any]:
        return {"name": "battle", **self._features._asdict()}

    def reset(self, key: PRNGKeyArray) -> tuple[BattleState, TimeStep]:
        field = self._battle.deployed(jnp.asarray(self._battle.start), self._battle.max_cycles)
        return field, self._timestep(field)

    def reset_for_training(self, key: PRNGKeyArray) -> tuple[BattleState, TimeStep]:
        """From their usual places untrained armies never meet, and learn only that attacks cost reward."""
        battle, count = self._battle, self.spec.size
        side = min(math.ceil(math.sqrt(count / _MELEE_DENSITY)), battle.map_size - 2)
        coin, shifts, ranks = jnp.split(jax.random.uniform(key, (5 + side * side,)), [1, 5])
        mixed = jnp.stack(jnp.divmod(jax.lax.top_k(ranks, count)[1], side), 1) + (battle.map_size - side) // 2
        # The armies are shifted at random, or a policy would learn one way for them to meet, and lose to any other.
        shifts = (3 * shifts.reshape(2, 2)).astype(jnp.int32) + np.array([[0, -1], [-2, -1]])
        cells = select(coin[0] < battle.melee, mixed, shifts.repeat(count // 2, 0) + battle.start)
        field = battle.deployed(cells, min(battle.training_cycles, battle.max_cycles))
        return field, self._timestep(field)

    def step(self, state: BattleState, actions: Action, key: PRNGKeyArray) -> tuple[BattleState, TimeStep]:
        red, blue = jnp.split(actions.discrete[:, 0], 2)
        chosen = jnp.concatenate([red, jnp.asarray(MIRRORED)[blue]])
        field = self._battle.fight(state, chosen, self._battle.shuffled(key))
        return field, self._timestep(field)

    def render(self, state: BattleState) -> NDArray[np.uint8]:
        return self._battle.render(state)

    def _timestep(self, field: BattleState) -> TimeStep:
        battle, armies, observations = self._battle, field.armies, []
        (maps, bins), extras = battle.minimaps(field), battle.extras(field)
        marks = (1 + armies.hp / FULL_HP) * jnp.array([1.0, -1.0]).repeat(self.spec.size // 2)
        grid = on_grid(armies, marks, jnp.zeros(battle.walls.shape))
        for side, place in enumerate(self.spec.slices):
            offsets, own = self._features.offsets(mirror=bool(side)), armies.cells[place]
            cells = gather_around(jnp.where(battle.walls, WALL, -grid if side else grid), own, offsets)
            sight = Sight(cells, extras[place], maps[:: -1 if side else 1], bins[place], own / battle.map_size)
            observations.append(self._features(sight, mirror=bool(side)))
        state = (jnp.column_stack([armies.cells, armies.hp]) * armies.alive[:, None]).ravel()
        links: dict[str, Any] = {"positions": armies.cells} if self.spec.links else {}
        return self.timestep(observations, state=state, **battle.outcome(field), **links)
