"""JaxMARL's environments, kept on the compiled path."""

import contextlib
import sys
from collections.abc import Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from covey.core.env import Env
from covey.core.errors import InputError, unknown
from covey.core.specs import EnvSpec
from covey.core.steps import Action, Observation, TimeStep
from covey.core.user_code import import_module
from covey.envs.spaces import descriptions
from covey.envs.spaces.codecs import ObservationCodec, channels_last
from covey.envs.spaces.entities import NO_ENTITIES, EntityRequest
from covey.envs.spaces.mapping import Adapter
from covey.envs.spaces.naming import agent_names

_STATE_KEY = "world_state"


def make(env_id: str, /, **options: Any) -> Any:
    with contextlib.redirect_stdout(sys.stderr):
        registered = import_module("jaxmarl").registered_envs
    smax = import_module("jaxmarl.environments.smax.smax_env")
    if env_id not in registered:
        raise unknown("JaxMARL environment", env_id, registered)
    if "SMAX" in env_id and isinstance(name := options.get("scenario"), str):
        if name not in smax.MAP_NAME_TO_SCENARIO:
            raise unknown("SMAX scenario", name, smax.MAP_NAME_TO_SCENARIO)
        options["scenario"] = smax.map_name_to_scenario(name)
    return import_module("jaxmarl").make(env_id, **options)


def is_jaxmarl(env: Any) -> bool:
    return callable(getattr(env, "step_env", None))


class JaxMarlEnv(Env):
    """An agent that is done stops acting, but collects its team's reward to the end, as JaxMARL pays it.

    Shapes are taken from the values, which some of its environments declare wrongly.
    """

    def __init__(self, env: Any, info: tuple[str, ...] = (), entities: EntityRequest = NO_ENTITIES) -> None:
        if not hasattr(type(env), "step_env"):
            raise InputError(
                f"{type(env).__name__} is a wrapper whose step() resets by itself, so it would be bypassed. Pass the "
                "environment inside it, or a subclass that overrides step_env()."
            )
        self._env = env
        observations, state = jax.eval_shape(env.reset, jax.random.key(0))
        examples = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self._by_agent(observations))
        described: dict[Hashable, tuple[descriptions.Space, descriptions.Space]] = {
            agent: (
                descriptions.describe_value(examples[agent]),
                descriptions.describe(env.action_space(agent), action=True),
            )
            for agent in env.agents
        }
        self._state_space = descriptions.describe_value(examples[_STATE_KEY]) if _STATE_KEY in examples else None
        adapter = Adapter.for_spaces(described, entities=entities)
        self._ids = {name: agent for agent, name in agent_names(env.agents).items()}
        self._is_smax = hasattr(env, "num_allies") and hasattr(env, "won_battle_bonus")
        self._info = {entry.removesuffix(":sum"): entry.endswith(":sum") for entry in info}
        self.adapter = adapter.with_spec(
            state=self._state_space and ObservationCodec(self._state_space).spec,
            masked=adapter.spec.heads == 1 and self._has_masks(state),
            metrics=tuple(dict.fromkeys([*self._info, *(["won"] if self._is_smax else [])])),
        )

    @property
    def spec(self) -> EnvSpec:
        return self.adapter.spec

    def reset(self, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        observations, state = self._env.reset(key)
        metrics = dict.fromkeys(self.spec.metrics, jnp.zeros(()))
        return (state, metrics), self._timestep(observations, state, metrics=metrics)

    def step(self, state: Any, actions: Action, key: PRNGKeyArray) -> tuple[Any, TimeStep]:
        inner, before = state
        joint = {}
        for role, space, place in zip(self.spec.roles, self.adapter.action_spaces, self.spec.slices, strict=True):
            for slot, name in enumerate(role.agents, place.start):
                joint[self._ids[name]] = _decode(space, actions.discrete[slot], actions.continuous[slot])
        observations, inner, rewards, dones, info = self._env.step_env(key, inner, joint)
        if self._is_smax:
            allies, enemies = jnp.split(getattr(inner, "state", inner).unit_alive, [self._env.num_allies])
            info = {**info, "won": allies.any() & ~enemies.any()}
        metrics = {}
        for name in self.spec.metrics:
            if name not in info:
                raise unknown("--info entry", name, info)
            value = jnp.stack(jax.tree.leaves(info[name])).astype(jnp.float32).mean()
            metrics[name] = value + before[name] if self._info.get(name) else value
        return (inner, metrics), self._timestep(
            observations,
            inner,
            reward=self._stacked(rewards),
            acting=~self._stacked(dones).astype(bool),
            terminal=dones["__all__"],
            metrics=metrics,
        )

    def _timestep(self, observations: Any, state: Any, **signals: Any) -> TimeStep:
        observations, spec, mask = self._by_agent(observations), self.spec, None
        by_role = [
            jax.tree.map(lambda *x: jnp.stack(x), *(_encode(space, observations[self._ids[a]]) for a in role.agents))
            for role, space in zip(spec.roles, self.adapter.observation_spaces, strict=True)
        ]
        if spec.masked:
            legal = [self._env.get_avail_actions(state)[self._ids[name]].ravel() for name in spec.agents]
            mask = jnp.stack([jnp.pad(row, (0, spec.choices - len(row))) for row in legal])
        world = _encode(self._state_space, observations[_STATE_KEY]) if self._state_space else None
        return self.timestep(by_role, mask=mask, state=world, **signals)

    def _by_agent(self, values: Any) -> Mapping[Any, Any]:
        if not isinstance(values, Mapping) or not all(agent in values for agent in self._env.agents):
            raise InputError(
                f"{type(self._env).__name__} does not give its values as a dict by agent, as JaxMARL's do."
            )
        return values

    def _stacked(self, values: Any) -> Array:
        return jnp.stack([jnp.reshape(self._by_agent(values)[self._ids[name]], ()) for name in self.spec.agents])

    def _has_masks(self, state: Any) -> bool:
        try:
            jax.eval_shape(self._env.get_avail_actions, state)
        except (NotImplementedError, AttributeError):
            return False
        return True


def _encode(space: descriptions.Space, value: Any) -> Observation:
    vectors, images = [jnp.zeros(0)], []
    for path, leaf in descriptions.leaves(space):
        array = descriptions.follow(value, path)
        if "entities" not in leaf and ObservationCodec(leaf).spec.images:
            images.append(channels_last(array, leaf))
        else:
            vectors.append(array.ravel())
    return Observation(jnp.concatenate(vectors), tuple(images))


def _decode(space: descriptions.Space, discrete: Array, continuous: Array) -> Any:
    values, head, dim = [], 0, 0
    for _, leaf in descriptions.leaves(space):
        if leaf["kind"] == "box":
            value = continuous[dim : (dim := dim + descriptions.size(leaf))]
        else:
            value = discrete[head : (head := head + descriptions.size(leaf))] + np.array(leaf["starts"])
        values.append(value.reshape(leaf["shape"]))
    return descriptions.assemble(space, iter(values))
