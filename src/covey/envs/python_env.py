"""Environments that run in Python: how one is described, built and closed."""

import contextlib
import contextvars
import random
import traceback
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from covey.core import EnvSpec
from covey.core.measures import Measure
from covey.core.scenarios import DEFAULT_SCENARIO, Scenarios
from covey.envs.apis.detection import Api
from covey.envs.apis.game import Game
from covey.envs.apis.reseeded import Reseeded
from covey.envs.apis.vector import OneOfVector
from covey.envs.spaces.codecs import ContractError
from covey.envs.spaces.descriptions import Space
from covey.envs.spaces.mapping import Adapter
from covey.errors import InputError, RunError, warn_once


class InstanceIndex(NamedTuple):
    """Which of a run's instances this is, in RLlib's terms. An environment may choose its data or its port by it.

    Each instance of a pool counts as a worker, from 1, so that results do not depend on the number of processes.
    `vector_index` is 0 in training and 1 in evaluation. The instances that are probed or rendered are worker 0.
    """

    worker_index: int = 0
    vector_index: int = 0
    num_workers: int = 1


class RuleError(RunError):
    """A rule has failed, or has given something that is no action."""


class RuleFor(NamedTuple):
    """A controller in plain Python, and the agents for which it is asked."""

    code: Any  # a `CodeName`
    agents: tuple[str, ...]
    is_teacher: bool = False  # if so, its actions are only imitated, and not carried out


PROBE_INDEX = InstanceIndex()
TRAINING, EVALUATION = range(2)  # values of `vector_index`
_being_built = contextvars.ContextVar("the instance that is being built", default=PROBE_INDEX)
_in_use: weakref.WeakSet[Game] = weakref.WeakSet()


@dataclass(frozen=True)
class PythonEnv:
    """All that a process needs to play the environment."""

    factory: Callable[..., Any]
    api: Api
    adapter: Adapter
    state_space: Space | None = None
    time_limit: int = 0
    measures: tuple[Measure, ...] = ()
    shaping: str = ""  # the info entry that is added to training rewards
    uses_global_random: bool = False
    is_repeatable: bool = True  # whether a seed and the actions decide an episode
    is_reseeded: bool = False
    one_per_process: bool = False
    rules: tuple[RuleFor, ...] = ()
    scenarios: Scenarios = DEFAULT_SCENARIO
    reset_options: tuple[str, ...] = ()  # those of a scenario that `reset` takes. It is built with the others
    build_numbers: tuple[int, ...] = ()  # if there are such, for each scenario: equal ones can share an instance
    smaller: Mapping[int, "PythonEnv"] = field(default_factory=dict)  # by scenario, those that must be padded

    @property
    def spec(self) -> EnvSpec:
        return self.adapter.spec

    @property
    def is_vector(self) -> bool:
        """Whether its factory builds a `VectorEnv`, of one environment unless it is given `num_envs`."""
        return self.api.adapter is OneOfVector

    def built_with(self, scenario: int) -> dict[str, Any]:
        return {name: x for name, x in self.scenarios.options[scenario].items() if name not in self.reset_options}

    def start_game(self, built: Any = None, index: InstanceIndex = PROBE_INDEX) -> Game:
        """Start to play an instance, which is by default a new one."""
        env = build(self.factory, index) if built is None else built
        if any(getattr(other.env, "unwrapped", other.env) is getattr(env, "unwrapped", env) for other in _in_use):
            raise InputError("The factory returned the same environment twice. It must build a new one on every call.")
        if index != PROBE_INDEX:
            _drop_pettingzoo_checks(env)
        game = Reseeded(self.api.open(env)) if self.is_reseeded else self.api.open(env)
        _in_use.add(game)
        return game


def _drop_pettingzoo_checks(env: Any) -> None:
    """Most of PettingZoo's parallel environments check each call in two wrappers, which can be a third of a step.

    They check only the order of the calls and the range of the actions, and the probe has been through them.
    """

    def is_of_pettingzoo(thing: Any, *names: str) -> bool:
        return type(thing).__name__ in names and type(thing).__module__.startswith("pettingzoo.")

    if is_of_pettingzoo(env, "aec_to_parallel_wrapper"):
        while is_of_pettingzoo(env.aec_env, "OrderEnforcingWrapper", "AssertOutOfBoundsWrapper"):
            env.aec_env = env.aec_env.env


def build(factory: Callable[[], Any], index: InstanceIndex = PROBE_INDEX) -> Any:
    """Call a factory. What it draws from the global generators is the same every time, and they are left as found."""
    token = _being_built.set(index)
    try:
        with keeping_global_random():
            seed_global_random(0)
            return factory()
    finally:
        _being_built.reset(token)


def instance_index() -> InstanceIndex:
    """The index of the instance that `build` is building."""
    return _being_built.get()


@contextlib.contextmanager
def releasing(game: Game) -> Iterator[Game]:
    """Play a game whose environment somebody else will close."""
    try:
        yield game
    finally:
        _in_use.discard(game)


def close_game(game: Game) -> None:
    _in_use.discard(game)
    close_env(game.env)


def close_env(env: Any) -> None:
    try:
        if callable(close := getattr(env, "close", None)):
            close()
    except NotImplementedError:  # a base class's stub
        pass
    except Exception as error:  # the work is done, and must not be lost to this
        warn_once(f"The environment's close() failed: {error!r}")


def seed_global_random(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextlib.contextmanager
def keeping_global_random() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def user_failure(error: BaseException, where: str) -> RunError:
    """An error in the user's code, with their part of the traceback."""
    if isinstance(error, RuleError):
        return RuleError(f"{error} This was {where}.")
    if isinstance(error, ContractError):
        return ContractError(
            " ".join([f"The environment broke its contract {where}: {error}.", *getattr(error, "__notes__", ())])
        )
    ours = str(Path(__file__).parents[1])
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)] or report.stack
    return RunError(f"The environment raised an error {where}:\n{''.join(report.format()).rstrip()}")
