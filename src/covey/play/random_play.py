"""The probe of a JAX environment: a few episodes of random play, from which its profile is drawn."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from covey.core.arrays import index
from covey.core.specs import EnvSpec
from covey.core.steps import Links, TimeStep
from covey.core.totals import EpisodeTotals
from covey.envs.jax_env import JaxEnv
from covey.envs.profile.evidence import Evidence
from covey.envs.profile.information import GAMES_WITH_SAME_MOVES, hides_information
from covey.envs.profile.sides import possible_sides
from covey.play.assignment import TeamAssignment
from covey.play.jax_episodes import EpisodeState, JaxEpisodes
from covey.runtime.compiling import jit

_EPISODES, _STEPS = 64, 200


class RandomPlay(NamedTuple):
    """Arrays with the axes [time, episode]. An episode that has ended repeats its last step."""

    steps: TimeStep  # without observations
    totals: EpisodeTotals
    views: Any  # a number that stands for what the agents who are to act observe
    moves: Any  # and one for what they then do

    def evidence(self, spec: EnvSpec) -> Evidence:
        return Evidence.of(spec, possible_sides(spec), self.steps, index(self.totals, slice(1, None)))

    @property
    def hides_information(self) -> bool:
        games = zip(self.views.T.tolist(), self.moves.T.tolist(), (~self.steps.last).sum(0), strict=True)
        return hides_information(list(zip(views, moves, strict=True))[:length] for views, moves, length in games)


def play_at_random(env: JaxEnv) -> RandomPlay:
    """The episodes are the same for every run."""
    assignment = TeamAssignment.at_random(env.spec)
    loop, policies = JaxEpisodes(env, assignment), assignment.fixed_policies()

    def episode(key: PRNGKeyArray, number: Array, branches_at: Array) -> RandomPlay:
        """Until it `branches_at`, it draws the same actions as the other episodes."""

        def advance(now: EpisodeState, time: Array) -> tuple[EpisodeState, RandomPlay]:
            act_key = jax.random.fold_in(jax.random.key(jnp.where(time > branches_at, 1 + number, 0)), time)
            (later, actions), step = loop.advance(policies, now, act_key, jax.random.fold_in(key, time)), now.step
            roles = zip(step.observations, env.spec.slices, strict=True)
            view = sum(_checksum(seen, step.acting[place]) for seen, place in roles)
            kept = step._replace(observations=(), mask=None, state=None, metrics={}, links=Links())
            return later, RandomPlay(kept, now.totals, view, _checksum(actions, step.acting))

        return jax.lax.scan(advance, loop.start(policies, key, {}), jnp.arange(1, _STEPS + 1))[1]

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
