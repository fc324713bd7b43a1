"""The opponent in self-play: past versions of the learner."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.core import Algorithm, Metrics, Policy, Progress, Rollout, RolloutShape, Tally, Team, index, select
from covey.play.players import Pool


class PastVersions(NamedTuple):
    versions: Policy  # with a leading axis
    count: Array  # type: ignore[assignment]  # of those that have ever been added


class State(NamedTuple):
    pool: PastVersions
    lead: Array  # the learner's reward less the opponent's, since the last check
    last_check: Array  # the step of that check


class Opponent(Algorithm[State]):
    """Every `every` steps it checks the learner. A pool adds a copy; a single opponent moves only if it was behind."""

    name, learns = "opponent", False

    sample: bool = True
    learner: Algorithm[Any] = dataclasses.field(repr=False)
    learner_team: Team = dataclasses.field(repr=False)
    every: int
    size: int
    tau: float

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> State:
        return self.starting_from(self.learner.init(self.learner_team, shape, key))

    def starting_from(self, learner: Any) -> State:
        """From a state of the learner's."""
        first = self.learner.policy(learner, Progress(jnp.zeros(()), jnp.ones(())))
        versions = jax.tree.map(lambda x: jnp.stack([x] * self.size), first)
        return State(PastVersions(versions, jnp.ones((), jnp.int32)), jnp.zeros(()), jnp.zeros(()))

    def policy(self, state: State, progress: Progress) -> Policy:
        return Pool((state.pool.versions,), (jnp.arange(self.size) < state.pool.count).astype(jnp.float32))

    def update(
        self, state: State, rollout: Rollout, policies: Mapping[str, Policy], progress: Progress, key: PRNGKeyArray
    ) -> tuple[State, Metrics]:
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
        return State(pool, lead, last_check), {"opponent_updates": Tally(changes, is_due)}
