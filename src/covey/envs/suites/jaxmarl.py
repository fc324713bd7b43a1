"""JaxMARL's environments, as an `Env`."""

import contextlib
import dataclasses
import functools
import numbers
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from covey.core import Action, EntitySpec, Role, Side, TimeStep, blank_action
from covey.envs.canvas import Canvas, Picture
from covey.envs.introspection import has_methods, is_a
from covey.envs.spaces.codecs import ObservationCodec
from covey.envs.spaces.descriptions import describe
from covey.envs.spaces.mask_names import MASK_KEY
from covey.envs.spaces.masks import MaskUse
from covey.envs.spaces.naming import agent_names, default_sides
from covey.envs.suites.base import SuiteEnv, SuiteRequest, copy_with, describe_shapes, named
from covey.envs.suites.partial_import import import_alone
from covey.errors import InputError, import_extra, unknown
from covey.user_code.loading import import_module

_TIME_LIMIT_NAMES = ("max_steps", "max_episode_steps", "max_cycles", "time_limit", "episode_limit", "episode_length")
# Importing all of JaxMARL takes ten times as long as one of these modules does.
_OWN_MODULES = {
    "SMAX": ("smax", "SMAX"),
    "HeuristicEnemySMAX": ("smax", "HeuristicEnemySMAX"),
    "overcooked": ("overcooked", "Overcooked"),
    "overcooked_v2": ("overcooked_v2", "OvercookedV2"),
}
_STATE_KEY = "world_state"
_OVERCOOKED_SHAPING = "shaped_reward"
_ALLY, _ENEMY = (0.25, 0.45, 0.9), (0.9, 0.3, 0.25)
_MPE_REACH = 1.5
_TILE_PIXELS = 64


def make(env_id: str, /, **options: Any) -> Any:
    with contextlib.redirect_stdout(sys.stderr):
        build = _constructor(env_id)
    if "SMAX" in env_id and isinstance(name := options.get("scenario"), str):
        smax = import_module("jaxmarl.environments.smax.smax_env")
        options["scenario"] = named("SMAX scenario", name, smax.MAP_NAME_TO_SCENARIO)
    if env_id.startswith("overcooked") and isinstance(name := options.get("layout"), str):
        layouts = import_module(f"jaxmarl.environments.{env_id}.layouts")
        options["layout"] = named("layout", name, getattr(layouts, f"{env_id}_layouts"))
    return build(**options)


def _constructor(env_id: str) -> Callable[..., Any]:
    if env_id in _OWN_MODULES:
        module, name = _OWN_MODULES[env_id]
        with contextlib.suppress(ImportError):
            kind: type = getattr(import_alone(f"jaxmarl.environments.{module}"), name)
            return kind
    jaxmarl = import_extra("jaxmarl", "jaxmarl")
    if env_id not in jaxmarl.registered_envs:
        raise unknown("JaxMARL environment", env_id, jaxmarl.registered_envs)
    if env_id.startswith("storm"):
        raise InputError("STORM gives its values as arrays, unlike JaxMARL's other environments, and is not supported.")
    return functools.partial(jaxmarl.make, env_id)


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


def _smax_entities(env: Any, role: Role) -> tuple[EntitySpec, ...]:
    """A unit sees its team-mates, then its enemies, and then itself. Its last choices attack the enemies, in order."""
    is_ally, width = role.agents[0] in env.agents[: env.num_allies], len(env.unit_features)
    friends, enemies = (env.num_allies - 1, env.num_enemies) if is_ally else (env.num_enemies - 1, env.num_allies)
    is_aimed = role.action.choices == (env.num_movement_actions + enemies,)
    has_usual_size = role.observation.size == (friends + enemies) * width + len(env.own_features)
    if env.observation_type != "unit_list" or not has_usual_size or not is_aimed:
        return ()
    return (
        EntitySpec("allies", friends, ((0, width),), zeros_are_absent=True),
        EntitySpec("enemies", enemies, ((friends * width, width),), targeted=True, zeros_are_absent=True),
    )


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
        self._state = (
            ObservationCodec(describe_shapes(observations[_STATE_KEY])) if _STATE_KEY in observations else None
        )
        self._is_smax = hasattr(env, "num_allies") and hasattr(env, "won_battle_bonus")
        self._step = _step_without_reset(env, state, jax.eval_shape(lambda: self._decoded(blank_action(self.spec))))
        sides = _declared_sides(env, self._is_smax)
        if self._is_smax:
            self._report([f"won/{side.name}" for side in sides] or ["won"])
        if type(env).__module__.startswith("jaxmarl.environments.smax"):  # a subclass may have another layout
            self.adapter = self.adapter.with_entities([_smax_entities(env, role) for role in self.spec.roles])
        self._mask_method, self._ignores_masks = self._find_masks(state)
        takes_turns = is_a(env, "HanabiEnv")
        masks = MaskUse(ignored=(MASK_KEY,) if self._ignores_masks else ())
        self.adapter = dataclasses.replace(self.adapter, waits_by_last_choice=takes_turns, masks=masks).with_spec(
            state=self._state and self._state.spec,
            masked=self._mask_method is not None,
            turn_based=takes_turns,
            sides=sides,
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        return self._observed(*self._env.reset(key))

    def step(self, state: Any, actions: Action, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        observations, inner, rewards, dones, info = self._step(key, state[0], self._decoded(actions))
        if self._is_smax:
            allies, enemies = self._sides_alive(inner)
            info = {**info, "won": allies & ~enemies, "won/ally": allies & ~enemies, "won/enemy": enemies & ~allies}
        totals = self._next_totals(state[1], info)
        acting, reward = ~self._by_slot(self._by_agent(dones)).astype(bool), self._by_slot(self._by_agent(rewards))
        return self._observed(observations, inner, totals, acting, reward=reward, terminal=dones["__all__"])

    def is_time_limit(self, state: Any, time: Array) -> Array | bool:
        """JaxMARL has one flag for both kinds of ending. In the switch riddle, the deadline is part of the game."""
        if isinstance(info := getattr(state[0], "info", None), Mapping) and "truncation" in info:  # as in Brax
            return jnp.asarray(info["truncation"]).any()
        if (limit := _time_limit(self._env)) is None or is_a(self._env, "SwitchRiddle"):
            return False
        is_undecided = jnp.logical_and(*self._sides_alive(state[0])) if self._is_smax else True
        return (time >= limit) & is_undecided

    def render(self, state: Any) -> Picture | None:
        return _draw(self._env, state[0])

    def _sides_alive(self, inner: Any) -> tuple[Array, Array]:
        allies, enemies = jnp.split(getattr(inner, "state", inner).unit_alive, [self._env.num_allies])
        return allies.any(), enemies.any()

    def _decoded(self, actions: Action) -> dict[Any, Any]:
        return {
            self._ids[slot]: codec.decode_batch(actions.discrete[slot], actions.continuous[slot])
            for (_, codec), place in zip(self.adapter.codecs, self.spec.slices, strict=True)
            for slot in range(place.start, place.stop)
        }

    def _observed(
        self, seen: Any, inner: Any, totals: Any = None, acting: Any = True, **signals: Any
    ) -> tuple[Any, TimeStep]:
        seen, mask = self._by_agent(seen), self._mask(inner)
        if mask is not None and self.adapter.waits_by_last_choice:
            acting &= mask[:, :-1].any(-1)
        world = self._state and self._state.encode_batch(seen[_STATE_KEY], (), jnp)
        return self._result(inner, totals, seen, mask=mask, state=world, acting=acting, **signals)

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


def _step_without_reset(env: Any, state: Any, actions: Any) -> Callable[..., Any]:
    """The function that steps the environment by its own code. `state` and `actions` may be shapes."""
    name, key = type(env).__name__, jax.random.key(0)
    if not hasattr(type(env), "step_env"):
        raise InputError(
            f"{name} is a wrapper whose step() resets by itself, so it would be bypassed. Pass the environment inside "
            "it, or a subclass that overrides step_env()."
        )
    inner = vars(env).get("env")  # MABrax resets inside its step_env(), through a wrapper around the Brax environment
    is_brax = type(inner).__name__ == "AutoResetWrapper"
    step_env: Callable[..., Any] = (copy_with(env, env=inner.env) if is_brax and inner else env).step_env
    # Projects often keep a copy of JaxMARL's base class, so it is known by its name.
    owners = [kind for kind in type(env).__mro__ if "step" in vars(kind)]
    bases = tuple(kind for kind in owners[-1:] if kind.__name__ == "MultiAgentEnv")
    if len(owners) == len(bases) and "step" not in vars(env):
        return step_env

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"{name} has a step() of its own, which resets the environment or does not use step_env(). Covey needs "
            "each episode's last observation, so move the transition into step_env(), and delete step()."
        )

    def noted_step_env(*arguments: Any, **options: Any) -> Any:
        calls.append(None)
        return step_env(*arguments, **options)

    def plain_step(self: Any, key: Any, state: Any, actions: Any, reset_state: Any = None) -> Any:
        return noted_step_env(key, state, actions)

    # In this class, a call of super().step() reaches `plain_step` before the base class.
    kind = type(name, (type(env), type("WithoutReset", bases, {"step": plain_step})), {})
    calls: list[None] = []
    step: Callable[..., Any] = copy_with(env, kind, reset=refuse, step_env=noted_step_env).step
    jax.eval_shape(step, key, state, actions)
    return step if calls else refuse()


def _draw(env: Any, state: Any) -> Picture:
    """JaxMARL's own viewers need a window or a whole episode."""
    if is_a(env, "SimpleMPE"):
        return _particles(env, state)
    if is_a(env, "SMAX", "EnemySMAX"):
        return _battlefield(env, getattr(state, "state", state))
    if is_a(env, "Overcooked"):
        return _kitchen(env, state)
    if is_a(env, "OvercookedV2"):
        viewer = import_module("jaxmarl.viz.overcooked_v2_visualizer").OvercookedV2Visualizer()
        return np.asarray(viewer._render_state(jax.tree.map(jnp.asarray, state), env.agent_view_size), np.uint8)
    picture = np.asarray(env.render(state) if hasattr(env, "render") and not is_a(env, "HanabiEnv") else None)
    if picture.ndim != 3:
        raise InputError(f"{type(env).__name__} cannot be rendered: it has no render(state) that gives a picture.")
    return picture[..., :3].astype(np.uint8)


def _particles(env: Any, state: Any) -> Picture:
    reach = max(_MPE_REACH, np.abs(state.p_pos).max())
    canvas = Canvas(-reach, reach)
    for i in reversed(range(env.num_entities)):  # the landmarks come last, and are drawn first
        canvas.disc(state.p_pos[i], float(env.rad[i]), np.divide(env.colour[i], 255), opacity=0.8)
    return canvas.pixels()


def _battlefield(env: Any, state: Any) -> Picture:
    """A unit fades as it loses health."""
    canvas, kinds = Canvas(0, max(env.map_width, env.map_height)), state.unit_types
    health = state.unit_health / np.asarray(env.unit_type_health)[kinds]
    for i in np.flatnonzero(state.unit_alive):
        radius, colour = float(env.unit_type_radiuses[kinds[i]]), _ALLY if i < env.num_allies else _ENEMY
        canvas.disc(state.unit_positions[i], radius, colour, opacity=0.15 + 0.85 * float(health[i]))
    return canvas.pixels()


def _kitchen(env: Any, state: Any) -> Picture:
    viewer, padding = import_module("jaxmarl.viz.overcooked_visualizer").OvercookedVisualizer, env.agent_view_size - 1
    grid = np.asarray(state.maze_map[padding:-padding, padding:-padding])
    picture = viewer._render_grid(grid, _TILE_PIXELS, agent_dir_idx=state.agent_dir_idx, agent_inv=state.agent_inv)
    return np.asarray(picture, np.uint8)
