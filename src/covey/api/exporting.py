"""`export`: a saved policy as an ONNX model."""

import json
import os
from importlib.resources import files
from typing import Any

import jax

from covey.config.teams import as_policy
from covey.core import Team
from covey.core.arrays import is_key
from covey.core.conversion import as_path
from covey.errors import InputError, unknown
from covey.exporting.onnx_graph import to_onnx
from covey.exporting.signature import ExportSignature
from covey.parts import Learner
from covey.play.assignment import evaluation_mode
from covey.policies.frozen import Frozen
from covey.policies.trained import TrainedPolicy, require_ensemble
from covey.runtime.jax_settings import covey_jax_settings
from covey.storage.files import write_file
from covey.storage.outputs import write_output
from covey.user_code.origins import is_built_in
from covey.user_code.trust import honours_trust

RUNNER = "run_onnx.py"


@covey_jax_settings()
@honours_trust
def export(
    run: str | os.PathLike[str] | TrainedPolicy,
    out: str | os.PathLike[str],
    *,
    team: str | None = None,
    agent: str | None = None,
    sample: bool | None = None,
    member: int | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Export a trained policy as an ONNX model that computes one step, for a whole team or for one agent.

    Beside it comes `run_onnx.py`, whose class `OnnxPolicy` plays the model with NumPy and onnxruntime alone.

    Args:
        run: A run or a loaded policy.
        out: The file to write. Its name must end in `.onnx`.
        team: The name of the team to export. By default, it is the first team that the run trained.
        agent: The name of one agent, to export that agent alone. This is refused if the agent's action depends on what
            its team-mates observe on the same step.
        sample: True for a model that samples its actions, or False for a greedy one. By default, the model acts as the
            policy did in its run's evaluations.
        member: For an ensemble, the index of the one member to export, counted from 0.
        trust: Allow code that a run names, although you have not named it on this machine.

    Returns:
        A dict that describes the model's inputs and outputs. The same description is stored in the model's metadata
        under the key `"covey"`, and in a JSON file beside the model, such as `policy.onnx.json`.
    """
    path = as_path("out", out)
    if path.suffix.lower() != ".onnx":
        raise InputError(f"A policy is exported as .onnx, not as {path.name!r}. Change --out.")
    policy = as_policy(run)
    chosen = _chosen_team(policy, team, agent)
    require_ensemble([policy._file], member)
    frozen = policy._playing(chosen, sample, member)
    if not (algorithm := frozen.trained.algorithm).learns:
        raise InputError(f"Team {chosen.name!r} played by {algorithm.name}, and has no weights to export.")
    acts_centrally = isinstance(algorithm, Learner) and algorithm.communicates()
    if agent is not None and acts_centrally:
        raise InputError(
            "This policy acts centrally, or passes messages between agents within each step, so one agent cannot run "
            "alone. Export the whole team, by leaving out --agent."
        )
    signature = _signature(policy, frozen, chosen, agent)
    model = to_onnx(signature)
    used = {value.name for value in model.graph.input}
    description = {
        "team": chosen.name,
        "team_agents": chosen.agents,
        "actions": "sampled" if frozen.sample else "greedy",
        "steps": policy.steps,
        "acts_centrally": acts_centrally,
        "roles": [signature.describe(role) for role in signature.roles],
        "inputs": [tensor._asdict() for tensor in signature.inputs if tensor.name in used],
        "outputs": [tensor._asdict() for tensor in signature.outputs()],
    }
    # JSON has no infinity, and a bound that is missing says the same.
    text = json.dumps(json.loads(json.dumps(description), parse_constant=lambda _: None), indent=1)
    model.metadata_props.add(key="covey", value=text)
    write_file(path, model.SerializeToString())
    write_output(path.with_name(f"{path.name}.json"), text)
    write_output(path.with_name(RUNNER), files("covey.exporting").joinpath(RUNNER).read_bytes())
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


def _signature(policy: TrainedPolicy, frozen: Frozen, team: Team, agent: str | None) -> ExportSignature:
    adapter = policy._file.adapter
    spec = adapter.with_spec(links=adapter.spec.links.only(frozen.reads_links())).spec
    team = Team.of(spec, team.name, team.agents)
    acting = frozen.policy_for(team)
    if agent is not None and acting.messages(acting.initial_memory()) is None:
        alone = Team.of(spec, team.name, [agent])
        if len(team.roles) == 1 and (moved := frozen.trained.policy_for(alone)) is not None:
            acting, team = moved, alone  # so that it does not compute for absent team-mates
    if any(map(is_key, jax.tree.leaves(acting.initial_memory()))):
        raise InputError(
            "A random key cannot be exported. Draw the policy's randomness in noise(), not from its memory."
        )
    built_in = is_built_in(type(frozen.trained.playing))
    return ExportSignature(acting, team, adapter, policy._wrapper, evaluation_mode(frozen), agent, built_in)
