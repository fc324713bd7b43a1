"""What a Python environment does with the options of a scenario."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

from covey.envs.apis.attempts import legal_action
from covey.envs.probing.probe import PlayRequest, read_spaces
from covey.envs.python_env import PythonEnv, close_game, keeping_global_random, releasing
from covey.errors import USER_CODE_ERRORS


class _WatchedOptions(dict[str, Any]):
    """It notes which of its entries are read by name, and whether it is read whole."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self.read, self.is_read_whole = set[str](), False

    def __getitem__(self, name: str) -> Any:
        self.read.update(() if self.is_read_whole else [name])
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)

    pop = get

    def __iter__(self) -> Iterator[str]:
        self.is_read_whole = True
        return super().__iter__()

    def keys(self) -> Any:
        return dict.fromkeys(self).keys()

    def items(self) -> Any:
        return {name: self[name] for name in self}.items()

    def __copy__(self) -> Self:
        return self

    copy = __copy__


def options_read_by_reset(env: PythonEnv, options: Mapping[str, Any]) -> tuple[set[str], bool]:
    """Those that are read by name in a reset and a step, and whether all are read at once.

    Most environments accept `options=` and ignore it, and a scenario would then silently have no effect.
    """
    watched = _WatchedOptions(options)
    with keeping_global_random():
        game = env.start_game()
        try:
            with contextlib.suppress(*USER_CODE_ERRORS):  # such as a reset() that takes no options
                game.innermost.scenario = watched if game.innermost.takes_options else {}
                outcome = game.reset(0)
                game.step({agent: legal_action(game, outcome, agent) for agent in outcome.movers})
        finally:
            close_game(game)
    return watched.read, watched.is_read_whole


def has_same_spaces(env: PythonEnv, built: Any, request: PlayRequest) -> bool:
    """Whether an instance that was built with other options has the agents and the spaces of `env`."""
    with keeping_global_random(), releasing(env.start_game(built)) as game, contextlib.suppress(*USER_CODE_ERRORS):
        return read_spaces(env.factory, env.api, game, request).spec.roles == env.spec.roles
    return False
