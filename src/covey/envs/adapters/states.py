"""A global state that comes once for each agent: in an entry of its observation, or beside it as in MAPPO's code."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from covey.envs.adapters.game import ByAgent, Game, GameWrapper, Outcome
from covey.envs.spaces.descriptions import Space

_CRITIC_ENTRIES = (
    *("global_state", "world_state", "central_state", "centralized_state", "centralised_state", "share_obs"),
    *("critic_state", "critic_obs", "critic_observation", "privileged_state", "privileged_obs"),
)
# These may be part of what the agent sees, as in {"image", "state"}, unless another entry is named as all that it sees.
_POSSIBLE_ENTRIES = ("state", "states", "env_state", "full_state", "shared_state", "shared_obs", "global_obs")
_OWN_VIEWS = {
    f"{whose}{view}"
    for whose in ("", "local_", "own_", "agent_", "agents_", "actor_", "partial_")
    for view in ("obs", "observation", "observations", "view")
} | {"local_state", "policy"}


def find_state_entry(space: Space) -> str:
    """The entry of a described observation that is meant for the critic, or "" if there is none."""
    keys = space["keys"] if space["kind"] == "dict" and len(space["keys"]) > 1 else []
    names = _CRITIC_ENTRIES + (_POSSIBLE_ENTRIES if _OWN_VIEWS.intersection(keys) else ())
    return next((name for name in names if name in keys), "")


def without_entry(space: Space, entry: str) -> Space:
    if space["kind"] != "dict":
        return space
    kept = [i for i, key in enumerate(space["keys"]) if key != entry]
    return space | {name: [space[name][i] for i in kept] for name in ("keys", "items")}


def joint_state(game: Game, states: ByAgent) -> Any:
    """One state for the critic: the states of all agents if those differ, and otherwise that of any one of them.

    An agent that has died often gets a state of zeros, which says nothing of the others.
    """
    if not states:
        raise ValueError("no agent was given a state")
    if game.traits.states_differ:
        blank = _zeros_like(next(iter(states.values())))
        return tuple(states.get(agent, blank) for agent in game.possible_agents())
    informative = (state for state in states.values() if _numbers(state).any())
    first = next(informative, next(iter(states.values())))
    is_compared = game.is_on_trial and game.traits.joins_states
    if is_compared and not all(np.array_equal(_numbers(first), _numbers(other)) for other in informative):
        game.found["states_differ"] = True
    return first


class StateInObservation(GameWrapper):
    """Its state is the entry `traits.state_entry` of the observations."""

    def reset(self, seed: int) -> Outcome:
        self._latest = self.game.reset(seed)
        return self._latest

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        self._latest = self.game.step(actions)
        return self._latest

    def state(self) -> Any:
        outcome, entry = self._latest, self.traits.state_entry
        seen = {a: outcome.observations.get(a) for a in self.possible_agents() if not outcome.terminations.get(a)}
        states = {agent: own[entry] for agent, own in seen.items() if isinstance(own, Mapping) and entry in own}
        return joint_state(self.innermost, states)


def _numbers(state: Any) -> Any:
    return np.concatenate(list(map(_numbers, state.values()))) if isinstance(state, Mapping) else np.ravel(state)


def _zeros_like(state: Any) -> Any:
    return (
        {key: _zeros_like(part) for key, part in state.items()} if isinstance(state, Mapping) else np.zeros_like(state)
    )
