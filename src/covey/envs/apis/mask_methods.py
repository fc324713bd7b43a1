"""Action masks that an environment gives through a method, a property or an attribute."""

import inspect
import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from covey.envs.apis.game import Game, GameWrapper, Outcome, Traits
from covey.envs.introspection import attribute
from covey.envs.spaces.mask_names import PYMARL_KEY, VAGUE_NAMES, meaning, rank
from covey.envs.spaces.masks import mask_form
from covey.errors import InputError

_PYMARL_METHODS = ("get_avail_actions", "get_avail_agent_actions")  # whose results must be masks
_VERB = re.compile(r"^(get|compute|calc|calculate|make|build|create|generate|current)_?")
_AGENT_PARAMETER = re.compile(r"agent|player|unit|robot|name|index|^(a|i|p|\w?id|idx)$|_id$|_idx$", re.IGNORECASE)


class MaskMethod:
    """A method that gives the masks of all agents, or that takes an agent's id or index and gives its mask.

    Attributes:
        key: The name under which its result is read.
        parameter: The name of the parameter that takes the agent, or "" if there is none.
    """

    def __init__(self, name: str, key: str, method: Callable[..., Any], parameter: str = "") -> None:
        self.name, self.key, self.parameter, self._method = name, key, parameter, method
        self.is_strict, self.takes_agent = name in _PYMARL_METHODS, bool(parameter)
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

    def may_take_something_else(self, agent: Hashable) -> bool:
        """A method that accepts a number may want a state or a square, unless its parameter says otherwise."""
        is_given_number = self._takes_index or not isinstance(agent, str)
        return is_given_number and not self.is_strict and not _AGENT_PARAMETER.search(self.parameter)


def mask_methods(env: Any, traits: Traits) -> list[MaskMethod]:
    """The methods that are named like a mask, and the attributes that a trial found. The surest name is first."""
    found = []
    for name, key in _named_like_masks(env, traits).items():
        if name in traits.mask_attributes or _is_property(env, name) or not callable(method := attribute(env, name)):
            continue
        try:
            parameters = list(inspect.signature(method).parameters.values())
        except ValueError:  # written in C
            parameters = []
        first = parameters[0] if parameters else None
        is_required = first and first.default is first.empty and first.kind <= first.POSITIONAL_OR_KEYWORD
        takes_agent = first and (is_required or _AGENT_PARAMETER.search(first.name))
        parameter = "agent" if name == _PYMARL_METHODS[1] else first.name if first and takes_agent else ""
        found.append(MaskMethod(name, key, method, parameter))
    for name in traits.mask_attributes:
        if (key := _key(name, traits)) in traits.mask_names:
            found.append(MaskMethod(name, key, lambda name=name: attribute(env, name)))
    return sorted(found, key=lambda method: (not method.is_strict, rank(method.key)))


def mask_attributes(env: Any, traits: Traits) -> tuple[str, ...]:
    """The properties and attributes that may hold masks, in an environment that has been reset.

    A plain list under a name such as `valid_actions` is left out, because it usually names all the actions there are.
    """
    found = []
    for name, key in _named_like_masks(env, traits).items():
        value = attribute(env, name)
        if isinstance(value, Mapping | list | tuple | set) or (isinstance(value, np.ndarray) and value.ndim):
            is_flat = not isinstance(value, Mapping) and all(map(np.isscalar, value))
            if name == traits.mask_entry or meaning(key) == "flags" or _is_property(env, name) or not is_flat:
                found.append(name)
    return tuple(found)


def _named_like_masks(env: Any, traits: Traits) -> dict[str, str]:
    """Each such name with its key. A bare `mask` is not among them, unless the user names it."""
    names = sorted({*dir(env), *dir(getattr(env, "unwrapped", None))}.difference(VAGUE_NAMES) | {traits.mask_entry})
    keys = {name: _key(name, traits) for name in (*_PYMARL_METHODS, *names) if name not in traits.not_masks}
    return {name: key for name, key in keys.items() if key in traits.mask_names}


def _key(name: str, traits: Traits) -> str:
    return PYMARL_KEY if name in _PYMARL_METHODS else name if name == traits.mask_entry else _VERB.sub("", name)


def _is_property(env: Any, name: str) -> bool:
    return any(isinstance(getattr(type(each), name, None), property) for each in (env, getattr(env, "unwrapped", env)))


def with_method_masks(game: Game, is_attempt: bool = False) -> Game:
    """In an attempt to find the environment's API, a method that fails is passed over."""
    methods = mask_methods(game.env, game.traits)
    return MethodMasks(game, methods, is_attempt) if methods else game


class MethodMasks(GameWrapper):
    """Adds to the infos the masks that a method gives, for the agents that have none there or in their observations."""

    def __init__(self, game: Game, methods: list[MaskMethod], is_attempt: bool) -> None:
        super().__init__(game)
        self._methods, self._is_attempt, self._names = methods, is_attempt, game.traits.mask_names

    def reset(self, seed: int) -> Outcome:
        outcome = self.game.reset(seed)
        self._indices = {agent: index for index, agent in enumerate(self.possible_agents())}
        return self._changed(outcome)

    def _changed(self, outcome: Outcome) -> Outcome:
        seen, infos = outcome.observations, outcome.infos
        wanted = outcome.movers if self.turn_based else dict.fromkeys([*outcome.movers, *seen])
        agents = [a for a in wanted if a in self._indices and not self._has_mask(seen.get(a), infos.get(a))]
        for method in list(self._methods) if agents else ():
            if masks := {agent: mask for agent, mask in self._ask(method, agents, outcome).items() if mask is not None}:
                if self.innermost.is_on_trial and method.takes_agent and method.name != self.traits.mask_entry:
                    self._require_agent_parameter(method, *next(iter(masks.items())))
                added = {a: {**(infos.get(a) or {}), method.key: masks[a]} for a in agents if a in masks}
                return outcome._replace(infos={**infos, **added})
        return outcome

    def _has_mask(self, observation: Any, info: Any) -> bool:
        return any(rank(key) < 2 for key, _ in self._names.candidates(observation, info))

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
            if self._is_attempt and not method.is_strict:
                return {}
            if self.innermost.is_on_trial and not method.is_strict and method.name != self.traits.mask_entry:
                self.found["not_masks"] = (*self.traits.not_masks, method.name)
            raise
        return masks

    def _require_agent_parameter(self, method: MaskMethod, agent: Hashable, mask: Any) -> None:
        if method.may_take_something_else(agent) and mask_form(method.key, mask, self.action_space(agent)):
            raise InputError(
                f"{method.name}({method.parameter}) may give action masks, but Covey cannot tell whether "
                f"{method.parameter!r} is an agent's index. If it is, give --mask-entry {method.name}. If not, give "
                "--mask-entry none."
            )
