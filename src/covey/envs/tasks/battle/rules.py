"""One step of the battle. The original resolves agents one at a time; sweeping until nothing changes gives the same."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from covey.envs.tasks.battle.layout import ATTACKS, FULL_HP, MOVES, STAY

_DAMAGE, _HEALING = 2.0, 0.1
_NEVER = np.iinfo(np.int32).max
_SMALLEST_BANDED_MAP, _BAND_MARGIN = 100, 4


class Armies(NamedTuple):
    """All agents of both armies, with red's first."""

    cells: Int[Array, "agent 2"]  # x, y
    hp: Float[Array, " agent"]
    alive: Bool[Array, " agent"]


class AttackResults(NamedTuple):
    """What came of each agent's attack."""

    made: Bool[Array, " agent"]
    hit: Bool[Array, " agent"]  # and the victim lived
    killed: Bool[Array, " agent"]


def on_grid(armies: Armies, values: Array, blank: Array) -> Array:
    """`blank`, as [y, x], with each living agent's value in its cell."""
    x, y = armies.cells.T
    return blank.at[jnp.where(armies.alive, y, len(blank)), x].set(values, mode="drop")


def attack(
    armies: Armies, actions: Int[Array, " agent"], ranks: Int[Array, " agent"], size: int
) -> tuple[Armies, AttackResults]:
    """Attacks in the order of their distinct `ranks`, and then healing."""
    ids, half = jnp.arange(len(actions)), len(actions) // 2
    grid, direction = on_grid(armies, ids, jnp.full((size, size), -1)), actions - len(MOVES)
    x, y = armies.cells.T
    # Who could strike each agent from each direction.
    neighbours = grid[y[:, None] - ATTACKS[None, :, 1], x[:, None] - ATTACKS[None, :, 0]]
    aims = (neighbours >= 0) & (direction[neighbours] == np.arange(len(ATTACKS))[None]) & armies.alive[:, None]
    aims &= (neighbours < half) != (ids < half)[:, None]
    turns, survivable = ranks[neighbours], (armies.hp // _DAMAGE).astype(jnp.int32)

    def death_turns(deaths: Array) -> Array:
        lands = aims & (deaths[neighbours] > turns)
        earlier = (lands[:, None] & (turns[:, None] < turns[..., None])).sum(-1)
        return jnp.where(lands & (earlier == survivable[:, None]), turns, _NEVER).min(1)

    deaths = _settled(death_turns, jnp.full(len(ids), _NEVER))
    made, reach = armies.alive & (direction >= 0) & (deaths > ranks), jnp.asarray(ATTACKS)[direction.clip(0)]
    victims = grid[y + reach[:, 1], x + reach[:, 0]]
    at_enemy = made & (victims >= 0) & ((victims < half) != (ids < half))
    hp = armies.hp - _DAMAGE * (aims & (deaths[neighbours] > turns)).sum(1)
    survivors = Armies(armies.cells, jnp.minimum(hp + _HEALING, FULL_HP), armies.alive & (deaths == _NEVER))
    return survivors, AttackResults(made, at_enemy & (ranks < deaths[victims]), at_enemy & (ranks == deaths[victims]))


def move(armies: Armies, actions: Int[Array, " agent"], size: int) -> Armies:
    """A move succeeds if its cell is free when the agent's turn comes."""
    ids, turns = jnp.arange(len(actions)), _move_turns(armies.cells[:, 0], size)
    goals = armies.cells + jnp.asarray(MOVES)[actions.clip(max=len(MOVES) - 1)]
    tries = armies.alive & (actions < len(MOVES)) & (actions != STAY) & ((goals > 0) & (goals < size - 1)).all(1)
    places = jnp.where(tries, goals[:, 1] * size + goals[:, 0], 0)
    holders = on_grid(armies, ids, jnp.full((size, size), -1)).ravel()[places]

    def successes(moved: Array) -> Array:
        may = tries & ((holders < 0) | (moved[holders] & (turns[holders] < turns)))
        return may & (jnp.full(size * size, _NEVER).at[places].min(jnp.where(may, turns, _NEVER))[places] == turns)

    return armies._replace(cells=jnp.where(_settled(successes, jnp.zeros_like(tries))[:, None], goals, armies.cells))


def _move_turns(x: Int[Array, " agent"], size: int) -> Int[Array, " agent"]:
    """The order of the moves: by id, but on a large map MAgent2 first moves those deep inside its vertical bands."""
    ids = jnp.arange(len(x))
    if size < _SMALLEST_BANDED_MAP:
        return ids
    width = math.ceil(size / (16 if size > 1000 else 8))
    band, inside = jnp.divmod(x, width)
    return jnp.where((inside >= _BAND_MARGIN) & (inside <= width - _BAND_MARGIN), band, 16) * len(x) + ids


def _settled(sweep: Callable[[Array], Array], start: Array) -> Array:
    def again(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        following = sweep(pair[0])
        return following, (following != pair[0]).any()

    return jax.lax.while_loop(lambda pair: pair[1], again, (start, jnp.asarray(True)))[0]
