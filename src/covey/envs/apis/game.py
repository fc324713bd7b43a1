"""The one interface behind which every kind of Python environment is played."""

import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from covey.core.scenarios import NO_OPTIONS, Scenario
from covey.envs.introspection import attribute, map_arrays, numbers_in
from covey.envs.spaces.codecs import ContractError
from covey.envs.spaces.descriptions import Space, describe
from covey.envs.spaces.joint import JointSpaces
from covey.envs.spaces.mask_names import MaskNames
from covey.envs.spaces.masks import mask_size, split_masks
from covey.envs.spaces.naming import agent_name

ByAgent = Mapping[Any, Any]
EVERYBODY = "__all__"  # the key of a flag that ends the episode

# Where a step gives one flag for both kinds of ending, these entries of the info mark a time limit.
_TIME_LIMIT_KEYS = ("TimeLimit.truncated", "episode_limit", "bad_transition")


class Outcome(NamedTuple):
    observations: ByAgent
    rewards: ByAgent
    terminations: ByAgent
    truncations: ByAgent
    infos: ByAgent
    agents: list[Hashable]  # those that the environment still lists
    movers: list[Hashable]  # those whose actions it wants next

    @property
    def has_flags(self) -> bool:
        """Whether any termination or truncation is set. On most steps none is."""
        return any(self.terminations.values()) or any(self.truncations.values())

    def is_terminated(self, agent: Hashable) -> bool:
        return bool(self.terminations.get(agent) or self.terminations.get(EVERYBODY))

    def is_truncated(self, agent: Hashable) -> bool:
        return bool(self.truncations.get(agent) or self.truncations.get(EVERYBODY))

    def has_ended(self, agent: Hashable) -> bool:
        return self.is_terminated(agent) or self.is_truncated(agent)


@dataclass(frozen=True)
class Choices:
    """What the user has said of how the environment is to be read."""

    observe_waiting: bool = False
    state_entry: str = "auto"  # of the observations, for the critic alone; a trial replaces "auto" with what it finds
    join_states: bool = True
    split_agents: bool = True
    mask_entry: str = "auto"


@dataclass(frozen=True)
class Traits(Choices):
    """What only playing an environment shows. A trial finds them once, and every instance is then played by them."""

    agent_count: int = 0  # of an environment that has one space for all, and gives lists
    unlisted_agents: tuple[Hashable, ...] = ()  # those that appeared without having been declared
    observed_spaces: tuple[tuple[str, Space], ...] = ()  # by agent, where the values do not follow the declared space
    takes_turns: bool = False  # though its interface, or its metadata, is that of simultaneous moves
    respawns: bool = False  # an agent plays on after its termination flag
    last_works: bool = True  # AEC's last()
    joint_action: Literal["list", "array", "tensor"] = "list"  # what a PyMARL environment's step() takes
    joint: JointSpaces | None = None  # where one action space, or one array, holds the actions of all agents
    counted_actions: tuple[Space, ...] = ()  # where no space is declared: one for all agents, or one for each
    not_masks: tuple[str, ...] = ()  # entries and methods that are only named like an action mask
    mask_attributes: tuple[str, ...] = ()  # the properties and attributes that hold masks
    wants_all_actions: bool = False  # step() needs one even for an agent that has no legal action
    states_differ: bool = False  # each agent is given a state of its own

    @cached_property
    def mask_names(self) -> MaskNames:
        return MaskNames(self.mask_entry, self.not_masks)


class Game(ABC):
    """An environment with one API. During the probe, it notes in `found` the traits that it turns out to have."""

    turn_based = False
    observes_waiting = True  # whether an agent that is present but not to act still gets an observation
    numbers_agents = False  # whether the environment knows its agents by their positions
    takes_options = True  # whether it starts its episodes with `reset_env`
    scenario: Scenario = NO_OPTIONS  # of the coming episode
    leaves_out_idle = False  # whether step() is given no action for an agent that has no legal one

    def __init__(self, env: Any, traits: Traits) -> None:
        self.env, self.traits = env, traits
        self.found: dict[str, Any] = {}
        self.is_on_trial = False
        self.takes_seed = True
        self.idle: Collection[Hashable] = ()  # the movers that have no legal action on the coming step
        # The agents that are listed only so that they can still be paid. A time limit does not bootstrap them.
        self.have_left: set[Hashable] = set()
        self._agents: list[Hashable] = []

    @property
    @abstractmethod
    def kind(self) -> str:
        """The API in words, for `covey check`."""

    @property
    def knows_all_agents(self) -> bool:
        """An environment that lists no `possible_agents` may show further agents for as long as it is on trial."""
        return not self.is_on_trial or bool(getattr(self.env, "possible_agents", None))

    @property
    def innermost(self) -> "Game":
        """The game inside any wrappers."""
        return self

    @abstractmethod
    def reset(self, seed: int) -> Outcome: ...

    @abstractmethod
    def step(self, actions: dict[Hashable, Any]) -> Outcome: ...

    def possible_agents(self) -> list[Hashable]:
        """Every agent that can appear. Call it only after a reset."""
        return self._agents

    @abstractmethod
    def declared_spaces(self, agent: Hashable) -> tuple[Any, Any]:
        """The agent's observation and action spaces. The first is None if the environment declares none."""

    def spaces(self, agent: Hashable) -> tuple[Any, Any]:
        """The spaces by which the agent is played."""
        observation, action = self.declared_spaces(agent)
        if counted := self.traits.counted_actions:
            action = counted[self.possible_agents().index(agent) % len(counted)]
        return dict(self.traits.observed_spaces).get(agent_name(agent) or "", observation), action

    def action_space(self, agent: Hashable) -> Space:
        return describe(self.spaces(agent)[1], action=True)

    def current_action_space(self, agent: Hashable) -> Any:
        """The action space that the environment declares at this moment, or None if it cannot change."""
        return None

    def describes_action(self, agent: Hashable, space: Space) -> bool:
        """Whether `space` still describes the agent's action space."""
        return self.action_space(agent) == space

    def masks_by_agent(self, joint: Any) -> ByAgent:
        """Each agent's part of what the environment gives as the mask of all."""
        return split_masks(joint, self.possible_agents(), self._mask_sizes)

    def with_common_masks(self, infos: ByAgent, common: Mapping[Any, Any]) -> ByAgent:
        """The agents' infos, each with its own part of any masks in the info that is common to all."""
        names = self.traits.mask_names
        if not (parts := {key: self.masks_by_agent(value) for key, value in common.items() if key in names}):
            return infos
        own = {a: {key: masks.get(a) for key, masks in parts.items()} for a in self.possible_agents()}
        return {**infos, **{agent: {**(infos.get(agent) or {}), **masks} for agent, masks in own.items()}}

    @cached_property
    def _mask_sizes(self) -> list[int]:
        return [mask_size(self.action_space(agent)) for agent in self.possible_agents()]

    def state(self) -> Any:
        """It raises `NotImplementedError` if the environment has no global state."""
        if not callable(get_state := attribute(self.env, "get_state")):
            raise NotImplementedError
        return get_state()

    def joint_state(self, states: ByAgent) -> Any:
        """One state for the critic: the states of all agents if those differ, and otherwise that of any one of them.

        An agent that has died often gets a state of zeros, which says nothing of the others.
        """
        if not states:
            raise ValueError("no agent was given a state")
        if self.traits.states_differ:
            blank = map_arrays(np.zeros_like, next(iter(states.values())))
            return tuple(states.get(agent, blank) for agent in self.possible_agents())
        informative = (state for state in states.values() if numbers_in(state).any())
        first = next(informative, next(iter(states.values())))
        is_compared = self.is_on_trial and self.traits.join_states
        if is_compared and not all(np.array_equal(numbers_in(first), numbers_in(other)) for other in informative):
            self.found["states_differ"] = True
        return first

    def reset_env(self, seed: int) -> Any:
        """Call reset() with the seed or, in the older manner, call seed() first if there is one."""
        options = {"options": copy.copy(self.scenario)} if self.scenario else {}
        if self.takes_seed:
            try:
                return self.env.reset(seed=seed, **options)
            except TypeError as error:
                if "unexpected keyword argument 'seed'" not in str(error):
                    raise
                self.takes_seed = False
        # Gym's own seed() only warns, copies of it are unimplemented or broken, and SMAC's takes no argument.
        with contextlib.suppress(AttributeError, NameError, NotImplementedError, TypeError):
            if self.env.seed.__qualname__ != "Env.seed" or self.env.seed.__module__ != "gym.core":
                self.env.seed(seed)
        return self.env.reset(**options)


class GameWrapper(Game):
    """A game that passes everything on to another."""

    def __init__(self, game: Game) -> None:
        super().__init__(game.env, game.traits)
        self.game, self.found, self.have_left = game, game.found, game.have_left  # which are changed only in place
        self.turn_based, self.observes_waiting = game.turn_based, game.observes_waiting

    @property
    def kind(self) -> str:
        return self.game.kind

    @property
    def innermost(self) -> Game:
        return self.game.innermost

    def reset(self, seed: int) -> Outcome:
        return self._changed(self.game.reset(seed))

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        return self._changed(self.game.step(actions))

    def _changed(self, outcome: Outcome) -> Outcome:
        """What the wrapper makes of each reset and each step."""
        return outcome

    def possible_agents(self) -> list[Hashable]:
        return self.game.possible_agents()

    def declared_spaces(self, agent: Hashable) -> tuple[Any, Any]:
        return self.game.declared_spaces(agent)

    def state(self) -> Any:
        return self.game.state()


def marks_time_limit(info: Any) -> bool:
    return isinstance(info, Mapping) and any(bool(info.get(key)) for key in _TIME_LIMIT_KEYS)


def wrong_result(method: str, expected: str, result: Any) -> ContractError:
    got = f"{len(result)} values" if isinstance(result, tuple | list) else f"a {type(result).__name__}"
    return ContractError(f"{method}(): expected {expected}, got {got}")


def numbered_agents(count: int) -> list[Hashable]:
    return [f"agent_{i}" for i in range(count)]
