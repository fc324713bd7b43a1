"""Finding out whether the one action space of a Gym environment is a team's, and how it is divided among the agents."""

import dataclasses
import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from covey.envs.apis.attempts import can_step, trace
from covey.envs.apis.game import Traits
from covey.envs.apis.lists import JointGame, ListGame
from covey.envs.introspection import AGENT_COUNTS, OBSERVATION_SIZES, attribute, declared_count
from covey.envs.spaces.codecs import ActionCodec
from covey.envs.spaces.descriptions import Space, describe, in_order, leaves, size, space_in_place_of, tuple_of
from covey.envs.spaces.joint import JointSpaces, can_divide
from covey.errors import InputError

_MACHINE_COUNTS = tuple(
    f"{number}_{machine}{plural}"
    for number in ("n", "num", "nb")
    for machine in ("uav", "drone", "robot", "agv", "usv", "auv", "ugv")
    for plural in ("s", "")
)
_NUMBERED = re.compile(r"(.*?)(\d+)")
_FORMS = ("list", "array")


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
    division, plain = _Division(env, traits, seen, action, observation), ListGame(env, traits)
    if agents := traits.agent_count:  # the observation space is one agent's, and so is the action space if that works
        return division.of_team_action(agents, True) if can_divide(action, agents) and not can_step(plain) else None
    is_playable = can_step(plain)
    rewards = 1 if hasattr(env, "reward_space") else _reward_count(plain)  # MO-Gymnasium's agent has several
    declared = _declared_agents(env, seen, action)
    for agents in _more_than_one(declared, *_leading_sizes(action), rewards):
        if can_divide(action, agents) and (joint := division.of_team_action(agents, agents == declared)):
            division.require_one_reading(joint, agents == declared)
            return joint
    if isinstance(plain.last_reward, Mapping) and rewards > 1 and can_divide(action, rewards):
        raise InputError(
            f"The rewards come under the keys {list(plain.last_reward)!r:.80}. If those are agents, list them in the "
            "order of their actions, in an attribute possible_agents. If not, return one number."
        )
    rows = _row_counts(seen)
    if is_playable and (declared not in rows or not action.get("shape")):
        return None
    for agents, form in itertools.product(_more_than_one(declared, rewards, *rows), _FORMS):
        if division.works(joint := division.with_own_actions(agents, form), agents == declared):
            return joint
    if rewards > 1:
        raise InputError(
            f"The environment pays {rewards} agents, but its action space, {env.action_space!r:.80}, cannot be divided "
            "among them. Give it a row or an entry for each agent."
        )
    return None


def possible_team_size(seen: Space, action: Space) -> int:
    """The number of agents for which the observation has a row each and the action a part each, or 0."""
    return next((agents for agents in _more_than_one(*_row_counts(seen)) if agents in _leading_sizes(action)), 0)


@dataclasses.dataclass(frozen=True)
class _Division:
    """Tries ways to divide an environment's described spaces. `observation` is its first."""

    env: Any
    traits: Traits
    seen: Space
    action: Space
    observation: Any

    def of_team_action(self, agents: int, is_counted: bool) -> JointSpaces | None:
        """Each agent takes a part of the declared action."""
        joint = self._joint(agents, self.action)
        if self.action["kind"] != "dict" or not joint.has_agent_entries:
            return joint if self.works(joint, is_counted) else None
        declared = self.action["keys"]
        order = joint.names if set(joint.names) == set(declared) else _in_numerical_order(declared)
        keys = tuple(order or declared)
        seen, action = in_order(self.seen, keys), in_order(self.action, keys)
        joint = dataclasses.replace(joint, names=keys, observation=seen, action=action)
        if (game := self.works(joint, is_counted)) is None:
            return None
        # Gymnasium sorts the keys of a plain dict, so an order that is not alphabetical is the user's own.
        if not order and list(keys) == sorted(keys, key=str):
            has_rows = seen.get("keys") != list(keys) and joint.observation_of(0) != seen
            if has_rows or (_reward_count(game) > 1 and not isinstance(game.last_reward, Mapping)):
                raise InputError(
                    f"The actions are named {list(keys)}, but the {'observations' if has_rows else 'rewards'} come by "
                    "position, and Gymnasium sorts the keys of a Dict. List the names in the order of those positions, "
                    "in an attribute possible_agents."
                )
        return joint

    def with_own_actions(self, agents: int, form: str) -> JointSpaces:
        """Each agent takes the whole of the declared action, and step() is given a list or an array of them."""
        return self._joint(agents, tuple_of([self.action] * agents), form)

    def works(self, joint: JointSpaces, is_counted: bool) -> JointGame | None:
        """The game after one step, if it can be played in this way."""
        game = self._open(joint)
        if not can_step(game):
            return None
        if isinstance(game.last_reward, Mapping):
            return game if any(name in game.last_reward for name in joint.names) else None
        pays_each = _reward_count(game) == joint.agents and not hasattr(self.env, "reward_space")
        return game if is_counted or pays_each else None

    def require_one_reading(self, joint: JointSpaces, is_counted: bool) -> None:
        """A flat action may be the team's or one agent's. It is the team's unless step() makes sense of the other."""
        if len(self.action.get("shape", ())) != 1:
            return
        for form in _FORMS:
            own = self.with_own_actions(joint.agents, form)
            game = self.works(own, is_counted)
            if game is None or not (first := self._trace(own, 0)):
                continue
            # A team's reward, such as a sum of all entries, may not notice that there are too many.
            if _reward_count(game) > 1 or first == self._trace(own, 0) != self._trace(own, -1):
                raise InputError(
                    f"The action space, {self.env.action_space!r:.80}, may be that of each of the {joint.agents} "
                    "agents or that of the whole team, and step() takes both. If it is each agent's, set "
                    f"action_space = [space] * {joint.agents}. If it is the team's, make that list from one agent's "
                    "part of it."
                )

    def _trace(self, joint: JointSpaces, entry: int) -> bytes:
        """What follows if every agent's action has its second value in this entry, and its first in the others."""
        codec, chosen = ActionCodec(self.action), np.eye(size(self.action), dtype=np.float32)[entry]
        return trace(self._open(joint), lambda *_: codec.decode(chosen.astype(int).tolist(), chosen), steps=1)

    def _open(self, joint: JointSpaces) -> JointGame:
        return JointGame(self.env, dataclasses.replace(self.traits, joint=joint))

    def _joint(self, agents: int, action: Space, form: str = "") -> JointSpaces:
        lists = (attribute(self.env, name) for name in ("possible_agents", "agents", "agent_names", "agent_ids"))
        names = next((tuple(ids) for ids in lists if isinstance(ids, list | tuple) and len(ids) == agents), ())
        names = names if all(type(name) in (str, int) for name in names) else ()
        has_rows = bool(form or self.traits.agent_count) or isinstance(self.observation, list | tuple)
        has_rows = has_rows or declared_count(self.env, OBSERVATION_SIZES) == agents
        names = names or tuple(f"agent_{i}" for i in range(agents))
        return JointSpaces(agents, self.seen, action, form, names, has_rows)


def _declared_agents(env: Any, seen: Space, action: Space) -> int:
    """A count of players is not read, because an environment for one agent may count its bots there."""
    if action["kind"] == "dict":  # a list `agents` that does not name its entries says nothing of them
        lists = (attribute(env, name) for name in ("possible_agents", "agents"))
        is_named = any(
            isinstance(ids, list | tuple) and sorted(map(str, ids)) == sorted(map(str, action["keys"])) for ids in lists
        )
        declared = len(action["keys"]) if is_named else declared_count(env, AGENT_COUNTS)
    else:
        declared = declared_count(env)
    machines = declared_count(env, _MACHINE_COUNTS)
    return declared or (machines if machines == possible_team_size(seen, action) else 0)


def _in_numerical_order(keys: list[Any]) -> tuple[Any, ...]:
    """The keys, if they differ only in the number at their end."""
    parts = [match.groups() for key in keys if (match := _NUMBERED.fullmatch(str(key)))]
    if len(parts) < len(keys) or len({stem for stem, _ in parts}) > 1:
        return ()
    return tuple(keys[place] for place in np.argsort([int(number) for _, number in parts]))


def _reward_count(game: ListGame) -> int:
    return len(game.last_reward) if isinstance(game.last_reward, Mapping) else int(np.size(game.last_reward))


def _row_counts(seen: Space) -> list[int]:
    return _leading_sizes(seen) if seen["kind"] == "tuple" or len(seen.get("shape", ())) > 1 else []


def _leading_sizes(space: Space) -> list[int]:
    """The numbers of agents for which the space could have an entry or a row each."""
    entries = [len(space["items"])] if "items" in space else []
    return entries + [leaf["shape"][0] for _, leaf in leaves(space) if leaf["shape"]][:1]


def _more_than_one(*counts: int) -> list[int]:
    return [count for count in dict.fromkeys(counts) if count > 1]
