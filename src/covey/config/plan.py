"""The plan of a run: its environment, its teams and its settings, all known to fit together."""

import dataclasses
import importlib.metadata
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from covey.config.environment_names import EnvLike
from covey.config.environments import EnvSource, open_source
from covey.config.identity import identify_run
from covey.config.layers import SettingsLayer, show_players
from covey.config.recordings import require_same_environment
from covey.config.request import Request
from covey.config.resolver import Resolution, resolve
from covey.config.self_play import against_fixed_opponent
from covey.config.sources import PRESET, TASK, Choices, ResolvedSettings
from covey.config.stored_options import overridden
from covey.config.task_defaults import revised_by_play
from covey.config.teams import Players, advice_for_opponents
from covey.core.algorithm import Algorithm, EncoderFactory
from covey.core.conversion import show_value
from covey.core.team import Team
from covey.envs.profile.sides import one_side
from covey.envs.profile.task_profile import FROM_PLAY, USUAL_DISCOUNT, TaskProfile, read_assumptions
from covey.envs.spaces.naming import prefix
from covey.errors import log, warn_once
from covey.parts.learners.learner import Learner
from covey.play.assignment import TeamAssignment
from covey.play.evaluators import Evaluator
from covey.play.sampling import chooses_sampling
from covey.policies.warm_start import WarmStart
from covey.privacy.redaction import settings_without_secrets
from covey.runtime.devices import describe_machine, on_device
from covey.storage.files import FORMAT
from covey.training.settings import RunSettings
from covey.user_code.origins import origin_of

_LIBRARIES = ("covey", "jax", "jaxlib", "equinox", "optax", "numpy")


class PlannedLearner(NamedTuple):
    team: Team
    algorithm: Algorithm[Any]
    prefix: str  # of the dotted names of its settings
    choices: Choices[Algorithm[Any]]


@dataclass(frozen=True)
class Plan:
    source: EnvSource
    assignment: TeamAssignment
    settings: RunSettings
    players: str | dict[str, str]  # as the config names them
    origins: Mapping[str, str]  # of each team's algorithm, unless the team is a saved policy
    digests: Mapping[str, str]  # the run's identity
    warm_start: WarmStart | None
    _request: Request
    _run: Choices[RunSettings]
    _algorithms: Mapping[str, Choices[Algorithm[Any]]]

    def with_profile(self, profile: TaskProfile) -> "Plan":
        """The plan after play has revised the task's profile. The settings of the run itself stay as they are."""
        request = self._request
        if request.is_resumed:
            request = request.reopening({team: revised_by_play(own.kind) for team, own in request.algorithms.items()})
        made = resolve(request, self.source.with_profile(profile), may_split=True)
        plan = dataclasses.replace(self, source=made.source, assignment=made.assignment, _algorithms=made.algorithms)
        if len(made.assignment.members) == len(self.assignment.members):
            return plan
        return dataclasses.replace(plan, players=made.players, origins=_origins(made), digests=_digests(made))

    @property
    def learners(self) -> list[PlannedLearner]:
        is_by_side = isinstance(self.players, dict)
        return [
            PlannedLearner(team, algorithm, f"algo.{team.name}.", self._algorithms[team.name])
            if is_by_side
            else PlannedLearner(team, algorithm, "algo.", self._algorithms["all"])
            for team, algorithm in self.assignment.learners
        ]

    @property
    def resolved(self) -> ResolvedSettings:
        """Every setting of the run, with its source. A secret's value is left out."""
        found = ResolvedSettings(self._run.resolved(self.settings.values()))
        for learner in self.learners:
            found |= learner.choices.resolved(settings_without_secrets(learner.algorithm.values()), learner.prefix)
        for name, value in self.source.options.items():
            found[f"env.{name}"] = self._request.environment_option(name, value)
        return found

    def config(self) -> dict[str, Any]:
        values = {
            team.name: settings_without_secrets(algorithm.values()) for team, algorithm in self.assignment.learners
        }
        versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        # A run of format 1 or 2 did not record its sources, and resuming it cannot tell them.
        knows_sources = not self._request.is_resumed or "sources" in self._request.config.records
        return {
            "format": FORMAT,
            "algorithm": self.players,
            "environment": self.source.name,
            **({"import_folder": folder} if (folder := self.source.import_folder) else {}),
            "chooses_sampling": chooses_sampling(self.assignment),
            **self.settings.values(),
            "algo": values if isinstance(self.players, dict) else next(iter(values.values())),
            "env": dict(self.source.options),
            **({"sources": self.resolved.record()} if knows_sources else {}),
            "profile": self.source.profile.to_json(),
            "origins": dict(self.origins),
            "encoders": {
                team.name: origin_of(algorithm.encoder)
                for team, algorithm in self.assignment.learners
                if algorithm.encoder
            },
            "digests": dict(self.digests),
            "machine": describe_machine(),
            "versions": {"python": platform.python_version(), **versions},
        }

    @property
    def evaluation_assignment(self) -> TeamAssignment:
        """The teams that play in evaluations. In self-play, the learner then meets a fixed opponent."""
        return against_fixed_opponent(self.assignment, self.source) if self.assignment.side_swap else self.assignment

    def evaluator(self) -> Evaluator:
        return self.source.evaluator(self.evaluation_assignment, self.assignment.shape.envs)

    @property
    def notes(self) -> list[str]:
        """What the user should know of how the environment is played, and of the defaults that do not hold."""
        source = self.source
        notes = [*source.profile.notes(), *(source.probe.notes if source.probe else ())]
        if source.env.shaping:
            notes.append(
                f"Training rewards include the info's {source.env.shaping!r}, which fades out over the first half of "
                "the run. Scores do not include it."
            )
        if self.assignment.plays_itself:
            notes.append("The current policy plays both seats, and learns from both (--opponent-pool 0).")
            if not self.assignment.learners[0].algorithm.sample:
                notes.append("The best play may be a random mixture, which ippo or mappo would learn.")
        if source.profile.has_opponents and len(self.assignment.members) == 1 and len(source.spec.sides) > 1:
            notes.append(advice_for_opponents(source.spec))
        for heading, changed in (("From the preset", PRESET), ("Adapted to this task and budget", TASK)):
            if values := self._changed_by(changed):
                notes.append(f"{heading}: {' '.join(values)}.")
        return notes

    @property
    def title(self) -> str:
        if self.assignment.side_swap:
            return f"{self.players} self-play on {self.source.label}"
        names = [
            f"{team.name}={algo.name}" if team.name != "all" else algo.name for team, algo in self.assignment.members
        ]
        return f"{','.join(names)} on {self.source.label}"

    def _changed_by(self, source: str) -> list[str]:
        defaults = {name: option.default for name, option in RunSettings.options().items()}
        for learner in self.learners:
            defaults |= {learner.prefix + name: option.default for name, option in learner.algorithm.options().items()}
        return [
            f"{name.removeprefix('algo.')}={show_value(setting.value)}"
            for name, setting in self.resolved.items()
            if setting.source == source and setting.value != defaults.get(name)
        ]


def make_plan(
    players: Players,
    env: EnvLike,
    config: SettingsLayer,
    arguments: SettingsLayer,
    encoder: EncoderFactory | str | None = None,
    presets: bool = True,
) -> Plan:
    """Without `presets`, the config is a resumed run's, which has been through them and through any warm start."""
    request = Request.read(players, env, config, arguments, encoder, is_resumed=not presets)
    asked = request.settings
    with on_device(asked.device):
        source = _profiled(open_source(request.env, overridden(config.env, arguments.env), asked), request)
        if presets and asked.data and not asked.allow_other_env:
            require_same_environment(Path(asked.data), request.env, source)
        made = resolve(request, source, may_split=presets)
    records = _origins(made), _digests(made), made.warm_start
    plan = Plan(made.source, made.assignment, made.settings, made.players, *records, request, made.run, made.algorithms)
    if beyond := [mark for mark in plan.settings.keep_at if mark > plan.settings.steps]:
        log.warning(f"--keep-at {beyond[0]:,} lies beyond the budget of {plan.settings.steps:,} steps.")
    if presets:
        config.note_unused_names([show_players(plan.players)], [source.name])
    if "format" not in config.records:  # a run's config has every setting, whether or not it has an effect
        _warn_of_unused_settings(plan)
    return plan


def _profiled(source: EnvSource, request: Request) -> EnvSource:
    """The source with the profile to train by."""
    profile, settings, records = source.profile, request.settings, request.config.records
    if request.is_resumed and "profile" in records:
        stored = TaskProfile.from_json(records["profile"])
        if sorted(agent for side in stored.sides for agent in side.agents) == sorted(source.spec.agents):
            source = source.with_profile(stored.settle(**read_assumptions(settings.assume)))
    elif request.is_resumed:  # its teams and its discount are in its settings
        sides = profile.sides if "sides" in profile.settled else one_side(source.spec)
        source = source.with_profile(profile.settle(sides=sides, discount=USUAL_DISCOUNT))
    elif settings.self_play or len({prefix(agent) for agent in source.spec.agents}) > len(source.spec.sides):
        source = source.probed()  # elsewhere a surprise is unlikely, and the first rollouts would show it
    if settings.data:  # the episodes are as they were recorded
        as_recorded = {"shared_reward": False, "paid_after_leaving": False, "keeps_dead": settings.keep_dead}
        return source.with_profile(source.profile.settle(*FROM_PLAY, **as_recorded))
    return source


def _origins(made: Resolution) -> dict[str, str]:
    return {team: origin_of(choices.kind) for team, choices in made.algorithms.items()}


def _digests(made: Resolution) -> dict[str, str]:
    starts_from = [frozen for _, frozen in made.warm_start.file.members] if made.warm_start else []
    return identify_run(made.source.identity, made.teams, made.settings.data, starts_from)


def _warn_of_unused_settings(plan: Plan) -> None:
    """Tell the user of each setting that they have changed, and that does nothing in this run."""
    for team, algorithm, _, choices in plan.learners:
        for name, when in algorithm.unused_settings(team).items() if isinstance(algorithm, Learner) else ():
            is_given = name in algorithm.options() and name in choices.made and choices.made[name].is_given
            if is_given and choices[name] != algorithm.options()[name].default:
                warn_once(f"{algorithm.options()[name].flag('algo.')} does nothing {when}.")
