"""Fitting a policy to an environment with other numbers of agents or entities than it was trained with."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from covey.core import EnvSpec, InputError, Role
from covey.envs.spaces.codecs import ActionCodec, ObservationCodec
from covey.envs.spaces.entities import with_room_for
from covey.envs.spaces.mapping import Adapter
from covey.envs.spaces.naming import prefix
from covey.policies.file import PolicyFile
from covey.registry import TASKS, task_class
from covey.storage.migrations import with_later_settings


def with_trained_entities(file: PolicyFile, spec: EnvSpec) -> tuple[Role, ...]:
    """The roles of an outside copy of the built-in task that the policy was trained on, with that task's entities.

    The real mpe2, for one, gives flat vectors, and declares nothing about them.
    """
    sizes = {role.name: (len(role.agents), role.observation.size) for role in spec.roles}
    declares_none = not any(role.observation.entities for role in spec.roles)
    resized = _resized_task(file, sizes) if declares_none else None
    return resized.roles if resized and resized.roles == spec.roles else spec.roles


def with_new_agents(adapter: Adapter, agents: Iterable[Hashable]) -> Adapter:
    """`adapter` with room for those of these agents whose names show their role, or itself if there is none to add."""
    new = [agent for agent in agents if isinstance(agent, str) and agent not in adapter.spec.places]
    roles = tuple(
        dataclasses.replace(role, agents=(*role.agents, *(agent for agent in new if prefix(agent) == role.name)))
        for role in adapter.spec.roles
    )
    return adapter if roles == adapter.spec.roles else adapter.with_spec(roles=roles)


def resized_adapter(file: PolicyFile, adapter: Adapter, observations: Mapping[Any, Any], is_first: bool) -> Adapter:
    """`adapter` with room for the entities in these observations, or itself if they fit.

    A built-in task's vectors have one size for a whole episode, so they are looked at only on its first step.
    """
    by_prefix: dict[str, list[Any]] = {}
    for agent, observation in observations.items():
        by_prefix.setdefault(prefix(agent), []).append(observation)
    roles = adapter.spec.roles
    if file.environment["name"] in TASKS:
        sizes = {name: (len(values), np.size(values[0])) for name, values in by_prefix.items() if is_first}
        task = None if _have_sizes(roles, sizes) else _resized_task(file, sizes)
        return Adapter.for_spec(task) if task else adapter

    def observed_by(role: Role) -> list[Any]:
        """A role is named after its agents' prefix, unless several have the same one."""
        if role.name in by_prefix and sum(prefix(other.agents[0]) == role.name for other in roles) <= 1:
            return by_prefix[role.name]
        return [observation for agent, observation in observations.items() if str(agent) in role.agents]

    before = list(zip(adapter.observation_spaces, adapter.action_spaces, strict=True))
    after = [with_room_for(*spaces, observed_by(role)) for role, spaces in zip(roles, before, strict=True)]
    if all(new[0] is old[0] for new, old in zip(after, before, strict=True)):
        return adapter
    resized = tuple(
        dataclasses.replace(
            role, observation=ObservationCodec(observation, adapter.image_size).spec, action=ActionCodec(action).spec
        )
        for role, (observation, action) in zip(roles, after, strict=True)
    )
    observation_spaces, action_spaces = zip(*after, strict=True)
    adapter = adapter.with_spec(roles=resized)
    return dataclasses.replace(adapter, observation_spaces=observation_spaces, action_spaces=action_spaces)


def _resized_task(file: PolicyFile, sizes: Mapping[str, tuple[int, int]]) -> EnvSpec | None:
    """The spec of the policy's own task, at the size in which roles have these numbers of agents and observations."""
    if file.environment["name"] not in TASKS or not file.reads_entities:
        return None
    kind = task_class(file.environment["name"])
    try:
        task = kind(**with_later_settings(kind, file.environment["options"])).resized(sizes)
    except (InputError, KeyError):  # no options give such sizes, or a role is missing
        return None
    return task.spec if task and _have_sizes(task.spec.roles, sizes) else None


def _have_sizes(roles: Iterable[Role], sizes: Mapping[str, tuple[int, int]]) -> bool:
    return all(sizes[role.name][1] == role.observation.size for role in roles if role.name in sizes)
