"""Self-play's swap of sides. In a swapped episode, the first side's slots show and move the second side's agents."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from covey.core import Action, EnvSpec, Mode, Policy, Preferences, Rollout, RolloutShape, Side, Team, TimeStep
from covey.core.arrays import concatenate, index, select
from covey.core.script import Fixed
from covey.core.specs import Roster
from covey.core.team import take_slots
from covey.core.totals import EpisodeTotals
from covey.errors import InputError
from covey.play.players import PolicyWrapper
from covey.play.scores import stems_by_side

LEARNER, OPPONENT = _SIDES = ("learner", "opponent")
# The fields of a step that have an agent axis.
_BY_AGENT = ("mask", "reward", "costs", "alive", "acting", "terminated", "links", "rule_actions")


class SamePolicy(Fixed):
    """The opponent where the learner's current policy plays both seats. It has no state and no policy of its own."""

    name = "same-policy"

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> Any:
        return None


def is_swapped(number: Any) -> Any:
    """Whether the learner has the second side in the episode, or in the training environment, with this number."""
    return number % 2 == 1


def are_alike(*teams: Team) -> bool:
    return len({tuple((len(role.agents), role.observation, role.action) for role in team.roles) for team in teams}) == 1


@dataclass(frozen=True)
class SideSwap:
    env: EnvSpec
    shows_seat: bool = False  # whether each observation gains an entry that says which side its agent is on

    def __post_init__(self) -> None:
        if len(sides := self.env.sides) != 2:
            raise InputError(
                f"Self-play needs two sides, and here there are {len(sides)}. Divide the agents in two with --teams."
            )
        teams = [Team.of(self.env, side.name, side.agents) for side in sides]
        kinds = [
            " and ".join(f"{len(r.agents)} seeing {r.observation}, with {r.action}" for r in t.roles) for t in teams
        ]
        if not are_alike(*teams):
            raise InputError(
                f"Self-play needs like sides, but {sides[0].name} has {kinds[0]}, and {sides[1].name} has {kinds[1]}. "
                f"Train one for each, as in {sides[0].name}=mappo,{sides[1].name}=mappo."
            )

    @cached_property
    def spec(self) -> EnvSpec:
        """The spec as the teams see it. The state cannot be swapped, so it gains an entry that says if sides are."""
        env = with_seat_entry(self.env) if self.shows_seat else self.env
        return dataclasses.replace(
            env,
            sides=tuple(Side(name, side.agents) for name, side in zip(_SIDES, env.sides, strict=True)),
            state=env.state and dataclasses.replace(env.state, size=env.state.size + 1),
            metrics=tuple(self._metrics(dict.fromkeys(env.metrics, 0), np.asarray(False), np.where)),
        )

    def step(self, step: TimeStep, swapped: Bool[Array, ""]) -> TimeStep:
        if self.shows_seat:
            step = _with_seats(step, self.env, self.env.sides[1])
        own = {name: getattr(step, name) for name in _BY_AGENT}
        partners = index(own, self._partners)
        if (neighbours := partners["links"].neighbours) is not None:
            partners["links"] = partners["links"]._replace(neighbours=jnp.append(self._partners, -1)[neighbours])
        own["observations"] = step.observations
        partners["observations"] = tuple(self._observation(step, place) for place in self.env.slices)
        return step._replace(
            **select(swapped, partners, own),
            state=step.state and step.state._replace(vector=jnp.append(step.state.vector, swapped)),
            metrics=self._metrics(step.metrics, swapped, jnp.where),
        )

    def actions(self, actions: Action, swapped: Bool[Array, ""]) -> Action:
        """Swap the actions. The same function swaps them back."""
        return select(swapped, index(actions, self._partners), actions)

    def rollout(self, rollout: Rollout, swapped: Bool[Array, " env"]) -> Rollout:
        steps = jax.vmap(jax.vmap(self.step), (0, None))(rollout.steps, swapped)
        actions = jax.vmap(jax.vmap(self.actions), (0, None))(rollout.actions, swapped)
        return Rollout(steps, actions, rollout.extras)

    def from_both_seats(self, played: Rollout, swapped: Bool[Array, " env"]) -> Rollout:
        """A rollout of twice as many environments, in the second half of which the learner has the opponent's seat."""
        own = self.rollout(played, swapped)._replace(extras={LEARNER: played.extras[LEARNER]})
        other = self.rollout(played, ~swapped)._replace(extras={LEARNER: played.extras[OPPONENT]})
        return concatenate([own, other], axis=1)

    def episodes(self, episodes: EpisodeTotals, metrics: dict[str, Any]) -> tuple[EpisodeTotals, dict[str, Any]]:
        """Swap the results of finished episodes, of which the odd ones were played with the sides swapped."""
        swapped = is_swapped(np.arange(len(episodes.length)))
        returns, appeared = (np.where(swapped[:, None], x[:, self._partners], x) for x in episodes[:2])
        return EpisodeTotals(returns, appeared, episodes.length), self._metrics(metrics, swapped, np.where)

    @cached_property
    def _partners(self) -> Any:
        first, second = (list(Team.of(self.env, agents=side.agents).slots) for side in self.env.sides)
        partners = np.zeros(self.env.size, int)
        partners[first + second] = second + first
        return partners

    def _observation(self, step: TimeStep, place: slice) -> Any:
        """The observations of the agents with whom one role's agents change places."""
        places = [(role, member) for role, own in enumerate(self.env.roles) for member in range(len(own.agents))]
        pieces = []
        for role, run in groupby((places[slot] for slot in self._partners[place]), lambda home: home[0]):
            members = tuple(member for _, member in run)
            pieces.append(jax.tree.map(lambda x, members=members: take_slots(x, members, 0), step.observations[role]))
        return concatenate(pieces)

    def _metrics(self, metrics: dict[str, Any], swapped: Any, where: Any) -> dict[str, Any]:
        """A pair such as kills/red and kills/blue becomes kills/learner and kills/opponent."""
        renamed = dict(metrics)
        sides = [side.name for side in self.env.sides]
        for stem in stems_by_side(metrics, *sides):
            first, second = (renamed.pop(f"{stem}/{side}") for side in sides)
            renamed[f"{stem}/{LEARNER}"] = where(swapped, second, first)
            renamed[f"{stem}/{OPPONENT}"] = where(swapped, first, second)
        return renamed


def with_seat_entry(env: EnvSpec) -> EnvSpec:
    """The spec with room at the end of each observation for the seat, which the rest of it need not show."""
    roles = tuple(
        dataclasses.replace(role, observation=dataclasses.replace(role.observation, size=role.observation.size + 1))
        for role in env.roles
    )
    return dataclasses.replace(env, roles=roles, observes_seat=True)


def _with_seats(step: TimeStep, roster: Roster, second: Side) -> TimeStep:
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
        return self.policy.act(memory, _with_seats(step, self.team, self.second), noise, mode)

    def preferences(self, memory: Any, step: TimeStep, noise: Any) -> Preferences | None:
        return self.policy.preferences(memory, _with_seats(step, self.team, self.second), noise)
