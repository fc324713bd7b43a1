"""PettingZoo's two interfaces and Gymnasium's, behind one interface."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from covey.core.errors import InputError
from covey.envs.spaces.codecs import ContractError
from covey.envs.spaces.descriptions import MASK_KEY

ByAgent = Mapping[Any, Any]


class Outcome(NamedTuple):
    observations: ByAgent
    rewards: ByAgent
    terminations: ByAgent
    truncations: ByAgent
    infos: ByAgent
    agents: list[Hashable]  # those that the environment still lists
    movers: list[Hashable]  # those whose actions it wants next


class Game(ABC):
    kind: str
    turn_based = False

    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def reset(self, seed: int) -> Outcome: ...

    @abstractmethod
    def step(self, actions: dict[Hashable, Any]) -> Outcome: ...

    def possible_agents(self) -> list[Hashable]:
        """Every agent that can appear. Call it only after a reset."""
        declared = getattr(self.env, "possible_agents", None)
        return list(self.env.agents if declared is None else declared)

    def spaces(self, agent: Hashable) -> tuple[Any, Any]:
        """The agent's observation and action spaces."""
        return self._space("observation_space", agent), self._space("action_space", agent)

    def state(self) -> Any:
        return self.env.state()

    def close(self) -> None:
        if callable(close := getattr(self.env, "close", None)):
            close()

    def _space(self, name: str, agent: Hashable) -> Any:
        method = getattr(self.env, name, None)
        try:
            return method(agent) if callable(method) else (method or getattr(self.env, f"{name}s"))[agent]
        except (AttributeError, LookupError, TypeError) as error:
            raise InputError(
                f"The environment gives no {name} for {agent!r} ({error}). Define {name}(agent)."
            ) from error


class ParallelGame(Game):
    kind = "PettingZoo Parallel"

    def reset(self, seed: int) -> Outcome:
        observations, infos = _unpack(self.env.reset(seed=seed), "reset", ("observations", "infos"), Mapping)
        agents = self._agents()
        return Outcome(observations, {}, {}, {}, infos, agents, agents)

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        names = ("observations", "rewards", "terminations", "truncations", "infos")
        observations, rewards, terminations, truncations, infos = _unpack(
            self.env.step(actions), "step", names, Mapping
        )
        agents = self._agents()
        return Outcome(observations, rewards, terminations, truncations, infos, agents, agents)

    def _agents(self) -> list[Hashable]:
        if (agents := getattr(self.env, "agents", None)) is None:
            raise ContractError("agents: expected the list of live agents, got none. Set `self.agents` in reset()")
        return list(agents)


class TurnGame(Game):
    """One step is one turn. The steps that only remove a finished agent are taken unseen."""

    kind = "PettingZoo turn-based (AEC)"
    turn_based = True

    def reset(self, seed: int) -> Outcome:
        self.env.reset(seed=seed)
        return self._settle({})

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        self.env.step(actions[self.env.agent_selection])
        return self._settle(dict(self.env.rewards))

    def possible_agents(self) -> list[Hashable]:
        return [agent for agent in super().possible_agents() if agent != "env"]

    def _settle(self, rewards: dict[Hashable, Any]) -> Outcome:
        env = self.env
        observations: dict[Hashable, Any] = {}
        terminations: dict[Hashable, Any] = {}
        truncations: dict[Hashable, Any] = {}
        infos: dict[Hashable, Any] = {}
        stale = True
        for _ in range(10 * len(env.agents) + 1000):
            terminations |= env.terminations
            truncations |= env.truncations
            infos |= env.infos
            players = [agent for agent in env.agents if agent != "env"]
            if stale:
                # Copied at once, since observe() may fill one buffer for everybody.
                observations |= {a: copy.deepcopy(env.observe(a)) for a in players if not terminations.get(a)}
            playing = [agent for agent in players if not (terminations.get(agent) or truncations.get(agent))]
            if not playing or env.agent_selection in playing:
                return Outcome(observations, rewards, terminations, truncations, infos, playing, [env.agent_selection])
            stale = env.agent_selection == "env"  # the environment's own turn, which may change anything
            env.step(None)
            if stale:
                rewards |= {agent: rewards.get(agent, 0) + reward for agent, reward in env.rewards.items()}
        raise ContractError(f"agent_selection: expected a live agent, got {env.agent_selection!r} again and again")


class GymnasiumGame(Game):
    """An agent for each entry of a pair of equally long Tuple spaces, and otherwise a single agent."""

    kind = "Gymnasium"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        seen, done = (getattr(space, "spaces", None) for space in (env.observation_space, env.action_space))
        self._many = isinstance(seen, Sequence) and isinstance(done, Sequence) and len(seen) == len(done)
        self._agents: list[Hashable] = [f"agent_{i}" for i in range(len(env.action_space.spaces) if self._many else 1)]
        self._masks, self._state = self._method("get_avail_actions"), self._method("get_state")

    def reset(self, seed: int) -> Outcome:
        observation, info = _unpack(self.env.reset(seed=seed), "reset", ("observation", "info"), object)
        return Outcome(self._split(observation), {}, {}, {}, self._infos(info), self._agents, self._agents)

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        joint = tuple(actions[agent] for agent in self._agents)
        names = ("observation", "reward", "terminated", "truncated", "info")
        observation, *signals, info = _unpack(self.env.step(joint if self._many else joint[0]), "step", names, object)
        rewards, terminations, truncations = map(self._each, names[1:4], signals)
        infos = self._infos(info)
        return Outcome(self._split(observation), rewards, terminations, truncations, infos, self._agents, self._agents)

    def possible_agents(self) -> list[Hashable]:
        return self._agents

    def spaces(self, agent: Hashable) -> tuple[Any, Any]:
        return self._split(self.env.observation_space)[agent], self._split(self.env.action_space)[agent]

    def state(self) -> Any:
        if self._state is None:
            raise NotImplementedError
        return self._state()

    def _method(self, name: str) -> Any:
        inner = getattr(self.env, "unwrapped", None)
        return getattr(self.env, name, None) or getattr(inner, name, None)

    def _split(self, joint: Any) -> ByAgent:
        return dict(zip(self._agents, joint if self._many else [joint], strict=False))

    def _each(self, name: str, value: Any) -> ByAgent:
        values = np.ravel(value).tolist()
        if len(values) not in (1, len(self._agents)):
            raise ContractError(
                f"{name}: expected one value, or one for each of {len(self._agents)} agents, got {len(values)}"
            )
        return dict(zip(self._agents, values * (len(self._agents) // len(values)), strict=True))

    def _infos(self, info: Any) -> ByAgent:
        masks = self._masks() if self._masks else (info or {}).get(MASK_KEY)
        if masks is None:
            return dict.fromkeys(self._agents, info)
        return {agent: {**(info or {}), MASK_KEY: mask} for agent, mask in self._split(masks).items()}


def as_game(env: Any) -> Game:
    """Tell the interfaces apart by what the environment has, not by what it inherits from."""
    if not all(callable(getattr(env, name, None)) for name in ("reset", "step")):
        raise InputError(
            f"The factory returned {env!r:.60}, which has no reset() and step(). It must return a PettingZoo, "
            "Gymnasium, JaxMARL or covey.core.Env environment."
        )
    if callable(getattr(env, "observe", None)) and callable(getattr(env, "last", None)):
        names_are_text = all(isinstance(agent, str) for agent in getattr(env, "possible_agents", [None]))
        if getattr(env, "metadata", {}).get("is_parallelizable") and names_are_text:
            from pettingzoo.utils.conversions import aec_to_parallel

            return ParallelGame(aec_to_parallel(env))
        return TurnGame(env)
    has_one_space = hasattr(getattr(env, "action_space", None), "sample")
    if has_one_space and hasattr(env, "possible_agents") and isinstance(env.action_space, Mapping):
        return ParallelGame(env)
    return GymnasiumGame(env) if has_one_space else ParallelGame(env)


def _unpack(result: Any, method: str, names: tuple[str, ...], kind: type) -> Sequence[Any]:
    if not isinstance(result, tuple | list) or len(result) != len(names):
        got = f"{len(result)} values" if isinstance(result, tuple | list) else f"a {type(result).__name__}"
        raise ContractError(f"{method}(): expected {len(names)} values ({', '.join(names)}), got {got}")
    for name, value in zip(names, result, strict=True):
        if type(value) is not dict and not isinstance(value, kind):
            raise ContractError(f"{method}()'s {name}: expected a dict by agent, got {value!r:.60}")
    return result
