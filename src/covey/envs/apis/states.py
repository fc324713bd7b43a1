"""A global state that comes once for each agent: in an entry of its observation, or beside it as in MAPPO's code."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from covey.envs.apis.game import ByAgent, Game, GameWrapper, Outcome
from covey.envs.introspection import map_arrays


def joint_state(game: Game, states: ByAgent) -> Any:
    """One state for the critic: the states of all agents if those differ, and otherwise that of any one of them.

    An agent that has died often gets a state of zeros, which says nothing of the others.
    """
    if not states:
        raise ValueError("no agent was given a state")
    if game.traits.states_differ:
        blank = map_arrays(np.zeros_like, next(iter(states.values())))
        return tuple(states.get(agent, blank) for agent in game.possible_agents())
    informative = (state for state in states.values() if numbers_in(state).any())
    first = next(informative, next(iter(states.values())))
    is_compared = game.is_on_trial and game.traits.joins_states
    if is_compared and not all(np.array_equal(numbers_in(first), numbers_in(other)) for other in informative):
        game.found["states_differ"] = True
    return first


class StateInObservation(GameWrapper):
    """Its state is the entry `traits.state_entry` of the observations."""

    def _changed(self, outcome: Outcome) -> Outcome:
        self._latest = outcome
        return outcome

    def state(self) -> Any:
        outcome, entry = self._latest, self.traits.state_entry
        seen = {a: outcome.observations.get(a) for a in self.possible_agents() if not outcome.terminations.get(a)}
        states = {agent: own[entry] for agent, own in seen.items() if isinstance(own, Mapping) and entry in own}
        return joint_state(self.innermost, states)


def numbers_in(state: Any) -> Any:
    return np.concatenate(list(map(numbers_in, state.values()))) if isinstance(state, Mapping) else np.ravel(state)
