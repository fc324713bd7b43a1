"""`--init`: a new run that starts from a saved policy."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from covey.core.algorithm import Algorithm, EncoderFactory, Policy
from covey.core.steps import Progress
from covey.core.team import Team
from covey.errors import InputError, first_few
from covey.parts.agents.exploration import CorrelatedExploration
from covey.parts.layers.settings import ArchitectureSettings
from covey.play.assignment import AssignedTeam, ByTeam, TeamAssignment
from covey.play.opponent import Opponent
from covey.policies.file import PolicyFile
from covey.policies.frozen import Trained, require_same_spaces
from covey.policies.one_side import weights_for_side
from covey.storage.files import Arrays, Damaged, load_arrays
from covey.storage.folder import RunFolder, find_policy
from covey.storage.migrations import migrate_arrays
from covey.storage.trees import named_leaves, take_leaf, with_leaves

_START = Progress(0.0, 1.0)  # type: ignore[arg-type]
_POLICY_SETTINGS = ArchitectureSettings.options().keys() - {"critic_network"}


class InitialWeights(NamedTuple):
    """Arrays for the teams' first states, by their places among each state's leaves."""

    leaves: dict[str, dict[int, Any]]
    notes: list[str]

    def into(self, states: ByTeam, assignment: TeamAssignment) -> ByTeam:
        states = dict(states)
        for name, new in self.leaves.items():
            leaves, structure = jax.tree.flatten(states[name])
            leaves = [jnp.array(new[i]) if i in new else leaf for i, leaf in enumerate(leaves)]
            states[name] = jax.tree.unflatten(structure, leaves)
        for team, algorithm in assignment.members:
            if isinstance(algorithm, Opponent):
                states[team.name] = algorithm.starting_from(states[algorithm.learner_team.name])
        return states


@dataclass(frozen=True)
class WarmStart:
    file: PolicyFile
    path: Path
    folder: RunFolder

    @classmethod
    def read(cls, reference: str, encoder: EncoderFactory | None) -> Self:
        folder, path = find_policy(os.fspath(reference))
        return cls(PolicyFile.read(path, encoder, folder.path), path.resolve(), folder)

    def architecture(self, algorithm: Algorithm[Any], side: str) -> dict[str, Any]:
        """The saved policy's network settings, which the new run takes in place of its defaults."""
        saved = self.file.learned.get(side, self._first_learner).algorithm  # its fixed settings count too
        shared = ArchitectureSettings.options().keys() & algorithm.options().keys()
        return {name: getattr(saved, name) for name in sorted(shared) if hasattr(saved, name)}

    @property
    def is_clone(self) -> bool:
        return self._first_learner.algorithm.learns_from_data

    @property
    def observes_seat(self) -> bool:
        return any(frozen.trained.team.env.observes_seat for _, frozen in self.file.members)

    def encoder(self) -> EncoderFactory | None:
        """The saved policy's own encoder, which the new run takes unless it is given one."""
        return self._first_learner.algorithm.encoder

    @property
    def _first_learner(self) -> Trained:
        return next(iter(self.file.learned.values()))

    def initial_weights(self, assignment: TeamAssignment) -> InitialWeights:
        checkpoint, initial_weights = self._checkpoint(), InitialWeights({}, [])
        for team, algorithm in assignment.learners:
            trained = self._trained(team)
            saved = _without_team_noise(trained.policy)
            own = weights_for_side(saved, trained.team, team)
            is_divided = _shapes_of(own) != _shapes_of(saved)
            shapes, leaves = self._policy_leaves(
                trained._replace(policy=own), AssignedTeam(team, algorithm), assignment
            )
            whole = {}
            if checkpoint and not is_divided and algorithm.reads_state() == trained.algorithm.reads_state():
                prefix = f"state/learners/{trained.team.name}"
                whole = _learned_leaves(shapes, algorithm, migrate_arrays(*checkpoint, shapes, prefix), prefix)
            initial_weights.leaves[team.name] = leaves | whole
            whose = f" for {first_few(team.agents)}" if is_divided else ""
            initial_weights.notes.append(
                f"Team {team.name!r} starts from the policy{whose} of step {self.file.steps:,} in {self.folder.path}, "
                + ("with all that was learned beside it." if whole else "and any critic or mixer starts afresh.")
            )
        return initial_weights

    def _trained(self, team: Team) -> Trained:
        try:
            return self.file.trained_for(team)
        except InputError:
            if len(self.file.members) > 1:
                raise
            return self._first_learner  # for agents with other names

    def _checkpoint(self) -> tuple[Arrays, int] | None:
        """The arrays and the format of the checkpoint that was written with this policy, if the run still has it."""
        path = self.folder.checkpoint_path(self.file.steps)
        if not path.exists():
            return None
        try:
            arrays, about = load_arrays(path)
        except Damaged:
            return None
        return arrays, about["format"]

    def _policy_leaves(
        self, trained: Trained, member: AssignedTeam, assignment: TeamAssignment
    ) -> tuple[Any, dict[int, Any]]:
        """The shapes of the new state, and the saved arrays for those of its leaves that make up its policy."""
        (team, algorithm), weights, places = member, _weights_of(trained.policy), dict[int, int]()
        require_same_spaces(team, trained, by_name=False)
        ours, theirs = algorithm.values(), trained.algorithm.values()
        for name in _POLICY_SETTINGS & ours.keys() & theirs.keys():
            if ours[name] != theirs[name]:
                raise InputError(f"The policy of --init has {name} = {theirs[name]}, not {ours[name]}. Leave that out.")

        def start() -> Any:
            state = algorithm.init(team, assignment.learning_shape, jax.random.key(0))
            policy = algorithm.policy(state, jax.tree.map(jnp.asarray, _START))
            if _shapes_of(policy) == _shapes_of(trained.policy):
                # A target network starts as the very arrays of the trained one, so it is found too.
                numbers = {id(leaf): number for number, leaf in enumerate(_weights_of(policy))}
                places.update({i: numbers[id(x)] for i, x in enumerate(jax.tree.leaves(state)) if id(x) in numbers})
            return state

        shapes = jax.eval_shape(start)
        if not places:
            raise InputError(
                f"The policy of --init is {trained.algorithm.name}'s for {trained.team.size} agents, and does not fit "
                f"{algorithm.name} for {team.size}. Use an algorithm of its family, with its settings (--config "
                f"{self.folder.config_path}). A policy takes any number of agents only if it was trained with "
                "--algo.no-agent-ids, attention or a graph network."
            )
        return shapes, {place: weights[number] for place, number in places.items()}


def _without_team_noise(policy: Policy) -> Policy:
    """Only one of two runs may have team noise, whose schedule is among a policy's arrays."""
    return policy.policy if isinstance(policy, CorrelatedExploration) else policy


def _weights_of(policy: Policy) -> list[Any]:
    return jax.tree.leaves(_without_team_noise(policy))


def _shapes_of(policy: Policy) -> list[tuple[int, ...]]:
    return list(map(jnp.shape, _weights_of(policy)))


def _learned_leaves(shapes: Any, algorithm: Algorithm[Any], checkpoint: Arrays, prefix: str) -> dict[int, Any]:
    """All that the algorithm names as learned, or nothing unless the checkpoint holds just that, in the same shapes."""
    parts, unused = tuple(f"{prefix}/{part}/" for part in algorithm.learned), dict(checkpoint)
    try:
        leaves = [
            take_leaf(like, unused, name) if f"{name}/".startswith(parts) else like
            for name, like in named_leaves(shapes, prefix).items()
        ]
    except InputError:
        return {}
    if any(f"{name}/".startswith(parts) for name in unused):
        return {}
    filled = jax.tree.leaves(with_leaves(shapes, leaves))
    return {place: leaf for place, leaf in enumerate(filled) if not isinstance(leaf, jax.ShapeDtypeStruct)}
