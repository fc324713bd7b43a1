"""The policy file: each team's weights, with all that is needed to rebuild its policy."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp

from covey.algorithms.fixed import Frozen, Trained
from covey.api.names import algorithm_class
from covey.bridges.adapter import Adapter
from covey.core.algorithm import Algorithm, EncoderFactory, Policy
from covey.core.errors import InputError
from covey.core.specs import EnvSpec
from covey.core.steps import Progress
from covey.core.team import Team
from covey.runs.files import Arrays, from_arrays, load_arrays, save_arrays, to_arrays
from covey.training.lineup import Lineup, Member, Policies


@dataclass(frozen=True)
class PolicyFile:
    adapter: Adapter
    members: tuple[Member, ...]  # each `Frozen`
    environment: Mapping[str, Any]  # its name and options, and how it was played
    steps: int

    @classmethod
    def of(
        cls, adapter: Adapter, lineup: Lineup, policies: Policies, environment: Mapping[str, Any], steps: int
    ) -> Self:
        members = tuple(
            Member(team, algo if isinstance(algo, Frozen) else Frozen.of(Trained(algo, team, policies[team.name])))
            for team, algo in lineup.members
        )
        return cls(adapter, members, environment, steps)

    def write(self, path: Path) -> None:
        arrays: Arrays = {}
        teams = []
        for i, (team, frozen) in enumerate(self.members):
            algorithm, trained_as, policy = _trained(frozen)
            arrays |= to_arrays(policy, f"team{i}")
            teams.append({
                "name": team.name,
                "agents": team.agents,
                "algorithm": algorithm.name,
                "settings": algorithm.values(),
                "own_encoder": algorithm.encoder is not None,
                "trained_as": {"name": trained_as.name, "agents": trained_as.agents, "env": trained_as.env.to_json()},
            })  # fmt: skip
        about = {
            "steps": self.steps,
            "environment": self.environment,
            "adapter": self.adapter.to_json(),
            "teams": teams,
        }
        save_arrays(path, arrays, about)

    @classmethod
    def read(cls, path: Path, encoder: EncoderFactory | None = None) -> Self:
        arrays, about = load_arrays(path)
        adapter, members = Adapter.from_json(about["adapter"]), []
        for i, entry in enumerate(about["teams"]):
            if entry["own_encoder"] and encoder is None:
                raise InputError(
                    f"{path} was trained with your own encoder, which it cannot hold. Pass it as encoder=."
                )
            algorithm = algorithm_class(entry["algorithm"])(**entry["settings"])
            algorithm = algorithm.replace(encoder=encoder) if entry["own_encoder"] else algorithm
            origin = entry["trained_as"]
            team = Team.of(EnvSpec.from_json(origin["env"]), origin["name"], origin["agents"])
            try:
                policy = from_arrays(policy_template(algorithm, team), arrays, f"team{i}")
            except InputError as error:
                raise InputError(
                    f"{path} does not fit: {error}. Use the encoder and algorithm that it was trained with."
                ) from None
            members.append(
                Member(
                    Team.of(adapter.spec, entry["name"], entry["agents"]), Frozen.of(Trained(algorithm, team, policy))
                )
            )
        return cls(adapter, tuple(members), about["environment"], about["steps"])

    def playing(self, team: Team) -> Frozen:
        """The stored policy for the agents of `team`."""
        for stored, frozen in self.members:
            if set(team.agents) <= set(stored.agents):
                assert isinstance(frozen, Frozen)
                return frozen
        held = "; ".join(", ".join(stored.agents[:8]) for stored, _ in self.members)
        raise InputError(f"No team of the saved policy has the agents {', '.join(team.agents[:8])}. It has: {held}.")


def policy_template(algorithm: Algorithm[Any], team: Team) -> Policy:
    """The policy with shapes in place of its arrays."""

    def build() -> Policy:
        state = algorithm.init(team, algorithm.rollout_shape, jax.random.key(0))
        return algorithm.policy(state, Progress(jnp.zeros(()), jnp.ones(())))

    template: Policy = jax.eval_shape(build)
    return template


def _trained(frozen: Algorithm[Any]) -> Trained:
    assert isinstance(frozen, Frozen)
    return frozen.trained
