"""A global state that comes once for each agent: in an entry of its observation, or beside it as in MAPPO's code."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from covey.envs.apis.game import ByAgent, Game, GameWrapper, Outcome
from covey.envs.spaces.descriptions import Space
from covey.errors import InputError

_VIEW = "(obs|observations?|view)"
_FOR_CRITIC = re.compile(
    rf"(global|world)_states?|share_obs|(critic|privileged)(_(states?|{_VIEW}))?"
    rf"|(cent|central|centrali[sz]ed)_(states?|{_VIEW})"
)
# These may be part of what the agent sees, as in {"image", "state"}, unless another entry is named as all that it sees.
_COMMON = re.compile(r"global|central|(global|shared?|joint|full)_(obs|observations?)|(env|shared?|joint)_states?")
_OWN_OR_COMMON = re.compile(r"(full_)?states?")
_WHOLE_VIEW = re.compile(rf"((local|own|agents?|actor|partial)_)?{_VIEW}|local(_state)?|actor|policy")


def find_state_entry(space: Space) -> str:
    """The entry of a described observation whose name says that it is meant for the critic, or "" if there is none."""
    return _entry(space, _FOR_CRITIC) or (_entry(space, _WHOLE_VIEW) and _entry(space, _COMMON))


def named_like_state(space: Space) -> str:
    return _entry(space, _COMMON) or _entry(space, _OWN_OR_COMMON)


def _entry(space: Space, pattern: re.Pattern[str]) -> str:
    keys = space["keys"] if space["kind"] == "dict" and len(space["keys"]) > 1 else []
    return next((key for key in keys if pattern.fullmatch(str(key).lower())), "")


class StateEntryDetector:
    """Tells by its values whether an entry `state` beside `obs` is the global state, or each agent's own."""

    def __init__(self, game: Game, spaces: Iterable[Space]) -> None:
        entries = (_entry(space, _OWN_OR_COMMON) for space in spaces if _entry(space, _WHOLE_VIEW))
        is_open = game.traits.state_entry == "auto" and len(game.possible_agents()) > 1
        self._game, self._entry = game, next(filter(None, entries), "") if is_open else ""
        self._first: Any = None
        self._has_one_size = True
        self._differs: Any = False  # for each number, whether it has differed between agents on a step
        self._changes: Any = False

    def observe(self, outcome: Outcome) -> None:
        if not self._entry:
            return
        seen = [outcome.observations.get(agent) for agent in outcome.agents if not outcome.has_ended(agent)]
        states = [_numbers(own[self._entry]) for own in seen if isinstance(own, Mapping) and self._entry in own]
        if len(states) > 1:
            self._first = states[0].copy() if self._first is None else self._first
            self._has_one_size &= all(state.size == self._first.size for state in states)
            if self._has_one_size:
                self._differs |= (np.array(states) != states[0]).any(0)
                self._changes |= states[0] != self._first

    def result(self) -> str:
        """The entry, if it is for the critic. MARLlib's always is, though each agent may have its own version."""
        if not self._entry or hasattr(self._game.env, "get_env_info"):
            return self._entry
        if not self._has_one_size:
            return ""
        if self._first is None:
            reason = "no two agents were observed on the same step"
        elif not self._differs.any():
            return self._entry
        elif (self._changes & ~self._differs).any():
            reason = "only a part of it is the same for all agents"
        else:
            return ""
        raise InputError(
            f"Covey cannot tell whether the observations' entry {self._entry!r} is the global state or an agent's own, "
            f"because {reason}. If only a critic may see it, give --state-entry {self._entry}. If the agents may see "
            "it, give --state-entry none."
        )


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
