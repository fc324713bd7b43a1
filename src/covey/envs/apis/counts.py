"""Environments that declare no spaces, and give only a count such as `n_actions` or `action_dim`.

A count does not say whether an action is an index, a one-hot vector or a continuous vector. So each of these is tried.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from covey.envs.apis.attempts import can_step, legal_action, trace
from covey.envs.apis.dicts import DictGame
from covey.envs.apis.game import Game, Outcome, Traits
from covey.envs.apis.lists import JointGame, ListGame, split_reset
from covey.envs.apis.pymarl import PyMARLGame
from covey.envs.introspection import OBSERVATION_SIZES, PLAYER_COUNTS, declared_count
from covey.envs.spaces.descriptions import Space, box, describe_value, discrete, tuple_of
from covey.envs.spaces.joint import JointSpaces
from covey.errors import InputError

Adapter = Callable[[Any, Traits], Game]

_CHOICE_COUNTS = (
    *("n_actions", "num_actions", "n_action", "num_action", "nb_actions", "nactions", "naction", "action_num"),
    *("action_n", "nA", "N_ACTIONS", "NUM_ACTIONS"),
)
_SIZES = ("action_dim", "act_dim", "action_size", "action_dims", "dim_action", "a_dim", "action_space", "actions")
_BOUNDS = (("action_low", "action_high"), ("min_action", "max_action"), ("action_min", "action_max"))
_SHORT_TRIAL, _LONG_TRIAL = (3, 4), (200, 16)  # the most steps, and the most choices


def is_space(declared: Any) -> bool:
    """False for what some environments keep under the name `action_space`: a count, or a list of counts or names."""
    if isinstance(declared, list | tuple | Mapping):
        return any(map(is_space, declared.values() if isinstance(declared, Mapping) else declared))
    return not (declared is None or np.isscalar(declared) or isinstance(declared, np.ndarray | range))


def action_count(env: Any) -> tuple[str, Any] | None:
    """The name and the value of the attribute that counts an agent's actions, or each agent's."""
    for name in (*_CHOICE_COUNTS, *_SIZES):
        value = getattr(env, name, None)
        if isinstance(value, int | np.integer) and value > 0:
            return name, int(value)
        if isinstance(value, list | tuple | range | np.ndarray) and len(value):
            if name != "actions" and all(isinstance(each, int | np.integer) and each > 0 for each in value):
                return name, [int(each) for each in value]
            if name == "action_space" and list(value) == list(range(len(value))):
                return name, len(value)
    return None


def by_counts(env: Any, traits: Traits) -> tuple[Adapter, Traits]:
    """How to play an environment for which `action_count` finds a count. What reset() gives shows its API."""
    observation = split_reset(ListGame(env, traits).reset_env(0))[0]
    adapter: Adapter = DictGame if isinstance(observation, Mapping) else JointGame
    pymarl = PyMARLGame(env, traits)  # whose step() gives the reward first, where the others give the observations
    if hasattr(env, "get_obs") and (observation is None or (can_step(pymarl) and pymarl.gives_no_observations)):
        return PyMARLGame, traits
    name, count = action_count(env) or ("", 0)
    counts = count if isinstance(count, list) else [count]
    if name == "action_space" and len(set(counts)) == len(counts) > 1:
        raise InputError(
            f"The environment's action_space, {counts}, may list the values of an action, or the number of actions of "
            "each agent. Replace it with a list that has a Gymnasium space for each agent, such as "
            "Discrete(3, start=1) for the values 1, 2 and 3."
        )
    agents = declared_count(env) or (len(counts) if len(counts) > 1 else _rows(env, observation))
    if adapter is JointGame and agents == 1 and np.ndim(observation) < 2:
        adapter = ListGame

    def traits_for(actions: list[Space], form: str) -> Traits:
        counted = dataclasses.replace(traits, counted_actions=tuple(actions))
        if adapter is not JointGame:
            return counted
        seen, done = _observation_space(env, observation, agents), tuple_of(actions * (agents // len(actions)))
        return dataclasses.replace(counted, joint=JointSpaces(agents, seen, done, form))

    if adapter is JointGame and len(counts) not in (1, agents):
        raise InputError(
            f"The environment has {agents} agents, but its {name} has {len(counts)} entries. Give one each."
        )
    choices = [discrete("discrete", each, 0, np.int64) for each in counts]
    forms = ["array", "list"] if isinstance(observation, np.ndarray) else ["list", "array"]
    for form in forms if adapter is JointGame else forms[:1]:
        traces = functools.partial(_traces, adapter, env, traits_for(choices, form), max(counts))
        if kind := _action_kind(traces, _says_continuous(env), name, counts):
            actions = [_vector(env, n) for n in counts] if kind == "vector" else choices
            return adapter, traits_for([a | {"one_hot": True} if kind == "one-hot" else a for a in actions], form)
    return adapter, traits_for(choices, forms[0])  # play then shows the environment's own error


def _action_kind(traces: Callable[..., list[bytes]], says_continuous: bool | None, name: str, counts: list[int]) -> str:
    """One of "index", "one-hot" and "vector", or "" if the environment takes none of them."""
    length = _SHORT_TRIAL
    one_hot = traces(_one_hot, *length)
    if len(set(one_hot)) == 1 and not says_continuous:  # the effect may be late, or be that of few choices
        length = _LONG_TRIAL
        one_hot = traces(_one_hot, *length)
    by_index, blurred = traces(lambda choice, count: choice, *length), traces(_blurred, *length)
    if says_continuous or (blurred and max(counts) == 1):
        return "vector" if blurred else ""
    tells_entries_apart = len(set(one_hot)) > 1
    if tells_entries_apart and (blurred == one_hot or not blurred):
        return "index" if by_index == one_hot else "one-hot"
    if not blurred:
        return "index" if by_index else ""
    if says_continuous is False:
        return "index" if len(set(by_index)) >= len(set(one_hot)) else "one-hot"
    # An environment that has failed to play the same episode twice seems to tell any actions apart.
    is_repeated = blurred == traces(_blurred, *length)
    if is_repeated and (tells_entries_apart or (not by_index and blurred != one_hot)):
        return "vector"
    raise InputError(
        f"The environment has no action_space, and its {name} does not say what an action is: step() takes more than "
        f"one kind. Give it an action_space with an entry for each agent: Discrete({counts[0]}) for an index, or "
        f"Box(low, high, ({counts[0]},)) for a vector. For one-hot vectors in a list, use Discrete and set "
        "discrete_action_input = False."
    )


def _traces(
    adapter: Adapter, env: Any, traits: Traits, count: int, action: Callable[[int, int], Any], steps: int, most: int
) -> list[bytes]:
    """What follows each of some choices from the first to the last, or nothing if the environment refuses one."""

    def act(choice: int, game: Game, outcome: Outcome, agent: Hashable) -> Any:
        return action(legal_action(game, outcome, agent, choice), game.spaces(agent)[1]["counts"][0])

    choices = np.unique(np.linspace(0, count - 1, most).round().astype(int)).tolist()
    traces = (trace(adapter(env, traits), functools.partial(act, choice), steps) for choice in choices)
    return played if len(played := list(itertools.takewhile(bool, traces))) == len(choices) else []


def _one_hot(choice: int, count: int) -> Any:
    return np.eye(count)[choice]


def _blurred(choice: int, count: int) -> Any:
    """A vector that has the same effect as the one-hot one if the environment only looks for its largest entry."""
    return 0.1 + 0.6 * _one_hot(choice, count)


def _rows(env: Any, observation: Any) -> int:
    """The number of agents, if the observation is a list of arrays, has two axes, or has an entry for each player."""
    if not isinstance(observation, list | tuple | np.ndarray):
        return 1
    has_rows = all(np.ndim(row) == 1 for row in observation) or len(observation) == declared_count(env, PLAYER_COUNTS)
    return len(observation) if has_rows else 1


def _observation_space(env: Any, observation: Any, agents: int) -> Space:
    """A list with a number for each agent is divided among them, unless that is the stated size of an observation."""
    is_whole = any(np.array_equal(getattr(env, name, 0), agents) for name in OBSERVATION_SIZES)
    has_one_each = isinstance(observation, list | tuple) and len(observation) == agents
    if has_one_each and (np.ndim(observation[0]) or not is_whole):
        return tuple_of([describe_value(own) for own in observation])
    return describe_value(observation)


def _says_continuous(env: Any) -> bool | None:
    for name in ("continuous", "continuous_actions", "is_continuous", "discrete", "discrete_actions", "is_discrete"):
        if isinstance(flag := getattr(env, name, None), bool):
            return flag == ("continuous" in name)
    bounds = (getattr(env, name, None) for name in ("action_bound", *(high for _, high in _BOUNDS)))
    return any(np.asarray(bound).dtype.kind == "f" for bound in bounds) or None


def _vector(env: Any, size: int) -> Space:
    """Its bounds are those that the environment states, and otherwise −1 and 1."""
    low: Any
    high: Any
    low, high = next(
        ((getattr(env, low, None), getattr(env, high)) for low, high in _BOUNDS if hasattr(env, high)),
        (None, getattr(env, "action_bound", 1.0)),
    )
    if low is None:
        is_range = np.shape(high) == (2,) and high[0] <= 0
        low, high = high if is_range else (-np.asarray(high), high)
    bounds = {"low": low, "high": high}
    return box((size,), np.float32) | {k: np.broadcast_to(v, size).astype(float).tolist() for k, v in bounds.items()}
