"""Environments that declare no spaces, and give only a count such as `n_actions` or `action_dim`.

A count does not say whether an action is an index, a one-hot vector or a continuous vector. So each of these is tried.
"""

import contextlib
import dataclasses
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from covey.core.errors import USER_CODE_ERRORS, InputError
from covey.envs.adapters.attempts import can_step, legal_action
from covey.envs.adapters.dicts import DictGame
from covey.envs.adapters.game import Game, Traits
from covey.envs.adapters.joint import JointGame, as_joint, by_agent, declared_count
from covey.envs.adapters.lists import ListGame, split_reset
from covey.envs.adapters.mask_methods import with_method_masks
from covey.envs.adapters.pymarl import PyMARLGame
from covey.envs.adapters.reseeded import Reseeded
from covey.envs.spaces.descriptions import Space, box, describe_value, discrete, follow, leaves
from covey.envs.spaces.joint import JointSpaces

Adapter = Callable[[Any, Traits], Game]

_CHOICE_COUNTS = (
    *("n_actions", "num_actions", "n_action", "num_action", "nb_actions", "nactions", "naction", "action_num"),
    *("action_n", "nA", "N_ACTIONS", "NUM_ACTIONS"),
)
_SIZES = ("action_dim", "act_dim", "action_size", "action_dims", "dim_action", "a_dim", "action_space", "actions")
_OBSERVATION_SIZES = ("obs_dim", "obs_size", "observation_dim", "observation_size", "state_dim", "state_size")
_BOUNDS = (("action_low", "action_high"), ("min_action", "max_action"), ("action_min", "action_max"))
_STEPS, _MOST_CHOICES_TRIED = 3, 4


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
    if hasattr(env, "get_obs") and (observation is None or _steps_as_pymarl(env, traits)):
        return PyMARLGame, traits
    name, count = action_count(env) or ("", 0)
    counts = count if isinstance(count, list) else [count]
    agents = declared_count(env) or (len(counts) if len(counts) > 1 else _rows(observation))
    if adapter is JointGame and agents == 1 and np.ndim(observation) < 2:
        adapter = ListGame

    def traits_for(actions: list[Space], form: str) -> Traits:
        counted = dataclasses.replace(traits, counted_actions=tuple(actions))
        if adapter is not JointGame:
            return counted
        seen, done = _observation_space(env, observation, agents), by_agent(actions * (agents // len(actions)))
        return as_joint(counted, JointSpaces(agents, seen, done, form))

    if adapter is JointGame and len(counts) not in (1, agents):
        raise InputError(
            f"The environment has {agents} agents, but its {name} has {len(counts)} entries. Give one each."
        )
    choices = [discrete("discrete", each, 0, np.int64) for each in counts]
    forms = ["array", "list"] if isinstance(observation, np.ndarray) else ["list", "array"]
    for form in forms if adapter is JointGame else forms[:1]:
        trial = _ActionTrial(lambda form=form: adapter(env, traits_for(choices, form)), counts)  # type: ignore[misc]
        if kind := trial.kind(_says_continuous(env), name in _CHOICE_COUNTS):
            actions = [_vector(env, n) for n in counts] if kind == "vector" else choices
            return adapter, traits_for([a | {"one_hot": True} if kind == "one-hot" else a for a in actions], form)
    return adapter, traits_for(choices, forms[0])  # play then shows the environment's own error


class _ActionTrial:
    """Plays the first steps of one episode again and again, with actions of each kind."""

    def __init__(self, open_game: Callable[[], Game], counts: Sequence[int]) -> None:
        self._open_game, self._counts = open_game, counts

    def kind(self, says_continuous: bool | None, counts_choices: bool) -> str:
        """One of "index", "one-hot" and "vector", or "" if the environment takes none of them."""
        by_index = self._traces(lambda choice, count: choice)
        one_hot = self._traces(lambda choice, count: np.eye(count)[choice])
        blurred = self._traces(lambda choice, count: 0.1 + 0.6 * np.eye(count)[choice])
        if says_continuous or (blurred and max(self._counts) == 1):
            return "vector" if blurred else ""
        if one_hot and len(set(one_hot)) > 1 and (blurred == one_hot or not blurred):
            return "index" if by_index == one_hot else "one-hot"
        is_discrete = says_continuous is False or counts_choices
        if by_index and (not blurred or (is_discrete and len(set(by_index)) >= len(set(one_hot)))):
            return "index"
        return "" if not blurred else "one-hot" if says_continuous is False else "vector"

    def _traces(self, action: Callable[[int, int], Any]) -> list[bytes]:
        """What follows each of the first few choices, or nothing if the environment cannot take them."""
        with contextlib.suppress(*USER_CODE_ERRORS):
            tried = range(min(max(self._counts), _MOST_CHOICES_TRIED))
            return [b"".join(self._play(action, choice)) for choice in tried]
        return []

    def _play(self, action: Callable[[int, int], Any], choice: int) -> Iterator[bytes]:
        random.seed(0)
        np.random.seed(0)
        game = Reseeded(with_method_masks(self._open_game()))
        outcome, sizes = game.reset(0), dict[Any, int]()
        for _ in range(_STEPS + 1):
            for agent, observation in outcome.observations.items():
                numbers = _numbers(observation)
                if sizes.setdefault(agent, numbers.size) != numbers.size:
                    raise ValueError  # the action was broadcast into the state
                yield numbers.tobytes()
            yield np.array([np.asarray(reward).item() for reward in outcome.rewards.values()], float).tobytes()
            if outcome.has_flags:
                return
            counts = {agent: game.spaces(agent)[1]["counts"][0] for agent in outcome.movers}
            legal = {agent: legal_action(game, outcome, agent, choice) for agent in counts}
            outcome = game.step({agent: action(legal[agent], count) for agent, count in counts.items()})


def _steps_as_pymarl(env: Any, traits: Traits) -> bool:
    """Its step() gives the reward first, where the others give the observations."""
    game = PyMARLGame(env, traits)
    return can_step(game) and game.gives_no_observations


def _numbers(value: Any) -> Any:
    parts = [np.ravel(follow(value, path)) for path, _ in leaves(describe_value(value))]
    return np.concatenate(parts).astype(float)


def _rows(observation: Any) -> int:
    """The number of agents, if the observation is a list of arrays or has two axes."""
    has_rows = isinstance(observation, list | tuple | np.ndarray) and all(np.ndim(row) == 1 for row in observation)
    return len(observation) if has_rows else 1


def _observation_space(env: Any, observation: Any, agents: int) -> Space:
    """A list with a number for each agent is divided among them, unless that is the stated size of an observation."""
    is_whole = any(np.array_equal(getattr(env, name, 0), agents) for name in _OBSERVATION_SIZES)
    if (
        isinstance(observation, list | tuple)
        and len(observation) == agents
        and (np.ndim(observation[0]) or not is_whole)
    ):
        return by_agent([describe_value(own) for own in observation])
    return describe_value(observation)


def _says_continuous(env: Any) -> bool | None:
    for name in ("continuous", "continuous_actions", "is_continuous", "discrete", "discrete_actions", "is_discrete"):
        if isinstance(flag := getattr(env, name, None), bool):
            return flag == ("continuous" in name)
    return None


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
