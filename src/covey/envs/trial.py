"""A hosted environment on trial: it is played until it shows a trait that changes how it must be played."""

import json
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from covey.core.errors import InputError
from covey.envs.adapters.game import Game, GameWrapper, Outcome
from covey.envs.spaces.codecs import as_array, squeezed
from covey.envs.spaces.descriptions import MASK_KEY, Space, describe, describe_value, follow, leaves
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

    def _watched(self, play: Callable[[], Outcome]) -> Outcome:
        try:
            outcome = play()
            self._compare_first_observations(outcome)
        finally:
            if new := {name: value for name, value in self.found.items() if getattr(self.traits, name) != value}:
                raise TraitsFound(new)
        return outcome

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
            if name and (space := _space_in_place_of(declared, outcome.observations[agent])):
                unseen = [other for other in possible if other not in self._seen and agent_name(other)]
                alike = [other for other in unseen if _is_same_space(self.spaces(other)[0], declared)]
                spaces |= {agent_name(each) or "": space for each in [agent, *alike]}
        if spaces:
            self.found["observed_spaces"] = tuple(spaces.items())


def _is_same_space(first: Any, second: Any) -> bool:
    return json.dumps(first, default=repr) == json.dumps(second, default=repr)


def _space_in_place_of(declared: Any, value: Any) -> Space | None:
    """None if the value follows the declared space, or if it is no better, as with text."""
    if isinstance(value, Mapping):
        value = {key: item for key, item in value.items() if key != MASK_KEY}
    try:
        space = describe(declared, action=False)
    except InputError:
        if hasattr(declared, "sample"):  # a space of a kind that is refused
            return None
    else:
        if any(leaf["kind"] == "sequence" for _, leaf in leaves(space)) or _follows(space, value):
            return None
    try:
        is_bare = isinstance(value, Mapping) and list(value) == ["observation"]
        return describe_value(value["observation"] if is_bare else value)
    except (TypeError, ValueError):
        return None


def _follows(space: Space, value: Any) -> bool:
    if space["kind"] != "dict" and isinstance(value, Mapping):
        value = value.get("observation", value)
    for path, leaf in leaves(space):
        try:
            array = as_array(follow(value, path)).astype(float)
        except (LookupError, TypeError, ValueError):
            return False
        if squeezed(array.shape) != squeezed(leaf["shape"]) or (leaf["kind"] != "box" and (array % 1).any()):
            return False
    return True
