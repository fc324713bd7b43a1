"""Pgx's board and card games, as an `Env`."""

import warnings
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.core.specs import ActionSpec, Side
from covey.core.steps import Action, TimeStep
from covey.envs.introspection import has_methods
from covey.envs.spaces.descriptions import Space, describe_action
from covey.envs.suites.base import SuiteEnv, SuiteRequest, describe_shapes
from covey.errors import InputError, import_extra, unknown


def make(env_id: str, /) -> Any:
    pgx = import_extra("pgx", "pgx")
    if env_id not in pgx.available_envs():
        raise unknown("Pgx game", env_id, pgx.available_envs())
    return pgx.make(env_id)


def is_pgx(env: Any) -> bool:
    return has_methods(env, "init", "observe") and hasattr(env, "num_players")


class PgxEnv(SuiteEnv):
    """Each player is a side of its own. Pgx draws which of them moves first."""

    kind = "Pgx"

    def __init__(self, env: Any, request: SuiteRequest) -> None:
        self._env, self._observes_waiting = env, request.observe_waiting
        state = jax.eval_shape(env.init, jax.random.key(0))
        pair = describe_shapes(state.observation), describe_action(ActionSpec(state.legal_action_mask.shape))
        spaces: dict[Hashable, tuple[Space, Space]] = {f"player_{i}": pair for i in range(env.num_players)}
        super().__init__(spaces, request)
        self.adapter = self.adapter.with_spec(
            sides=tuple(Side(player, (player,)) for player in self.spec.agents) if len(spaces) > 1 else (),
            turn_based=len(spaces) > 1,
            observes_waiting=request.observe_waiting or len(spaces) == 1,
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        state = self._env.init(key)
        return (state, self._first_totals()), self._timestep(state)

    def step(self, state: Any, actions: Action, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        inner, totals = state
        inner = self._env.step(inner, actions.discrete[inner.current_player, 0], key)
        return (inner, self._next_totals(totals, {})), self._timestep(inner)

    def render(self, state: Any) -> None:
        raise InputError("Pgx draws its games only as SVG, so they cannot be rendered.")

    def _timestep(self, state: Any) -> TimeStep:
        moves = jnp.arange(self.spec.size) == state.current_player
        observations = {player: self._observation(state, i, moves[i]) for i, player in enumerate(self._ids)}
        first_choice = jnp.arange(self.spec.choices) == 0
        return self.timestep(
            self._encoded(observations),
            reward=state.rewards,
            terminal=state.terminated,
            truncated=state.truncated,
            acting=moves,
            mask=jnp.where(moves[:, None], state.legal_action_mask[None], first_choice[None]),
            metrics=dict.fromkeys(self.spec.metrics, 0),
        )

    def _observation(self, state: Any, player: int, moves: Array) -> Array:
        if not self._observes_waiting:
            return jnp.where(moves, state.observation, jnp.zeros_like(state.observation))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            observation: Array = self._env.observe(state, player)
        return observation
