"""The probe of a compiled environment: a few episodes of random play, as `envs/probe.py` plays of a hosted one."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from covey.core.arrays import select
from covey.core.steps import TimeStep
from covey.core.team import Team
from covey.core.totals import EpisodeTotals
from covey.envs.jax_env import JaxEnv, World
from covey.envs.profile.evidence import Evidence
from covey.envs.profile.information import GAMES_WITH_SAME_MOVES, hides_information
from covey.envs.profile.sides import possible_sides
from covey.parts.rl.distributions import ActionNoise
from covey.play.compiling import jit

_EPISODES, _STEPS = 64, 200


class RandomPlay(NamedTuple):
    """Arrays with the axes [time, episode]. An episode that has ended repeats its last step."""

    steps: TimeStep  # without observations
    views: Any  # a number that stands for what the agents who are to act observe
    moves: Any  # and one for what they then do

    def evidence(self, spec: Any) -> Evidence:
        steps = self.steps
        lengths = np.cumsum(~steps.last[:-1], 0)
        returns = np.cumsum(steps.reward[1:] * ~steps.last[:-1, :, None], 0)
        totals = EpisodeTotals(returns, np.logical_or.accumulate(steps.alive)[1:], lengths)
        return Evidence.of(spec, possible_sides(spec), steps, totals)

    @property
    def hides_information(self) -> bool:
        games = zip(self.views.T.tolist(), self.moves.T.tolist(), (~self.steps.last).sum(0), strict=True)
        return hides_information(list(zip(views, moves, strict=True))[:length] for views, moves, length in games)


def play_at_random(env: JaxEnv) -> RandomPlay:
    """The episodes are the same for every run."""
    team = Team.of(env.spec)

    def episode(key: PRNGKeyArray, number: Array, branches_at: Array) -> RandomPlay:
        """Until it `branches_at`, it draws the same actions as the other episodes."""

        def advance(now: tuple[World, TimeStep], time: Array) -> tuple[tuple[World, TimeStep], RandomPlay]:
            world, step = now
            action_key = jax.random.fold_in(jax.random.key(jnp.where(time > branches_at, 1 + number, 0)), time)
            actions = ActionNoise.draw(team, action_key).uniform(team, step)
            later = select(step.last, now, env.step(world, step, actions, jax.random.fold_in(key, time)))
            roles = zip(step.observations, env.spec.slices, strict=True)
            view = sum(_checksum(seen, step.acting[place]) for seen, place in roles)
            kept = step._replace(observations=(), mask=None, state=None, metrics={}, links=type(step.links)())
            return later, RandomPlay(kept, view, _checksum(actions, step.acting))

        return jax.lax.scan(advance, env.reset(key), jnp.arange(1, _STEPS + 1))[1]

    def episodes() -> RandomPlay:
        numbers = jnp.arange(_EPISODES)
        branches = jnp.where(numbers < GAMES_WITH_SAME_MOVES, _STEPS, (numbers - GAMES_WITH_SAME_MOVES) // 2)
        keys = jax.random.split(jax.random.key(_EPISODES + 1), _EPISODES)
        return jax.vmap(episode, out_axes=1)(keys, numbers, branches * env.spec.turn_based)

    played: RandomPlay = jax.device_get(jit(episodes)())
    return played


def _checksum(tree: Any, acting: Array) -> Array:
    """Of the rows of those who act, in arrays with a leading axis over agents. It does not depend on who they are."""
    rows = jnp.concatenate([x.reshape(len(x), -1).astype(jnp.float32) for x in jax.tree.leaves(tree)], 1)
    bits = jax.lax.bitcast_convert_type(jnp.where(acting[:, None], rows, 0), jnp.uint32)
    weights = np.random.default_rng(0).integers(2**32, size=(1, rows.shape[1]), dtype=np.uint32) | 1
    return ((bits ^ bits >> 16) * weights).sum()
