"""A `VectorEnv` as a pool: one call steps every environment, and the rows are written as whole arrays."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.core import Observation
from covey.envs.apis.mask_methods import mask_methods
from covey.envs.apis.rewards import team_reward
from covey.envs.apis.vector import OneOfVector
from covey.envs.controllers import RulesInEpisode
from covey.envs.python_env import PythonEnv, build, close_env, seed_global_random, user_failure
from covey.envs.spaces.codecs import ContractError, ObservationCodec, mismatch
from covey.envs.spaces.mapping import Slot
from covey.envs.spaces.naming import agent_names
from covey.envs.spaces.rows import Rows, float_arrays
from covey.envs.stepping.base import REST, STEP, Choices, Commands, Pool, Vectors
from covey.envs.stepping.counting import count_steps
from covey.envs.stepping.instance import SpaceWatch
from covey.errors import USER_CODE_ERRORS


class VectorPool(Pool):
    def __init__(self, env: PythonEnv, count: int) -> None:
        self.rows, self._env, self._count = Rows(env.spec, (count,)), env, count
        self._times, self._seeds = np.zeros(count, int), np.zeros(count, np.int64)
        self._counts = np.zeros((len(env.measures), count), int)  # of the steps on which each has had a value
        self._rules = [RulesInEpisode(env.rules, env.spec) for _ in range(count if env.rules else 0)]
        try:
            self._simulator = build(functools.partial(env.factory, num_envs=count))
        except USER_CODE_ERRORS as error:
            raise user_failure(error, f"while it was being built with num_envs={count}") from error
        ids = {name: agent for agent, name in agent_names(self._simulator.possible_agents).items()}
        self._slots = {ids[name]: slot for name, slot in env.adapter.slots(self.rows.view(0)).items()}
        self._observations = [  # each agent's, as views of the rows
            Observation(role.vector[:, i], tuple(image[:, i] for image in role.images))
            for role in self.rows.step.observations
            for i in range(role.vector.shape[1])
        ]
        self._state = ObservationCodec(env.state_space) if env.spec.state and env.state_space else None
        self._from_infos = [*self.rows.step.costs.items(), *([(env.shaping, self.rows.shaping)] if env.shaping else [])]
        self._traits, self._is_started = env.api.traits, False
        self._infos: Mapping[Any, Any] = {}  # of the last step
        self._mask_methods = mask_methods(self._simulator, self._traits)
        self._spaces = SpaceWatch(OneOfVector(self._simulator, self._traits))

    def advance(self, commands: Commands, discrete: Choices, continuous: Vectors) -> None:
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
                # An environment that has ended, or that rests, may give anything.
                self._is_shown = (commands != REST) & ~self.rows.step.terminal
                self._write_observations(observations)
            self.rows.bytes[commands == REST] = resting
            self._require_finite()
            for i in np.flatnonzero(commands != REST).tolist() if self._rules else ():
                self._ask_rules(i, is_reset=commands[i] >= 0)
        except USER_CODE_ERRORS as error:
            raise user_failure(error, f"in a batch of {self._count} environments") from error

    def close(self) -> None:
        close_env(self._simulator)

    def _ask_rules(self, i: int, is_reset: bool) -> None:
        """A rule sees one environment, as it does elsewhere."""
        seed, row, seen, infos = int(self._seeds[i]), self.rows.view(i), {}, {}
        if is_reset:
            self._rules[i].reset(self.starts[i].with_teacher, seed)
        for (agent, slot), (vectors, images) in zip(self._slots.items(), self._observations, strict=True):
            seen[agent] = slot.observation.decode(np.asarray(vectors)[i], [np.asarray(each)[i] for each in images])
            own = {} if is_reset else self._infos.get(agent, {})
            infos[agent] = {key: x[i] if np.shape(x)[:1] == (self._count,) else x for key, x in own.items()}
            infos[agent] |= slot.mask_info(row)
        self._rules[i].write(seen, infos, self._slots, row, seed * 1_000_003 + int(self._times[i]))

    def _step(self, discrete: Choices, continuous: Vectors) -> Any:
        step, slots = self.rows.step, self._slots.items()
        actions = {a: slot.action.decode_batch(discrete[:, slot.index], continuous[:, slot.index]) for a, slot in slots}
        count_steps(self._count)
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
        for i, agent in enumerate(self._slots):
            step.reward[:, i] = np.ravel(rewards[agent])
            for key, values in self._from_infos:
                values[:, i] = np.ravel(infos.get(agent, {}).get(key, 0))
        for measure, total, counts in zip(self._env.measures, step.metrics.values(), self._counts, strict=True):
            key = measure.key
            if values := [np.reshape(info[key], (self._count, -1)) for info in infos.values() if key in info]:
                counts += 1
                total[:] = measure.after(total, np.hstack(values), counts, np)
        return observations

    def _reset(self, indices: NDArray[np.int64], seeds: NDArray[np.int64]) -> Any:
        observations, step = self._simulator.reset(indices, seeds), self.rows.step
        self._spaces.require_unchanged(self._slots)
        self._times[indices], self._seeds[indices], self._counts[:, indices] = 0, seeds, 0
        step.first[indices] = step.alive[indices] = step.acting[indices] = True
        step.last[indices] = step.terminal[indices] = step.terminated[indices] = False
        for values in (step.reward, self.rows.shaping, *step.costs.values()):
            values[indices] = 0
        for values in step.metrics.values():
            values[indices] = np.nan
        return observations

    def _write_observations(self, observations: Mapping[Any, Any]) -> None:
        step = self.rows.step
        for (agent, slot), out in zip(self._slots.items(), self._observations, strict=True):
            value = observations[agent]
            if step.mask is not None and slot.action.spec.choices:
                self._write_mask(agent, slot, self._find_mask(agent, value))
            if isinstance(value, Mapping) and slot.observation.space["kind"] != "dict":
                value = value["observation"]
            unseen = step.terminal if self._env.spec.observes_waiting else step.terminal | ~step.acting[:, slot.index]
            self._write(slot.observation, value, out, unseen, f"agent {agent!r}, observation")
        if self._state:
            self._write(self._state, self._find_state(observations), step.state, step.terminal, "state()")

    def _find_state(self, observations: Mapping[Any, Any]) -> Any:
        if not (entry := self._env.adapter.state_entry):
            return self._simulator.state()
        states = tuple(observations[agent][entry] for agent in self._simulator.possible_agents)
        return states if self._traits.states_differ else states[0]

    def _write(self, codec: ObservationCodec, value: Any, out: Any, unseen: NDArray[np.bool_], what: str) -> None:
        codec.require_in_space(value, self._is_shown, what)
        encoded = codec.encode_batch(value, (self._count,), np)
        for array, values in zip((out.vector, *out.images), (encoded.vector, *encoded.images), strict=True):
            array[:] = values
            array[unseen] = 0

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

    def _write_mask(self, agent: Any, slot: Slot, flat: NDArray[Any] | None) -> None:
        """An agent that has no legal action does not act, and the simulator is given its first one."""
        action, step, i = slot.action.spec, self.rows.step, slot.index
        if flat is None:
            step.mask[:, i] = self._env.spec.real_choices[i]
            return
        if flat.shape[1] != sum(action.choices) or (flat[self._is_shown] < 0).any():
            expected = f"a flag for each of {sum(action.choices)} choices in each environment"
            raise mismatch(f"agent {agent!r}, action mask", (), expected, f"{flat[0]!r:.60}")
        has_none = ~flat.any(1) & (not action.low)
        step.acting[has_none & ~step.last, i] = False
        for head, legal in enumerate(np.split(flat > 0, np.cumsum(action.choices[:-1]), 1)):
            legal[:, 0] |= ~legal.any(1)
            step.mask[:, i, head, : legal.shape[1]] = legal | (step.terminal | (has_none & step.last))[:, None]

    def _require_finite(self) -> None:
        for array in (*float_arrays(self.rows.step), self.rows.shaping):
            if len(bad := np.flatnonzero(~np.isfinite(array).all(tuple(range(1, array.ndim))))):
                raise ContractError(
                    f"expected finite observations and rewards, got others at step {self._times[bad[0]]} of the "
                    f"episode with seed {self._seeds[bad[0]]}"
                )
