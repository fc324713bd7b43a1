"""Policies that have no weights of their own: random play, and the base class of those that wrap another."""

from typing import Any

import equinox as eqx
from jaxtyping import PRNGKeyArray

from covey.core.algorithm import Messages, Mode, Policy, Preferences
from covey.core.script import Fixed
from covey.core.steps import Action, RolloutShape, TimeStep
from covey.core.team import Team
from covey.parts.rl.distributions import ActionNoise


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
