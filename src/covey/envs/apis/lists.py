"""Gym and Gymnasium environments: with lists or tuples by agent, with one space for the team, or with one agent."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from covey.envs.apis.game import (
    EVERYBODY,
    ByAgent,
    Game,
    Outcome,
    Traits,
    marks_time_limit,
    numbered_agents,
    wrong_result,
)
from covey.envs.spaces.codecs import ContractError
from covey.envs.spaces.descriptions import Space, describe, in_order, leaves
from covey.envs.spaces.mask_names import MASK_KEY

_STEP_VALUES = "5 values (observation, reward, terminated, truncated, info), or 4 with done for the two flags"


def space_list(space: Any) -> Sequence[Any] | None:
    """The entries of a list of spaces or of a Tuple space."""
    entries = space if isinstance(space, list | tuple) else getattr(space, "spaces", None)
    return entries if isinstance(entries, Sequence) else None


def count_by_spaces(env: Any) -> int:
    """The number of agents, if the spaces have an entry for each, and otherwise 0."""
    declared = getattr(env, "observation_space", None), getattr(env, "action_space", None)
    seen, done = map(space_list, declared)
    if isinstance(declared[1], list | tuple):
        return len(declared[1])
    if isinstance(declared[0], list | tuple):
        return len(declared[0])
    return len(done) if seen is not None and done is not None and len(seen) == len(done) else 0


def split_reset(result: Any) -> tuple[Any, Any]:
    """The observation and the info, of which older environments give only the first."""
    if isinstance(result, tuple) and len(result) == 2:
        infos = result[1] if isinstance(result[1], list | tuple) and result[1] else [result[1]]
        if all(info is None or isinstance(info, Mapping) for info in infos):
            return result[0], result[1]
    return result, None


class ListGame(Game):
    """The agents are `agent_0` and so on. Each gets an action on every step, even after it has ended.

    The code of MAPPO and HARL adds a state and masks to what reset() and step() give, and those are read too.
    """

    numbers_agents = True
    last_reward: Any = None  # as step() gave it
    _given_masks: Any = None
    _given_states: Any = None
    _api = "Gymnasium"

    def __init__(self, env: Any, traits: Traits) -> None:
        super().__init__(env, traits)
        count = traits.joint.agents if traits.joint else traits.agent_count or count_by_spaces(env)
        self._many, self._agents = count > 0, numbered_agents(max(count, 1))
        self._places = {agent: place for place, agent in enumerate(self._agents)}
        self._takes_tuple = not isinstance(getattr(env, "action_space", None), list) and not traits.agent_count

    @property
    def kind(self) -> str:
        form = "a single agent" if not self._many else "tuples by agent" if self._takes_tuple else "lists by agent"
        return f"{self._api} with {form}"

    def reset(self, seed: int) -> Outcome:
        result = self.reset_env(seed)
        self._ended: ByAgent = {}
        if hasattr(self.env, "share_observation_space") and isinstance(result, tuple) and len(result) == 3:
            result, self._given_states, self._given_masks = result  # as in the code of MAPPO and HARL
        # Two agents' dicts look like an observation and an info.
        is_two_dicts = isinstance(result, tuple) and all(isinstance(x, Mapping) for x in result)
        is_two_dicts = is_two_dicts and self._many and self.traits.joint is None
        observation, info = (result, None) if is_two_dicts else split_reset(result)
        return Outcome(self._observations(observation), {}, {}, {}, self._infos(info), self._agents, self._agents)

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        result = self.env.step(self._joined([actions[agent] for agent in self._agents]))
        if isinstance(result, tuple | list) and len(result) == 3:  # with no info
            result = (*result, {})
        if not isinstance(result, tuple | list) or len(result) not in (4, 5, 6):
            raise wrong_result("step", _STEP_VALUES, result)
        if len(result) == 6:
            observation, self._given_states, *rest, self._given_masks = result
            result = (observation, *rest)
        observation, self.last_reward, *flags, info = result
        self._api, infos = "Gym" if len(flags) == 1 else "Gymnasium", self._infos(info)
        if len(flags) == 1:
            flags = [False, *flags] if any(map(marks_time_limit, infos.values())) else [*flags, False]
        signals = [self.last_reward, *flags]
        rewards, terminations, truncations = map(self._each, ("reward", "terminated", "truncated"), signals)
        observations, self._ended = self._observations(observation), terminations
        return Outcome(observations, rewards, terminations, truncations, infos, self._agents, self._agents)

    def declared_spaces(self, agent: Hashable) -> tuple[Any, Any]:
        observation, action = (self._own_space(name, agent) for name in ("observation_space", "action_space"))
        # The first particle environments read one-hot vectors, unless this is set.
        if getattr(self.env, "discrete_action_input", True) is False:
            action = describe(action, action=True)
            for _, leaf in leaves(action):
                leaf.update({"one_hot": True} if leaf["kind"] == "discrete" else {})
        return observation, action

    def current_action_space(self, agent: Hashable) -> Any:
        return None if self.traits.counted_actions else self._own_space("action_space", agent)

    def state(self) -> Any:
        if (states := self._given_states) is None:
            return super().state()
        if len(states) != len(self._agents) or np.isscalar(states[0]):  # one for all
            return states
        by_agent = dict(zip(self._agents, states, strict=True))
        living = {agent: state for agent, state in by_agent.items() if not self._ended.get(agent)}
        return self.joint_state(by_agent if self.traits.states_differ else living or by_agent)

    def _joined(self, actions: list[Any]) -> Any:
        return actions[0] if not self._many else tuple(actions) if self._takes_tuple else actions

    def _own_space(self, name: str, agent: Hashable) -> Any:
        space = getattr(self.env, name, None)
        entries = space_list(space)
        is_by_agent = self._many and entries is not None and len(entries) == len(self._agents)
        return entries[self._places[agent]] if entries and is_by_agent else space

    def _observations(self, joint: Any) -> ByAgent:
        if self._many and (not hasattr(joint, "__len__") or len(joint) != len(self._agents)):
            raise ContractError(f"observation: expected one for each of {len(self._agents)} agents, got {joint!r:.60}")
        return dict(zip(self._agents, joint if self._many else [joint], strict=False))

    def _each(self, name: str, value: Any) -> ByAgent:
        return one_each(name, value, self._agents)

    def _infos(self, info: Any) -> ByAgent:
        if isinstance(info, list | tuple | np.ndarray) and len(info) == len(self._agents):
            infos = {a: own if isinstance(own, Mapping) else {} for a, own in zip(self._agents, info, strict=True)}
            info = {}
        else:
            info = info if isinstance(info, Mapping) else {}
            infos = dict.fromkeys(self._agents, info)
        return self.with_common_masks(
            infos, info if self._given_masks is None else {MASK_KEY: self._given_masks, **info}
        )


class JointGame(ListGame):
    """A single action space holds the actions of all agents. They are `agent_0` and so on, in its order."""

    def __init__(self, env: Any, traits: Traits) -> None:
        super().__init__(env, traits)
        assert traits.joint is not None
        self._joint = traits.joint

    @property
    def kind(self) -> str:
        form = f"{self._joint.form}s by agent" if self._joint.form else "one action space for all agents"
        return f"{self._api} with {form}"

    def declared_spaces(self, agent: Hashable) -> tuple[Any, Any]:
        index = self._agents.index(agent)
        return self._joint.observation_of(index), self._joint.action_of(index)

    def current_action_space(self, agent: Hashable) -> Any:
        return None if self.traits.counted_actions else self.env.action_space

    def describes_action(self, agent: Hashable, space: Space) -> bool:
        whole = self._joint.action["items"][0] if self._joint.form else self._joint.action
        declared = describe(self.env.action_space, action=True)
        return in_order(declared, whole.get("keys", ())) == whole

    def masks_by_agent(self, joint: Any) -> ByAgent:
        return super().masks_by_agent(self._joint.renamed(joint, self._agents))

    def _each(self, name: str, value: Any) -> ByAgent:
        if not isinstance(value, Mapping):
            return super()._each(name, value)
        own = self._joint.renamed(value, self._agents)
        if name == "reward":
            return dict(own)  # whose other keys are checked as those of any dict of rewards are
        return {agent: bool(own.get(agent) or own.get(EVERYBODY)) for agent in self._agents}

    def _infos(self, info: Any) -> ByAgent:
        infos, named = super()._infos(info), self._joint.renamed(info, self._agents)
        if named is info:
            return infos
        return {a: {**infos[a], **named[a]} if isinstance(named.get(a), Mapping) else infos[a] for a in self._agents}

    def _joined(self, actions: list[Any]) -> Any:
        return self._joint.join(actions)

    def _observations(self, joint: Any) -> ByAgent:
        return dict(zip(self._agents, self._joint.split(joint, self.traits.mask_names), strict=True))


def one_each(name: str, value: Any, agents: list[Hashable]) -> ByAgent:
    """A value for each agent, from a list of them or from one for all."""
    values = np.ravel(value).tolist()
    if len(values) not in (1, len(agents)):
        raise ContractError(f"{name}: expected one value, or one for each of {len(agents)} agents, got {len(values)}")
    return dict(zip(agents, values * (len(agents) // len(values)), strict=True))
