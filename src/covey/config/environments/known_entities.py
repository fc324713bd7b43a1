"""The entities in the flat observations of the real mpe2, which declares none."""

from typing import Any

from covey.core import EntitySpec, EnvSpec
from covey.envs.spaces.mapping import Adapter
from covey.errors import InputError
from covey.registry import task_class

# mpe2's tasks, by their modules, and the built-in tasks that have the same observations.
_MPE2 = {f"mpe2.simple_{name}.simple_{name}": name for name in ("spread", "tag", "adversary")}


def with_known_entities(adapter: Adapter, env: Any) -> Adapter:
    """Only for the package's own classes, since a user's wrapper or subclass may give an entry another meaning."""
    while type(env).__module__.startswith("pettingzoo.utils."):
        env = vars(env).get("aec_env", vars(env).get("env"))
    by_role = _of_mpe2(env, adapter.spec) if type(env).__module__ in _MPE2 else None
    return adapter.with_entities(by_role) if by_role else adapter


def _of_mpe2(env: Any, spec: EnvSpec) -> list[tuple[EntitySpec, ...]] | None:
    module = type(env.scenario).__module__
    if module not in _MPE2 or any(limit for name, limit in vars(env.scenario).items() if "neighbors" in name):
        return None
    sizes = {role.name: (len(role.agents), role.observation.size) for role in spec.roles}
    try:
        task = task_class(_MPE2[module])().resized(sizes)
    except (InputError, KeyError):  # no options give such sizes, or a role is missing
        return None
    seen = [role.observation for role in task.spec.roles] if task else []
    return [each.entities for each in seen] if seen == [role.observation for role in spec.roles] else None
