"""A scripted army."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from covey.core import Action, Observation, RolloutShape, Script, Team, TimeStep
from covey.envs.tasks.battle.layout import ACTIONS, ATTACKS, MOVES, SIDES, SIGHT, STAY
from covey.envs.tasks.battle.views import NEAR, NEAR_CELLS
from covey.errors import InputError


class Rusher(Script):
    """In battle, attacks the nearest adjacent enemy; with none, takes the free cell closest to the nearest enemy."""

    name = "rusher"

    def reads_state(self) -> bool:
        return True

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        env = team.env
        is_battle = tuple(role.name for role in env.roles) == SIDES and team.choices == ACTIONS
        if not is_battle or len(team.roles) > 1 or env.state is None or env.state.size < 3 * env.size:
            raise InputError(
                "rusher plays one side of the built-in battle, or of MAgent2's against a policy trained on the "
                "built-in one with its minimap. Here, use random or a saved run."
            )
        return self

    def play(self, team: Team, step: TimeStep) -> Action:
        assert step.state is not None
        bodies, swapped = jnp.split(step.state.vector, [3 * team.env.size])  # self-play adds whether sides are swapped
        blue = swapped.any() != (team.slots[0] > 0)
        cells = bodies.reshape(2, team.size, 3)[..., :2].astype(jnp.int32)
        own, theirs = jnp.where(blue, cells[::-1] * np.array([[[-1, 1]]]), cells)
        offsets = theirs[None] - own[:, None]
        gaps = jnp.where(theirs[None, :, 1] > 0, (offsets**2).sum(-1), np.iinfo(np.int32).max)
        nearest = offsets[jnp.arange(team.size), gaps.argmin(1)]
        free = ~_taken(step.observations[0]) | (np.arange(len(MOVES)) == STAY)[None]
        move = jnp.where(free, ((nearest[:, None] - MOVES[None]) ** 2).sum(-1), jnp.inf).argmin(1)
        strikes = (nearest[:, None] == ATTACKS[None]).all(-1)
        choices = jnp.where(strikes.any(1), len(MOVES) + strikes.argmax(1), move)
        return Action(choices[:, None], jnp.zeros((team.size, 0)))


def _taken(seen: Observation) -> Bool[Array, "agent move"]:
    x, y = MOVES.T
    if seen.images:
        return seen.images[0][:, y + SIGHT, x + SIGHT, :5].any(-1)
    planes = seen.vector[:, : 2 * NEAR_CELLS].reshape(-1, 2, 2 * NEAR + 1, 2 * NEAR + 1)
    return planes[:, :, y + NEAR, x + NEAR].any(1)
