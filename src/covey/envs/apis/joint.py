"""Gym environments that treat a team as one: a single action space holds the actions of all agents."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from covey.envs.apis.game import EVERYBODY, ByAgent, Traits
from covey.envs.apis.lists import ListGame
from covey.envs.introspection import attribute
from covey.envs.spaces.descriptions import Space, describe, in_order
from covey.envs.spaces.joint import JointSpaces

AGENT_COUNTS = (
    *("n_agents", "num_agents", "agent_num", "n_agent", "num_agent", "nb_agents", "nagents", "agent_count"),
    *("number_of_agents", "NUM_AGENTS", "N_AGENTS"),
)
OBSERVATION_SIZES = ("obs_dim", "obs_size", "observation_dim", "observation_size", "state_dim", "state_size")
PLAYER_COUNTS = ("n_players", "num_players")  # which may count bots too


class JointGame(ListGame):
    """The agents are `agent_0` and so on, in the order of their entries."""

    def __init__(self, env: Any, traits: Traits) -> None:
        super().__init__(env, traits)
        assert traits.joint is not None
        self._joint = traits.joint

    @property
    def kind(self) -> str:
        if not self._joint.form:
            return f"{self._api} with one action space for all agents"
        return f"{self._api} with {self._joint.form}s by agent"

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


def declared_count(env: Any, names: tuple[str, ...] = (*AGENT_COUNTS, "possible_agents", "agents")) -> int:
    """The number of agents that the environment states in an attribute, or 0."""
    for name in names:
        value = attribute(env, name)
        if isinstance(value, int | np.integer | list | tuple) and value:
            return len(value) if isinstance(value, list | tuple) else int(value)
    return 0


def as_joint(traits: Traits, joint: JointSpaces) -> Traits:
    return dataclasses.replace(traits, agent_count=joint.agents, joint=joint)
