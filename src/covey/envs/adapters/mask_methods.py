"""Action masks that an environment gives through a method, or in the info that is common to all agents."""

import inspect
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from covey.envs.adapters.game import Game, GameWrapper, Outcome, find_method
from covey.envs.spaces.masks import MASK_NAMES, PYMARL_KEY, VAGUE_NAMES, find_mask

_PYMARL_METHODS = ("get_avail_actions", "get_avail_agent_actions")  # whose results must be masks
_OTHER_METHODS = [
    *(prefix + key for key in sorted(MASK_NAMES.difference(VAGUE_NAMES)) for prefix in ("", "get_")),
    *(f"get_{key}" for key in VAGUE_NAMES),
]
_AGENT_PARAMETER = re.compile(r"agent|player|unit|robot|name|index|^(a|i|p|\w?id|idx)$|_id$|_idx$", re.IGNORECASE)


class MaskMethod:
    """A method that gives the masks of all agents, or that takes an agent's id or index and gives its mask."""

    def __init__(self, name: str, method: Callable[..., Any], takes_agent: bool) -> None:
        self.is_strict = name in _PYMARL_METHODS
        self.key = PYMARL_KEY if self.is_strict else name.removeprefix("get_")
        self.name, self.takes_agent, self._method = name, takes_agent, method
        self._takes_index: bool | None = None

    def __call__(self) -> Any:
        return self._method()

    def of(self, agent: Hashable, index: int, prefers_index: bool) -> Any:
        if self._takes_index is None:
            takes_index = prefers_index or self.is_strict
            try:
                self._method(index if takes_index else agent)
            except (AttributeError, LookupError, TypeError, ValueError):
                takes_index = not takes_index
            self._takes_index = takes_index
        return self._method(index if self._takes_index else agent)


def mask_methods(env: Any, ignored: Sequence[str]) -> list[MaskMethod]:
    """The environment's methods that are named like a mask, and that take an agent or nothing."""
    found, names = [], {*dir(env), *dir(getattr(env, "unwrapped", None)), *_PYMARL_METHODS}
    for name in dict.fromkeys([*_PYMARL_METHODS, *_OTHER_METHODS]):
        if name not in names or name in ignored or isinstance(getattr(type(env), name, None), property):
            continue
        if (method := find_method(env, name)) is None:
            continue
        try:
            parameters = list(inspect.signature(method).parameters.values())
        except ValueError:  # written in C
            parameters = []
        required = [p for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        takes_agent = name == _PYMARL_METHODS[1] or bool(parameters and _AGENT_PARAMETER.search(parameters[0].name))
        if len(required) <= takes_agent and (each := MaskMethod(name, method, takes_agent)).key not in ignored:
            found.append(each)
    return found


def with_method_masks(game: Game) -> Game:
    methods = mask_methods(game.env, game.traits.not_masks)
    return MethodMasks(game, methods) if methods else game


class MethodMasks(GameWrapper):
    """Adds to the infos the masks that a method gives, for the agents that have none there or in their observations."""

    def __init__(self, game: Game, methods: list[MaskMethod]) -> None:
        super().__init__(game)
        self._methods = methods

    def reset(self, seed: int) -> Outcome:
        outcome = self.game.reset(seed)
        self._indices = {agent: index for index, agent in enumerate(self.possible_agents())}
        return self._with_masks(outcome)

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        return self._with_masks(self.game.step(actions))

    def _with_masks(self, outcome: Outcome) -> Outcome:
        seen, infos, ignored = outcome.observations, outcome.infos, self.traits.not_masks
        wanted = outcome.movers if self.turn_based else dict.fromkeys([*outcome.movers, *seen])
        agents = [a for a in wanted if a in self._indices and find_mask(seen.get(a), infos.get(a), ignored) is None]
        for method in list(self._methods) if agents else ():
            if masks := {agent: mask for agent, mask in self._ask(method, agents, outcome).items() if mask is not None}:
                added = {a: {**(infos.get(a) or {}), method.key: masks[a]} for a in agents if a in masks}
                return outcome._replace(infos={**infos, **added})
        return outcome

    def _ask(self, method: MaskMethod, agents: list[Hashable], outcome: Outcome) -> Mapping[Any, Any]:
        masks, waiting = {}, agents
        try:
            if not method.takes_agent:
                return self.innermost.masks_by_agent(method())
            for agent in sorted(agents, key=outcome.has_ended):
                waiting = [agent]
                masks[agent] = method.of(agent, self._indices[agent], self.innermost.numbers_agents)
        except NotImplementedError:  # a base class's stub
            self._methods.remove(method)
        except Exception:
            if all(outcome.has_ended(agent) or agent not in outcome.agents for agent in waiting):
                return masks  # nothing promises a mask after an agent's end
            if self.innermost.is_on_trial and not method.is_strict:
                self.found["not_masks"] = (*self.traits.not_masks, method.name)
            raise
        return masks
