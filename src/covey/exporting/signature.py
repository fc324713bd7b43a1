"""A team's policy as a function of named arrays, which is what an exported graph holds."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.core import Links, Mode, Observation, Policy, Role, Team, TimeStep, select
from covey.core.env import blank_step
from covey.core.wrapper import TaskWrapper
from covey.envs.spaces.descriptions import leaves
from covey.envs.spaces.mapping import Adapter
from covey.storage.trees import named_leaves

_SPOKEN = ("sent", "message")  # memory that a lone agent needs of every speaker
_FROM_OTHERS = ("mean_action", "unheard")
_STEP_INPUTS = ("present", "action_mask", "started", *Links._fields)
_MEANINGS = {
    "observation": "What is seen, as in the description's roles",
    "image": "A picture, as height × width × channel",
    "present": "Who acts on this step",
    "action_mask": "The legal choices, by head",
    "can_send": "Who may speak, or which messages each may send",
    "neighbours": "Whom each hears, as places in the team, padded with -1",
    "positions": "Where each is",
    "hidden": "The recurrent state",
    "silent": "Whether the agent has closed its gate",
    "previous_action": "The agent's last action",
    "previous": "The agent's last action, and any message of its own",
    "mean_action": "The mean of the neighbours' last actions, each one-hot",
    "sent": "Who spoke on the last step",
    "message": "What was said then",
    "unheard": "The speakers whose message a listener has yet to hear",
    "outputs": "The message before rounding",
    "member": "Which of the ensemble plays this episode",
    "memory": "The policy's own memory",
    "started": "False on an episode's first step, where the policy takes its initial memory",
    "discrete": "The choice for each head",
    "continuous": "The action's vector, within its bounds",
    "gumbel": "Standard Gumbel draws",
    "normal": "Standard normal draws",
}


class Tensor(NamedTuple):
    name: str
    kind: str  # observation, present, mask, link, memory, noise or action
    shape: tuple[int, ...]
    dtype: str
    meaning: str
    role: str | None = None

    @classmethod
    def like(cls, name: str, kind: str, array: Any, role: str | None = None) -> "Tensor":
        stem = name.removeprefix("next_").removesuffix(f"_{role}").rstrip("_0123456789")
        meaning = _MEANINGS.get(stem, "Uniform draws from 0 to 1" if kind == "noise" else "")
        return cls(name, kind, tuple(array.shape), np.dtype(array.dtype).name, meaning, role)


@dataclass(frozen=True)
class ExportSignature:
    """One step of a policy, with named inputs and outputs.

    With `agent`, arrays have that agent's row alone, and the rest of the team is absent.
    """

    policy: Policy
    team: Team
    adapter: Adapter
    wrapper: TaskWrapper | None
    mode: Mode
    agent: str | None
    built_in: bool  # whether the policy is one of Covey's, whose memories' names have a fixed meaning

    @cached_property
    def roles(self) -> list[Role]:
        """The roles whose observations are inputs."""
        return list((self.team if self.agent is None else Team.of(self.team.env, agents=[self.agent])).roles)

    @cached_property
    def inputs(self) -> list[Tensor]:
        blank, rows = jax.eval_shape(lambda: self._blank), sum(len(role.agents) for role in self.roles)
        tensors = [tensor for role in self.roles for tensor in self._observation_tensors(role)]
        by_agent = {"present": ("present", None if self.agent else blank.alive), "action_mask": ("mask", blank.mask)}
        by_agent |= {name: ("link", None if self.wrapper else x) for name, x in blank.links._asdict().items()}
        by_agent |= {name: ("memory", x) for name, x in self._memory.items()}
        if self._starts_from_memory:
            by_agent["started"] = ("memory", np.zeros((), bool))
        if self.mode != "greedy":  # the draw of an ensemble's member is left out, since the member is an input
            by_agent |= {name: ("noise", x) for name, x in self._noise.items() if name not in self._fixed_memory}
        for name, (kind, like) in by_agent.items():
            if like is not None and like.size:
                tensor = Tensor.like(name, kind, like)
                own = self._has_rows(like) and name not in self._spoken
                tensors.append(tensor._replace(shape=(rows, *like.shape[1:])) if own else tensor)
        return tensors

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        team, step = self.team, self._step(inputs)
        initial = jax.tree.map(jnp.asarray, self.policy.initial_memory())
        before = _filled(initial, self._memory, inputs)
        if self._starts_from_memory:
            before = select(inputs["started"], before, initial)
        zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self._noise_shapes)
        memory, action, _ = self.policy.act(before, step, _filled(zeros, self._noise, inputs), self.mode)
        outputs = {"discrete": self._choices(action.discrete), "continuous": team.to_bounds(action.continuous)}
        for name, array in zip(self._memory, jax.tree.leaves(memory), strict=True):
            if output := self._output_name(name):
                outputs[output] = array
        if self._starts_from_memory:
            outputs["next_started"] = jnp.logical_or(inputs["started"], True)
        if self.agent is not None:
            row = slice(team.places[self.agent], team.places[self.agent] + 1)
            outputs = {name: array[row] if self._has_rows(array) else array for name, array in outputs.items()}
        return {name: array for name, array in outputs.items() if array.size}

    def outputs(self) -> list[Tensor]:
        given = {tensor.name: jax.ShapeDtypeStruct(tensor.shape, tensor.dtype) for tensor in self.inputs}
        tensors = []
        for name, like in jax.eval_shape(self, given).items():
            kind = "memory" if name.startswith("next_") else "message" if name.endswith("_out") else "action"
            tensors.append(Tensor.like(name.removesuffix("_out"), kind, like)._replace(name=name))
        return sorted(tensors, key=lambda tensor: tensor.kind)

    def describe(self, role: Role) -> dict[str, Any]:
        number = self._number(role)
        seen = self.wrapper.original_space if self.wrapper else self.adapter.observation_spaces[number]
        spaces = {"observation_space": seen, "action_space": self.adapter.action_spaces[number]}
        use, action = self.adapter.masks, dataclasses.asdict(role.action)
        is_required = use.restricts and role.name in use.always
        masks = {"names": use.keys, "are_lists": bool(use.are_lists), "required": is_required}
        images = [] if self.wrapper else self.adapter.codecs[number][0].image_places
        return {"name": role.name, "agents": role.agents, **spaces, "images": images, "action": action, "masks": masks}

    @cached_property
    def _memory(self) -> dict[str, Any]:
        """The shapes of the memory's arrays, by the names of their inputs."""
        shapes = jax.eval_shape(self.policy.initial_memory)
        is_number = getattr(shapes, "shape", None) == () and jnp.issubdtype(shapes.dtype, jnp.integer)
        return _by_name(shapes, "member" if is_number and self._may_be_ensemble else "memory", self._step_inputs)

    @cached_property
    def _noise_shapes(self) -> Any:
        return jax.eval_shape(self.policy.noise, jax.random.key(0))

    @cached_property
    def _noise(self) -> dict[str, Any]:
        return _by_name(self._noise_shapes, "noise", {*self._step_inputs, *self._memory} - {*self._fixed_memory})

    @cached_property
    def _step_inputs(self) -> set[str]:
        return {*_STEP_INPUTS, *(tensor.name for role in self.roles for tensor in self._observation_tensors(role))}

    @cached_property
    def _starts_from_memory(self) -> bool:
        """Every input of memory starts as zeros, so a policy whose own does not must be told when it has started."""
        with jax.ensure_compile_time_eval():
            return any(np.any(x) for x in jax.tree.leaves(self.policy.initial_memory()))

    @property
    def _may_be_ensemble(self) -> bool:
        return self.built_in or bool(self.policy.members())

    @property
    def _fixed_memory(self) -> tuple[str, ...]:
        """What the caller chooses once for an episode, and so has no output."""
        return ("member",) if self._may_be_ensemble and "member" in self._memory else ()

    @cached_property
    def _spoken(self) -> tuple[str, ...]:
        talks = jax.eval_shape(lambda: self.policy.messages(self.policy.initial_memory())) is not None
        return _SPOKEN if talks else ()

    def _output_name(self, name: str) -> str | None:
        """The output that has the next value of a memory, if there is one."""
        if name in self._fixed_memory or (self.built_in and name == "outputs"):
            return None
        if self.agent is not None and name in self._spoken:
            return f"{name}_out"  # a lone agent can say what it sends, but not what it will hear
        if self.agent is not None and self.built_in and name in _FROM_OTHERS:
            return None
        return f"next_{name}"

    @property
    def _blank(self) -> TimeStep:
        return self.team.view(blank_step(self.team.env))

    def _number(self, role: Role) -> int:
        return next(i for i, known in enumerate(self.team.env.roles) if known.name == role.name)

    def _observation_tensors(self, role: Role) -> list[Tensor]:
        count, seen = len(role.agents), role.observation
        shapes: dict[str, Any] = {"observation": ((seen.size,), "float32")} if seen.size else {}
        shapes |= {f"image{i or ''}": (image.shape, image.dtype) for i, image in enumerate(seen.images)}
        if self.wrapper:
            shapes = {"observation": (tuple(self.wrapper.original_space["shape"]), "float32")}
        suffix = f"_{role.name}" if len(self.roles) > 1 else ""
        return [
            Tensor.like(name + suffix, "observation", jax.ShapeDtypeStruct((count, *shape), dtype), role.name)
            for name, (shape, dtype) in shapes.items()
        ]

    def _has_rows(self, array: Any) -> bool:
        return bool(array.shape[:1] == (self.team.size,))

    def _step(self, inputs: Mapping[str, Any]) -> TimeStep:
        team, blank = self.team, self._blank
        present = inputs.get("present", np.array(team.agents) == self.agent)
        observations, positions = list(blank.observations), []
        for i, (role, place) in enumerate(zip(team.roles, team.slices, strict=True)):
            given = [inputs[tensor.name] for tensor in self.inputs if tensor.role == role.name]
            given = [jnp.broadcast_to(array, (len(role.agents), *array.shape[1:])) for array in given]
            if given and self.wrapper:
                number = self._number(role)
                observations[i], at = self.wrapper.observe_arrays(number, given[0], present[place], team.env)
                positions.append(at)
            elif given:
                vector = given.pop(0) if role.observation.size else observations[i].vector
                observations[i] = Observation(vector, tuple(given))
            elif self.wrapper:
                positions.append(jnp.zeros((len(role.agents), 2)))
        links: Links = _filled(blank.links, _by_name(blank.links, "", ()), inputs)
        if self.wrapper and links.positions is not None:
            links = links._replace(positions=jnp.concatenate(positions))
        mask = None
        if "action_mask" in inputs:
            mask = inputs["action_mask"] & team.real_choices
            mask = mask | (~mask.any(-1, keepdims=True) & team.real_choices)
        acting = jnp.asarray(present)
        step = blank._replace(first=jnp.asarray(False), alive=acting, acting=acting)
        return step._replace(observations=tuple(observations), mask=mask, links=links)

    def _choices(self, discrete: Any) -> Any:
        """The discrete actions, as the environment numbers them."""
        parts = []
        for role, place in zip(self.team.roles, self.team.slices, strict=True):
            space = self.adapter.action_spaces[self._number(role)]
            starts = np.array([start for _, leaf in leaves(space) for start in leaf.get("starts", ())], np.int32)
            own = self.wrapper.act_arrays(self._number(role), discrete[place]) if self.wrapper else discrete[place]
            parts.append(own + np.pad(starts, (0, self.team.heads - len(starts)))[None] if starts.any() else own)
        return jnp.concatenate(parts).astype(jnp.int32)


def _by_name(tree: Any, bare_name: str, taken: Collection[str]) -> dict[str, Any]:
    """Leaves by the last part of their stored names. A name that is in use gets a number."""
    named: dict[str, Any] = {}
    for path, leaf in named_leaves(tree, "").items():
        last = path.rpartition("/")[2]
        name = bare_name if not last else f"array_{last}" if last.isdigit() else last
        while name in named or name in taken:
            name = f"{name}_{len(named)}"
        named[name] = leaf
    return named


def _filled(tree: Any, named: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
    """`tree` with each leaf that has an input, under its name in `named`, taken from there."""
    pairs = zip(named, jax.tree.leaves(tree), strict=True)
    leaves = [jnp.broadcast_to(inputs.get(name, leaf), leaf.shape) for name, leaf in pairs]
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)
