"""JaxMARL's environments, as an `Env`."""

import contextlib
import dataclasses
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import NDArray

from covey.core.env import blank_action
from covey.core.specs import Side
from covey.core.steps import Action, TimeStep
from covey.envs.introspection import has_methods, is_a
from covey.envs.spaces.arrays import encode_arrays
from covey.envs.spaces.codecs import ObservationCodec
from covey.envs.spaces.descriptions import describe
from covey.envs.spaces.mask_names import MASK_KEY
from covey.envs.spaces.masks import MaskUse
from covey.envs.spaces.naming import agent_names, default_sides
from covey.envs.suites.base import SuiteEnv, SuiteRequest, describe_shapes
from covey.envs.suites.jaxmarl_pictures import draw
from covey.envs.suites.own_steps import jaxmarl_step
from covey.errors import InputError, import_extra, unknown
from covey.user_code.loading import import_module

_TIME_LIMIT_NAMES = ("max_steps", "max_episode_steps", "max_cycles", "time_limit", "episode_limit", "episode_length")
_STATE_KEY = "world_state"
_OVERCOOKED_SHAPING = "shaped_reward"


def make(env_id: str, /, **options: Any) -> Any:
    with contextlib.redirect_stdout(sys.stderr):
        jaxmarl = import_extra("jaxmarl", "jaxmarl")
    if env_id not in jaxmarl.registered_envs:
        raise unknown("JaxMARL environment", env_id, jaxmarl.registered_envs)
    if env_id.startswith("storm"):
        raise InputError("STORM gives its values as arrays, unlike JaxMARL's other environments, and is not supported.")
    if "SMAX" in env_id and isinstance(name := options.get("scenario"), str):
        smax = import_module("jaxmarl.environments.smax.smax_env")
        options["scenario"] = _named("SMAX scenario", name, smax.MAP_NAME_TO_SCENARIO)
    if env_id.startswith("overcooked") and isinstance(name := options.get("layout"), str):
        layouts = import_module(f"jaxmarl.environments.{env_id}.layouts")
        options["layout"] = _named("layout", name, getattr(layouts, f"{env_id}_layouts"))
    return jaxmarl.make(env_id, **options)


def _named(what: str, name: str, known: Mapping[str, Any]) -> Any:
    if name not in known:
        raise unknown(what, name, known)
    return known[name]


def is_jaxmarl(env: Any) -> bool:
    return has_methods(env, "step_env")


def _time_limit(env: Any) -> int | None:
    if is_a(env, "CoinGame"):
        return int(env.num_inner_steps * env.num_outer_steps)
    limits = (getattr(env, name, None) for name in _TIME_LIMIT_NAMES)
    return next((int(limit) for limit in limits if isinstance(limit, numbers.Integral)), None)


def _declared_sides(env: Any, is_smax: bool) -> tuple[Side, ...]:
    """SMAX's two armies, or MPE's adversaries and good agents, if the agents of both are played and named so."""
    if is_smax:
        groups = env.agents[: env.num_allies], env.agents[env.num_allies :]
    else:
        groups = getattr(env, "adversaries", ()), getattr(env, "good_agents", ())
    if not all(isinstance(group, list) for group in groups):
        return ()
    sides = default_sides(list(agent_names(env.agents).values()))
    return sides if [list(side.agents) for side in sides] == list(groups) else ()


class JaxMarlEnv(SuiteEnv):
    """An agent that is done stops acting, but collects its team's reward to the end, as JaxMARL pays it.

    Shapes are taken from the values, which some of its environments declare wrongly.
    """

    kind = "JaxMARL"

    def __init__(self, env: Any, request: SuiteRequest) -> None:
        self._env = env
        observations, state = jax.eval_shape(env.reset, jax.random.key(0))
        seen = self._by_agent(observations)
        spaces = {a: (describe_shapes(seen[a]), describe(env.action_space(a), action=True)) for a in env.agents}
        if request.shaping == "auto" and is_a(env, "Overcooked", "OvercookedV2"):
            request = dataclasses.replace(request, shaping=_OVERCOOKED_SHAPING)
        super().__init__(spaces, request)
        self._state_space = describe_shapes(observations[_STATE_KEY]) if _STATE_KEY in observations else None
        self._is_smax = hasattr(env, "num_allies") and hasattr(env, "won_battle_bonus")
        self._step = jaxmarl_step(env, state, jax.eval_shape(lambda: self._decoded(blank_action(self.spec))))
        sides = _declared_sides(env, self._is_smax)
        if self._is_smax:
            self._report([f"won/{side.name}" for side in sides] or ["won"])
        self._mask_method, self._ignores_masks = self._find_masks(state)
        takes_turns = is_a(env, "HanabiEnv")
        masks = MaskUse(ignored=(MASK_KEY,) if self._ignores_masks else ())
        self.adapter = dataclasses.replace(self.adapter, waits_by_last_choice=takes_turns, masks=masks).with_spec(
            state=self._state_space and ObservationCodec(self._state_space).spec,
            masked=self._mask_method is not None,
            turn_based=takes_turns,
            sides=sides,
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        observations, state = self._env.reset(key)
        totals = self._first_totals()
        return (state, totals), self._timestep(observations, state, totals, acting=True)

    def step(self, state: Any, actions: Action, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        inner, before = state
        observations, inner, rewards, dones, info = self._step(key, inner, self._decoded(actions))
        if self._is_smax:
            allies, enemies = self._sides_alive(inner)
            info = {**info, "won": allies & ~enemies, "won/ally": allies & ~enemies, "won/enemy": enemies & ~allies}
        totals = self._next_totals(before, info)
        return (inner, totals), self._timestep(
            observations,
            inner,
            totals,
            acting=~self._by_slot(self._by_agent(dones)).astype(bool),
            reward=self._by_slot(self._by_agent(rewards)),
            terminal=dones["__all__"],
        )

    def is_time_limit(self, state: Any, time: Array) -> Array | bool:
        """JaxMARL has one flag for both kinds of ending. In the switch riddle, the deadline is part of the game."""
        if isinstance(info := getattr(state[0], "info", None), Mapping) and "truncation" in info:  # as in Brax
            return jnp.asarray(info["truncation"]).any()
        if (limit := _time_limit(self._env)) is None or is_a(self._env, "SwitchRiddle"):
            return False
        is_undecided = jnp.logical_and(*self._sides_alive(state[0])) if self._is_smax else True
        return (time >= limit) & is_undecided

    def render(self, state: Any) -> NDArray[np.uint8] | None:
        return draw(self._env, state[0])

    def _sides_alive(self, inner: Any) -> tuple[Array, Array]:
        allies, enemies = jnp.split(getattr(inner, "state", inner).unit_alive, [self._env.num_allies])
        return allies.any(), enemies.any()

    def _timestep(self, observations: Any, state: Any, totals: Any, acting: Any, **signals: Any) -> TimeStep:
        observations, mask = self._by_agent(observations), self._mask(state)
        if mask is not None and self.adapter.waits_by_last_choice:
            acting &= mask[:, :-1].any(-1)
        world = encode_arrays(self._state_space, observations[_STATE_KEY], (), jnp) if self._state_space else None
        metrics = self._metrics(totals)
        return self.timestep(
            self._encoded(observations), mask=mask, state=world, acting=acting, metrics=metrics, **signals
        )

    def _mask(self, state: Any) -> Array | None:
        if self._mask_method is None:
            return None
        if self._ignores_masks:
            return jnp.asarray(self.spec.real_choices[:, 0])
        masks = self._mask_method(state)
        rows = [masks[agent].ravel() for agent in self._ids]
        return jnp.stack([jnp.pad(row, (0, self.spec.choices - len(row))) for row in rows]) > 0

    def _find_masks(self, state: Any) -> tuple[Any, bool]:
        """The method that gives the legal actions, if any, and whether it is a stand-in that must be ignored."""
        for name in ("get_avail_actions", "get_legal_moves") if self.spec.heads == 1 else ():
            try:
                masks = jax.eval_shape(method := getattr(self._env, name), state)
            except (NotImplementedError, AttributeError):
                continue
            counts = self.spec.real_choices[:, 0].sum(-1)
            wrong = [(a, count) for a, count in zip(self._ids, counts, strict=True) if masks[a].size != count]
            if not wrong:
                return method, False
            # JaxNav's is two ones, however many actions there are.
            if all(np.all(mask) for mask in method(self._env.reset(jax.random.key(0))[1]).values()):
                return method, True
            raise InputError(
                f"{name}() gives {masks[wrong[0][0]].size} entries for {wrong[0][0]!r}, who has {wrong[0][1]} actions. "
                "Give one for each action."
            )
        return None, False

    def _by_agent(self, values: Any) -> Mapping[Any, Any]:
        if not isinstance(values, Mapping) or not all(agent in values for agent in self._env.agents):
            raise InputError(
                f"{type(self._env).__name__} does not give its values as a dict by agent, as JaxMARL's do."
            )
        return values
