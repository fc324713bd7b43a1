"""PettingZoo's turn-based interface (AEC), of any age, played as its `agent_iter` loop plays it."""

import contextlib
import copy
from collections.abc import Hashable
from typing import Any

import numpy as np

from covey.envs.apis.dicts import NamedAgentsGame
from covey.envs.apis.game import Game, Outcome, Traits
from covey.envs.apis.mask_methods import mask_methods
from covey.envs.apis.rewards import TurnRewards
from covey.envs.spaces.codecs import ContractError
from covey.envs.spaces.mask_names import MaskNames

_NATURE = "env"  # the name under which an environment takes turns of its own


def aec_game(env: Any, traits: Traits) -> Game:
    is_parallel = getattr(env, "metadata", {}).get("is_parallelizable") and not traits.takes_turns
    # A method's mask may hold only for the agent whose turn it is.
    return CycleGame(env, traits) if is_parallel and not mask_methods(env, traits) else TurnGame(env, traits)


class TurnGame(NamedAgentsGame):
    """One step is one turn. The steps that only remove a finished agent are taken unseen."""

    turn_based = True

    def __init__(self, env: Any, traits: Traits) -> None:
        super().__init__(env, traits)
        self.observes_waiting = self.turn_based and traits.observe_waiting

    @property
    def kind(self) -> str:
        is_old = not hasattr(self.env, "terminations")
        return "PettingZoo AEC (old, with dones)" if is_old else "PettingZoo turn-based (AEC)"

    def reset(self, seed: int) -> Outcome:
        self.reset_env(seed)
        self._rewards = TurnRewards(self.env)
        return self._until_next_turn()

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        self._move(actions[self.env.agent_selection])
        return self._until_next_turn()

    def possible_agents(self) -> list[Hashable]:
        return [agent for agent in getattr(self.env, "possible_agents", None) or self.env.agents if agent != _NATURE]

    def _until_next_turn(self) -> Outcome:
        env = self.env
        observations: dict[Hashable, Any] = {}
        terminations: dict[Hashable, Any] = {}
        truncations: dict[Hashable, Any] = {}
        infos: dict[Hashable, Any] = {}
        outcome = Outcome(observations, {}, terminations, truncations, infos, [], [])
        for _ in range(10 * len(env.agents) + 1000):
            terminations |= env.terminations if hasattr(env, "terminations") else env.dones
            truncations |= getattr(env, "truncations", {})
            infos |= getattr(env, "infos", {})
            players = [agent for agent in env.agents if agent != _NATURE]
            playing = [agent for agent in players if not outcome.has_ended(agent)] if outcome.has_flags else players
            mover = env.agent_selection
            if self.observes_waiting:
                # Copied at once, since observe() may fill one buffer for everybody.
                others = [agent for agent in players if not terminations.get(agent)]
                observations |= {agent: _copied(env.observe(agent)) for agent in others}
            if not playing:
                self._take_last_turns(observations)
                return Outcome(observations, self._rewards.take(), terminations, truncations, infos, [], [mover])
            if mover in playing:
                self._look(observations)
                if self.turn_based and not self.observes_waiting and len(playing) < len(players):
                    # A player that has ended is told so on its next turn. Until then it can still be paid.
                    terminations = {agent: flag for agent, flag in terminations.items() if agent not in players}
                    truncations = {agent: flag for agent, flag in truncations.items() if agent not in players}
                    playing = players
                return Outcome(observations, self._rewards.take(), terminations, truncations, infos, playing, [mover])
            if mover != _NATURE:
                self._look_at_finished(observations)
            self._move(None)
        raise ContractError(f"agent_selection: expected a live agent, got {env.agent_selection!r} again and again")

    def _move(self, action: Any) -> None:
        mover = self.env.agent_selection
        self.env.step(action)
        self._rewards.note_step(mover, is_move=action is not None or mover == _NATURE)

    def _look(self, observations: dict[Hashable, Any]) -> None:
        """Take what `last()` has for the agent whose turn it is."""
        env, agent = self.env, self.env.agent_selection
        if not self.traits.last_works:
            observation = observations[agent] if agent in observations else env.observe(agent)
        else:
            try:
                observation, reward, *_ = env.last()
            except (AttributeError, NotImplementedError):
                self.found["last_works"] = False  # as with an old environment on a new base class
                raise
            self._rewards.note_last(agent, reward)
        observations.setdefault(agent, observation)

    def _look_at_finished(self, observations: dict[Hashable, Any]) -> None:
        """Nothing promises that a finished agent can be observed."""
        agent = self.env.agent_selection
        with contextlib.suppress(Exception):
            self._look(observations)
            observations[agent] = _copied(observations[agent])

    def _take_last_turns(self, observations: dict[Hashable, Any]) -> None:
        """Each finished agent has a last turn. Many environments cannot take it, as their authors' loops just stop."""
        env = self.env
        with contextlib.suppress(Exception):
            while (agent := env.agent_selection) in env.agents:
                self._look_at_finished(observations)
                if self.observes_waiting:
                    break
                env.step(None)
                if agent in env.agents:
                    break


class CycleGame(TurnGame):
    """One step is a turn of every agent, for a game whose metadata says `is_parallelizable`.

    That is often copied from a template, so nobody's view may change before its own turn has come.
    """

    kind = "PettingZoo AEC, with simultaneous moves"
    turn_based = False
    _shown: Outcome

    def reset(self, seed: int) -> Outcome:
        return self._for_all(super().reset(seed))

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        waiting, outcome = dict(actions), self._shown
        totals: dict[Hashable, Any] = {}
        terminations, truncations = dict[Hashable, Any](), dict[Hashable, Any]()
        while outcome.agents and (mover := self.env.agent_selection) in waiting:
            if outcome is not self._shown and not _is_same_view(outcome, self._shown, mover):
                self._note_turns(f"what {mover!r} sees changed between the start of a cycle and its turn")
            outcome = super().step({mover: waiting.pop(mover)})
            for agent, reward in outcome.rewards.items():
                totals[agent] = totals.get(agent, 0) + reward
            terminations |= outcome.terminations
            truncations |= outcome.truncations
        if waiting and (self.is_on_trial or any(agent in outcome.agents for agent in waiting)):
            self._note_turns("an agent moved twice before another had moved")
        return self._for_all(outcome._replace(rewards=totals, terminations=terminations, truncations=truncations))

    def _note_turns(self, sign: str) -> None:
        self.found["takes_turns"] = True
        if not self.is_on_trial:
            raise ContractError(
                f"metadata: is_parallelizable says that the agents move at once, but {sign}. Set it to False, so that "
                "the game is played in turns"
            )

    def _for_all(self, outcome: Outcome) -> Outcome:
        observations = {agent: _copied(observation) for agent, observation in outcome.observations.items()}
        try:
            for agent in outcome.agents:
                if agent not in observations:
                    observations[agent] = _copied(self.env.observe(agent))
        except Exception:
            self.found["takes_turns"] = True
            raise
        if self.is_on_trial:
            masks = [self.traits.mask_names.find(observations[a], outcome.infos.get(a)) for a in outcome.agents]
            if any(isinstance(mask, np.ndarray) and not mask.any() for mask in masks):
                self.found["takes_turns"] = True
        infos = {agent: copy.copy(info) for agent, info in outcome.infos.items()}
        self._shown = outcome._replace(observations=observations, infos=infos, movers=outcome.agents)
        return self._shown


def _copied(observation: Any) -> Any:
    return observation.copy() if type(observation) is np.ndarray else copy.deepcopy(observation)


def _is_same_view(first: Outcome, second: Outcome, agent: Hashable) -> bool:
    now, then = first.observations[agent], second.observations[agent]
    if type(now) is type(then) is np.ndarray and not first.infos.get(agent) and not second.infos.get(agent):
        return now.tobytes() == then.tobytes()
    find = MaskNames().find
    try:
        np.testing.assert_equal((now, find(now, first.infos.get(agent))), (then, find(then, second.infos.get(agent))))
    except (AssertionError, ValueError):
        return False
    return True
