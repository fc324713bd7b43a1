"""A `VectorEnv` as a pool: one call steps every environment, and the rows are written as whole arrays."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.core.steps import Observation
from covey.envs.apis.mask_methods import mask_methods
from covey.envs.apis.rewards import team_reward
from covey.envs.apis.vector import OneOfVector
from covey.envs.python_env import PythonEnv, build, close_env, seed_global_random, user_failure
from covey.envs.spaces.arrays import decode_arrays, encode_arrays
from covey.envs.spaces.codecs import ContractError, ObservationCodec, mismatch, out_of_range, require_bytes
from covey.envs.spaces.descriptions import Space, follow, leaves
from covey.envs.spaces.naming import agent_names
from covey.envs.spaces.rows import Rows, float_arrays
from covey.envs.stepping.base import REST, STEP, Choices, Commands, Pool, Vectors
from covey.envs.stepping.space_watch import SpaceWatch
from covey.errors import USER_CODE_ERRORS, InputError


class VectorPool(Pool):
    def __init__(self, env: PythonEnv, count: int) -> None:
        self.rows, self._env, self._count = Rows(env.spec, (count,)), env, count
        self._times, self._seeds = np.zeros(count, int), np.zeros(count, np.int64)
        try:
            self._simulator = build(functools.partial(env.factory, num_envs=count))
        except USER_CODE_ERRORS as error:
            raise user_failure(error, f"while it was being built with num_envs={count}") from error
        ids = {name: agent for agent, name in agent_names(self._simulator.possible_agents).items()}
        # For each slot: the agent's id, its role, and its place in that role.
        self._agents = [(ids[a], i, j) for i, role in enumerate(env.spec.roles) for j, a in enumerate(role.agents)]
        self._is_started = False
        self._infos: Mapping[Any, Any] = {}  # of the last step
        self._traits, slots = env.api.traits, env.adapter.slots(self.rows.view(0))
        self._slots = {agent: slots[name] for name, agent in ids.items()}
        self._mask_methods = mask_methods(self._simulator, self._traits)
        self._spaces = SpaceWatch(OneOfVector(self._simulator, self._traits))

    def advance(self, commands: Commands, discrete: Choices, continuous: Vectors) -> None:
        if any(self.scenarios):
            raise InputError("A batched simulator's reset() takes no options, so it cannot be given a scenario.")
        resting = self.rows.bytes[commands == REST]
        try:
            if self._env.uses_global_random:
                seed_global_random(int(self._seeds.sum() + self._times.sum() + commands.max()) + 2)
            if not self._is_started:  # so that every environment can be stepped, even one that rests at first
                self._simulator.reset(np.arange(self._count), np.zeros(self._count, np.int64))
                self._is_started = True
            observations = self._step(discrete, continuous) if (commands == STEP).any() else None
            if (indices := np.flatnonzero(commands >= 0)).size:
                observations = self._reset(indices, commands[indices])
            if observations is not None:
                self._is_shown = (commands != REST) & ~self.rows.step.terminal
                self._write_observations(observations)
            self.rows.bytes[commands == REST] = resting
            self._require_finite()
        except USER_CODE_ERRORS as error:
            raise user_failure(error, f"in a batch of {self._count} environments") from error

    def close(self) -> None:
        close_env(self._simulator)

    def _step(self, discrete: Choices, continuous: Vectors) -> Any:
        spaces, step = self._env.adapter.action_spaces, self.rows.step
        actions = {
            agent: decode_arrays(spaces[role], discrete[:, slot], continuous[:, slot])
            for slot, (agent, role, _) in enumerate(self._agents)
        }
        observations, rewards, terminated, truncated, infos = self._simulator.step(actions)
        self._times, self._infos = self._times + 1, infos
        cut = self._times >= (self._env.time_limit or np.inf)
        step.first[:], step.terminal[:] = False, np.asarray(terminated, bool) & ~cut
        step.last[:] = step.terminal | np.asarray(truncated, bool) | cut
        step.terminated[:] = step.terminal[:, None]
        step.alive[:] = step.acting[:] = ~step.terminated
        if not self._slots.keys() >= rewards.keys():
            for index in range(self._count):
                team_reward({key: np.ravel(value)[index] for key, value in rewards.items()}, self._slots)
        for slot, (agent, *_) in enumerate(self._agents):
            step.reward[:, slot] = np.ravel(rewards[agent])
            for name, costs in step.costs.items():
                costs[:, slot] = np.ravel(infos.get(agent, {}).get(name, 0))
            if self._env.shaping:
                self.rows.shaping[:, slot] = np.ravel(infos.get(agent, {}).get(self._env.shaping, 0))
        for entry, total in zip(self._env.info, step.metrics.values(), strict=True):
            key = entry.removesuffix(":sum")
            if values := [np.reshape(info[key], (self._count, -1)) for info in infos.values() if key in info]:
                total[:] = np.hstack(values).mean(1) + (np.nan_to_num(total) if key != entry else 0)
        return observations

    def _reset(self, indices: NDArray[np.int64], seeds: NDArray[np.int64]) -> Any:
        observations, step = self._simulator.reset(indices, seeds), self.rows.step
        self._spaces.require_unchanged(self._slots)
        self._times[indices], self._seeds[indices] = 0, seeds
        step.first[indices] = step.alive[indices] = step.acting[indices] = True
        step.last[indices] = step.terminal[indices] = step.terminated[indices] = False
        for values in (step.reward, self.rows.shaping, *step.costs.values()):
            values[indices] = 0
        for values in step.metrics.values():
            values[indices] = np.nan
        return observations

    def _write_observations(self, observations: Mapping[Any, Any]) -> None:
        adapter, step = self._env.adapter, self.rows.step
        for slot, (agent, role, member) in enumerate(self._agents):
            value = observations[agent]
            if step.mask is not None and adapter.spec.roles[role].action.choices:
                self._write_mask(slot, role, self._find_mask(agent, value))
            if isinstance(value, Mapping) and adapter.observation_spaces[role]["kind"] != "dict":
                value = value["observation"]
            rows = step.observations[role]
            own = Observation(rows.vector[:, member], tuple(image[:, member] for image in rows.images))
            self._write(own, adapter.observation_spaces[role], value, f"agent {agent!r}, observation")
            if not adapter.spec.observes_waiting:
                for array in (own.vector, *own.images):
                    array[~step.acting[:, slot]] = 0
        if step.state is not None:
            self._write(step.state, self._env.state_space, self._state(observations), "state()")

    def _state(self, observations: Mapping[Any, Any]) -> Any:
        if not (entry := self._env.adapter.state_entry):
            return self._simulator.state()
        states = tuple(observations[agent][entry] for agent in self._simulator.possible_agents)
        return states if self._traits.states_differ else states[0]

    def _write(self, out: Any, space: Any, value: Any, what: str) -> None:
        self._require_in_space(space, value, what)
        encoded = encode_arrays(space, value, (self._count,), np)
        for array, values in zip((out.vector, *out.images), (encoded.vector, *encoded.images), strict=True):
            array[:] = values
            array[self.rows.step.terminal] = 0

    def _require_in_space(self, space: Space, value: Any, what: str) -> None:
        """An environment that has ended, or that rests, may give anything."""
        for path, leaf in leaves(space):
            if "counts" in leaf:
                values = np.reshape(follow(value, path), (self._count, -1))[self._is_shown]
                chosen = values - leaf["starts"]
                for row, entry in np.argwhere((chosen < 0) | (chosen >= leaf["counts"]) | (chosen % 1 != 0))[:1]:
                    raise out_of_range(what, path, leaf["starts"][entry], leaf["counts"][entry], values[row, entry])
            elif leaf["dtype"] in ("uint8", "bool") and ObservationCodec(leaf).spec.images:
                images = np.asarray(follow(value, path))
                require_bytes(images if images.dtype == np.uint8 else images[self._is_shown], what, path)

    def _find_mask(self, agent: Any, observation: Any) -> NDArray[Any] | None:
        """The agent's flags in each environment. An info's are those of the last step, so not of a new episode."""
        find, names = self._traits.mask_names.find, list(self._simulator.possible_agents)
        if (mask := find(observation, None)) is not None:
            return np.reshape(mask, (self._count, -1))
        if (mask := find(None, self._infos.get(agent))) is not None:
            return np.where(self.rows.step.first[:, None], 1, np.reshape(mask, (self._count, -1)))
        for method in self._mask_methods:
            mask = method.of(agent, names.index(agent), prefers_index=False) if method.takes_agent else method()
            if isinstance(mask, Mapping) and not method.takes_agent:
                mask = mask[agent]
            elif mask is not None and not method.takes_agent:
                mask = np.reshape(mask, (self._count, len(names), -1))[:, names.index(agent)]
            if mask is not None:
                return np.reshape(mask, (self._count, -1))
        return None

    def _write_mask(self, slot: int, role: int, flat: NDArray[Any] | None) -> None:
        """An agent that has no legal action does not act, and the simulator is given its first one."""
        action, step = self._env.spec.roles[role].action, self.rows.step
        if flat is None:
            step.mask[:, slot] = self._env.spec.real_choices[slot]
            return
        if flat.shape[1] != sum(action.choices) or (flat[self._is_shown] < 0).any():
            expected = f"a flag for each of {sum(action.choices)} choices in each environment"
            raise mismatch(f"agent {self._agents[slot][0]!r}, action mask", (), expected, f"{flat[0]!r:.60}")
        has_none = ~flat.any(1) & (not action.low)
        step.acting[has_none & ~step.last, slot] = False
        for head, legal in enumerate(np.split(flat > 0, np.cumsum(action.choices[:-1]), 1)):
            legal[:, 0] |= ~legal.any(1)
            step.mask[:, slot, head, : legal.shape[1]] = legal | (step.terminal | (has_none & step.last))[:, None]

    def _require_finite(self) -> None:
        for array in (*float_arrays(self.rows.step), self.rows.shaping):
            if len(bad := np.flatnonzero(~np.isfinite(array).all(tuple(range(1, array.ndim))))):
                raise ContractError(
                    f"expected finite observations and rewards, got others at step {self._times[bad[0]]} of the "
                    f"episode with seed {self._seeds[bad[0]]}"
                )
