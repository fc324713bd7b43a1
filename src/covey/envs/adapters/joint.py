"""Gym environments that treat a team as one: a single action space holds the actions of all agents."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from covey.core.errors import USER_CODE_ERRORS, InputError
from covey.envs.adapters.game import ByAgent, Game, Traits
from covey.envs.adapters.lists import ListGame
from covey.envs.spaces.codecs import ActionCodec
from covey.envs.spaces.descriptions import Space, describe, space_in_place_of
from covey.envs.spaces.joint import JointSpaces, can_divide

AGENT_COUNTS = (
    *("n_agents", "num_agents", "agent_num", "n_agent", "num_agent", "nb_agents", "nagents", "agent_count"),
    *("number_of_agents", "n_players", "num_players"),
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
    if traits.agent_count:  # the observation space is one agent's, and so is the action space if that works
        agents = traits.agent_count
        is_joint = can_divide(action, agents) and not _can_step(lambda: ListGame(env, traits))
        joint = JointSpaces(agents, seen, action)
        return joint if is_joint and _can_step(lambda: JointGame(env, as_joint(traits, joint))) else None
    is_one_choice = "items" not in action and not action["shape"]
    rewards = _count_rewards(env, action)
    # A list `agents` that does not name the entries of a Dict says nothing of them.
    declared = declared_count(env, AGENT_COUNTS) if action["kind"] == "dict" else declared_count(env)
    agents = rewards if rewards > 1 and not hasattr(env, "reward_space") else declared
    if agents < 2:
        return None
    if rewards and can_divide(action, agents):
        return JointSpaces(agents, seen, action)
    if rewards == 1 and is_one_choice:  # one choice for the whole team
        return None
    for form in ("list", "array") if rewards != 1 else ():
        joint = JointSpaces(agents, seen, by_agent([action] * agents), form)
        if _can_step(lambda joint=joint: JointGame(env, as_joint(traits, joint))):  # type: ignore[misc]
            return joint
    if rewards:
        raise InputError(
            f"The environment has {agents} agents, but its action space, {env.action_space!r:.80}, cannot be divided "
            "among them. Give it a row or an entry for each agent, or use --no-split-agents to train one agent that "
            "takes the whole action."
        )
    return None


def _count_rewards(env: Any, action: Space) -> int:
    """How many rewards a step gives for one action from the space, or 0 if it cannot take that action."""
    try:
        ListGame(env, Traits()).reset_env(0)
        return int(np.size(env.step(ActionCodec(action).neutral())[1]))
    except USER_CODE_ERRORS:
        return 0


def _can_step(open_game: Callable[[], Game]) -> bool:
    try:
        game = open_game()
        agents = game.reset(0).movers
        game.step({agent: ActionCodec(describe(game.spaces(agent)[1], action=True)).neutral() for agent in agents})
    except USER_CODE_ERRORS:
        return False
    return True
