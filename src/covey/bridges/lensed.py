"""A PettingZoo Parallel environment seen through a lens."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from covey.bridges.spaces import describe_observation
from covey.core.lens import Lens


@dataclass(frozen=True)
class LensedFactory:
    factory: Callable[..., Any]
    lens: Lens

    def __call__(self, **options: Any) -> "Lensed":
        return Lensed(self.factory(**options), copy.copy(self.lens))


class Lensed:
    def __init__(self, env: Any, lens: Lens) -> None:
        self._env, self._lens = env, lens

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def observation_space(self, agent: str) -> Any:
        return describe_observation(self._lens.observation)

    def reset(self, seed: int) -> tuple[Any, ...]:
        return self._lens.observe(self._env.reset(seed=seed)[0])

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        observations, *signals, _ = self._env.step(self._lens.act(actions))
        seen, infos = self._lens.observe(observations)
        next(iter(infos.values())).update(self._lens.measure(observations, len(self._env.possible_agents)))
        return seen, *signals, infos

    def state(self) -> Any:
        living = set(self._env.agents)
        return self._lens.state({agent: agent in living for agent in self._env.possible_agents})
