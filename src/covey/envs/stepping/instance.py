"""One live Python environment, and how its steps become rows."""

import contextlib
import math
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.core.scenarios import PLAIN_START, Start
from covey.envs.apis.game import Game, Outcome
from covey.envs.apis.rewards import as_reward, team_reward
from covey.envs.controllers import RulesInEpisode
from covey.envs.python_env import PythonEnv, close_game, seed_global_random
from covey.envs.spaces.codecs import ContractError, ObservationCodec, mismatch
from covey.envs.spaces.mapping import Slot
from covey.envs.spaces.naming import agent_names

_STEPS_BETWEEN_SPACES = 16  # some environments build a space anew each time that they are asked for it


class Instance:
    """One live environment, which writes each step into its `row`, and each agent's shaping reward into `shaping`."""

    def __init__(self, env: PythonEnv, game: Game, row: Any, shaping: NDArray[np.float32] | None = None) -> None:
        self.game, self.seed, self.time = game, 0, 0
        self._env, self._row = env, row
        self._from_infos = list(row.costs.items())
        if env.shaping and shaping is not None:
            self._from_infos.append((env.shaping, shaping))
        self._time_limit = env.time_limit or math.inf
        self._named_slots = env.adapter.slots(row)
        self._slots: dict[Hashable, Slot] = {}
        self._state = None
        if env.spec.state and env.state_space:
            self._state = ObservationCodec(env.state_space, env.adapter.image_size, "state()")
        self._steady = False  # all who are listed act, and nobody has just left
        self._playing: set[Hashable] = set()
        self._shown: set[Hashable] = set()  # those whose slots hold an observation
        self._have_moved: set[Hashable] = set()  # those who have been asked to act in this episode
        self._fixed: dict[Hashable, list[int]] = {}  # the choices of the movers that are dead or have no legal action
        self._rules = RulesInEpisode(env.rules, env.spec) if env.rules else None
        self._innermost, self._spaces = game.innermost, SpaceWatch(game)

    def reset(self, seed: int, start: Start = PLAIN_START) -> None:
        scenario = self._env.scenarios.options[start.scenario]
        self._innermost.scenario = {name: scenario[name] for name in self._env.reset_options}
        self._counts = dict.fromkeys(self._env.measures, 0)  # of the steps on which each has had a value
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
        self._playing, self._shown, self._have_moved = set(), set(), set()
        for value in self._row.metrics.values():
            value[...] = np.nan
        self._write()
        self._write_from_infos(())
        if self._rules:
            self._rules.reset(start.with_teacher, seed)
            self._ask_rules(self._rules)
        self._spaces.require_unchanged(self.moving_slots())

    def step(self, discrete: Any, continuous: NDArray[np.float32]) -> None:
        self.time += 1
        self._seed_globals()
        actions = {agent: self._slots[agent].decode(discrete, continuous) for agent in self.outcome.movers}
        for agent, choices in self._fixed.items():
            actions[agent] = self._slots[agent].action.decode(choices, continuous[self._slots[agent].index])
        listed, moved, self.outcome = self.outcome.agents, self.outcome.movers, self.game.step(actions)
        if self._is_uneventful(listed):
            self._row.first[...] = False
            self._write_agents(listed, listed)
        else:
            self._write()
        self._write_from_infos(moved)
        if self._rules:
            self._ask_rules(self._rules)
        if not (self.time + self.seed) % _STEPS_BETWEEN_SPACES or self._innermost.is_on_trial:
            self._spaces.require_unchanged(self.moving_slots())

    def moving_slots(self) -> dict[Hashable, Slot]:
        """The slots of the agents that are in the episode, and whose actions the environment wants next."""
        return {agent: self._slots[agent] for agent in self.outcome.movers if agent in self._playing}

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

    def close(self) -> None:
        close_game(self.game)

    def _ask_rules(self, rules: RulesInEpisode) -> None:
        seen, infos = self.outcome.observations, self.outcome.infos
        rules.write(seen, infos, self._slots, self._row, self.seed * 1_000_003 + self.time)

    def _seed_globals(self) -> None:
        # Seeded anew on every call, so that environments in one process cannot draw each other's numbers.
        if self._env.uses_global_random:
            seed_global_random(self.seed * 1_000_003 + self.time)

    def _is_uneventful(self, listed: list[Hashable]) -> bool:
        """Whether all who were there act on, as on most steps. Who is where then need not be worked out again."""
        outcome = self.outcome
        return (
            self._steady
            and outcome.agents == listed == outcome.movers
            and self.time < self._time_limit
            and not outcome.has_flags
        )

    def _write(self) -> None:
        row, outcome = self._row, self.outcome
        terminated, truncated = self._endings()
        playing = set(outcome.agents)
        if outcome.has_flags:
            playing = {agent for agent in playing if not outcome.has_ended(agent)}
        if self.time >= self._time_limit:
            if not playing and not truncated:  # the environment's own limit, reported as a termination
                terminated, truncated = set(), terminated
            playing, truncated = set(), truncated | (playing & self._playing)
        if left := truncated and truncated & self.game.have_left:
            terminated, truncated = terminated | left, truncated - left
        alive, movers = playing | truncated, playing.intersection(outcome.movers)

        for array in (row.alive, row.acting, row.terminated):
            array.fill(0)
        for agent in terminated:
            row.terminated[self._slot(agent).index] = True
        # One that is cut off is shown as if it were to act, so that its value can be bootstrapped.
        if self._env.spec.observes_waiting:
            acting = alive.intersection(outcome.movers) if self.game.turn_based else movers | truncated
            shown = alive
        else:
            acting = shown = movers | {agent for agent in truncated if outcome.observations.get(agent) is not None}
        for agent in alive:
            slot = self._slot(agent)
            row.alive[slot.index], row.acting[slot.index] = True, agent in acting
            if agent not in shown:
                slot.wait()
        for agent in self._shown - alive:
            self._slots[agent].clear()
        self._playing, self._shown, self._fixed, self._innermost.idle = playing, alive, {}, ()
        # An environment may still want an action of a dead agent, and then a legal one.
        resting = set(outcome.agents if self._env.api.keep_dead else outcome.movers) - movers
        for agent in resting if playing else ():
            if choices := self._slot(agent).first_legal(outcome.observations.get(agent), outcome.infos.get(agent)):
                self._fixed[agent] = choices
        is_simultaneous = not self.game.turn_based and len(movers) == len(playing) == len(outcome.agents)
        self._steady = is_simultaneous and not (terminated or truncated)
        row.first[...], row.last[...], row.terminal[...] = self.time == 0, not playing, not alive
        self._write_agents(shown, movers, newcomers=movers - self._have_moved)
        self._have_moved |= movers

    def _write_agents(
        self, alive: Collection[Hashable], movers: Collection[Hashable], newcomers: Collection[Hashable] = ()
    ) -> None:
        outcome, idle = self.outcome, []
        self._write_rewards()
        for agent in alive:
            slot, moves = self._slots[agent], movers is alive or agent in movers
            observation = outcome.observations.get(agent)
            # A newcomer's observation may be None, because nothing has happened yet for it to see.
            if observation is not None or (agent in newcomers and agent in outcome.observations):
                if not slot.write(observation, outcome.infos.get(agent), moves):
                    idle.append(agent)
            elif moves:
                raise mismatch(f"agent {agent!r}, observation", (), "one for every agent that is to act", "none")
            elif agent in self._playing:
                slot.wait()
        if idle:
            self._write_idle(idle)
        if self._state:
            self._write_state(self._state, over=not self._playing)
        if self._env.measures:
            self._write_metrics()

    def _write_idle(self, idle: list[Hashable]) -> None:
        """An agent that has no legal action does not act. An environment that needs an action gets its first one."""
        self._steady, self._innermost.idle = False, set(idle)
        for agent in idle:
            slot = self._slots[agent]
            self._row.acting[slot.index], self._fixed[agent] = False, [0] * self._env.spec.heads
            if not self._env.spec.observes_waiting:
                slot.wait()

    def _write_rewards(self) -> None:
        """Every reward counts, also that of an agent which has left the episode or has yet to join it."""
        rewards, out, has_other_keys = self.outcome.rewards, self._row.reward, False
        out.fill(0)
        for agent, reward in rewards.items():
            if (slot := self._slots.get(agent)) is None:
                has_other_keys = True
            elif isinstance(reward, float):
                out[slot.index] = reward
            elif reward is not None or agent in self._playing:
                out[slot.index] = as_reward(agent, reward)
        if has_other_keys and self._innermost.knows_all_agents:
            out += team_reward(rewards, self._slots)

    def _endings(self) -> tuple[set[Hashable], set[Hashable]]:
        """Who was terminated, and who truncated. Termination wins, and covers an agent that left without a word."""
        outcome, terminated, truncated = self.outcome, set[Hashable](), set[Hashable]()
        listed = set(outcome.agents)
        if not outcome.has_flags:
            return self._playing - listed, truncated
        for agent in self._playing:
            if outcome.is_truncated(agent) and not outcome.terminations.get(agent):
                truncated.add(agent)
            elif outcome.is_terminated(agent) or agent not in listed:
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

    def _write_from_infos(self, moved: Collection[Hashable]) -> None:
        """The costs and the shaping rewards of those who have just moved. A waiting player's info stays as it was."""
        for key, values in self._from_infos:
            values[:] = 0
            for agent in moved:
                values[self._slots[agent].index] = _info_number(self.outcome, key, agent, list(self._slots))

    def _write_metrics(self) -> None:
        for measure, total in zip(self._env.measures, self._row.metrics.values(), strict=True):
            key, infos = measure.key, self.outcome.infos
            values = [info[key] for info in (infos, *infos.values()) if isinstance(info, Mapping) and key in info]
            if values and (self.time or measure.kind in ("", "sum")):  # a reset is no step
                self._counts[measure] += 1
                try:
                    numbers = np.asarray(values, float).ravel()
                except (TypeError, ValueError):
                    raise mismatch("info", (key,), "a number", f"{values[0]!r:.60}") from None
                total[...] = measure.after(total, numbers, self._counts[measure], np)


def _info_number(outcome: Outcome, key: str, agent: Hashable, everybody: list[Hashable]) -> float:
    """The entry is in the agent's own info, or in the common one. It is a number, or has one for each agent."""
    own = outcome.infos.get(agent)
    value = own[key] if isinstance(own, Mapping) and key in own else outcome.infos.get(key, 0.0)
    with contextlib.suppress(LookupError, TypeError, ValueError):
        if isinstance(value, Mapping):
            value = value[agent]
        elif np.size(value) == len(everybody):
            value = np.ravel(value)[everybody.index(agent)]
        if math.isfinite(number := float(np.asarray(value).item())):
            return number
    raise mismatch("info", (key,), "a finite number, or one for each agent", f"{value!r:.60}")


class SpaceWatch:
    """Notices when an environment changes an agent's action space, for which the policy is built once."""

    def __init__(self, game: Game) -> None:
        self._game = game.innermost
        self._known: dict[Hashable, Any] = {}  # each agent's space when it was last compared in full

    def require_unchanged(self, slots: Mapping[Hashable, Slot]) -> None:
        for agent, slot in slots.items():
            if (space := self._game.current_action_space(agent)) is None:
                return
            if (sizes := _sizes(space)) == self._known.get(agent):
                continue
            if not self._game.describes_action(agent, slot.action.space):
                spec = slot.action.spec
                bounds = f" from {list(spec.low)!r:.60} to {list(spec.high)!r:.60}" if spec.low else ""
                raise ContractError(
                    f"agent {agent!r}, action_space: expected it to stay the same ({spec}{bounds}), but it changed to "
                    f"{space!r:.80}. Declare one space that holds for every episode. Then give an action mask for the "
                    "choices that are legal, or scale a continuous action to its current bounds in step()"
                )
            self._known[agent] = sizes


def _sizes(space: Any) -> Any:
    """The counts and the bounds of a space, which are much quicker to compare than to describe."""
    if isinstance(count := getattr(space, "n", None), int | np.integer):
        return int(count), int(getattr(space, "start", 0))
    if (parts := getattr(space, "spaces", None)) is not None:
        return [_sizes(part) for part in (parts.values() if isinstance(parts, Mapping) else parts)]
    return [np.asarray(getattr(space, name, 0)).tobytes() for name in ("low", "high", "nvec", "shape")]
