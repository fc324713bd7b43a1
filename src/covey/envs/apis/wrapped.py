"""A PettingZoo Parallel environment seen through a task's wrapper."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from covey.core.wrapper import TaskWrapper
from covey.envs.spaces.descriptions import describe_observation


@dataclass(frozen=True)
class WrappedFactory:
    factory: Callable[..., Any]
    wrapper: TaskWrapper

    def __call__(self, **options: Any) -> "WrappedEnv":
        return WrappedEnv(self.factory(**options), copy.copy(self.wrapper))


class WrappedEnv:
    def __init__(self, env: Any, wrapper: TaskWrapper) -> None:
        self._env, self._wrapper = env, wrapper

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def observation_space(self, agent: str) -> Any:
        return describe_observation(self._wrapper.observation)

    def reset(self, seed: int) -> tuple[Any, ...]:
        return self._wrapper.observe(self._env.reset(seed=seed)[0])

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        observations, *signals, _ = self._env.step(self._wrapper.act(actions))
        seen, infos = self._wrapper.observe(observations)
        next(iter(infos.values())).update(self._wrapper.measure(observations, len(self._env.possible_agents)))
        return seen, *signals, infos

    def state(self) -> Any:
        living = set(self._env.agents)
        return self._wrapper.state({agent: agent in living for agent in self._env.possible_agents})
