"""A Python environment on trial: it is played until it shows a trait that changes how it must be played."""

import json
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from covey.envs.apis.game import Game, GameWrapper, Outcome
from covey.envs.apis.mask_methods import mask_attributes
from covey.envs.spaces.descriptions import space_in_place_of
from covey.envs.spaces.naming import agent_name


class TraitsFound(BaseException):
    """The trial must start again with these traits. It is no error of the environment's, so no handler takes it."""

    def __init__(self, traits: Mapping[str, Any]) -> None:
        self.traits = traits


class Trial(GameWrapper):
    def __init__(self, game: Game) -> None:
        super().__init__(game)
        self._seen: set[Hashable] = set()

    def reset(self, seed: int) -> Outcome:
        return self._watched(lambda: self.game.reset(seed))

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        return self._watched(lambda: self.game.step(actions))

    def state(self) -> Any:
        state = self.game.state()
        self._raise_new_traits()
        return state

    def _watched(self, play: Callable[[], Outcome]) -> Outcome:
        try:
            outcome = play()
            self._look_for_mask_attributes(outcome)
            self._compare_first_observations(outcome)
        finally:
            self._raise_new_traits()
        return outcome

    def _raise_new_traits(self) -> None:
        if new := {name: value for name, value in self.found.items() if getattr(self.traits, name) != value}:
            raise TraitsFound(new)

    def _look_for_mask_attributes(self, outcome: Outcome) -> None:
        """They may not exist before the first reset, so every other instance is told their names."""
        if self._seen or self.traits.mask_attributes:
            return
        find = self.traits.mask_names.find
        if all(find(outcome.observations.get(agent), outcome.infos.get(agent)) is None for agent in outcome.movers):
            self.found["mask_attributes"] = mask_attributes(self.env, self.traits)

    def _compare_first_observations(self, outcome: Outcome) -> None:
        """If an agent's first observation does not follow its space, the space of that value takes its place.

        So it does for those who declare the same space and have yet to be observed.
        """
        possible = self.possible_agents()
        if len(self._seen) == len(possible):
            return
        new = [a for a in possible if a not in self._seen and outcome.observations.get(a) is not None]
        new = [agent for agent in new if not outcome.terminations.get(agent)]
        self._seen.update(new)
        spaces = dict(self.traits.observed_spaces)
        for agent in new:
            declared, name = self.spaces(agent)[0], agent_name(agent)
            if name and (space := space_in_place_of(declared, outcome.observations[agent])):
                unseen = [other for other in possible if other not in self._seen and agent_name(other)]
                alike = [other for other in unseen if _is_same_space(self.spaces(other)[0], declared)]
                spaces |= {agent_name(each) or "": space for each in [agent, *alike]}
        if spaces:
            self.found["observed_spaces"] = tuple(spaces.items())


def _is_same_space(first: Any, second: Any) -> bool:
    return json.dumps(first, default=repr) == json.dumps(second, default=repr)
