"""Reading the arguments of `policy.act`, which come in the form that the user's environment gives them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from covey.envs.apis.game import numbered_agents
from covey.envs.spaces.codecs import ContractError
from covey.envs.spaces.mapping import Adapter, Slot
from covey.envs.spaces.mask_names import MASK_KEY
from covey.envs.spaces.masks import mask_size, split_masks
from covey.errors import InputError


def team_observations(adapter: Adapter, observation: Any) -> list[Any] | None:
    """Each agent's observation, if the environment has one for the whole team and this is it."""
    if adapter.joint is None:
        return None
    is_by_name = isinstance(observation, Mapping) and all(key in adapter.spec.places for key in observation)
    if is_by_name and set(observation) != set(adapter.joint.observation.get("keys", ())):
        return None
    try:
        return adapter.joint.split(observation, adapter.masks.names)
    except ContractError as violation:
        raise InputError(f"This does not fit the policy: {violation}.") from None


def infos_by_agent(adapter: Adapter, slots: Mapping[Any, Slot], infos: Any) -> Mapping[Any, Any]:
    """An info for each agent, from infos or masks by agent, or from one info or one array of masks for all."""
    if infos is None:
        return {}
    agents, use = list(slots), adapter.masks
    key = use.keys[0] if use.are_lists else MASK_KEY  # the name under which a bare mask is read

    def renamed(value: Any) -> Any:
        return adapter.joint.renamed(value, numbered_agents(adapter.joint.agents)) if adapter.joint else value

    infos = renamed(infos)

    def split(joint: Any) -> Mapping[Any, Any]:
        if len(agents) == 1 and isinstance(joint, list | tuple) and len(joint) == 1 and not np.isscalar(joint[0]):
            return {agents[0]: joint[0]}
        return split_masks(renamed(joint), agents, [mask_size(slot.action.space) for slot in slots.values()])

    if isinstance(infos, Mapping) and not any(agent in infos for agent in agents):
        parts = {name: split(value) for name, value in infos.items() if name in use.names}
        return {agent: {**infos, **{name: masks.get(agent) for name, masks in parts.items()}} for agent in agents}
    own = infos if isinstance(infos, Mapping) else split(infos)
    common = {name: split(value) for name, value in own.items() if name in use.names}
    may_be_masks = own is not infos or use.restricts  # an environment's own infos need not be dicts

    def info_of(agent: Any) -> dict[Any, Any]:
        info = own.get(agent)
        entries = info if isinstance(info, Mapping) else {key: info} if may_be_masks else {}
        return {**entries, **{name: masks.get(agent) for name, masks in common.items()}}

    return {agent: info_of(agent) for agent in agents}


def require_masks(adapter: Adapter, slots: Mapping[Any, Slot], has_infos: bool, is_first: bool) -> None:
    """A policy that was trained with masks never learned to avoid illegal actions."""
    use = adapter.masks
    may_be_lost = use.in_infos and not has_infos and (use.at_reset or not is_first)
    for agent, slot in slots.items() if use.restricts else ():
        if not slot.has_mask and slot.action.spec.choices and (slot.role in use.always or may_be_lost):
            advice = "Pass the infos too, or the masks that the environment's method gives: act(observations, infos)"
            raise InputError(
                f"This policy was trained with action masks, but the call has none for {agent!r}, so it could choose "
                f"an illegal action. {advice if use.in_infos else f'Keep {use.keys[0]!r} in the observation'}."
            )
