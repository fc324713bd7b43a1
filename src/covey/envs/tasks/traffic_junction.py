"""The traffic junction (Sukhbaatar et al. 2016), at the three levels of Singh et al. 2019."""

from functools import cached_property
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray
from numpy.typing import NDArray
from scipy.sparse.csgraph import breadth_first_order

from covey.core import Action, EnvSpec, LinkSpec, ObservationSpec, TimeStep, setting
from covey.envs.canvas import Canvas, Picture
from covey.envs.tasks.task import Task, discount_for, numbered_role

_GAS = 0
_DELAY_COST, _CRASH_COST = 0.01, 10.0


class Level(NamedTuple):
    side: int
    lanes: tuple[int, ...]  # the rows, and the columns, that are roads. Neighbours run in opposite directions
    cars: int
    steps: int
    arrival: float


_LEVELS = {
    "easy": Level(7, (3,), 5, 20, 0.3),
    "medium": Level(14, (6, 7), 10, 40, 0.2),
    "hard": Level(18, (4, 5, 12, 13), 20, 80, 0.05),
}


class Roads(NamedTuple):
    cells: NDArray[np.int32]  # [cell, 2]: the row and column of each cell of road
    routes: NDArray[np.int32]  # [route, place]: cells, padded with −1. Each entry's routes come together
    entries: int


class Traffic(NamedTuple):
    """Each agent is a slot, which one car after another takes."""

    on_road: Bool[Array, " car"]
    route: Int[Array, " car"]
    place: Int[Array, " car"]  # along its route
    age: Int[Array, " car"]
    braked: Bool[Array, " car"]  # on its last step
    crashed: Bool[Array, ""]  # whether any two cars have shared a cell in this episode
    time: Int[Array, ""]


class TrafficJunction(Task):
    """Cars that cannot see each other must cross a junction without a crash, each choosing gas or brake."""

    level: Literal["easy", "medium", "hard"] = setting("easy", "One junction of one-way or of two-way roads, or four.")
    arrival: float = setting(0.0, "The chance of a new car at each entry on a step; 0 for the level's.", low=0, high=1)

    @cached_property
    def spec(self) -> EnvSpec:
        cells, links = len(self._roads.cells), LinkSpec(can_send=True)
        role = numbered_role("car", self._level.cars, 3 + len(self._roads.routes) + cells, 2)
        return EnvSpec((role,), ObservationSpec(cells + 1), masked=True, metrics=("success",), links=links)

    @property
    def discount(self) -> float:
        return discount_for(self._level.steps)

    def reset(self, key: PRNGKeyArray) -> tuple[Traffic, TimeStep]:
        nobody, zeros = jnp.zeros(self._level.cars, bool), jnp.zeros(self._level.cars, jnp.int32)
        return self._observed(Traffic(nobody, zeros, zeros, zeros, nobody, nobody[0], zeros[0]))

    def step(self, state: Traffic, actions: Action, key: PRNGKeyArray) -> tuple[Traffic, TimeStep]:
        routes, entries = jnp.asarray(self._roads.routes), self._roads.entries
        braked = state.on_road & (actions.discrete[:, 0] != _GAS)
        place = state.place + (state.on_road & ~braked)
        on_road = state.on_road & (routes[state.route, place] >= 0)
        traffic = Traffic(on_road, state.route, place * on_road, state.age + 1, braked, state.crashed, state.time + 1)

        draws, choices = jax.random.uniform(key, (entries, 2)), len(routes) // entries
        for entry in range(entries):
            # A slot that has stood empty is taken before one that a car has only just left.
            preference = ~traffic.on_road * (2 - state.on_road)
            is_new = (jnp.arange(len(on_road)) == preference.argmax()) & ~traffic.on_road
            is_new &= draws[entry, 0] < jnp.where(self.arrival, self.arrival, self._level.arrival)
            route = entry * choices + (draws[entry, 1] * choices).astype(jnp.int32)
            traffic = traffic._replace(
                on_road=traffic.on_road | is_new,
                route=jnp.where(is_new, route, traffic.route),
                age=traffic.age * ~is_new,
                braked=traffic.braked & ~is_new,
            )
        return self._observed(traffic)

    def render(self, state: Traffic) -> Picture:
        side, roads = self._level.side, self._roads
        canvas, cars = Canvas(-0.5, side - 0.5), roads.routes[state.route, state.place][state.on_road]
        for cell, (row, column) in enumerate(roads.cells):
            canvas.square((column, side - 1 - row), 0.47, (0.85, 0.85, 0.85))
            if count := (cars == cell).sum():
                canvas.disc((column, side - 1 - row), 0.36, (0.85, 0.2, 0.2) if count > 1 else (0.35, 0.35, 0.85))
        return canvas.pixels()

    @property
    def _level(self) -> Level:
        return _LEVELS[self.level]

    @cached_property
    def _roads(self) -> Roads:
        return _lay_roads(self._level)

    def _observed(self, traffic: Traffic) -> tuple[Traffic, TimeStep]:
        roads, on_road = self._roads, traffic.on_road
        cell = jnp.asarray(roads.routes)[traffic.route, traffic.place]
        in_cell = jax.nn.one_hot(cell, len(roads.cells)) * on_road[:, None]
        counts = in_cell.sum(0)
        crashes = on_road & (counts[cell] > 1)
        traffic = traffic._replace(crashed=traffic.crashed | crashes.any())
        own = jnp.stack([traffic.braked, traffic.age == 0, counts[cell]], 1)
        seen = jnp.concatenate([own, jax.nn.one_hot(traffic.route, len(roads.routes)), in_cell], 1)
        return traffic, self.timestep(
            [seen * on_road[:, None]],
            reward=-_DELAY_COST * traffic.age * on_road - _CRASH_COST * crashes,
            mask=jnp.stack([jnp.ones_like(on_road), on_road], 1),
            can_send=on_road,
            state=jnp.append(counts, traffic.time),
            truncated=traffic.time >= self._level.steps,
            metrics={"success": ~traffic.crashed},
        )


def _lay_roads(level: Level) -> Roads:
    """From each entry, a shortest way to the end of each lane but the one beside it. Cars keep to the right."""
    forward, lanes = np.arange(level.side), []
    for number, line in enumerate(level.lanes):
        along = forward if number % 2 or len(level.lanes) == 1 else forward[::-1]
        across = forward if number % 2 == 0 else forward[::-1]
        lanes += [line * level.side + along, across * level.side + line]
    moves = np.zeros((level.side**2, level.side**2))
    for lane in lanes:
        moves[lane[:-1], lane[1:]] = 1

    routes = []
    for lane in lanes:
        before = breadth_first_order(moves, lane[0])[1]
        ends = [other[-1] for other in lanes if abs(other[-1] - lane[0]) not in (1, level.side)]
        for end in ends if len(level.lanes) > 1 else [lane[-1]]:  # on one-way roads, cars go straight on
            route = [end]
            while route[0] != lane[0]:
                route.insert(0, before[route[0]])
            routes.append(route)
    cells = np.unique(lanes)
    padded = np.full((len(routes), max(map(len, routes)) + 1), -1, np.int32)
    for row, route in zip(padded, routes, strict=True):
        row[: len(route)] = np.searchsorted(cells, route)
    return Roads(np.stack(np.divmod(cells, level.side), 1), padded, len(lanes))
