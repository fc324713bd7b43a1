"""Calling a rule, which is a controller in plain Python, on the observations as the environment gives them."""

import copy
import inspect
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from covey.core import EnvSpec
from covey.envs.python_env import RuleError, RuleFor, seed_global_random
from covey.envs.spaces.codecs import ContractError
from covey.envs.spaces.mapping import Slot
from covey.errors import USER_CODE_ERRORS, first_few
from covey.user_code.loading import explain, load_code


class Controller:
    """A rule in one environment. An object is copied, and a class is called, so that each has a state of its own."""

    def __init__(self, code: str) -> None:
        self._name, rule = code.replace("\\", "/").rpartition("/")[2].removeprefix("python:"), load_code(code)
        try:
            self._rule = rule() if inspect.isclass(rule) else copy.deepcopy(rule)
        except USER_CODE_ERRORS as error:
            raise RuleError(
                f"Each environment needs its own {self._name}, and making one failed: {explain(error)} Give a class "
                "that takes no arguments, or an object that can be copied."
            ) from error

    def reset(self) -> None:
        if hasattr(self._rule, "reset"):
            self._call("no arguments, to reset it", self._rule.reset)

    def act(self, observations: dict[Any, Any], infos: dict[Any, Any]) -> dict[Any, Any]:
        agents = list(observations)
        actions = self._call("observations and infos", getattr(self._rule, "act", self._rule), observations, infos)
        if not isinstance(actions, Mapping):
            raise RuleError(f"The rule {self._name} must return a dict of actions by agent, and gave {actions!r:.60}.")
        if missing := [repr(agent) for agent in agents if agent not in actions]:
            raise RuleError(f"The rule {self._name} gave no action for {first_few(missing)}. Give one for each agent.")
        return {agent: actions[agent] for agent in agents}

    def write(
        self, seen: dict[Any, Any], infos: dict[Any, Any], slots: Mapping[Hashable, Slot], spec: EnvSpec, row: Any
    ) -> None:
        """Put its actions into `row.rule_actions`, as a policy would write them."""
        for agent, action in self.act(seen, infos).items():
            slot = slots[agent]
            discrete, continuous = (part[slot.index] for part in row.rule_actions)
            try:
                slot.action.encode(action, discrete, continuous)
                if not np.isfinite(continuous).all():
                    raise ContractError("expected finite numbers")
                if row.mask is not None and not row.mask[slot.index, np.arange(spec.heads), discrete].all():
                    raise ContractError("the action mask rules it out")
            except (ContractError, LookupError, TypeError, ValueError) as error:
                raise RuleError(f"The rule {self._name} gave {action!r:.60} for {agent!r}: {error}.") from None
            centres, halves = (each[slot.index] for each in spec.centres_and_halves)
            continuous[:] = (continuous - centres) / np.where(halves > 0, halves, np.inf)

    def _call(self, how: str, function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except USER_CODE_ERRORS as error:
            raise RuleError(f"The rule {self._name} failed when it was called with {how}: {explain(error)}") from error


class RulesInEpisode:
    """The rules of one episode. Their random draws follow from its seed, if they use the global generators."""

    def __init__(self, rules: tuple[RuleFor, ...], spec: EnvSpec) -> None:
        self._spec, self._all = spec, [(rule, Controller(rule.code)) for rule in rules]
        self._asked = self._all

    def reset(self, with_teacher: bool, seed: int) -> None:
        self._asked = [pair for pair in self._all if with_teacher or not pair[0].is_teacher]
        seed_global_random(seed + 1)
        for _, controller in self._asked:
            controller.reset()

    def write(
        self, seen: Mapping[Any, Any], infos: Mapping[Any, Any], slots: Mapping[Hashable, Slot], row: Any, seed: int
    ) -> None:
        """Ask each rule for the actions of those of its agents who are to act on the step in `row`."""
        for part in row.rule_actions:
            part[...] = 0
        for rule, controller in () if row.last else self._asked:
            own = [agent for agent, slot in slots.items() if row.acting[slot.index] and slot.name in rule.agents]
            common = {key: value for key, value in infos.items() if key not in slots}
            if own:
                seed_global_random(seed + 2**31)
                by_agent = {agent: infos.get(agent) or common for agent in own}
                controller.write({agent: seen.get(agent) for agent in own}, common | by_agent, slots, self._spec, row)
