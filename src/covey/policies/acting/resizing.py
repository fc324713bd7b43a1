"""Fitting a policy to an environment with other numbers of agents or entities than it was trained with."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from covey.core.specs import EnvSpec, Role
from covey.envs.spaces.codecs import ActionCodec, ObservationCodec
from covey.envs.spaces.entities import with_room_for
from covey.envs.spaces.mapping import Adapter
from covey.envs.spaces.naming import prefix
from covey.errors import InputError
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
    if file.environment["name"] in TASKS:
        return _for_task(file, adapter, by_prefix) if is_first else adapter

    roles = adapter.spec.roles
    before = list(zip(adapter.observation_spaces, adapter.action_spaces, strict=True))
    after = [
        with_room_for(*pair, _of_role(role, roles, observations, by_prefix))
        for role, pair in zip(roles, before, strict=True)
    ]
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


def _of_role(
    role: Role, roles: Sequence[Role], observations: Mapping[Any, Any], by_prefix: Mapping[str, list[Any]]
) -> list[Any]:
    """A role is named after its agents' prefix, unless several have the same one."""
    if role.name in by_prefix and sum(prefix(other.agents[0]) == role.name for other in roles) <= 1:
        return by_prefix[role.name]
    return [observation for agent, observation in observations.items() if str(agent) in role.agents]


def _for_task(file: PolicyFile, adapter: Adapter, by_prefix: Mapping[str, list[Any]]) -> Adapter:
    sizes = {name: (len(values), np.size(values[0])) for name, values in by_prefix.items()}
    known = {role.name: role.observation.size for role in adapter.spec.roles}
    if all(known.get(name, size) == size for name, (_, size) in sizes.items()):
        return adapter
    resized = _resized_task(file, sizes)
    return adapter if resized is None else Adapter.for_spec(resized)


def _resized_task(file: PolicyFile, sizes: Mapping[str, tuple[int, int]]) -> EnvSpec | None:
    """The spec of the policy's own task, at the size in which roles have these numbers of agents and observations."""
    if file.environment["name"] not in TASKS or not file.reads_entities:
        return None
    kind = task_class(file.environment["name"])
    try:
        task = kind(**with_later_settings(kind, file.environment["options"])).resized(sizes)
    except (InputError, KeyError):  # no options give such sizes, or a role is missing
        return None
    spec = task.spec if task else None
    fits = spec and all(
        sizes.get(role.name, (0, role.observation.size))[1] == role.observation.size for role in spec.roles
    )
    return spec if fits else None
