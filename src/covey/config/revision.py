"""What a run does when its play contradicts the task's profile."""

import shlex
from dataclasses import dataclass
from typing import Self

import jax

from covey.config.plan import Plan
from covey.config.settings.layers import show_players
from covey.envs.profile.evidence import Evidence
from covey.envs.profile.task_profile import TaskProfile
from covey.envs.spaces.naming import as_patterns
from covey.errors import RunError
from covey.training.statistics import RunStatistics

_EARLY = 0.25  # the share of its budget within which a run starts again


@dataclass(frozen=True)
class Revision:
    plan: Plan  # with the revised profile
    starts_again: bool  # or goes on with what it has learned
    message: str

    @classmethod
    def needed_by(cls, plan: Plan, statistics: RunStatistics, may_restart: bool) -> Self | None:
        """Raises `RunError` if the run can neither start again nor go on."""
        old, steps, evidence = plan.source.profile, statistics.steps, statistics.evidence
        if evidence is None or (new := old.revised(plan.source.spec, Evidence.from_json(evidence))) == old:
            return None
        news = " ".join(note for note in new.notes() if note not in old.notes()) or "The agents are not paid alike."
        found = f"Play up to step {steps:,} has shown more of the task. {news}"
        if plan.settings.devices > 1 and jax.process_count() > 1:
            raise RunError(f"{found} A run on several hosts cannot adapt. Train again with {_flags(old, new)}.")
        revised = plan.with_profile(new)
        has_new_teams = len(revised.assignment.members) != len(plan.assignment.members)
        starts_again = (
            may_restart and (has_new_teams or new.sides == old.sides) and steps <= _EARLY * plan.settings.steps
        )
        if not starts_again and (has_new_teams or _state_shapes(revised) != _state_shapes(plan)):
            players = f"{shlex.quote(show_players(revised.players))} and " if has_new_teams else ""
            raise RunError(
                f"{found} What has been learned does not fit that. Train again with {players}{_flags(old, new)}."
            )
        return cls(revised, starts_again, f"{found} The run {'starts again' if starts_again else 'goes on'} with that.")


def _state_shapes(plan: Plan) -> list[jax.ShapeDtypeStruct]:
    return jax.tree.leaves(jax.eval_shape(plan.assignment.init, jax.random.key(0)))


def _flags(old: TaskProfile, new: TaskProfile) -> str:
    """Those that would have given the new profile from the start."""
    if new.sides != old.sides:
        return shlex.join(["--teams", *as_patterns(new.sides)])
    flags = [f"--algo.gamma {new.discount:g}"] if new.discount != old.discount else []
    names = [name for name in ("shared_reward", "paid_after_leaving") if getattr(new, name) != getattr(old, name)]
    return " ".join([*flags, *(f"--assume {name}={str(getattr(new, name)).lower()}" for name in names)])
