"""Playing a small scenario in the arrays of a larger one, in which the agents and entities that it lacks are absent."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from covey.core import Action, EnvSpec, Links, LinkSpec, Observation, Role, TimeStep
from covey.errors import InputError


def fits_into(small: EnvSpec, large: EnvSpec) -> bool:
    if [role.name for role in small.roles] != [role.name for role in large.roles]:
        return False
    return all(
        set(a.agents) <= set(b.agents)
        and a.without_counts == b.without_counts
        and all(x.count <= y.count for x, y in zip(a.observation.entities, b.observation.entities, strict=True))
        and (a.action == b.action or large.masked)
        for a, b in zip(small.roles, large.roles, strict=True)
    )


def largest_of(specs: Sequence[EnvSpec], labels: Sequence[str]) -> int:
    """The place of the spec into which all the others fit."""
    place = max(range(len(specs)), key=lambda i: sum(fits_into(other, specs[i]) for other in specs))
    for spec, label in zip(specs, labels, strict=True):
        if not fits_into(spec, specs[place]):
            raise InputError(
                f"One policy cannot train on both {labels[place]} ({_sizes(specs[place])}) and {label} "
                f"({_sizes(spec)}). Scenarios may differ only in their numbers of agents and of declared entities, "
                "and one of them must have the most of each. Declare the entities, or choose other scenarios."
            )
    return place


def with_room_for_all(large: EnvSpec, others: Sequence[EnvSpec]) -> EnvSpec:
    """Padding is marked as absent. A global state and links have no entities to pad, and are left out."""

    def role(number: int, own: Role) -> Role:
        kinds = list(own.observation.entities)
        for i, kind in enumerate(kinds):
            if kind.presence is None and any(
                s.roles[number].observation.entities[i].count < kind.count for s in others
            ):
                kinds[i] = dataclasses.replace(kind, zeros_are_absent=True)
        return dataclasses.replace(own, observation=dataclasses.replace(own.observation, entities=tuple(kinds)))

    roles = tuple(role(number, own) for number, own in enumerate(large.roles))
    return dataclasses.replace(large, roles=roles, state=None, links=LinkSpec())


class Padding:
    """It works on one step, in NumPy or in JAX. `xp` is that module."""

    def __init__(self, small: EnvSpec, large: EnvSpec, xp: Any) -> None:
        self._small, self._large, self._xp = small, large, xp
        self._agents = np.array([small.places.get(agent, -1) for agent in large.agents])
        self._slots = np.array([large.places[agent] for agent in small.agents])
        self._members = [
            np.array([a.agents.index(agent) if agent in a.agents else -1 for agent in b.agents])
            for a, b in zip(small.roles, large.roles, strict=True)
        ]
        self._entries = list(map(_entries, small.roles, large.roles))

    def step(self, step: TimeStep) -> TimeStep:
        observations = tuple(
            Observation(
                self._take(self._take(seen.vector.T, entries).T, members),
                tuple(self._take(image, members) for image in seen.images),
            )
            for seen, members, entries in zip(step.observations, self._members, self._entries, strict=True)
        )
        mask = None
        if self._large.masked:
            own = self._small.real_choices if step.mask is None else step.mask
            mask = self.by_agent(self._xp.pad(own, ((0, 0), (0, 0), (0, self._large.choices - self._small.choices))))
            mask |= (self._agents < 0)[:, None, None] & self._large.real_choices
        return step._replace(
            **{name: self.by_agent(getattr(step, name)) for name in ("reward", "alive", "acting", "terminated")},
            observations=observations,
            mask=mask,
            costs={name: self.by_agent(cost) for name, cost in step.costs.items()},
            rule_actions=step.rule_actions and Action(*map(self.by_agent, step.rule_actions)),
            state=None,
            links=Links(),
        )

    def by_agent(self, array: Any) -> Any:
        """An array over the small scenario's agents, as one over all."""
        return self._take(array, self._agents)

    def own(self, array: Any) -> Any:
        """The rows of the small scenario's agents."""
        return self._xp.asarray(array)[self._slots]

    def _take(self, array: Any, places: Any) -> Any:
        """The place −1 gives zeros."""
        return self._xp.concatenate([array, self._xp.zeros((1, *array.shape[1:]), array.dtype)])[places]


def _entries(small: Role, large: Role) -> Any:
    """For each entry of the large vector, its place in the small one, or −1."""
    places = np.full(large.observation.size, -1)
    places[large.observation.own_entries] = small.observation.own_entries
    for own, whole in zip(small.observation.entities, large.observation.entities, strict=True):
        places[whole.entries[: own.count]] = own.entries
        if own.presence is not None and whole.presence is not None:
            places[whole.presence : whole.presence + own.count] = own.presence + np.arange(own.count)
    return places


def _sizes(spec: EnvSpec) -> str:
    return "; ".join(f"{len(r.agents)} {r.name} seeing {r.observation}, with {r.action}" for r in spec.roles)
