"""A team: the agent slots under one algorithm. It is the unit of control, not of reward."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from covey.core.specs import EnvSpec, ImageSpec, ObservationSpec, Roster
from covey.core.steps import Action, Links, Observation, Rollout, TimeStep
from covey.errors import InputError


@dataclass(frozen=True)
class Team(Roster):
    """The agents that one algorithm controls.

    Attributes:
        roles: The environment's roles, reduced to the agents of this team.
        name: The team's name.
        env: The spec of the whole environment, including the agents of any other teams.
    """

    name: str
    env: EnvSpec

    @classmethod
    def of(cls, env: EnvSpec, name: str = "all", agents: Collection[str] | None = None) -> Self:
        """Build a team from the named `agents`, or by default from all agents. They keep the environment's order."""
        members = set(env.agents if agents is None else agents)
        roles = [dataclasses.replace(role, agents=tuple(a for a in role.agents if a in members)) for role in env.roles]
        return cls(tuple(role for role in roles if role.agents), name, env)

    @cached_property
    def slots(self) -> tuple[int, ...]:
        """The index of each of the team's agents on the environment's agent axis."""
        return tuple(self.env.places[agent] for agent in self.agents)

    @cached_property
    def side_numbers(self) -> tuple[int, ...]:
        """For each of the team's agents, the index of its side in `env.sides`."""
        numbers = {agent: number for number, side in enumerate(self.env.sides) for agent in side.agents}
        return tuple(numbers.get(agent, -1) for agent in self.agents)

    @cached_property
    def state(self) -> ObservationSpec | None:
        """The spec of the global state in the team's view of a step.

        If the environment has no state, the concatenated observations of all its agents take the state's place. If the
        team also contains every agent, those would add nothing to its own observations, and this is None.
        """
        return self.env.state or (joined_spec(self.env) if self.size < self.env.size else None)

    @cached_property
    def rivals(self) -> "Team | None":
        """The agents of all the other teams, combined into one `Team`. It is None if there are no other agents."""
        others = set(self.env.agents) - set(self.agents)
        return Team.of(self.env, "rivals", others) if others else None

    def view(self, step: TimeStep) -> TimeStep:
        """Return the part of a step, or of a batch of steps, that belongs to the team's agents."""
        axis = step.first.ndim
        observations = []
        for place, observation in zip(self.env.slices, step.observations, strict=True):
            if own := tuple(slot - place.start for slot in self.slots if place.start <= slot < place.stop):
                observations.append(jax.tree.map(lambda x, own=own: take_slots(x, own, axis), observation))
        mask, state = step.mask, step.state
        if state is None and self.size < self.env.size:
            state = join_observations(step.observations, step.alive)
        return step._replace(
            state=state,
            observations=tuple(observations),
            mask=None if mask is None else take_slots(mask, self.slots, axis)[..., : self.heads, : self.choices],
            reward=take_slots(step.reward, self.slots, axis),
            costs={name: take_slots(cost, self.slots, axis) for name, cost in step.costs.items()},
            rule_actions=step.rule_actions and self.view_action(step.rule_actions),
            alive=take_slots(step.alive, self.slots, axis),
            acting=take_slots(step.acting, self.slots, axis),
            terminated=take_slots(step.terminated, self.slots, axis),
            links=renumbered(jax.tree.map(lambda x: take_slots(x, self.slots, axis), step.links), self.env, self),
        )

    def view_rollout(self, rollout: Rollout) -> Rollout:
        """Return the part of a rollout's steps and actions that belongs to the team's agents."""
        return Rollout(self.view(rollout.steps), self.view_action(rollout.actions), rollout.extras)

    def view_action(self, actions: Action) -> Action:
        """Return the part of a joint action, or of a batch of them, that belongs to the team's agents."""
        discrete, continuous = (take_slots(part, self.slots, -2) for part in actions)
        return Action(discrete[..., : self.heads], continuous[..., : self.dims])

    def checked(self, action: Action, author: str) -> Action:
        expected, actual = [(self.size, self.heads), (self.size, self.dims)], list(map(jnp.shape, action))
        if actual != expected:
            raise InputError(f"{author} must give an Action with arrays of shape {expected}, not {actual}.")
        return action

    def legal(self, step: TimeStep) -> Bool[Array, "... agent head choice"]:
        """Return the mask of legal choices for the team's agents. Every head has at least one legal choice.

        `step` must be the team's own view of the step.
        """
        if step.mask is not None:
            return step.mask
        return jnp.broadcast_to(self.real_choices, (*step.first.shape, *self.real_choices.shape))


def renumbered(links: Links, old: Roster, new: Roster) -> Links:
    """The links with their neighbours as places on `new`'s agent axis, and −1 for those who have none there."""
    if links.neighbours is None or old.agents == new.agents:
        return links
    places = jnp.array([*(new.places.get(agent, -1) for agent in old.agents), -1])
    return links._replace(neighbours=places[links.neighbours])


def joined_spec(roster: Roster) -> ObservationSpec:
    images = tuple(
        ImageSpec((image.shape[0], image.shape[1], image.shape[2] * len(role.agents)), image.dtype)
        for role in roster.roles
        for image in role.observation.images
    )
    return ObservationSpec(sum((role.observation.size + 1) * len(role.agents) for role in roster.roles), images)


def join_observations(observations: tuple[Observation, ...], alive: Bool[Array, "... agent"]) -> Observation:
    """The stand-in for a global state: all the vectors, who is present, and each role's images stacked."""
    if hasattr(observations, "joined_vectors"):  # those of many roles, which are padded into one array
        return Observation(jnp.concatenate([observations.joined_vectors(), alive], -1))
    stacks = [jnp.moveaxis(image, -4, -2) for observation in observations for image in observation.images]
    images = tuple(stack.reshape(*stack.shape[:-2], -1) for stack in stacks)
    return Observation(jnp.concatenate([join_vectors(observations), alive], -1), images)


def join_vectors(observations: Sequence[Observation]) -> Array:
    """Every agent's vector, end to end."""
    return jnp.concatenate(
        [jax.lax.collapse(jnp.asarray(each.vector), each.vector.ndim - 2) for each in observations], -1
    )


def take_slots(array: Array, slots: tuple[int, ...], axis: int) -> Array:
    if slots == tuple(range(slots[0], slots[-1] + 1)):
        return jax.lax.slice_in_dim(array, slots[0], slots[-1] + 1, axis=axis % array.ndim)
    return jnp.take(array, np.array(slots), axis)
