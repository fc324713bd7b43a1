"""A vector environment of one instance, played as any other Python environment, for the probe and for replays."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from covey.envs.apis.game import EVERYBODY, ByAgent, Game, Outcome, wrong_result
from covey.envs.introspection import map_arrays


class OneOfVector(Game):
    takes_options = False

    @property
    def kind(self) -> str:
        return f"vector environment ({type(self.env).__name__})"

    def reset(self, seed: int) -> Outcome:
        observations, agents = self.env.reset(np.array([0]), np.array([seed])), self.possible_agents()
        return Outcome(_first(observations), {}, {}, {}, {}, agents, agents)

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        result = self.env.step(map_arrays(lambda array: np.asarray(array)[None], actions))
        if not isinstance(result, tuple) or len(result) != 5:
            raise wrong_result("step", "5 values (observations, rewards, terminated, truncated, infos)", result)
        observations, rewards, terminated, truncated, infos = map(_first, result)
        agents = self.possible_agents()
        return Outcome(observations, rewards, {EVERYBODY: terminated}, {EVERYBODY: truncated}, infos, agents, agents)

    def possible_agents(self) -> list[Hashable]:
        return list(self.env.possible_agents)

    def declared_spaces(self, agent: Hashable) -> tuple[Any, Any]:
        return self.env.observation_space(agent), self.env.action_space(agent)

    def current_action_space(self, agent: Hashable) -> Any:
        return self.env.action_space(agent)

    def masks_by_agent(self, joint: Any) -> ByAgent:
        return super().masks_by_agent(_first(joint))

    def state(self) -> Any:
        return _first(self.env.state())


def _first(batch: Any) -> Any:
    return map_arrays(lambda array: np.asarray(array)[0], batch)
