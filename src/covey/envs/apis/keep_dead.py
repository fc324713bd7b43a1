"""`--keep-dead`: an agent that has ended waits until the episode is over, so that it can still be paid."""

from collections.abc import Hashable
from typing import Any

from covey.envs.apis.game import GameWrapper, Outcome


class KeepDead(GameWrapper):
    @property
    def observes_waiting(self) -> bool:
        return False

    @property
    def have_left(self) -> set[Hashable]:
        return self._appeared.keys() - self._observed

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
        self._observed = observed
        outcome = outcome._replace(observations={a: x for a, x in outcome.observations.items() if a in observed})
        if self._playing:
            movers = [agent for agent in outcome.movers if agent in self._playing]
            return outcome._replace(terminations={}, truncations={}, agents=list(self._appeared), movers=movers)
        is_time_limit = any(outcome.is_truncated(agent) for agent in observed)
        flags = dict.fromkeys(self._appeared, True)
        terminations, truncations = ({}, flags) if is_time_limit else (flags, {})
        return outcome._replace(terminations=terminations, truncations=truncations, agents=[], movers=[])
