"""A team's policy as a function of named arrays, which is what an exported graph holds."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.bridges.adapter import Adapter
from covey.bridges.spaces import leaves
from covey.core.algorithm import Mode, Policy
from covey.core.env import blank_step
from covey.core.lens import Lens
from covey.core.specs import Role
from covey.core.steps import Links, Observation, TimeStep
from covey.core.team import Team
from covey.runs.files import named_leaves

_SPOKEN = ("sent", "message")  # memory that a lone agent needs of every speaker
_FROM_OTHERS = (*_SPOKEN, "mean_action", "unheard")
_MEANINGS = {
    "observation": "What is seen, as in the description's roles",
    "image": "A picture, as height × width × channel",
    "present": "Who acts on this step",
    "action_mask": "The legal choices, by head",
    "can_send": "Who may speak",
    "neighbours": "Whom each hears, as places in the team, padded with -1",
    "positions": "Where each is",
    "hidden": "The recurrent state",
    "previous_action": "The agent's last action",
    "previous": "The agent's last action, and any message of its own",
    "mean_action": "The mean of the neighbours' last actions, each one-hot",
    "sent": "Who spoke on the last step",
    "message": "What was said then",
    "unheard": "The speakers whose message a listener has yet to hear",
    "outputs": "The message before rounding",
    "member": "Which of the ensemble plays this episode",
    "discrete": "The choice for each head",
    "continuous": "The action's vector, within its bounds",
    "gumbel": "Standard Gumbel draws",
    "normal": "Standard normal draws",
}


class Port(NamedTuple):
    name: str
    kind: str  # observation, present, mask, link, memory, noise or action
    shape: tuple[int, ...]
    dtype: str
    meaning: str
    role: str | None = None

    @classmethod
    def like(cls, name: str, kind: str, array: Any, role: str | None = None) -> "Port":
        stem = name.removeprefix("next_").removesuffix(f"_{role}").rstrip("_0123456789")
        meaning = _MEANINGS.get(stem, "Uniform draws from 0 to 1" if kind == "noise" else "")
        return cls(name, kind, tuple(array.shape), np.dtype(array.dtype).name, meaning, role)


@dataclass(frozen=True)
class Wired:
    """With `agent`, arrays have that agent's row alone, and the rest of the team is absent."""

    policy: Policy
    team: Team
    adapter: Adapter
    lens: Lens | None
    mode: Mode
    agent: str | None

    @cached_property
    def roles(self) -> list[Role]:
        """Those whose observations are inputs."""
        return list((self.team if self.agent is None else Team.of(self.team.env, agents=[self.agent])).roles)

    @cached_property
    def inputs(self) -> list[Port]:
        blank, rows = jax.eval_shape(lambda: self._blank), sum(len(role.agents) for role in self.roles)
        ports = [port for role in self.roles for port in self._observation_ports(role)]
        by_agent = {"present": ("present", None if self.agent else blank.alive), "action_mask": ("mask", blank.mask)}
        by_agent |= {name: ("link", None if self.lens else x) for name, x in blank.links._asdict().items()}
        by_agent |= {name: ("memory", x) for name, x in _by_name(jax.eval_shape(self.policy.initial_memory)).items()}
        if self.mode != "greedy":
            noise = _by_name(jax.eval_shape(self.policy.noise, jax.random.key(0)))
            by_agent |= {name: ("noise", x) for name, x in noise.items() if name not in by_agent}
        for name, (kind, like) in by_agent.items():
            if like is not None and like.size:
                port = Port.like(name, kind, like)
                own = self._has_rows(like) and name not in _SPOKEN
                ports.append(port._replace(shape=(rows, *like.shape[1:])) if own else port)
        return ports

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        team, step = self.team, self._step(inputs)
        before = self._filled(self.policy.initial_memory(), inputs)
        shapes = jax.eval_shape(self.policy.noise, jax.random.key(0))
        noise = self._filled(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes), inputs)
        memory, action, _ = self.policy.act(before, step, noise, self.mode)
        outputs = {"discrete": self._choices(action.discrete), "continuous": team.to_bounds(action.continuous)}
        outputs |= {f"next_{name}": array for name, array in _by_name(memory).items() if name != "member"}
        if self.agent is not None:  # it can say what it sends, but not what it will hear
            place = team.places[self.agent]
            outputs = {
                name.removeprefix("next_") + "_out" if name[5:] in _SPOKEN else name: array[place : place + 1]
                if self._has_rows(array)
                else array
                for name, array in outputs.items()
                if name[5:] in _SPOKEN or name[5:] not in _FROM_OTHERS
            }
        return {name: array for name, array in outputs.items() if array.size and name != "next_outputs"}

    def outputs(self) -> list[Port]:
        given = {port.name: jax.ShapeDtypeStruct(port.shape, port.dtype) for port in self.inputs}
        ports = []
        for name, like in jax.eval_shape(self, given).items():
            kind = "memory" if name.startswith("next_") else "message" if name.endswith("_out") else "action"
            ports.append(Port.like(name.removesuffix("_out"), kind, like)._replace(name=name))
        return sorted(ports, key=lambda port: port.kind)

    def describe(self, role: Role) -> dict[str, Any]:
        number = self._number(role)
        seen = self.lens.original_space if self.lens else self.adapter.observation_spaces[number]
        spaces = {"observation_space": seen, "action_space": self.adapter.action_spaces[number]}
        return {"name": role.name, "agents": role.agents, **spaces, "action": dataclasses.asdict(role.action)}

    @property
    def _blank(self) -> TimeStep:
        return self.team.view(blank_step(self.team.env))

    def _number(self, role: Role) -> int:
        return next(i for i, known in enumerate(self.team.env.roles) if known.name == role.name)

    def _observation_ports(self, role: Role) -> list[Port]:
        count, seen = len(role.agents), role.observation
        shapes: dict[str, Any] = {"observation": ((seen.size,), "float32")} if seen.size else {}
        shapes |= {f"image{i or ''}": (image.shape, image.dtype) for i, image in enumerate(seen.images)}
        if self.lens:
            shapes = {"observation": (tuple(self.lens.original_space["shape"]), "float32")}
        suffix = f"_{role.name}" * (len(self.roles) > 1)
        return [
            Port.like(name + suffix, "observation", jax.ShapeDtypeStruct((count, *shape), dtype), role.name)
            for name, (shape, dtype) in shapes.items()
        ]

    def _has_rows(self, array: Any) -> bool:
        return bool(array.shape[:1] == (self.team.size,))

    def _filled(self, tree: Any, inputs: Mapping[str, Any]) -> Any:
        named = _by_name(tree).items()
        filled = [jnp.broadcast_to(inputs.get(name, x), x.shape) for name, x in named]
        return jax.tree.unflatten(jax.tree.structure(tree), filled)

    def _step(self, inputs: Mapping[str, Any]) -> TimeStep:
        team, blank = self.team, self._blank
        present = inputs.get("present", np.array(team.agents) == self.agent)
        observations, positions = list(blank.observations), []
        for i, (role, place) in enumerate(zip(team.roles, team.slices, strict=True)):
            given = [inputs[port.name] for port in self.inputs if port.role == role.name]
            given = [jnp.broadcast_to(array, (len(role.agents), *array.shape[1:])) for array in given]
            if given and self.lens:
                observations[i], at = self.lens.observe_arrays(self._number(role), given[0], present[place], team.env)
                positions.append(at)
            elif given:
                vector = given.pop(0) if role.observation.size else observations[i].vector
                observations[i] = Observation(vector, tuple(given))
            elif self.lens:
                positions.append(jnp.zeros((len(role.agents), 2)))
        links: Links = self._filled(blank.links, inputs)
        if self.lens and links.positions is not None:
            links = links._replace(positions=jnp.concatenate(positions))
        mask = None
        if "action_mask" in inputs:
            mask = inputs["action_mask"] & team.real_choices
            mask = mask | (~mask.any(-1, keepdims=True) & team.real_choices)
        flags: dict[str, Any] = {
            "first": jnp.asarray(False),
            "alive": jnp.asarray(present),
            "acting": jnp.asarray(present),
        }
        return blank._replace(observations=tuple(observations), mask=mask, links=links, **flags)

    def _choices(self, discrete: Any) -> Any:
        """As the environment numbers them."""
        parts = []
        for role, place in zip(self.team.roles, self.team.slices, strict=True):
            space = self.adapter.action_spaces[self._number(role)]
            starts = np.array([start for _, leaf in leaves(space) for start in leaf.get("starts", ())], np.int32)
            own = self.lens.act_arrays(self._number(role), discrete[place]) if self.lens else discrete[place]
            parts.append(own + np.pad(starts, (0, self.team.heads - len(starts)))[None] if starts.any() else own)
        return jnp.concatenate(parts).astype(jnp.int32)


def _by_name(tree: Any) -> dict[str, Any]:
    """Leaves by the last part of their paths. A bare array is an ensemble's member, and a clash gets a number."""
    named: dict[str, Any] = {}
    for path, leaf in named_leaves(tree, "").items():
        last = path.rpartition("/")[2]
        name = "member" if not last else f"array_{last}" if last.isdigit() else last
        named[f"{name}_{len(named)}" if name in named else name] = leaf
    return named
