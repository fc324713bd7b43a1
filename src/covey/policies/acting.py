"""Between the user's observations and actions, as the environment has them, and the arrays of a pure policy."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from covey.core import Preferences, Team
from covey.core.specs import Roster
from covey.envs.apis.game import numbered_agents
from covey.envs.controllers import Controller
from covey.envs.spaces.codecs import ContractError
from covey.envs.spaces.descriptions import Space, assemble, leaves, size
from covey.envs.spaces.mapping import Adapter, Slot
from covey.envs.spaces.mask_names import MASK_KEY
from covey.envs.spaces.masks import mask_size, split_masks
from covey.envs.spaces.naming import agent_name, anonymous_name, prefix, sides_like
from covey.envs.spaces.rows import Rows, float_arrays
from covey.errors import InputError, unknown
from covey.play.rules import rules_among
from covey.play.seeds import as_key, policy_key
from covey.policies.file import PolicyFile
from covey.policies.frozen import Frozen
from covey.policies.pure import PureMemory, PurePolicy
from covey.runtime.compiling import jit

_PASS_INFOS = "Pass the infos too, or the masks that the environment's method gives: act(observations, infos)"


class CompiledPolicy:
    """A saved policy with the arrays of one step, for roles and spaces that may be larger than the trained ones.

    `anonymous` holds the names that were given to agents whose ids make no name, and is added to.
    """

    def __init__(
        self, file: PolicyFile, adapter: Adapter, playing: Callable[[Team], Frozen], anonymous: dict[Hashable, str]
    ) -> None:
        trained, saved = file.adapter.spec, [frozen.trained for _, frozen in file.members]
        links = dataclasses.replace(trained.links.only([name for each in saved for name in each.links]), grid=0)
        # There is room for every agent, unless the number of neighbours is built into the weights, as in DIAL's MLP.
        if links.neighbours and not any(each.has_mlp and each.links for each in saved):
            links = dataclasses.replace(links, neighbours=max(adapter.spec.size, links.neighbours))
        sides = sides_like(trained, Roster(adapter.spec.roles))
        self.adapter = adapter.with_spec(sides=sides, masked=trained.heads > 0, state=None, links=links)
        if rules_among(file.members):
            self.adapter = self.adapter.with_spec(has_rules=True)
        self.members = tuple((team, playing(team)) for team in file.teams_in(self.adapter.spec))
        self.row = Rows(self.adapter.spec, ()).step
        self.idle: list[Hashable] = []  # the agents of the last step that had no legal action
        self._slots, self._anonymous = self.adapter.slots(self.row), anonymous
        self._rules = [(rule, Controller(rule.code)) for rule in rules_among(self.members)]
        self._prefixes = {prefix(agent) for agent in self._slots}

    @cached_property
    def pure(self) -> PurePolicy:
        """It raises `InputError` if the weights do not fit."""
        return PurePolicy.of(self.members)

    def call(self, method: Callable[..., Any], memory: PureMemory, key: Any, time: Any) -> Any:
        """Call a method of `PurePolicy` on the step that `row` holds. `key` is the episode's."""
        return self._jitted(method, memory, self.row, key, time)

    @cached_property
    def _jitted(self) -> Any:
        weights, structure = jax.tree.flatten(self.pure)  # a list is much quicker to pass than a tree of modules

        def call(weights: list[Any], method: Callable[..., Any], memory: Any, step: Any, key: Any, time: Any) -> Any:
            return method(jax.tree.unflatten(structure, weights), memory, step, policy_key(as_key(key), time))

        return partial(jit(call, static_argnums=1), weights)

    @cached_property
    def first_memory(self) -> PureMemory:
        memory: PureMemory = jit(PurePolicy.initial_memory)(self.pure)
        return memory

    def write(self, observations: Mapping[Any, Any], infos: Any, is_first: bool) -> dict[Any, Slot]:
        """Write a step into `row`, and give the slot of each agent in it."""
        row, slots = self.row, {agent: slot for agent in observations if (slot := self._slot(agent))}
        if not observations:
            return {}
        if not slots:
            raise unknown("agent", next(iter(observations)), self.adapter.spec.agents)
        own = _infos_by_agent(self.adapter, slots, infos)
        for slot in self._slots.values():
            if row.alive[slot.index]:
                slot.clear()
        row.first[...], row.alive[:] = is_first, False
        row.alive[[slot.index for slot in slots.values()]] = True
        row.acting[:] = row.alive
        try:
            self.idle = [a for a, slot in slots.items() if not slot.write(observations[a], own.get(a), acting=True)]
            for agent in self.idle:
                row.acting[slots[agent].index] = False
                if not self.adapter.spec.observes_waiting:
                    slots[agent].wait()
            if not all(np.isfinite(array).all() for array in float_arrays(row)):
                for slot in slots.values():
                    slot.require_finite()
        except ContractError as violation:
            raise InputError(f"This does not fit the policy: {violation}.") from None
        if self.adapter.waits_by_last_choice:
            if not all(slot.has_mask for slot in slots.values()):
                raise InputError("This policy needs each agent's legal moves, as infos={agent: {'action_mask': mask}}.")
            row.acting[:] &= row.mask[:, 0, :-1].any(-1)
        self._require_masks(slots, has_infos=infos is not None, is_first=is_first)
        return slots

    def ask_rules(self, observations: Mapping[Any, Any], infos: Any, slots: Mapping[Any, Slot]) -> None:
        """After `write`, add the actions of any teams that are played by rules."""
        for rule, controller in self._rules:
            if self.row.first:
                controller.reset()
            if own := {
                a: slot for a, slot in slots.items() if slot.name in rule.agents and self.row.acting[slot.index]
            }:
                seen, told = {a: observations[a] for a in own}, dict(_infos_by_agent(self.adapter, slots, infos))
                controller.write(seen, {a: told.get(a, {}) for a in own}, own, self.adapter.spec, self.row)

    def _slot(self, agent: Hashable) -> Slot | None:
        """An agent's slot. It is None for a key that is no agent, since an environment may add some."""
        name = agent_name(agent) or self._anonymous.setdefault(agent, anonymous_name(len(self._anonymous)))
        if name not in self._slots and (not isinstance(agent, str) or prefix(agent) in self._prefixes):
            known = ", ".join(self.adapter.spec.agents[:12])
            raise InputError(f"This policy has no agent {name!r}. It was trained for {known}.")
        return self._slots.get(name)

    def _require_masks(self, slots: Mapping[Any, Slot], has_infos: bool, is_first: bool) -> None:
        """A policy that was trained with masks never learned to avoid illegal actions."""
        use = self.adapter.masks
        may_be_lost = use.in_infos and not has_infos and (use.at_reset or not is_first)
        for agent, slot in slots.items() if use.restricts else ():
            if not slot.has_mask and slot.action.spec.choices and (slot.role in use.always or may_be_lost):
                advice = _PASS_INFOS if use.in_infos else f"Keep {use.keys[0]!r} in the observation"
                raise InputError(
                    f"This policy was trained with action masks, but the call has none for {agent!r}, so it could "
                    f"choose an illegal action. {advice}."
                )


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


def _infos_by_agent(adapter: Adapter, slots: Mapping[Any, Slot], infos: Any) -> Mapping[Any, Any]:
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


def probabilities_in(space: Space, place: int, preferences: Preferences) -> Any:
    """Those of the agent at this place in its team."""
    probabilities = np.asarray(preferences.probabilities[place], float)
    gaussian: dict[str, Any] = {}
    if preferences.mean is not None and preferences.std is not None:
        gaussian = {"mean": preferences.mean[place], "std": preferences.std[place]}
    squashed = {} if preferences.is_squashed is None else {"tanh": True}
    return _arranged(space, probabilities / probabilities.sum(-1, keepdims=True), gaussian, squashed)


def values_in(space: Space, values: NDArray[Any], legal: NDArray[np.bool_]) -> Any:
    heads, choices = np.minimum(values.shape, legal.shape)  # each is padded for its own set of agents
    return _arranged(space, np.where(legal[:heads, :choices], values[:heads, :choices], -np.inf), {}, {})


def _arranged(space: Space, by_head: NDArray[Any], by_dim: dict[str, Any], flags: dict[str, bool]) -> Any:
    """An array for a Discrete space, a list of them for a MultiDiscrete one, and a dict of arrays for a Box."""
    found, heads, dim = list[Any](), iter(by_head), 0
    for _, leaf in leaves(space):
        if leaf["kind"] == "box":
            own = slice(dim, dim := dim + size(leaf))
            found.append({name: array[own].reshape(leaf["shape"]) for name, array in by_dim.items()} | flags)
        else:
            rows = [next(heads)[:count] for count in leaf["counts"]]
            found.append(rows if leaf["shape"] else rows[0])
    return assemble(space, iter(found))
