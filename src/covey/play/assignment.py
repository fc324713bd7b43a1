"""The teams that play an environment, and the one function by which they all act."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from covey.core.algorithm import Algorithm, Mode, Policy, Preferences
from covey.core.arrays import concatenate, index, split_key, zero_unless
from covey.core.script import Fixed
from covey.core.specs import EnvSpec
from covey.core.steps import Action, Progress, RolloutShape, TimeStep
from covey.core.team import Team
from covey.play.side_swap import LEARNER, OPPONENT, SamePolicy, SideSwap

Policies: TypeAlias = Mapping[str, Policy]
ByTeam: TypeAlias = dict[str, Any]


class AssignedTeam(NamedTuple):
    team: Team
    algorithm: Algorithm[Any]


class Message(NamedTuple):
    bits: tuple[int, ...]
    outputs: tuple[float, ...]  # of the network, before noise and rounding


@dataclass(frozen=True)
class TeamAssignment:
    env: EnvSpec
    members: tuple[AssignedTeam, ...]
    side_swap: SideSwap | None = None  # in self-play; `env` is then its spec

    @property
    def learners(self) -> list[AssignedTeam]:
        return [member for member in self.members if member.algorithm.learns]

    @property
    def shape(self) -> RolloutShape:
        """The shape of the rollouts, which is that of the learner with the largest."""
        return max((algorithm for _, algorithm in self.learners), key=lambda a: a.rollout_steps).rollout_shape

    @property
    def plays_itself(self) -> bool:
        """Whether the learner's current policy has both seats, and learns from both."""
        return isinstance(self.members[-1].algorithm, SamePolicy)

    @property
    def learning_shape(self) -> RolloutShape:
        """The shape of the rollouts that learners are given."""
        return self.shape._replace(envs=2 * self.shape.envs) if self.plays_itself else self.shape

    @property
    def scored_side(self) -> str:
        """The side whose return is the run's score: the first on which somebody learns."""
        learning = {agent for team, _ in self.learners for agent in team.agents}
        return next(side.name for side in self.env.sides if learning & set(side.agents))

    def prefix(self, team: Team) -> str:
        """The prefix of the team's metrics, which is needed only if several teams learn."""
        return f"{team.name}/" if len(self.learners) > 1 else ""

    def init(self, key: PRNGKeyArray) -> ByTeam:
        keys = split_key(key, len(self.members))
        return {
            team.name: algo.init(team, self.learning_shape, k)
            for (team, algo), k in zip(self.members, keys, strict=True)
        }

    def policies(self, states: ByTeam, progress: Progress) -> dict[str, Policy]:
        if self.plays_itself:
            return dict.fromkeys((LEARNER, OPPONENT), self.members[0].algorithm.policy(states[LEARNER], progress))
        return {team.name: algorithm.policy(states[team.name], progress) for team, algorithm in self.members}

    def value_scales(self, states: ByTeam) -> dict[str, Any]:
        return {team.name: algorithm.value_scale(states[team.name]) for team, algorithm in self.learners}

    def fixed_policies(self) -> dict[str, Policy]:
        key: Any = None
        fixed = [member for member in self.members if isinstance(member.algorithm, Fixed)]
        return {team.name: algorithm.init(team, algorithm.rollout_shape, key) for team, algorithm in fixed}

    def messages(self, policies: Policies, memories: ByTeam) -> dict[str, Message]:
        """What each agent has just sent, in one environment. This runs outside the compiled loop."""
        found = {}
        for team, _ in self.members:
            if said := jax.device_get(policies[team.name].messages(memories[team.name])):
                for i in np.flatnonzero(said.sent):
                    found[team.agents[i]] = Message(tuple(said.bits[i].tolist()), tuple(said.outputs[i].tolist()))
        return found

    def act(
        self, policies: Policies, memories: ByTeam, step: TimeStep, noises: ByTeam, swapped: Any, training: bool
    ) -> tuple[ByTeam, Action, ByTeam]:
        """Let every team act in one environment. Gives the new memories, the joint action, and the extras."""
        step = self.side_swap.step(step, swapped) if self.side_swap else step
        new_memories, actions, extras = {}, [], {}
        for team, algorithm in self.members:
            name = team.name
            explores = training and (algorithm.learns or self.plays_itself)
            mode: Mode = "explore" if explores else "sample" if algorithm.sample else "greedy"
            new_memories[name], action, extras[name] = policies[name].act(
                memories[name], team.view(step), noises[name], mode
            )
            discrete = jnp.pad(action.discrete.astype(jnp.int32), ((0, 0), (0, self.env.heads - team.heads)))
            actions.append(Action(discrete, jnp.pad(action.continuous, ((0, 0), (0, self.env.dims - team.dims)))))
        joint, slots = concatenate(actions), [slot for team, _ in self.members for slot in team.slots]
        joint = joint if slots == sorted(slots) else index(joint, np.argsort(slots))
        # Some environments read the action of an agent that has none to make, and refuse an illegal one.
        idle = 0 if step.mask is None else step.mask.argmax(-1)
        discrete = jnp.where(step.acting[:, None], joint.discrete, idle)
        joint = Action(discrete, zero_unless(step.acting, joint.continuous))
        return new_memories, self.side_swap.actions(joint, swapped) if self.side_swap else joint, extras


def act_in_evaluation(
    assignment: TeamAssignment, policies: Policies, memories: ByTeam, step: TimeStep, key_data: Any, time: Any
) -> tuple[ByTeam, Action]:
    """The odd-numbered keys of an episode are its policies', and the even ones its environment's.

    In self-play, the lowest bit of the episode's key says whether the sides are swapped.
    """
    noise = _evaluation_noise(policies, key_data, time)
    return assignment.act(policies, memories, step, noise, key_data[0] % 2 == 1, training=False)[:2]


def preferences_in_evaluation(
    assignment: TeamAssignment, policies: Policies, memories: ByTeam, step: TimeStep, key_data: Any, time: Any
) -> dict[str, Preferences | None]:
    """What each team would sample from in `act_in_evaluation`."""
    noise = _evaluation_noise(policies, key_data, time)
    return {
        team.name: policies[team.name].preferences(memories[team.name], team.view(step), noise[team.name])
        for team, _ in assignment.members
    }


def _evaluation_noise(policies: Policies, key_data: Any, time: Any) -> ByTeam:
    return draw_noise(policies, jax.random.fold_in(as_key(key_data), 2 * time + 1))


def initial_memories(policies: Policies, batch: tuple[int, ...]) -> ByTeam:
    memories = {name: policy.initial_memory() for name, policy in policies.items()}
    repeated: ByTeam = jax.tree.map(lambda x: jnp.broadcast_to(x, (*batch, *jnp.shape(x))), memories)
    return repeated


def draw_noise(policies: Policies, key: PRNGKeyArray) -> ByTeam:
    """Each team's noise for one step of one environment."""
    return {
        name: policies[name].noise(k) for name, k in zip(sorted(policies), split_key(key, len(policies)), strict=True)
    }


def as_key(data: Any) -> PRNGKeyArray:
    key: PRNGKeyArray = jax.random.wrap_key_data(jnp.asarray(data), impl="threefry2x32")
    return key
