"""The interface of PyMARL and SMAC, in which methods give the observations, the state and the legal actions."""

import contextlib
import importlib
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from covey.envs.apis.game import Game, Outcome, marks_time_limit, numbered_agents, wrong_result
from covey.envs.apis.lists import one_each
from covey.envs.introspection import attribute
from covey.errors import InputError

_STEP_VALUES = "3 values (reward, terminated, info), or 5 (observations, reward, terminated, truncated, info)"
_TENSOR_METHODS = ("cpu", "detach", "numpy", "long", "int", "float", "to", "clone", "dim", "unsqueeze")


class PyMARLGame(Game):
    """The agents are `agent_0` and so on. An ending is a time limit if the info says `episode_limit`, as in PyMARL."""

    kind = "PyMARL or SMAC"
    numbers_agents = True
    gives_no_observations = False  # as PyMARL's own step() does

    def reset(self, seed: int) -> Outcome:
        self.reset_env(seed)
        self._time, self._agents = 0, numbered_agents(self._sizes["n_agents"])
        return self._outcome({}, {}, {}, {})

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        result = self._step_env([actions[agent] for agent in self._agents])
        self._time += 1
        if not isinstance(result, tuple | list) or len(result) not in (3, 4, 5):
            raise wrong_result("step", _STEP_VALUES, result)
        self.gives_no_observations = len(result) == 3 and not isinstance(result[0], list | tuple)
        reward, *flags, info = result if len(result) == 3 else result[1:]
        ended, info = all(one_each("terminated", flags[0], self._agents).values()), info or {}
        truncated = bool(flags[1]) if len(flags) == 2 else ended and marks_time_limit(info)
        terminated = ended and not marks_time_limit(info)
        truncated |= 0 < self._sizes.get("episode_limit", 0) <= self._time
        rewards = one_each("reward", reward, self._agents)
        terminations, truncations = dict.fromkeys(self._agents, terminated), dict.fromkeys(self._agents, truncated)
        return self._outcome(rewards, terminations, truncations, info)

    def declared_spaces(self, agent: Hashable) -> tuple[Any, Any]:
        """The size of the observations is taken from their values."""
        from gymnasium.spaces import Discrete

        if spaces := self._sizes.get("action_spaces"):  # as in FACMAC's code, for continuous actions
            return None, spaces[self._agents.index(agent)]
        return None, Discrete(self._sizes["n_actions"])

    def _step_env(self, choices: list[Any]) -> Any:
        """SMAC's own loop gives a list, but PyMARL's runners give an array or a tensor, and some tasks count on that.

        A trial finds out which from the attribute that step() misses.
        """
        form = self.traits.joint_action
        joint = choices if form == "list" else np.array(choices) if form == "array" else _tensor(choices)
        try:
            return self.env.step(joint)
        except AttributeError as error:
            if form != "tensor" and isinstance(error.obj, list | int | np.ndarray | np.integer):
                if error.name in _TENSOR_METHODS:
                    self.found["joint_action"] = "tensor"
                elif hasattr(np.ndarray, error.name or ""):
                    self.found["joint_action"] = "array"
            raise

    @cached_property
    def _sizes(self) -> Mapping[str, Any]:
        """Some environments know these only after a reset."""
        env = self.env
        sizes = {name: getattr(env, name, None) for name in ("n_agents", "n_actions", "episode_limit")}
        if get_env_info := attribute(env, "get_env_info"):
            sizes |= get_env_info()
        elif get_total_actions := attribute(env, "get_total_actions"):
            sizes["n_actions"] = get_total_actions()
        sizes = {name: size for name, size in sizes.items() if size is not None}
        if missing := {"n_agents", "n_actions"} - sizes.keys():
            raise InputError(f"This looks like a PyMARL environment, but get_env_info() gives no {min(missing)!r}.")
        return sizes

    def _outcome(self, rewards: Any, terminations: Any, truncations: Any, info: Any) -> Outcome:
        agents, info = self._agents, info if isinstance(info, Mapping) else {}
        observations = {}
        # Nothing promises observations after the end, but they are needed if --time-limit makes that a truncation.
        with contextlib.suppress(Exception) if any(terminations.values()) else contextlib.nullcontext():
            observations = dict(zip(agents, self.env.get_obs(), strict=False))
        infos = self.with_common_masks(dict.fromkeys(agents, info), info)
        return Outcome(observations, rewards, terminations, truncations, infos, agents, agents)


def _tensor(choices: list[Any]) -> Any:
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        raise InputError(
            "The environment's step() treats its actions as a PyTorch tensor, but PyTorch is not installed. Install "
            "it, or let step() take a list."
        ) from None
    return torch.tensor(choices)
