"""A place in a pool whose environment is built anew when its scenario needs other options."""

import dataclasses
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.core.scenarios import Start
from covey.envs.padding import Padding
from covey.envs.python_env import InstanceIndex, PythonEnv
from covey.envs.spaces.rows import Rows
from covey.envs.stepping.instance import Instance


class VariedInstance:
    """It stands in for an `Instance`. A scenario with fewer agents or entities has a row of its own, which it pads."""

    def __init__(self, env: PythonEnv, index: InstanceIndex, row: Any, shaping: NDArray[np.float32]) -> None:
        self._env, self._index, self._row, self._shaping = env, index, row, shaping
        self._build_number: int | None = None
        self._instance: Any = None
        self._padding: Padding | None = None

    @property
    def game(self) -> Any:
        return self._instance.game

    @property
    def place(self) -> str:
        options = " ".join(f"{name}={value}" for name, value in self._env.built_with(self._number).items())
        return f"{self._instance.place if self._instance else 'as it was built'}, with {options}"

    def reset(self, seed: int, start: Start) -> None:
        self._number = start.scenario
        if self._env.build_numbers[start.scenario] != self._build_number:
            self._build(start.scenario)
        self._instance.reset(seed, start)
        self._pad()

    def step(self, discrete: Any, continuous: NDArray[np.float32]) -> None:
        if self._padding:
            discrete, continuous = self._padding.own(discrete).tolist(), self._padding.own(continuous)
        self._instance.step(discrete, continuous)
        self._pad()

    def require_finite(self) -> None:
        if self._instance:
            self._instance.require_finite()

    def close(self) -> None:
        if instance := self._instance:
            self._instance = self._build_number = None
            instance.close()

    def _build(self, number: int) -> None:
        self.close()  # first, since a process may have room for only one
        env, row, shaping, self._padding = self._env, self._row, self._shaping, None
        if small := env.smaller.get(number):
            spec = dataclasses.replace(env.spec, roles=small.spec.roles, sides=())
            self._own, self._padding = Rows(spec, ()), Padding(spec, env.spec, np)
            api = dataclasses.replace(small.api, keep_dead=env.api.keep_dead)
            env = dataclasses.replace(env, api=api, adapter=dataclasses.replace(small.adapter, spec=spec))
            row, shaping = self._own.step, self._own.shaping
        env = dataclasses.replace(env, factory=functools.partial(env.factory, **env.built_with(number)))
        self._instance = Instance(env, env.start_game(index=self._index), row, shaping)
        self._build_number = env.build_numbers[number]

    def _pad(self) -> None:
        if self._padding:
            _copy(self._padding.step(self._own.step), self._row)
            self._shaping[:] = self._padding.by_agent(self._own.shaping)


def _copy(source: Any, out: Any) -> None:
    if isinstance(out, dict):
        source, out = tuple(source.values()), tuple(out.values())
    if isinstance(out, tuple):
        for part, place in zip(source, out, strict=True):
            _copy(part, place)
    elif out is not None:
        out[...] = source
