"""The teams that play an environment, and the one function by which they all act."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from covey.core import Action, Algorithm, EnvSpec, Mode, Policy, Progress, RolloutShape, Team, TimeStep, ValueFunction
from covey.core.arrays import concatenate, index, split_key, zero_unless
from covey.core.script import Fixed
from covey.play.players import Random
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

    @classmethod
    def at_random(cls, env: EnvSpec) -> Self:
        return cls(env, (AssignedTeam(Team.of(env), Random()),))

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
        return self.shape._replace(envs=self.shape.envs * (2 if self.plays_itself else 1 + self.logs_per_step))

    @property
    def logs_per_step(self) -> int:
        """The columns of recorded episodes that join each environment's in a rollout."""
        return max(getattr(algorithm, "logs_per_step", 0) for _, algorithm in self.members)

    @property
    def scored_side(self) -> str:
        """The side whose return is the run's score: the first on which somebody learns."""
        return learning_sides(self.env, (team for team, _ in self.learners))[0]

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

    def values(self, states: ByTeam) -> dict[str, tuple[Any, Any, ValueFunction | None]]:
        """For each learner, the scale and the offset of its action values, and its value function."""
        own = ((team.name, algorithm, states[team.name]) for team, algorithm in self.learners)
        return {name: (algo.value_scale(x), algo.value_offset(x), algo.value_function(x)) for name, algo, x in own}

    def fixed_policies(self) -> dict[str, Policy]:
        key: Any = None
        fixed = [member for member in self.members if isinstance(member.algorithm, Fixed)]
        return {team.name: algorithm.init(team, algorithm.rollout_shape, key) for team, algorithm in fixed}

    def act(
        self, policies: Policies, memories: ByTeam, step: TimeStep, noises: ByTeam, swapped: Any, training: bool
    ) -> tuple[ByTeam, Action, ByTeam]:
        """Let every team act in one environment. Gives the new memories, the joint action, and the extras."""
        step = self.side_swap.step(step, swapped) if self.side_swap else step
        modes: dict[Team, Mode] = {
            team: "explore" if training and (algorithm.learns or self.plays_itself) else evaluation_mode(algorithm)
            for team, algorithm in self.members
        }
        memories, actions, extras = act_in_teams(modes, policies, memories, step, noises)
        joint = joint_action(list(modes), actions, step)
        return memories, self.side_swap.actions(joint, swapped) if self.side_swap else joint, extras


def learning_sides(spec: EnvSpec, learners: Iterable[Team]) -> list[str]:
    agents = {agent for team in learners for agent in team.agents}
    return [side.name for side in spec.sides if agents & set(side.agents)]


def evaluation_mode(algorithm: Algorithm[Any]) -> Mode:
    return "sample" if algorithm.sample else "greedy"


def act_in_teams(
    modes: Mapping[Team, Mode], policies: Policies, memories: ByTeam, step: TimeStep, noises: ByTeam
) -> tuple[ByTeam, ByTeam, ByTeam]:
    """Each team's new memory, actions and extras, from its own view of the step."""
    new_memories, actions, extras = {}, {}, {}
    for team, mode in modes.items():
        name = team.name
        new_memories[name], actions[name], extras[name] = policies[name].act(
            memories[name], team.view(step), noises[name], mode
        )
    return new_memories, actions, extras


def joint_action(teams: Sequence[Team], actions: Mapping[str, Action], step: TimeStep) -> Action:
    """The teams' actions, padded to one shape and in the environment's order of agents."""

    def padded(team: Team) -> Action:
        (discrete, continuous), env = actions[team.name], team.env
        discrete = jnp.pad(discrete.astype(jnp.int32), ((0, 0), (0, env.heads - team.heads)))
        return Action(discrete, jnp.pad(continuous, ((0, 0), (0, env.dims - team.dims))))

    joint, slots = concatenate(list(map(padded, teams))), [slot for team in teams for slot in team.slots]
    joint = joint if slots == sorted(slots) else index(joint, np.argsort(slots))
    # Some environments read the action of an agent that has none to make, and refuse an illegal one.
    idle = 0 if step.mask is None else step.mask.argmax(-1)
    return Action(jnp.where(step.acting[:, None], joint.discrete, idle), zero_unless(step.acting, joint.continuous))


def sent_messages(teams: Sequence[Team], policies: Policies, memories: ByTeam) -> dict[str, Message]:
    """What each agent has just sent, in one environment. This runs outside any compiled program."""
    found = {}
    for team in teams:
        if said := jax.device_get(policies[team.name].messages(memories[team.name])):
            for i in np.flatnonzero(said.sent):
                found[team.agents[i]] = Message(tuple(said.bits[i].tolist()), tuple(said.outputs[i].tolist()))
    return found


def initial_memories(policies: Mapping[str, Policy | ValueFunction], batch: tuple[int, ...] = ()) -> ByTeam:
    memories = {name: policy.initial_memory() for name, policy in policies.items()}
    repeated: ByTeam = jax.tree.map(lambda x: jnp.broadcast_to(x, (*batch, *jnp.shape(x))), memories)
    return repeated


def draw_noise(policies: Policies, key: PRNGKeyArray) -> ByTeam:
    """Each team's noise for one step of one environment."""
    keys = split_key(key, len(policies))
    return {name: policies[name].noise(own) for name, own in zip(sorted(policies), keys, strict=True)}
