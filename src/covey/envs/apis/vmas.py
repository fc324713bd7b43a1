"""VMAS, the vectorised multi-agent simulator, as a `VectorEnv`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.core import VectorEnv
from covey.envs.introspection import has_methods, map_arrays
from covey.errors import InputError, import_extra, unknown

_MAX_STEPS = 100  # VMAS has no limit of its own, and most of its scenarios never end


def make(scenario: str, /, num_envs: int, max_steps: int = _MAX_STEPS, **options: Any) -> "VMAS":
    """`scenario` is one of VMAS's, or a file with a class `Scenario`."""
    vmas = import_extra("vmas", "vmas")
    known = [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios]
    if scenario not in known and not Path(scenario).is_file():
        raise unknown("VMAS scenario", scenario, known)
    options.pop("render_mode", None)  # its render() takes the mode
    return VMAS(vmas.make_env(scenario, num_envs, max_steps=max_steps, **options))


def is_vmas(env: Any) -> bool:
    return has_methods(env, "reset_at", "get_from_scenario")


class VMAS(VectorEnv):
    def __init__(self, env: Any) -> None:
        if env.dict_spaces:
            raise InputError("Covey names VMAS's agents itself. Leave dict_spaces out.")
        env.terminated_truncated = True
        self._env, self.possible_agents = env, [agent.name for agent in env.agents]

    def observation_space(self, agent: str) -> Any:
        return self._env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> Any:
        return self._env.action_space[self.possible_agents.index(agent)]

    def reset(self, indices: NDArray[np.int64], seeds: NDArray[np.int64]) -> Mapping[str, Any]:
        for index, seed in zip(indices.tolist(), seeds.tolist(), strict=True):
            self._env.seed(seed)
            self._env.reset_at(index, return_observations=False)
        (observations,) = self._env.get_from_scenario(True, get_rewards=False, get_infos=False, get_dones=False)
        return self._by_agent(observations)

    def step(self, actions: Mapping[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        observations, rewards, terminated, truncated, infos = self._env.step([actions[a] for a in self.possible_agents])
        flags = _as_numpy(terminated), _as_numpy(truncated)
        return self._by_agent(observations), self._by_agent(rewards), *flags, self._by_agent(infos)

    def render(self) -> NDArray[np.uint8]:
        picture: NDArray[np.uint8] = self._env.render(mode="rgb_array")
        return picture

    def _by_agent(self, values: list[Any]) -> dict[str, Any]:
        return dict(zip(self.possible_agents, map(_as_numpy, values), strict=True))


def _as_numpy(value: Any) -> Any:
    return map_arrays(lambda tensor: tensor.detach().cpu().numpy(), value)
