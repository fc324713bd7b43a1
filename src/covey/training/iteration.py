"""The state of a run, and the part of an iteration that does not depend on where the environment runs."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from covey.core.algorithm import Algorithm, Metrics, Tally
from covey.core.arrays import index, split_key
from covey.core.parallel import DEVICE_AXIS, data_parallel
from covey.core.scenarios import DEFAULT_SCENARIO, Scenarios
from covey.core.specs import EnvSpec
from covey.core.steps import Action, Progress, Rollout, TimeStep
from covey.core.team import Team
from covey.core.totals import EpisodeTotals, groups
from covey.envs.profile.evidence import Evidence, shared_rewards
from covey.envs.profile.sides import possible_sides
from covey.envs.profile.task_profile import TaskProfile
from covey.errors import InputError
from covey.play.assignment import ByTeam, Policies, TeamAssignment, as_key, draw_noise, initial_memories
from covey.play.magnitudes import magnitudes

NOISE, ENVIRONMENT, UPDATE = _PURPOSES = range(3)  # of a key
_SHAPING_OVER = 0.5  # the share of a run over which shaping rewards fade out
_WORD = 2**24  # steps are counted in two words, because one int32 overflows in a long run


class RunState(NamedTuple):
    """A whole run as one tree."""

    root_key: Array
    iteration: Array
    steps: Array  # high and low word
    learners: ByTeam  # each algorithm's state
    memories: ByTeam
    step: TimeStep  # where each environment stands
    running: EpisodeTotals
    worlds: Any  # the states of compiled environments

    def key(self, purpose: int) -> PRNGKeyArray:
        return jax.random.fold_in(as_key(self.root_key), len(_PURPOSES) * (self.iteration + 1) + purpose)

    def progress(self, total: Array) -> Progress:
        return Progress(self.steps[0] * float(_WORD) + self.steps[1], total)


def steps_taken(words: Array) -> int:
    """`RunState.steps` as one number."""
    return int(words[0]) * _WORD + int(words[1])


class Update(NamedTuple):
    """The argument of a training hook. It describes one update of one team.

    A hook runs inside the compiled training loop, so it must be a pure JAX function.

    Attributes:
        team: The team that was updated.
        rollout: The team's view of the rollout that it learned from.
        before: The algorithm's state before the update.
        after: The algorithm's state after the update.
        progress: How far the run had got before this rollout.
        metrics: The metrics that the update returned.
    """

    team: Team
    rollout: Rollout
    before: Any
    after: Any
    progress: Progress
    metrics: Metrics

    def __repr__(self) -> str:
        return f"<Update of team {self.team.name!r}, with the metrics {', '.join(self.metrics)}>"


Hook: TypeAlias = Callable[[Update], Mapping[str, ArrayLike]]


Sums: TypeAlias = dict[tuple[str, ...], Array]
"""By the names of some metrics, an array with a row of sum and count for each."""


class Stats(NamedTuple):
    """What one iteration reports."""

    steps: Array
    episodes: Array
    sums: Sums
    faults: dict[str, Array]  # for each of the algorithms' metrics, whether it is not finite
    magnitudes: dict[str, Array]  # the largest in the environment's outputs, by agent; infinite if one is not finite
    has_diverged: dict[str, Array] | None = None  # for each team, whether the devices' copies of its state differ
    evidence: Evidence | None = None  # while the task's profile is open to revision

    @property
    def failed(self) -> Array:
        flags = [*self.faults.values(), *(jnp.isinf(sizes).any() for sizes in self.magnitudes.values())]
        return jnp.stack(flags).any()


@dataclass(frozen=True)
class Iteration:
    assignment: TeamAssignment
    hook: Hook | None = None
    devices: int = 1  # with more, `prepare`, `act` and `learn` run inside a `shard_map`, on one device's environments
    profile: TaskProfile | None = None
    scenarios: Scenarios = DEFAULT_SCENARIO  # from which a collector draws one for each episode

    def start(self, root_key: Array, step: TimeStep, worlds: Any) -> RunState:
        learners = self.assignment.init(jax.random.fold_in(as_key(root_key), 0))
        policies = self.assignment.policies(learners, Progress(jnp.zeros(()), jnp.ones(())))
        memories = initial_memories(policies, (self.assignment.shape.envs,))
        counters = jnp.zeros((), jnp.uint32), jnp.zeros(2, jnp.int32)
        return RunState(root_key, *counters, learners, memories, step, EpisodeTotals.start(step), worlds)

    def prepare(self, state: RunState, total: Array) -> tuple[Policies, ByTeam]:
        """The policies for the next rollout, and all their noise."""
        policies = self.assignment.policies(state.learners, state.progress(total))
        keys = self.keys_by_step(state.key(NOISE))
        return policies, jax.vmap(jax.vmap(lambda key: draw_noise(policies, key)))(keys)

    def keys_by_step(self, key: PRNGKeyArray) -> PRNGKeyArray:
        """As [time, environment]. An environment gets the same keys whichever device it is on."""
        return self._own_environments(jax.random.split(key, self.assignment.shape), axis=1)

    def act(
        self, policies: Policies, memories: ByTeam, step: TimeStep, noises: ByTeam
    ) -> tuple[ByTeam, Action, ByTeam]:
        """In every environment at once."""
        return jax.vmap(functools.partial(self.assignment.act, policies, training=True))(
            memories, step, noises, self._swapped
        )

    @property
    def _swapped(self) -> Array:
        return self._own_environments(jnp.arange(self.assignment.shape.envs) % 2 == 1, axis=0)

    def _own_environments(self, array: Array, axis: int) -> Array:
        if self.devices == 1:
            return array
        count = self.assignment.shape.envs // self.devices
        return jax.lax.dynamic_slice_in_dim(array, count * jax.lax.axis_index(DEVICE_AXIS), count, axis)

    def _with_sides_swapped(self, played: Rollout) -> Rollout:
        return self.assignment.side_swap.rollout(played, self._swapped) if self.assignment.side_swap else played

    def _to_learn_from(self, played: Rollout) -> Rollout:
        if self.assignment.side_swap and self.assignment.plays_itself:
            return self.assignment.side_swap.from_both_seats(played, self._swapped)
        return self._with_sides_swapped(played)

    def learn(
        self, state: RunState, rollout: Rollout, total: Array, shaping: Array | None = None
    ) -> tuple[RunState, Stats]:
        """`shaping` has a reward for each step and agent. The learners get it, and the scores do not."""
        progress = state.progress(total)
        policies = self.assignment.policies(state.learners, progress)
        sizes, latest = magnitudes(self.assignment.env, rollout.steps), index(rollout.steps, -1)
        played = rollout
        env, as_scored, evidence = self.assignment.env, self._with_sides_swapped(played).steps, None
        running, so_far = jax.lax.scan(
            lambda running, step: (running.add(step),) * 2, state.running, index(as_scored, slice(1, None))
        )
        sums = _episode_sums(env, so_far, index(as_scored, slice(1, None)))
        if self.profile and self.profile.is_open:
            evidence = Evidence.of(env, possible_sides(env), as_scored, so_far)
        if self.profile and self.profile.shared_reward:
            missed = shared_rewards(env, played.steps, played.steps.alive[:-1] | played.steps.alive[1:]).missed
            rollout = _with_added_rewards(rollout, jnp.pad(missed, ((1, 0), (0, 0), (0, 0))))
        if shaping is not None:
            weight = (1 - progress.fraction / _SHAPING_OVER).clip(0)
            rollout = _with_added_rewards(rollout, weight * shaping)
            sums["shaping",] = jnp.stack([weight, 1])[None]
        rollout, learners, faults = self._to_learn_from(rollout), dict(state.learners), {}
        keys = split_key(state.key(UPDATE), len(learners))
        for (team, algorithm), key in zip(self.assignment.members, keys, strict=True):
            before = learners[team.name]
            learners[team.name], metrics = self._update(algorithm, before, rollout, policies, progress, key)
            for name, value in metrics.items():
                faults[f"{algorithm.name}'s {name} (team {team.name!r})"] = ~jnp.isfinite(jnp.asarray(value)).all()
            if self.hook and algorithm.learns:
                update = Update(team, team.view_rollout(rollout), before, learners[team.name], progress, metrics)
                metrics = metrics | {f"hook/{name}": jnp.asarray(value) for name, value in self.hook(update).items()}
            sums |= _as_sums(metrics, team, self.assignment.prefix(team))

        taken = (~played.steps.last[:-1]).sum()
        taken = taken if self.devices == 1 else jax.lax.psum(taken, DEVICE_AXIS)
        steps = jnp.stack(jnp.divmod(state.steps[1] + taken, _WORD)).at[0].add(state.steps[0])
        state = state._replace(
            iteration=state.iteration + 1,
            steps=steps,
            learners=learners,
            step=latest,
            running=running,
        )
        return state, Stats(taken, played.steps.last[1:].sum(), sums, faults, sizes, evidence=evidence)

    def _update(self, algorithm: Algorithm[Any], state: Any, rollout: Rollout, *rest: Any) -> tuple[Any, Metrics]:
        if self.devices == 1:
            return algorithm.update(state, rollout, *rest)
        if (own := algorithm.for_devices(self.devices)) is None:
            return algorithm.update(state, jax.lax.all_gather(rollout, DEVICE_AXIS, axis=1, tiled=True), *rest)
        with data_parallel():
            return own.update(state, rollout, *rest)


def _episode_sums(env: EnvSpec, so_far: EpisodeTotals, steps: TimeStep) -> Sums:
    """`so_far` holds each environment's episode as of each of the steps."""
    so_far, ended = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), so_far), steps.last.ravel()
    (returns, appeared), names = so_far.by_group(env), list(groups(env))
    by_group = jax.vmap(_sum_and_count, 1)(returns, ended[:, None] & appeared)
    sums: Sums = {("return",): by_group[:1], ("length",): _sum_and_count(so_far.length, ended)[None]}
    if len(names) > 1:
        sums[tuple(f"return/{name}" for name in names)] = by_group
    for name, values in steps.metrics.items():
        sums[f"info/{name}",] = _sum_and_count(values.ravel(), ended & jnp.isfinite(values.ravel()))[None]
    return sums


def _with_added_rewards(rollout: Rollout, rewards: Array) -> Rollout:
    steps = rollout.steps
    is_paid = (steps.alive | steps.terminated) & ~steps.first[..., None]
    return rollout._replace(steps=steps._replace(reward=steps.reward + jnp.where(is_paid, rewards, 0)))


def _sum_and_count(values: Array, valid: Array) -> Array:
    return jnp.stack([jnp.where(valid, values, 0).sum(dtype=jnp.float32), valid.sum(dtype=jnp.float32)])


def _as_sums(metrics: Metrics, team: Team, prefix: str) -> Sums:
    sums: Sums = {}
    for name, value in metrics.items():
        if isinstance(value, Tally):
            sums[prefix + name,] = jnp.stack(value, dtype=jnp.float32)[None]
            continue
        if jnp.shape(value) not in ((), (team.size,)):
            raise InputError(
                f"Metric {name!r} has shape {value.shape}. Give one number, or one for each of {team.size} agents."
            )
        names = [f"{name}/{agent}" for agent in team.agents] if jnp.ndim(value) else [name]
        numbers = jnp.ravel(value)
        sums[tuple(prefix + each for each in names)] = jax.vmap(_sum_and_count)(numbers, jnp.isfinite(numbers))
    return sums
