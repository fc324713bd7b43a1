"""The battle with MAgent2's own observations and actions, and as policies are trained on it."""

import math
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpy.typing import NDArray

from covey.core import MOST_COUNTED, Action, Env, Observation, TimeStep, setting
from covey.core.arrays import gather_around, random_below, select
from covey.core.specs import ActionSpec, EnvSpec, ImageSpec, LinkSpec, ObservationSpec, Role, Side
from covey.envs.tasks.battle import layout
from covey.envs.tasks.battle.layout import ACTIONS, EXTRA_FEATURES, FULL_HP, IN_SIGHT, KILLS, MIRRORED, SIDES, WINDOW
from covey.envs.tasks.battle.rules import Armies, attack, move, on_grid
from covey.envs.tasks.battle.views import WALL, Features, Sight
from covey.envs.tasks.task import Task

_KILL_REWARD = 5.0
_PICTURE_SIDE = 400
_COLOURS = np.array([(215, 48, 39), (49, 104, 196)])
_MELEE_DENSITY = 0.5


class BattleState(NamedTuple):
    armies: Armies
    fought: Bool[Array, " agent"]  # alive before this step: the minimap still counts those who fell in it
    actions: Int[Array, " agent"]  # −1 before the first
    rewards: Float[Array, "2 agent"]  # of this step and of the one before, which is the one that agents see
    left: Int[Array, ""]  # steps until the time limit


class Battle(Task):
    """Two armies on a grid, 64 a side by default, each soldier an agent."""

    opponent = "rusher"

    map_size: int = setting(
        40, "The side of the map: 40 holds 64 a side, 80 holds 256, and 160 holds 1,024.", low=12, high=2000
    )
    max_cycles: int = setting(400, "The time limit, in steps.", low=1, high=MOST_COUNTED)
    minimap_mode: bool = setting(True, "Show each agent its place, and a coarse map of both armies.")
    extra_features: bool = setting(False, "Show each agent its id, its last action and an earlier reward.")
    step_reward: float = setting(-0.005, "Paid on every step.")
    dead_penalty: float = setting(-0.1, "Paid on dying.")
    attack_penalty: float = setting(-0.1, "Paid for every attack.")
    attack_opponent_reward: float = setting(0.2, "Paid for a hit that does not kill. A kill pays 5.")
    view: Literal["compact", "full"] = setting("compact", "What a policy reads: a short vector, or the 13×13 picture.")
    melee: float = setting(0.5, "The share of training episodes that start with the armies mixed.", low=0, high=1)
    training_cycles: int = setting(
        50, "The time limit in training, where a few survivors are slow to learn from.", low=1, high=MOST_COUNTED
    )

    @cached_property
    def start(self) -> NDArray[np.int32]:
        return layout.starting_cells(self.map_size)

    @cached_property
    def walls(self) -> NDArray[np.bool_]:
        return np.pad(np.zeros((self.map_size - 2,) * 2, bool), 1, constant_values=True)

    @cached_property
    def spec(self) -> EnvSpec:
        local, extras = 5 + 4 * self.minimap_mode, EXTRA_FEATURES * self.extra_features
        seen = ObservationSpec(0, (ImageSpec((WINDOW, WINDOW, local + extras), "float32"),))
        state = ObservationSpec(0, (ImageSpec((self.map_size, self.map_size, 5 + extras), "float32"),))
        return self._spec(seen, state, LinkSpec())

    def as_trained(self) -> Env:
        return TrainedBattle(**self.values())

    def reset(self, key: PRNGKeyArray) -> tuple[BattleState, TimeStep]:
        field = self.deployed(jnp.asarray(self.start), self.max_cycles)
        return field, self._timestep(field)

    def step(self, state: BattleState, actions: Action, key: PRNGKeyArray) -> tuple[BattleState, TimeStep]:
        field = self.fight(state, actions.discrete[:, 0], self._shuffled(key))
        return field, self._timestep(field)

    def deployed(self, cells: Int[Array, "agent 2"], limit: int) -> BattleState:
        everyone = jnp.ones(len(cells), bool)
        armies = Armies(cells, jnp.full(len(cells), FULL_HP, jnp.float32), everyone)
        return BattleState(armies, everyone, jnp.full(len(cells), -1), jnp.zeros((2, len(cells))), jnp.int32(limit))

    def _shuffled(self, key: PRNGKeyArray) -> Int[Array, " agent"]:
        """Distinct ranks in a random order, without a sort: random high bits, over the id."""
        count = len(self.start)
        return random_below(key, (count,), 2**30 >> count.bit_length()) * count + jnp.arange(count)

    def fight(self, field: BattleState, actions: Int[Array, " agent"], ranks: Int[Array, " agent"]) -> BattleState:
        """The state after one step of attacks and moves. The attacks are made in the order of their `ranks`."""
        armies, blows = attack(field.armies, actions, ranks, self.map_size)
        # Summed in float32 in the original's order, so that they agree to the bit.
        options = (self.step_reward, self.attack_penalty, self.dead_penalty, self.attack_opponent_reward)
        step, penalty, dead, bonus = map(np.float32, options)
        reward = jnp.where(blows.killed, step + (_KILL_REWARD + penalty), jnp.where(blows.made, step + penalty, step))
        reward = (jnp.where(armies.alive, reward, dead) + bonus * blows.hit) * field.armies.alive
        rewards = jnp.stack([reward, field.rewards[0]])
        return BattleState(move(armies, actions, self.map_size), field.armies.alive, actions, rewards, field.left - 1)

    def _outcome(self, field: BattleState) -> dict[str, Any]:
        """The arguments of `timestep`, apart from the observations and the state."""
        fallen = (~field.armies.alive).reshape(2, -1)
        return {
            "reward": field.rewards[0],
            "alive": field.armies.alive,
            "terminal": fallen.all(1).any(),
            "truncated": field.left <= 0,
            "metrics": dict(zip(KILLS, fallen.sum(1)[::-1], strict=True)),
        }

    def _minimaps(self, field: BattleState) -> tuple[Float[Array, "side y x"], Int[Array, "agent 2"]]:
        """Each army's share in each bin, and each agent's bin."""
        bins, sides = field.armies.cells // layout.bin_size(self.map_size), np.arange(2).repeat(len(self.start) // 2)
        counts = jnp.zeros((2, WINDOW, WINDOW)).at[sides, bins[:, 1], bins[:, 0]].add(field.fought)
        return counts / jnp.maximum(counts.sum((1, 2), keepdims=True), 1), bins

    def _extras(self, field: BattleState, lag: int = 1) -> Float[Array, "agent extra"]:
        bits = (np.arange(len(self.start))[:, None] >> np.arange(layout.ID_BITS)) & 1
        every = jnp.concatenate([bits, jax.nn.one_hot(field.actions, ACTIONS), field.rewards[lag, :, None]], 1)
        return every[:, : EXTRA_FEATURES * self.extra_features]

    def render(self, state: BattleState) -> NDArray[np.uint8]:
        (x, y), alive = state.armies.cells.T, state.armies.alive
        strength = (0.35 + 0.65 * state.armies.hp / FULL_HP)[:, None]
        cells = np.where(self.walls[..., None], 120.0, np.full(3, 255.0))
        cells[y[alive], x[alive]] = (255 + strength * (_COLOURS.repeat(len(alive) // 2, 0) - 255))[alive]
        zoom = max(_PICTURE_SIDE // self.map_size, 2)
        picture: NDArray[np.uint8] = cells.repeat(zoom, 0).repeat(zoom, 1).astype(np.uint8)
        return picture

    def _spec(self, seen: ObservationSpec, state: ObservationSpec, links: LinkSpec) -> EnvSpec:
        sides = tuple(Side(side, tuple(f"{side}_{i}" for i in range(len(self.start) // 2))) for side in SIDES)
        roles = tuple(Role(side.name, side.agents, seen, ActionSpec((ACTIONS,))) for side in sides)
        return EnvSpec(roles, state, sides, metrics=KILLS, links=links)

    def _timestep(self, field: BattleState) -> TimeStep:
        armies, count, size = field.armies, len(self.start), self.map_size
        sides = jax.nn.one_hot(np.arange(2).repeat(count // 2), 2)
        marks = (sides[..., None] * jnp.stack([jnp.ones(count), armies.hp / FULL_HP], 1)[:, None]).reshape(count, 4)
        marks = jnp.concatenate([marks, self._extras(field, lag=0)], 1)
        grid = jnp.dstack([self.walls, on_grid(armies, marks, jnp.zeros((size, size, marks.shape[1])))])
        local = gather_around(grid[..., :5], armies.cells, layout.OFFSETS).reshape(count, WINDOW, WINDOW, 5)
        local *= IN_SIGHT[None, ..., None]
        (maps, bins), observations = self._minimaps(field), []
        here = jax.nn.one_hot(bins[:, 1], WINDOW)[:, :, None] * jax.nn.one_hot(bins[:, 0], WINDOW)[:, None]
        constants = jnp.concatenate([self._extras(field), *([armies.cells / size] if self.minimap_mode else [])], 1)
        for side, place in enumerate(self.spec.slices):
            planes = [local[place, ..., :1]]
            for army in (side, 1 - side):
                planes.append(local[place, ..., 1 + 2 * army : 3 + 2 * army])
                planes += [(maps[None, army] + here[place])[..., None]] if self.minimap_mode else []
            planes.append(jnp.tile(constants[place, None, None], (1, WINDOW, WINDOW, 1)))
            observations.append(Observation(jnp.zeros((count // 2, 0)), (jnp.concatenate(planes, -1),)))
        state = Observation(jnp.zeros(0), (grid.swapaxes(0, 1),))
        return self.timestep(observations, state=state, **self._outcome(field))


class TrainedBattle(Battle):
    """A chosen view, mirrored for blue so that one policy plays either side.

    Its state is each agent's x, y and hp, with zeros for the dead.
    """

    @cached_property
    def spec(self) -> EnvSpec:
        links = LinkSpec(positions=2, grid=self.map_size) if self.minimap_mode else LinkSpec()
        return self._spec(self._features.spec, ObservationSpec(3 * len(self.start)), links)

    @property
    def _features(self) -> Features:
        return Features(self.view, self.minimap_mode, self.extra_features)

    @property
    def wrapper(self) -> dict[str, Any]:
        return {"name": "battle", **self._features._asdict()}

    def reset_for_training(self, key: PRNGKeyArray) -> tuple[BattleState, TimeStep]:
        """From their usual places untrained armies never meet, and learn only that attacks cost reward."""
        count = self.spec.size
        side = min(math.ceil(math.sqrt(count / _MELEE_DENSITY)), self.map_size - 2)
        coin, shifts, ranks = jnp.split(jax.random.uniform(key, (5 + side * side,)), [1, 5])
        mixed = jnp.stack(jnp.divmod(jax.lax.top_k(ranks, count)[1], side), 1) + (self.map_size - side) // 2
        # The armies are shifted at random, or a policy would learn one way for them to meet, and lose to any other.
        shifts = (3 * shifts.reshape(2, 2)).astype(jnp.int32) + np.array([[0, -1], [-2, -1]])
        cells = select(coin[0] < self.melee, mixed, shifts.repeat(count // 2, 0) + self.start)
        field = self.deployed(cells, min(self.training_cycles, self.max_cycles))
        return field, self._timestep(field)

    def step(self, state: BattleState, actions: Action, key: PRNGKeyArray) -> tuple[BattleState, TimeStep]:
        red, blue = jnp.split(actions.discrete[:, 0], 2)
        chosen = jnp.concatenate([red, jnp.asarray(MIRRORED)[blue]])
        return super().step(state, actions._replace(discrete=chosen[:, None]), key)

    def _timestep(self, field: BattleState) -> TimeStep:
        armies, observations = field.armies, []
        (maps, bins), extras = self._minimaps(field), self._extras(field)
        marks = (1 + armies.hp / FULL_HP) * jnp.array([1.0, -1.0]).repeat(self.spec.size // 2)
        grid = on_grid(armies, marks, jnp.zeros(self.walls.shape))
        for side, place in enumerate(self.spec.slices):
            offsets, own = self._features.offsets(mirror=bool(side)), armies.cells[place]
            cells = gather_around(jnp.where(self.walls, WALL, -grid if side else grid), own, offsets)
            sight = Sight(cells, extras[place], maps[:: -1 if side else 1], bins[place], own / self.map_size)
            observations.append(self._features(sight, mirror=bool(side)))
        state = (jnp.column_stack([armies.cells, armies.hp]) * armies.alive[:, None]).ravel()
        links: dict[str, Any] = {"positions": armies.cells} if self.spec.links else {}
        return self.timestep(observations, state=state, **self._outcome(field), **links)
