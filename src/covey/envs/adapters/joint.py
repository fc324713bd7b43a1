"""Gym environments that treat a team as one: a single action space holds the actions of all agents."""

import dataclasses
import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np

from covey.core.errors import InputError
from covey.envs.adapters.attempts import can_step
from covey.envs.adapters.game import ByAgent, Traits
from covey.envs.adapters.lists import ListGame
from covey.envs.spaces.descriptions import Space, describe, leaves, space_in_place_of
from covey.envs.spaces.joint import JointSpaces, can_divide

AGENT_COUNTS = (
    *("n_agents", "num_agents", "agent_num", "n_agent", "num_agent", "nb_agents", "nagents", "agent_count"),
    *("number_of_agents", "n_players", "num_players", "NUM_AGENTS", "N_AGENTS"),
)


class JointGame(ListGame):
    """The agents are `agent_0` and so on, in the order of their entries."""

    def __init__(self, env: Any, traits: Traits) -> None:
        super().__init__(env, traits)
        assert traits.joint is not None
        self._joint = traits.joint

    @property
    def kind(self) -> str:  # type: ignore[override]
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
        return describe(self.env.action_space, action=True) == whole

    def _joined(self, actions: list[Any]) -> Any:
        return self._joint.join(actions)

    def _observations(self, joint: Any) -> ByAgent:
        return dict(zip(self._agents, self._joint.split(joint), strict=True))


def declared_count(env: Any, names: tuple[str, ...] = (*AGENT_COUNTS, "possible_agents", "agents")) -> int:
    """The number of agents that the environment states in an attribute, or 0."""
    inner = getattr(env, "unwrapped", env)
    for name in names:
        value = getattr(env, name, None) if name in dir(env) else getattr(inner, name, None)
        if isinstance(value, int | np.integer | list | tuple) and value:
            return len(value) if isinstance(value, list | tuple) else int(value)
    return 0


def as_joint(traits: Traits, joint: JointSpaces) -> Traits:
    return dataclasses.replace(traits, agent_count=joint.agents, joint=joint)


def by_agent(spaces: list[Space]) -> Space:
    return {"kind": "tuple", "keys": list(range(len(spaces))), "items": spaces}


def find_joint_spaces(env: Any, traits: Traits, observation: Any) -> JointSpaces | None:
    """How the one action space of a Gym environment is divided, or None if it is played as `traits` say already.

    The agents are counted by the list of observations, by an attribute such as `num_agents`, or by the rewards.
    """
    space = getattr(env, "observation_space", None)
    try:
        action = describe(env.action_space, action=True)
        seen = space_in_place_of(space, observation) or describe(space, action=False)
    except InputError:  # the space is named when it is read
        return None

    def works(joint: JointSpaces, is_counted: bool) -> bool:
        game = JointGame(env, as_joint(traits, joint))
        has_objectives = hasattr(env, "reward_space")  # as in MO-Gymnasium, where one agent has several rewards
        return can_step(game) and (is_counted or (np.size(game.last_reward) == joint.agents and not has_objectives))

    plain = ListGame(env, traits)
    if agents := traits.agent_count:  # the observation space is one agent's, and so is the action space if that works
        joint = JointSpaces(agents, seen, action)
        return joint if can_divide(action, agents) and not can_step(plain) and works(joint, True) else None
    # A list `agents` that does not name the entries of a Dict says nothing of them.
    declared = declared_count(env, AGENT_COUNTS) if action["kind"] == "dict" else declared_count(env)
    for agents in _more_than_one(declared, *_leading_sizes(action)):
        if can_divide(action, agents) and works(joint := JointSpaces(agents, seen, action), agents == declared):
            return joint
    rows = _leading_sizes(seen) if seen["kind"] == "tuple" or len(seen.get("shape", ())) > 1 else []
    if can_step(plain) and (declared not in rows or not action.get("shape")):
        return None
    rewards = np.size(plain.last_reward)
    for agents, form in itertools.product(_more_than_one(declared, rewards, *rows), ("list", "array")):
        if works(joint := JointSpaces(agents, seen, by_agent([action] * agents), form), agents == declared):
            return joint
    if rewards > 1 and not hasattr(env, "reward_space"):
        raise InputError(
            f"The environment pays {rewards} agents, but its action space, {env.action_space!r:.80}, cannot be divided "
            "among them. Give it a row or an entry for each agent."
        )
    return None


def _leading_sizes(space: Space) -> list[int]:
    """The numbers of agents for which the space could have an entry or a row each."""
    entries = [len(space["items"])] if "items" in space else []
    return entries + [leaf["shape"][0] for _, leaf in leaves(space) if leaf["shape"]][:1]


def _more_than_one(*counts: int) -> list[int]:
    return [count for count in dict.fromkeys(counts) if count > 1]
