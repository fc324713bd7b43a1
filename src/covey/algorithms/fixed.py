"""Teams that do not learn."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import PRNGKeyArray

from covey.core.algorithm import Algorithm, Metrics, Mode, Policy
from covey.core.env import blank_step
from covey.core.errors import InputError
from covey.core.steps import Action, Progress, Rollout, RolloutShape, TimeStep
from covey.core.team import Team
from covey.parts.distributions import ActionNoise, mask_illegal


class Fixed(Algorithm[Policy]):
    """Its state is its policy, and its update is empty."""

    learns = False

    def policy(self, state: Policy, progress: Progress) -> Policy:
        return state

    def update(
        self, state: Policy, rollout: Rollout, policies: Mapping[str, Policy], progress: Progress, key: PRNGKeyArray
    ) -> tuple[Policy, Metrics]:
        return state, {}


class RandomPolicy(Policy):
    team: Team = eqx.field(static=True)

    def noise(self, key: PRNGKeyArray) -> ActionNoise:
        return ActionNoise.draw(self.team, key)

    def act(self, memory: None, step: TimeStep, noise: ActionNoise, mode: Mode) -> tuple[None, Action, None]:
        choices = mask_illegal(noise.gumbel, self.team.legal(step)).argmax(-1)
        return None, Action(choices, jnp.where(self.team.real_dims, 2 * ndtr(noise.normal) - 1, 0)), None


class Random(Fixed):
    """Uniformly random legal actions."""

    name = "random"

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> Policy:
        return RandomPolicy(team)


class Trained(NamedTuple):
    algorithm: Algorithm[Any]
    team: Team
    policy: Policy


class Frozen(Fixed):
    """A saved policy, playing for all or some of the agents that it was trained for."""

    name = "frozen"

    trained: Trained = dataclasses.field(repr=False)

    @classmethod
    def of(cls, trained: Trained, sample: bool | None = None) -> Self:
        return cls(trained=trained, sample=trained.algorithm.sample if sample is None else sample)

    def fitted(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        self.seated(team)
        return self

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> Policy:
        return self.seated(team)

    def seated(self, team: Team) -> Policy:
        _, whole, policy = self.trained
        roles = {agent: role for role in whole.roles for agent in role.agents}
        for role in team.roles:
            for agent in role.agents:
                if agent not in roles:
                    raise InputError(f"The saved policy has no agent {agent!r}. It has {', '.join(whole.agents[:8])}.")
                if (role.observation, role.action) != (roles[agent].observation, roles[agent].action):
                    raise InputError(
                        f"Here {agent!r} sees {role.observation} and acts with {role.action}, but the saved policy saw "
                        f"{roles[agent].observation} and acted with {roles[agent].action}. Give the environment the "
                        "options and bounds that it was trained with."
                    )
        same = [role.agents for role in team.roles] == [role.agents for role in whole.roles]
        return policy if same else Understaffed(policy, whole, team)


class Understaffed(Policy):
    """A team's policy when only `part` of the team plays. To the policy, the others are absent."""

    policy: Policy
    whole: Team = eqx.field(static=True)
    part: Team = eqx.field(static=True)

    def initial_memory(self) -> Any:
        return self.policy.initial_memory()

    def noise(self, key: PRNGKeyArray) -> Any:
        return self.policy.noise(key)

    def act(self, memory: Any, step: TimeStep, noise: Any, mode: Mode) -> tuple[Any, Action, None]:
        whole, part = self.whole, self.part
        blank, slots = whole.view(blank_step(whole.env)), np.array([whole.agents.index(agent) for agent in part.agents])
        observations = list(blank.observations)
        for role, seen in zip(part.roles, step.observations, strict=True):
            for i, home in enumerate(whole.roles):
                if pairs := [(home.agents.index(a), j) for j, a in enumerate(role.agents) if a in home.agents]:
                    there, here = np.array(pairs).T
                    observations[i] = jax.tree.map(
                        lambda x, y, a=there, b=here: x.at[a].set(y[b]), observations[i], seen
                    )
        by_agent = {
            name: getattr(blank, name).at[slots].set(getattr(step, name))
            for name in ("reward", "alive", "acting", "terminated")
        }
        mask = jnp.asarray(whole.real_choices).at[slots, : part.heads, : part.choices].set(part.legal(step))
        memory, action, _ = self.policy.act(
            memory, step._replace(observations=tuple(observations), mask=mask, **by_agent), noise, mode
        )
        return memory, Action(action.discrete[slots, : part.heads], action.continuous[slots, : part.dims]), None
