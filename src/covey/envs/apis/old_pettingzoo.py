"""Environments written for PettingZoo 1.24 or earlier, on a later one."""

import importlib
from types import ModuleType
from typing import Any

from covey.errors import warn_once


class _SelectorModule(ModuleType):
    def __call__(self, *agents: Any, **named: Any) -> Any:
        warn_once(
            "Since PettingZoo 1.25, agent_selector is a module, and the class is AgentSelector. Covey calls that for "
            "you. To run the environment elsewhere, write: from pettingzoo.utils import AgentSelector"
        )
        return self.AgentSelector(*agents, **named)


def restore_agent_selector() -> None:
    """`from pettingzoo.utils import agent_selector` used to give a class. Let the module that it gives be called."""
    module = importlib.import_module("pettingzoo.utils.agent_selector")
    if type(module) is ModuleType and hasattr(module, "AgentSelector"):
        module.__class__ = _SelectorModule
