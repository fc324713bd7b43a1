"""Wrappers that do for any API what a flag or the probe asks for."""

from collections.abc import Hashable, Mapping
from typing import Any

from covey.envs.apis.game import Game, GameWrapper, Outcome


class StateInObservation(GameWrapper):
    """Its state is the entry `traits.state_entry` of the observations."""

    def _changed(self, outcome: Outcome) -> Outcome:
        self._latest = outcome
        return outcome

    def state(self) -> Any:
        outcome, entry = self._latest, self.traits.state_entry
        seen = {a: outcome.observations.get(a) for a in self.possible_agents() if not outcome.terminations.get(a)}
        states = {agent: own[entry] for agent, own in seen.items() if isinstance(own, Mapping) and entry in own}
        return self.innermost.joint_state(states)


class KeepDead(GameWrapper):
    """`--keep-dead`: an agent that has ended waits until the episode is over, so that it can still be paid."""

    def __init__(self, game: Game) -> None:
        super().__init__(game)
        self.observes_waiting = False

    def reset(self, seed: int) -> Outcome:
        self._appeared: dict[Hashable, None] = {}
        self._actions: dict[Hashable, Any] = {}
        self._playing: list[Hashable] = []
        return self._with_the_dead(self.game.reset(seed))

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        self._actions |= actions  # an environment that still wants a dead agent's action gets its last one
        return self._with_the_dead(self.game.step({agent: self._actions[agent] for agent in self._movers}))

    def _with_the_dead(self, outcome: Outcome) -> Outcome:
        before, self._movers = self._playing, outcome.movers
        self._playing = [agent for agent in outcome.agents if not outcome.has_ended(agent)]
        self._appeared |= dict.fromkeys(self._playing)
        observed = self._playing or [agent for agent in before if not outcome.terminations.get(agent)]
        self.have_left.clear()
        self.have_left.update(self._appeared.keys() - observed)
        outcome = outcome._replace(observations={a: x for a, x in outcome.observations.items() if a in observed})
        if self._playing:
            movers = [agent for agent in outcome.movers if agent in self._playing]
            return outcome._replace(terminations={}, truncations={}, agents=list(self._appeared), movers=movers)
        is_time_limit = any(outcome.is_truncated(agent) for agent in observed)
        flags = dict.fromkeys(self._appeared, True)
        terminations, truncations = ({}, flags) if is_time_limit else (flags, {})
        return outcome._replace(terminations=terminations, truncations=truncations, agents=[], movers=[])
