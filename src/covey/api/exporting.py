"""`export`: a saved policy as an ONNX model."""

import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.extend
import numpy as np

from covey.api.policy import TrainedPolicy, require_ensemble
from covey.api.ports import Wired
from covey.api.teams import as_policy
from covey.core.errors import InputError, RunError, import_extra, unknown
from covey.core.team import Team
from covey.runs.files import replacing
from covey.training.machine import use_compile_cache

_OPSET = 21


def export(
    run: str | os.PathLike[str] | TrainedPolicy,
    out: str | os.PathLike[str],
    *,
    team: str | None = None,
    agent: str | None = None,
    sample: bool | None = None,
    member: int | None = None,
) -> dict[str, Any]:
    """Write one step of a team's policy, or one agent's, as ONNX. Gives the description of its inputs and outputs.

    The team is by default the first that the run trained. The description is also in the model's metadata, under
    "covey", and beside it in OUT.json.
    """
    use_compile_cache()
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx":
        raise InputError(f"A policy is exported as .onnx, not as {path.name!r}. Change --out.")
    policy = as_policy(run)
    wired = _wire(policy, _chosen_team(policy, team, agent), agent, sample, member)
    model = _convert(wired)
    used = {value.name for value in model.graph.input}
    description = {
        "team": wired.team.name,
        "team_agents": wired.team.agents if agent is None else _chosen_team(policy, team, agent).agents,
        "actions": "greedy" if wired.mode == "greedy" else "sampled",
        "steps": policy.steps,
        "roles": [wired.describe(role) for role in wired.roles],
        "inputs": [port._asdict() for port in wired.inputs if port.name in used],
        "outputs": [port._asdict() for port in wired.outputs()],
    }
    # JSON has no infinity, and a bound that is missing says the same.
    text = json.dumps(json.loads(json.dumps(description), parse_constant=lambda _: None), indent=1)
    model.metadata_props.add(key="covey", value=text)
    with replacing(path) as partial:
        partial.write_bytes(model.SerializeToString())
    with replacing(path.with_name(f"{path.name}.json")) as partial:
        partial.write_text(text, encoding="utf-8")
    described: dict[str, Any] = json.loads(text)
    return described


def _chosen_team(policy: TrainedPolicy, name: str | None, agent: str | None) -> Team:
    file = policy._file
    teams = {team.name: team for team, _ in file.members}
    if name is not None and name not in teams:
        raise unknown("team", name, teams, "For one agent, use --agent.")
    if agent is None:
        return teams[name or file.learners[0]]
    homes = {each: team for team in teams.values() if name in (None, team.name) for each in team.agents}
    if agent not in homes:
        raise unknown("agent", agent, list(homes)[:12])
    return homes[agent]


def _wire(policy: TrainedPolicy, team: Team, agent: str | None, sample: bool | None, member: int | None) -> Wired:
    if member is not None:
        require_ensemble([policy._file])
    frozen, adapter = policy._playing(team, sample, member), policy._file.adapter
    if not frozen.trained.algorithm.learns:
        raise InputError(f"Team {team.name!r} played by {frozen.trained.algorithm.name}, and has no weights to export.")
    spec = adapter.with_spec(links=adapter.spec.links.only(frozen.reads_links())).spec
    team = Team.of(spec, team.name, team.agents)
    acting = frozen.seated(team)
    if agent is not None and acting.messages(acting.initial_memory()) is None:
        alone = Team.of(spec, team.name, [agent])
        if len(team.roles) == 1 and (moved := frozen.trained.moved_to(alone)) is not None:
            acting, team = moved, alone  # so that it does not compute for absent team-mates
    if any(np.any(x) for x in jax.tree.leaves(acting.initial_memory())):
        raise InputError("An exported policy's memory starts as zeros. Make this one's initial_memory() zeros too.")
    return Wired(acting, team, adapter, policy._lens, "sample" if frozen.sample else "greedy", agent)


def _convert(wired: Wired) -> Any:
    converter = import_extra("jax2onnx", "onnx")
    for name in ("jax2onnx", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    names, outputs = [port.name for port in wired.inputs], [port.name for port in wired.outputs()]
    shapes = [jax.ShapeDtypeStruct(port.shape, port.dtype) for port in wired.inputs]

    def step(*arrays: Any) -> list[Any]:
        results = wired(dict(zip(names, arrays, strict=True)))
        return [results[name] for name in outputs]

    # Traced here, since the converter swaps JAX's functions for stricter ones while it traces. Without jit, a scan
    # over one row leaves no loop.
    with jax.disable_jit():
        program = jax.extend.core.jaxpr_as_fun(jax.make_jaxpr(step)(*shapes))
    try:
        model = converter.to_onnx(program, shapes, opset=_OPSET, input_names=names, output_names=outputs)
    except (NotImplementedError, ValueError, TypeError) as error:
        raise RunError(f"jax2onnx cannot convert this policy: {error}") from error
    _drop_unused(model.graph)
    return model


def _drop_unused(graph: Any) -> None:
    needed, nodes = {value.name for value in graph.output}, list[Any]()
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(_read_by(node))
            nodes.insert(0, node)
    kept = {"node": nodes} | {
        field: [value for value in getattr(graph, field) if value.name in needed]
        for field in ("input", "initializer", "value_info")
    }
    for field, values in kept.items():
        graph.ClearField(field)
        getattr(graph, field).extend(values)


def _read_by(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _read_by(inner)
