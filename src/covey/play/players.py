"""Players that learn nothing themselves: random play, a pool of players, and self-play's past versions."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core import Action, Algorithm, Mode, Policy, Preferences, Progress, Rollout, RolloutShape, Team, TimeStep
from covey.core.algorithm import Messages, Metrics, Tally
from covey.core.arrays import index, select
from covey.core.script import Fixed
from covey.parts import ActionNoise


class PolicyWrapper(Policy):
    """A policy that changes what another sees or does, and has that one's memory and noise."""

    policy: Policy

    def initial_memory(self) -> Any:
        return self.policy.initial_memory()

    def noise(self, key: PRNGKeyArray) -> Any:
        return self.policy.noise(key)

    def messages(self, memory: Any) -> Messages | None:
        return self.policy.messages(memory)


class RandomPolicy(Policy):
    team: Team = eqx.field(static=True)

    def noise(self, key: PRNGKeyArray) -> ActionNoise:
        return ActionNoise.draw(self.team, key)

    def act(self, memory: None, step: TimeStep, noise: ActionNoise, mode: Mode) -> tuple[None, Action, None]:
        return None, noise.uniform(self.team, step), None

    def preferences(self, memory: None, step: TimeStep, noise: ActionNoise) -> Preferences | None:
        legal = self.team.legal(step)
        return None if self.team.dims else Preferences(legal / legal.sum(-1, keepdims=True))


class Random(Fixed):
    """Uniformly random legal actions."""

    name = "random"

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> Policy:
        return RandomPolicy(team)


class Pool(Policy):
    """Draws a player for each episode, from past versions of a learner, saved policies, scripts or random play.

    Players that differ only in their weights are stacked, and cost as much to run as one of them. The chances are an
    array, so they can change without compiling again. The memory is the number of the episode's player, followed by
    one memory for each stack.
    """

    stacks: tuple[Policy, ...]  # each with a leading axis over its players
    chances: Float[Array, " player"]  # in proportion, for the players of all the stacks in order

    @classmethod
    def of(cls, players: Sequence[Policy], chances: Sequence[float]) -> Self:
        """A pool of policies that all play the same team."""
        alike: dict[Any, list[int]] = {}
        for number, player in enumerate(players):
            leaves, structure = jax.tree.flatten(player)
            alike.setdefault((structure, tuple(map(jnp.shape, leaves)) or number), []).append(number)
        stacks = [jax.tree.map(lambda *x: jnp.stack(x), *(players[i] for i in numbers)) for numbers in alike.values()]
        return cls(tuple(stacks), jnp.array([chances[i] for numbers in alike.values() for i in numbers], jnp.float32))

    def initial_memory(self) -> tuple[Any, ...]:
        return jnp.zeros((), jnp.int32), *(index(stack, 0).initial_memory() for stack in self.stacks)

    def noise(self, key: PRNGKeyArray) -> tuple[Any, ...]:
        draw_key, *keys = jax.random.split(key, 1 + len(self.stacks))
        noises = (index(stack, 0).noise(own) for stack, own in zip(self.stacks, keys, strict=True))
        return jax.random.uniform(draw_key), *noises

    def act(self, memory: Any, step: TimeStep, noise: Any, mode: Mode) -> tuple[Any, Action, None]:
        (playing, *memories), (draw, *noises), ends = memory, noise, jnp.cumsum(self.chances)
        playing = jnp.where(step.first, (ends[:-1] <= draw * ends[-1]).sum(), playing)
        action: Any = None
        first = 0
        for i, stack in enumerate(self.stacks):
            size = next(map(len, jax.tree.leaves(stack)), 1)  # a policy with no weights is a stack of one
            player = index(stack, (playing - first).clip(0, size - 1) if size > 1 else 0)
            memories[i], own, _ = player.act(memories[i], step, noises[i], mode)
            action = select(playing >= first, own, action) if i else own
            first += size
        return (playing, *memories), action, None

    def messages(self, memory: Any) -> Messages | None:
        """With several stacks, whose messages need not have one shape, it shows none."""
        return index(self.stacks[0], 0).messages(memory[1]) if len(self.stacks) == 1 else None


class PastVersions(NamedTuple):
    versions: Policy  # with a leading axis
    count: Array  # type: ignore[assignment]  # of those that have ever been added


class OpponentState(NamedTuple):
    pool: PastVersions
    lead: Array  # the learner's reward less the opponent's, since the last check
    last_check: Array  # the step of that check


class Opponent(Algorithm[OpponentState]):
    """The opponent in self-play, which is a pool of past versions of the learner.

    Every `every` steps it checks the learner. A pool adds a copy; a single opponent moves only if it was behind.
    """

    name, learns = "opponent", False

    sample: bool = True
    learner: Algorithm[Any] = dataclasses.field(repr=False)
    learner_team: Team = dataclasses.field(repr=False)
    every: int
    size: int
    tau: float

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> OpponentState:
        return self.starting_from(self.learner.init(self.learner_team, shape, key))

    def starting_from(self, learner: Any) -> OpponentState:
        """From a state of the learner's."""
        first = self.learner.policy(learner, Progress(jnp.zeros(()), jnp.ones(())))
        versions = jax.tree.map(lambda x: jnp.stack([x] * self.size), first)
        return OpponentState(PastVersions(versions, jnp.ones((), jnp.int32)), jnp.zeros(()), jnp.zeros(()))

    def policy(self, state: OpponentState, progress: Progress) -> Policy:
        return Pool((state.pool.versions,), (jnp.arange(self.size) < state.pool.count).astype(jnp.float32))

    def update(
        self,
        state: OpponentState,
        rollout: Rollout,
        policies: Mapping[str, Policy],
        progress: Progress,
        key: PRNGKeyArray,
    ) -> tuple[OpponentState, Metrics]:
        steps, pool = index(rollout.steps, slice(1, None)), state.pool
        lead = state.lead + 2 * self.learner_team.view(steps).reward.sum() - steps.reward.sum()
        is_due = progress.steps >= state.last_check + float(self.every)
        changes = is_due & ((lead > 0) | (self.size > 1))
        place, tau = pool.count % self.size, changes * (self.tau if self.size == 1 else 1.0)
        versions = jax.tree.map(
            lambda old, new: old.at[place].set(((1 - tau) * old[place] + tau * new).astype(old.dtype)),
            pool.versions,
            policies[self.learner_team.name],
        )
        lead, last_check = select(is_due, (jnp.zeros(()), progress.steps), (lead, state.last_check))
        pool = PastVersions(versions, pool.count + changes)
        return OpponentState(pool, lead, last_check), {"opponent_updates": Tally(changes, is_due)}
