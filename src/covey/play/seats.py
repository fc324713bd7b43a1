"""Telling a policy that plays both sides which of them it is on, where the observations need not say so."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from covey.core.algorithm import Mode, Policy, Preferences
from covey.core.specs import EnvSpec, Roster, Side
from covey.core.steps import Action, TimeStep
from covey.core.team import Team
from covey.play.players import PolicyWrapper


def with_seat_entry(env: EnvSpec) -> EnvSpec:
    """The spec with room for the seat at the end of each observation."""
    roles = tuple(
        dataclasses.replace(role, observation=dataclasses.replace(role.observation, size=role.observation.size + 1))
        for role in env.roles
    )
    return dataclasses.replace(env, roles=roles, observes_seat=True)


def with_seats(step: TimeStep, roster: Roster, second: Side) -> TimeStep:
    """One step of these agents, with the seat in each observation: 1 on the `second` side, and otherwise 0."""
    observations = tuple(
        seen._replace(vector=jnp.concatenate([seen.vector, np.isin(role.agents, second.agents)[:, None]], -1))
        for role, seen in zip(roster.roles, step.observations, strict=True)
    )
    return step._replace(observations=observations)


class SeatedPolicy(PolicyWrapper):
    """A policy that self-play told its seat, playing on observations that lack it."""

    team: Team = eqx.field(static=True)
    second: Side = eqx.field(static=True)

    def members(self) -> tuple[Policy, ...]:
        return tuple(SeatedPolicy(member, self.team, self.second) for member in self.policy.members())

    def act(self, memory: Any, step: TimeStep, noise: Any, mode: Mode) -> tuple[Any, Action, Any]:
        return self.policy.act(memory, with_seats(step, self.team, self.second), noise, mode)

    def preferences(self, memory: Any, step: TimeStep, noise: Any) -> Preferences | None:
        return self.policy.preferences(memory, with_seats(step, self.team, self.second), noise)
