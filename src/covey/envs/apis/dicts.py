"""Environments that give dicts by agent: PettingZoo's Parallel interface of any age, RLlib's, and Gymnasium's."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from covey.envs.apis.game import EVERYBODY, ByAgent, Game, Outcome, Traits, marks_time_limit, wrong_result
from covey.envs.introspection import is_a
from covey.envs.spaces.codecs import ContractError
from covey.envs.spaces.masks import JointAction
from covey.envs.spaces.naming import agent_name
from covey.errors import InputError

_STEP_VALUES = "5 values (observations, rewards, terminations, truncations, infos), or 4 with dones for the two flags"
_NO_SUCH_SPACE = (AttributeError, LookupError, TypeError, NotImplementedError)


class NamedAgentsGame(Game):
    """An environment that knows its agents by their ids, and gives their spaces by id."""

    _action_getter: Callable[[Hashable], Any] | None = None

    def state(self) -> Any:
        return self.env.state()

    def declared_spaces(self, agent: Hashable) -> tuple[Any, Any]:
        observation, action = (_getter(self.env, name, agent) for name in ("observation_space", "action_space"))
        if action is None and not self.traits.counted_actions:
            raise InputError(f"The environment gives no action_space for {agent!r}. Define action_space(agent).")
        return observation and observation(agent), action and action(agent)

    def current_action_space(self, agent: Hashable) -> Any:
        if self.traits.counted_actions:
            return None
        self._action_getter = self._action_getter or _getter(self.env, "action_space", agent)
        return self._action_getter and self._action_getter(agent)


class DictGame(NamedAgentsGame):
    """The agents that get an observation are to act, and any others that have not ended wait.

    PettingZoo lists the live agents in `agents`. RLlib need not, and ends an episode by the flag `__all__`.
    """

    def __init__(self, env: Any, traits: Traits) -> None:
        super().__init__(env, traits)
        self._is_rllib = is_a(env, "MultiAgentEnv")
        self._is_old = self._lists_agents = False
        self.leaves_out_idle = not traits.wants_all_actions
        self.turn_based, self.observes_waiting = traits.takes_turns, not traits.takes_turns

    @property
    def kind(self) -> str:
        if self._is_rllib:
            return "RLlib MultiAgentEnv" + (" (old, with dones)" if self._is_old else "")
        if self._lists_agents and hasattr(self.env, "possible_agents"):
            return "PettingZoo Parallel" + (" (old, with dones)" if self._is_old else "")
        return f"{'Gym' if self._is_old else 'Gymnasium'} with dicts by agent"

    def reset(self, seed: int) -> Outcome:
        result = self.reset_env(seed)
        if not isinstance(result, Mapping) and not (isinstance(result, tuple | list) and len(result) == 2):
            raise wrong_result("reset", "2 values (observations, infos), or the observations alone", result)
        observations, infos = (result, {}) if isinstance(result, Mapping) else result
        _require_dict("reset", "observations", observations)
        listed = getattr(self.env, "agents", None)
        self._lists_agents = is_id_list(listed) and any(agent in observations for agent in listed or ())
        self._agents = self._declared_agents(observations)
        self._live = list(self._agents) if self.turn_based else []
        self._gone: set[Hashable] = set()
        self._just_flagged: set[Hashable] = set()  # terminated on the last step, and yet still listed
        outcome = self._outcome(observations, {}, {}, {}, infos)
        if not outcome.agents:
            raise ContractError(
                f"reset()'s observations: expected one for some of the agents {self._agents!r:.80}, got the keys "
                f"{list(observations)!r:.80}"
            )
        return outcome

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        result = self._step_without_idle(actions) if self.idle and self.leaves_out_idle else self.env.step(actions)
        if self.traits.counted_actions and isinstance(result, tuple | list) and len(result) == 3:
            result = (*result, {})
        if not isinstance(result, tuple | list) or len(result) not in (4, 5):
            raise wrong_result("step", _STEP_VALUES, result)
        observations, rewards, *flags, infos = result
        _require_dict("step", "observations", observations)
        if type(rewards) is not dict:
            rewards = _by_agent("rewards", rewards, self._agents)
        self._is_rllib = self._is_rllib or (type(flags[0]) is dict and EVERYBODY in flags[0])
        self._is_old = len(flags) == 1
        flags = [each if type(each) is dict else _by_agent("flags", each, [EVERYBODY]) for each in flags]
        if self._is_old:  # `dones` are terminations, unless an info marks a time limit
            each_info = [infos, *infos.values()] if any(flags[0].values()) and isinstance(infos, Mapping) else []
            flags = [{}, *flags] if any(map(marks_time_limit, each_info)) else [*flags, {}]
        return self._outcome(observations, rewards, flags[0], flags[1], infos)

    def _step_without_idle(self, actions: dict[Hashable, Any]) -> Any:
        """An environment that needs every agent's action fails, reads them by position, or loses sight of an agent."""
        joint = JointAction(actions, self.idle)
        try:
            result = self.env.step(joint)
            is_lost = self._lists_agents and any(a in self.env.agents and a not in result[0] for a in self.idle)
            if joint.was_read_by_position or (is_lost and self.is_on_trial and not self.turn_based):
                raise ContractError("step() reads the actions by position, but one was left out")
        except Exception as error:
            self.found["wants_all_actions"] = True
            error.add_note(
                f"Agent {next(iter(self.idle))!r} had no legal action, so step() was given none for it. Look the "
                "actions up by agent, or leave each agent a legal action."
            )
            raise
        return result

    def _declared_agents(self, observations: ByAgent) -> list[Hashable]:
        env = self.env
        if declared := list(getattr(env, "possible_agents", None) or ()):
            return declared
        if self._lists_agents:
            declared = list(env.agents)
        elif ids := getattr(env, "_agent_ids", None):  # RLlib's, and a set
            declared = sorted(ids, key=str)
        else:
            spaces = getattr(env, "action_spaces", None) or getattr(getattr(env, "action_space", None), "spaces", None)
            is_by_agent = isinstance(spaces, Mapping) and any(agent in spaces for agent in observations)
            declared = list(spaces) if spaces and is_by_agent else self._agents or _agent_keys(observations)
        return list(dict.fromkeys([*self.traits.unlisted_agents, *declared]))

    def _outcome(
        self, observations: ByAgent, rewards: ByAgent, terminations: ByAgent, truncations: ByAgent, infos: Any
    ) -> Outcome:
        listed = list(self.env.agents) if self._lists_agents else self._present(observations)
        infos = infos if type(infos) is dict or isinstance(infos, Mapping) else {}
        if list(infos) != listed:
            infos = self.with_common_masks(infos, infos)
        outcome = Outcome(observations, rewards, terminations, truncations, infos, listed, listed)
        if self._gone or outcome.has_flags or not all(agent in observations for agent in listed):
            outcome = self._with_comings_and_goings(outcome)
        self._live = outcome.agents
        if not self.knows_all_agents and (new := [a for a in listed if a not in self._agents and agent_name(a)]):
            self.found["unlisted_agents"] = (*self._agents, *new)
        return outcome

    def _present(self, observations: ByAgent) -> list[Hashable]:
        """Without a list of live agents, they are those who were there before, and any who get an observation."""
        observed = _agent_keys(observations)
        if getattr(self.env, "possible_agents", None):
            observed = [agent for agent in observed if agent in self._agents]
        return list(dict.fromkeys([*self._live, *observed]))

    def _with_comings_and_goings(self, outcome: Outcome) -> Outcome:
        observations, listed = outcome.observations, outcome.agents
        playing = [agent for agent in listed if not outcome.has_ended(agent)]
        if not self._is_rllib and playing:
            if self.traits.respawns:
                replaced = {agent: False for agent in listed if agent in observations}
                outcome = outcome._replace(terminations={**outcome.terminations, **replaced})
            else:
                self._note_respawns(playing, outcome)
        self._gone -= observations.keys()
        self._gone |= {agent for agent in [*self._live, *listed] if outcome.has_ended(agent)}
        agents = [agent for agent in listed if agent not in self._gone or outcome.has_ended(agent)]
        # RLlib takes no action for an agent that has ended, and the others want one for as long as they list it.
        movers = [a for a in agents if (not self._is_rllib if outcome.has_ended(a) else a in observations)]
        if any(agent not in observations and not outcome.has_ended(agent) for agent in agents):
            self.found["takes_turns"] = True
        return outcome._replace(agents=agents, movers=movers)

    def _note_respawns(self, playing: list[Hashable], outcome: Outcome) -> None:
        if back := [agent for agent in playing if agent in self._just_flagged and agent in outcome.observations]:
            self.found["respawns"] = True
            if not self.is_on_trial:
                raise ContractError(
                    f"agent {back[0]!r}, terminations: expected it to stay terminated, but it plays on. Do not set the "
                    "flag for an agent that plays on, or remove the agent from `agents` until it is back"
                )
        self._just_flagged = {agent for agent in outcome.agents if outcome.terminations.get(agent)}


def is_id_list(agents: Any) -> bool:
    """Whether an attribute such as `agents` could list ids. Some environments keep other things under that name."""
    return isinstance(agents, list | tuple | set | range | Mapping) and all(isinstance(a, Hashable) for a in agents)


def _getter(env: Any, name: str, agent: Hashable) -> Callable[[Hashable], Any] | None:
    """A function from an agent to its space, in whichever way the environment gives that."""

    def from_attribute(agent: Hashable) -> Any:
        single = getattr(env, name, None)
        entries = getattr(single, "spaces", single)
        if isinstance(entries, Mapping) and agent in entries:
            return entries[agent]
        return single if hasattr(single, "sample") else None

    methods = getattr(env, name, None), getattr(env, f"get_{name}", None)
    for getter in filter(callable, (*methods, lambda agent: getattr(env, f"{name}s")[agent], from_attribute)):
        with warnings.catch_warnings(record=True) as warned, contextlib.suppress(*_NO_SUCH_SPACE):
            warnings.simplefilter("always")
            if getter(agent) is not None:
                return functools.partial(_quietly, getter) if warned else getter
    return None


def _quietly(getter: Callable[[Hashable], Any], agent: Hashable) -> Any:
    """Base classes warn of the older ways to declare a space."""
    with warnings.catch_warnings(action="ignore"):
        return getter(agent)


def _agent_keys(observations: ByAgent) -> list[Hashable]:
    return [key for key in observations if not str(key).startswith("__")]


def _require_dict(method: str, name: str, value: Any) -> None:
    if type(value) is not dict and not isinstance(value, Mapping):
        raise ContractError(f"{method}()'s {name}: expected a dict by agent, got {value!r:.60}")


def _by_agent(name: str, value: Any, keys: list[Hashable]) -> dict[Hashable, Any]:
    """A single number or flag holds for everybody."""
    if np.isscalar(value):
        return dict.fromkeys(keys, value)
    _require_dict("step", name, value)
    return dict(value)
