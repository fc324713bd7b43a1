"""Environments that run in Python: how one is described, and how its steps become rows."""

import contextlib
import math
import random
import traceback
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.core.errors import InputError, RunError, warn_once
from covey.core.specs import LONGEST_EPISODE, EnvSpec
from covey.envs.adapters.games import Game, Outcome, as_game
from covey.envs.spaces.codecs import ContractError, ObservationCodec, mismatch
from covey.envs.spaces.descriptions import Space
from covey.envs.spaces.mapping import Adapter, Slot
from covey.envs.spaces.naming import agent_names

_in_use: weakref.WeakSet[Game] = weakref.WeakSet()


@dataclass(frozen=True)
class HostedEnv:
    """All that a process needs to play the environment."""

    factory: Callable[..., Any]
    adapter: Adapter
    state_space: Space | None = None
    time_limit: int = 0
    info: tuple[str, ...] = ()  # KEY for its final value, KEY:sum for its sum over an episode
    uses_global_random: bool = False

    @property
    def spec(self) -> EnvSpec:
        return self.adapter.spec


def build(factory: Callable[[], Any]) -> Any:
    """Call a factory. What it draws from the global generators is the same every time, and they are left as found."""
    with keeping_global_random():
        seed_global_random(0)
        return factory()


def start_game(env: Any) -> Game:
    game = as_game(env)
    if any(getattr(other.env, "unwrapped", other.env) is getattr(env, "unwrapped", env) for other in _in_use):
        raise InputError("The factory returned the same environment twice. It must build a new one on every call.")
    _in_use.add(game)
    return game


def close_game(game: Game) -> None:
    _in_use.discard(game)
    try:
        game.close()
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


def warn_of_cut(steps: int) -> None:
    warn_once(f"Episodes are being cut at {steps:,} steps. Set --time-limit to choose the length.")


def user_failure(error: BaseException, where: str) -> RunError:
    """An error in the user's code, with their part of the traceback."""
    if isinstance(error, ContractError):
        return ContractError(
            " ".join([f"The environment broke its contract {where}: {error}.", *getattr(error, "__notes__", ())])
        )
    ours = str(Path(__file__).parents[1])
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)] or report.stack
    return RunError(f"The environment raised an error {where}:\n{''.join(report.format()).rstrip()}")


class Instance:
    """One live environment, which writes each step into its `row`."""

    def __init__(self, env: HostedEnv, game: Game, row: Any) -> None:
        self.game, self.seed, self.time = game, 0, 0
        self._env, self._row = env, row
        self._named_slots = env.adapter.slots(row)
        self._slots: dict[Hashable, Slot] = {}
        self._state = None
        if env.spec.state and env.state_space:
            self._state = ObservationCodec(env.state_space, env.adapter.image_size, "state()")
        self._steady = False  # all who are listed act, and nobody has just left
        self._playing: set[Hashable] = set()
        self._shown: set[Hashable] = set()  # those whose slots hold an observation

    def reset(self, seed: int) -> None:
        self.seed, self.time = seed, 0
        self._seed_globals()
        self.outcome = self.game.reset(seed)
        if not self._slots or not self._slots.keys() >= set(self.outcome.agents):
            names = agent_names(self.game.possible_agents()).items()
            self._slots = {agent: self._named_slots[name] for agent, name in names if name in self._named_slots}
        if not self.outcome.agents:
            raise ContractError("agents: expected at least one after reset(), got none")
        for slot in self._named_slots.values():
            slot.clear()
        self._playing, self._shown = set(), set()
        for value in self._row.metrics.values():
            value[...] = np.nan
        self._write()

    def step(self, discrete: Any, continuous: NDArray[np.float32]) -> None:
        self.time += 1
        self._seed_globals()
        actions = {agent: self._slots[agent].decode(discrete, continuous) for agent in self.outcome.movers}
        listed, self.outcome = self.outcome.agents, self.game.step(actions)
        if self._is_uneventful(listed):
            self._row.first[...] = False
            self._write_agents(listed, listed)
        else:
            self._write()

    def require_finite(self) -> None:
        for slot in self._named_slots.values():
            slot.require_finite()
            if not math.isfinite(reward := self._row.reward[slot.index]):
                raise mismatch(f"agent {slot.name!r}, reward", (), "a finite number", reward)
        if self._state:
            self._state.require_finite(*self._row.state)

    @property
    def place(self) -> str:
        return f"at step {self.time} of the episode with seed {self.seed}"

    def _seed_globals(self) -> None:
        # Seeded anew on every call, so that environments in one process cannot draw each other's numbers.
        if self._env.uses_global_random:
            seed_global_random(self.seed * 1_000_003 + self.time)

    def _is_uneventful(self, listed: list[Hashable]) -> bool:
        """Whether all who were there act on, as on most steps. Who is where then need not be worked out again."""
        outcome = self.outcome
        return (
            self._steady
            and outcome.agents == listed
            and self.time < (self._env.time_limit or LONGEST_EPISODE)
            and not any(outcome.terminations.values())
            and not any(outcome.truncations.values())
        )

    def _write(self) -> None:
        row, outcome = self._row, self.outcome
        terminated, truncated = self._endings()
        playing = {agent for agent in outcome.agents if not _flagged(outcome, agent)}
        if self.time >= (self._env.time_limit or LONGEST_EPISODE):
            if not self._env.time_limit:
                warn_of_cut(LONGEST_EPISODE)
            if not playing and not truncated:  # the environment's own limit, reported as a termination
                terminated, truncated = set(), terminated
            playing, truncated = set(), truncated | (playing & self._playing)
        alive, movers = playing | truncated, playing.intersection(outcome.movers)

        row.reward[:] = row.alive[:] = row.acting[:] = row.terminated[:] = 0
        for agent in terminated:
            row.reward[self._slot(agent).index], row.terminated[self._slot(agent).index] = _reward(outcome, agent), True
        for agent in alive:
            row.alive[self._slot(agent).index] = True
            row.acting[self._slot(agent).index] = agent in outcome.movers or not self.game.turn_based
        for agent in self._shown - alive:
            self._slots[agent].clear()
        self._playing, self._shown = playing, alive
        self._steady = not (self.game.turn_based or terminated or truncated) and len(playing) == len(outcome.agents)
        row.first[...], row.last[...], row.terminal[...] = self.time == 0, not playing, not alive
        self._write_agents(alive, movers)

    def _write_agents(self, alive: Collection[Hashable], movers: Collection[Hashable]) -> None:
        outcome, rewards = self.outcome, self._row.reward
        for agent in alive:
            slot, moves = self._slots[agent], movers is alive or agent in movers
            rewards[slot.index] = _reward(outcome, agent)
            if (observation := outcome.observations.get(agent)) is not None:
                slot.write(observation, outcome.infos.get(agent), moves)
            elif moves:
                raise mismatch(f"agent {agent!r}, observation", (), "one for every agent that is to act", "none")
        if self._state:
            self._write_state(self._state, over=not self._playing)
        if self._env.info:
            self._write_metrics()

    def _endings(self) -> tuple[set[Hashable], set[Hashable]]:
        """Who was terminated, and who truncated. Termination wins, and covers an agent that left without a word."""
        outcome, terminated, truncated = self.outcome, set(), set()
        listed = set(outcome.agents)
        for agent in self._playing:
            if _flag(outcome.truncations, agent) and not outcome.terminations.get(agent):
                truncated.add(agent)
            elif _flag(outcome.terminations, agent) or agent not in listed:
                terminated.add(agent)
        return terminated, truncated

    def _slot(self, agent: Hashable) -> Slot:
        if agent not in self._slots:
            known = f"one of possible_agents {list(self._slots)!r:.200}"
            raise ContractError(f"agents: expected {known}, got {agent!r}. List every agent that can appear there")
        return self._slots[agent]

    def _write_state(self, codec: ObservationCodec, over: bool) -> None:
        if self._row.terminal:
            return
        arrays = (self._row.state.vector, *self._row.state.images)
        before = [array.copy() for array in arrays if over]
        try:
            codec.encode(self.game.state(), *self._row.state)
            if over:
                codec.require_finite(*self._row.state)
        except Exception as error:
            if not over:
                error.add_note("To train on the joined observations in place of state(), use --no-state.")
                raise
            for array, earlier in zip(arrays, before, strict=True):
                array[...] = earlier  # nothing promises a state after the last step

    def _write_metrics(self) -> None:
        for entry, total in zip(self._env.info, self._row.metrics.values(), strict=True):
            key, infos = entry.removesuffix(":sum"), self.outcome.infos
            values = [info[key] for info in (infos, *infos.values()) if isinstance(info, Mapping) and key in info]
            if values:
                try:
                    value = np.mean(np.asarray(values, float))
                except (TypeError, ValueError):
                    raise mismatch("info", (key,), "a number", f"{values[0]!r:.60}") from None
                total[...] = value + (np.nan_to_num(total) if key != entry else 0)


def _flag(flags: Mapping[Any, Any], agent: Hashable) -> bool:
    return bool(flags.get(agent) or flags.get("__all__"))


def _flagged(outcome: Outcome, agent: Hashable) -> bool:
    return _flag(outcome.terminations, agent) or _flag(outcome.truncations, agent)


def _reward(outcome: Outcome, agent: Hashable) -> float:
    reward = outcome.rewards.get(agent, 0.0)
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        raise mismatch(f"agent {agent!r}, reward", (), "one number", f"{reward!r:.60}") from None
