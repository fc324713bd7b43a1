"""A `VectorEnv` as a pool: one call steps every environment, and the rows are written as whole arrays."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.core.errors import USER_CODE_ERRORS
from covey.core.steps import Observation
from covey.envs.hosted import HostedEnv, build, close_env, seed_global_random, user_failure
from covey.envs.spaces.arrays import decode_arrays, encode_arrays
from covey.envs.spaces.codecs import ContractError
from covey.envs.spaces.descriptions import MASK_KEY
from covey.envs.spaces.naming import agent_names
from covey.envs.spaces.rows import Rows, float_arrays
from covey.envs.workers.base import REST, STEP, Pool


class VectorPool(Pool):
    def __init__(self, env: HostedEnv, count: int) -> None:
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

    def advance(
        self, commands: NDArray[np.int64], discrete: NDArray[np.int32], continuous: NDArray[np.float32]
    ) -> None:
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
                self._write_observations(observations)
            self.rows.bytes[commands == REST] = resting
            self._require_finite()
        except USER_CODE_ERRORS as error:
            raise user_failure(error, f"in a batch of {self._count} environments") from error

    def close(self) -> None:
        close_env(self._simulator)

    def _step(self, discrete: NDArray[np.int32], continuous: NDArray[np.float32]) -> Any:
        spaces, step = self._env.adapter.action_spaces, self.rows.step
        actions = {
            agent: decode_arrays(spaces[role], discrete[:, slot], continuous[:, slot])
            for slot, (agent, role, _) in enumerate(self._agents)
        }
        observations, rewards, terminated, truncated, infos = self._simulator.step(actions)
        self._times += 1
        cut = self._times >= (self._env.time_limit or np.inf)
        step.first[:], step.terminal[:] = False, np.asarray(terminated, bool) & ~cut
        step.last[:] = step.terminal | np.asarray(truncated, bool) | cut
        step.terminated[:] = step.terminal[:, None]
        step.alive[:] = step.acting[:] = ~step.terminated
        for slot, (agent, *_) in enumerate(self._agents):
            step.reward[:, slot] = np.ravel(rewards[agent])
            if self._env.shaping:
                self.rows.shaping[:, slot] = np.ravel(infos.get(agent, {}).get(self._env.shaping, 0))
        for entry, total in zip(self._env.info, step.metrics.values(), strict=True):
            key = entry.removesuffix(":sum")
            if values := [np.reshape(info[key], (self._count, -1)) for info in infos.values() if key in info]:
                total[:] = np.hstack(values).mean(1) + (np.nan_to_num(total) if key != entry else 0)
        return observations

    def _reset(self, indices: NDArray[np.int64], seeds: NDArray[np.int64]) -> Any:
        observations, step = self._simulator.reset(indices, seeds), self.rows.step
        self._times[indices], self._seeds[indices] = 0, seeds
        step.first[indices] = step.alive[indices] = step.acting[indices] = True
        step.last[indices] = step.terminal[indices] = step.terminated[indices] = False
        step.reward[indices] = self.rows.shaping[indices] = 0
        for values in step.metrics.values():
            values[indices] = np.nan
        return observations

    def _write_observations(self, observations: Mapping[Any, Any]) -> None:
        adapter, step = self._env.adapter, self.rows.step
        for slot, (agent, role, member) in enumerate(self._agents):
            value = observations[agent]
            if step.mask is not None and isinstance(value, Mapping) and MASK_KEY in value:
                self._write_mask(slot, role, np.reshape(value[MASK_KEY], (self._count, -1)))
            if isinstance(value, Mapping) and adapter.observation_spaces[role]["kind"] != "dict":
                value = value["observation"]
            rows = step.observations[role]
            own = Observation(rows.vector[:, member], tuple(image[:, member] for image in rows.images))
            self._write(own, adapter.observation_spaces[role], value)
        if step.state is not None:
            self._write(step.state, self._env.state_space, self._simulator.state())

    def _write(self, out: Any, space: Any, value: Any) -> None:
        encoded = encode_arrays(space, value, (self._count,), np)
        for array, values in zip((out.vector, *out.images), (encoded.vector, *encoded.images), strict=True):
            array[:] = values
            array[self.rows.step.terminal] = 0

    def _write_mask(self, slot: int, role: int, flat: NDArray[Any]) -> None:
        counts, step = self._env.spec.roles[role].action.choices, self.rows.step
        for head, legal in enumerate(np.split(flat > 0, np.cumsum(counts[:-1]), 1)):
            is_open = step.terminal | ~legal.any(1)
            step.mask[:, slot, head, : counts[head]] = legal | is_open[:, None]

    def _require_finite(self) -> None:
        for array in (*float_arrays(self.rows.step), self.rows.shaping):
            if len(bad := np.flatnonzero(~np.isfinite(array).all(tuple(range(1, array.ndim))))):
                raise ContractError(
                    f"expected finite observations and rewards, got others at step {self._times[bad[0]]} of the "
                    f"episode with seed {self._seeds[bad[0]]}"
                )
