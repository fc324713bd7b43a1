"""From what the user asked for to a run that is known to fit: defaults < preset < config < arguments."""

import dataclasses
import functools
import importlib.metadata
import math
import os
import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey.config.algorithms import (
    choose_algorithm,
    looks_past_waiting,
    warn_of_ineffective_settings,
)
from covey.config.environment_names import EnvLike
from covey.config.environments import EnvSource, open_source
from covey.config.identity import identify_run
from covey.config.layers import SettingsLayer, show_players
from covey.config.presets import preset_for
from covey.config.recordings import require_same_environment
from covey.config.self_play import (
    against_fixed_opponent,
    default_opponent,
    require_no_opponent_settings,
    self_play_assignment,
    with_opponent,
)
from covey.config.sizing import final_episodes, for_final_payment, has_default_gamma, run_defaults, sized
from covey.config.stored_options import overridden
from covey.config.teams import (
    Player,
    Players,
    advice_for_opponents,
    as_policy,
    by_side,
    is_saved,
    split_into_teams,
)
from covey.core.algorithm import Algorithm, EncoderFactory
from covey.core.conversion import as_path
from covey.core.limits import MOST_JAX_ENVS, MOST_PYTHON_ENVS, require_at_most
from covey.core.settings import plain_key
from covey.envs.profile.sides import one_side
from covey.envs.profile.task_profile import FROM_PLAY, USUAL_DISCOUNT, TaskProfile, read_assumptions
from covey.envs.spaces.naming import prefix
from covey.envs.spaces.rows import row_size
from covey.errors import InputError, log, unknown
from covey.parts.learners.learner import Learner
from covey.play.assignment import AssignedTeam, TeamAssignment
from covey.play.evaluators import Evaluator
from covey.play.sampling import chooses_sampling
from covey.policies.trained import algorithms_of
from covey.policies.warm_start import WarmStart
from covey.privacy.redaction import settings_without_secrets
from covey.registry import TASKS
from covey.runtime.devices import describe_machine, on_device
from covey.runtime.memory import free_memory, require_memory
from covey.storage.files import FORMAT
from covey.storage.folder import find_policy
from covey.storage.migrations import DEFAULTS_VERSION, defaults_version_of
from covey.training.settings import RunSettings
from covey.user_code.loading import load_code, names_code
from covey.user_code.origins import importable_name, origin_of

_SHORT_GAME = 100  # steps


@dataclass(frozen=True)
class Plan:
    source: EnvSource
    assignment: TeamAssignment
    settings: RunSettings
    players: str | dict[str, str]  # as the config names them
    origins: Mapping[str, str]  # of each team's algorithm, unless the team is a saved policy
    digests: Mapping[str, str]  # the run's identity
    warm_start: WarmStart | None = None
    defaults_version: int = DEFAULTS_VERSION  # lower if the settings come from a run of an earlier release
    _make_again: Callable[[EnvSource], "Plan"] | None = None  # from the same arguments, for another source

    def with_profile(self, profile: TaskProfile) -> "Plan":
        assert self._make_again is not None
        made = self._make_again(self.source.with_profile(profile))
        plan = dataclasses.replace(self, source=made.source, assignment=made.assignment)
        if len(made.assignment.members) == len(self.assignment.members):
            return plan
        return dataclasses.replace(plan, players=made.players, origins=made.origins, digests=made.digests)

    def config(self) -> dict[str, Any]:
        values = {
            team.name: settings_without_secrets(algorithm.values()) for team, algorithm in self.assignment.learners
        }
        versions = {
            name: importlib.metadata.version(name) for name in ("covey", "jax", "jaxlib", "equinox", "optax", "numpy")
        }
        return {
            "format": FORMAT,
            "algorithm": self.players,
            "environment": self.source.name,
            **({"import_folder": folder} if (folder := self.source.import_folder) else {}),
            "defaults_version": self.defaults_version,
            "chooses_sampling": chooses_sampling(self.assignment),
            **self.settings.values(),
            "algo": values if isinstance(self.players, dict) else next(iter(values.values())),
            "env": dict(self.source.options),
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
        """What the user should know of how the environment is played."""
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
        return notes

    @property
    def title(self) -> str:
        if self.assignment.side_swap:
            return f"{self.players} self-play on {self.source.label}"
        names = [
            f"{team.name}={algo.name}" if team.name != "all" else algo.name for team, algo in self.assignment.members
        ]
        return f"{','.join(names)} on {self.source.label}"


def make_plan(
    players: Players,
    env: EnvLike,
    config: SettingsLayer,
    arguments: SettingsLayer,
    encoder: EncoderFactory | str | None = None,
    presets: bool = True,
) -> Plan:
    """Without `presets`, the config is a resumed run's, which has been through them and through any warm start."""
    with on_device(RunSettings(**{**config.run, **arguments.run}).device):
        make = functools.partial(_make_plan, players, env, config, arguments, encoder, presets)
        return dataclasses.replace(make(None), _make_again=make)


def _make_plan(
    players: Players,
    env: EnvLike,
    config: SettingsLayer,
    arguments: SettingsLayer,
    encoder: EncoderFactory | str | None,
    presets: bool,
    revised: EnvSource | None,
) -> Plan:
    sides = by_side(players)
    named: dict[str, Any] = sides or {"all": players}
    chosen = {
        name: choose_algorithm(name, player, named, config, arguments)
        for name, player in named.items()
        if not is_saved(player)
    }
    if not any(algorithm.learns for algorithm in chosen.values()):
        raise InputError("No team would learn. Give at least one an algorithm; to score fixed teams, use `covey eval`.")
    for key in {*config.algo, *arguments.algo} - named.keys() if sides else ():
        if not any(plain_key(key) in algorithm.options() for algorithm in chosen.values()):
            raise unknown(
                "algorithm setting or team", key, [*named, *(k for a in chosen.values() for k in a.options())]
            )
    explicit, as_asked = {**config.run, **arguments.run}, dict(chosen)
    explicit["encoder"], encoder = _chosen_encoder(encoder, explicit.get("encoder", ""))
    explicit |= _data_setting(chosen, bool(sides), RunSettings(**explicit))
    if not all(map(looks_past_waiting, chosen.values())):
        explicit = {"observe_waiting": True} | explicit
    if (source := revised) is None:
        source = open_source(env, overridden(config.env, arguments.env), RunSettings(**explicit))
        source = _profiled(source, None if presets else config.records, RunSettings(**explicit))
    elif not presets:  # a resumed run's config has the default discount, as if it had been given
        chosen = {name: _with_horizon(algorithm, source.profile) for name, algorithm in chosen.items()}
    source = source.keeping_dead() if source.profile.keeps_dead else source
    is_one_team = not sides and not RunSettings(**explicit).self_play
    if (presets or revised) and is_one_team and _needs_own_teams(chosen["all"], source):
        sides = named = dict.fromkeys((side.name for side in source.spec.sides), named["all"])
        chosen, as_asked = (dict.fromkeys(sides, chosen["all"]) for _ in range(2))
    source, teams = split_into_teams(source, sides)

    if presets and RunSettings(**explicit).self_play:
        explicit |= default_opponent(source, explicit)
    asked = RunSettings(**explicit)
    if presets and asked.data and not asked.allow_other_env:
        require_same_environment(Path(asked.data), env, source)
    situation = {**source.options, "self_play": asked.self_play, "turn_based": source.spec.turn_based}
    situation |= {"opponent_pool": asked.opponent_pool, "is_built_in": source.name in TASKS}
    situation["has_short_games"] = (
        0 < source.profile.episode_length <= _SHORT_GAME and not source.profile.has_time_limit
    )
    warm = WarmStart.read(asked.init, encoder) if asked.init and presets else None
    explicit |= {"init": str(warm.path), "observe_seat": warm.observes_seat} if warm else {}
    situation["starts_from_clone"] = bool(warm and warm.is_clone)
    run = run_defaults(source)
    for name, algorithm in chosen.items():
        inherited = warm.architecture(algorithm, name) if warm else {}
        known = {**situation, **algorithm.values(), **inherited, **algorithm.given()}
        preset = preset_for(type(algorithm), source.name if presets else "", known)
        if "replay_steps" in preset.algo:  # unlike the user's own size, it gives way to the budget and to memory
            preset.algo["replay_ceiling"] = preset.algo.pop("replay_steps")
        values = preset.algo | inherited | algorithm.given()
        own_encoder = encoder or algorithm.encoder or (warm.encoder() if warm else None)
        chosen[name] = type(algorithm)(**values).replace(encoder=own_encoder)
        run |= preset.run | ({"steps": max(run["steps"], preset.run.get("steps", 0))} if "steps" in run else {})
    settings = RunSettings(**run | explicit)
    if "eval_episodes" not in explicit and "final_episodes" not in explicit:
        settings = settings.replace(final_episodes=final_episodes(source, settings))
    if presets and not any(map(has_default_gamma, chosen.values())):
        source = source.with_profile(source.profile.settle(discount=USUAL_DISCOUNT))
    chosen = sized(chosen, source, settings.steps)
    if beyond := [mark for mark in settings.keep_at if mark > settings.steps]:
        log.warning(f"--keep-at {beyond[0]:,} lies beyond the budget of {settings.steps:,} steps.")
    saved = {name: as_policy(player, encoder) for name, player in named.items() if name not in chosen}
    readers = [*chosen.values(), *algorithms_of(saved.values())]
    source, teams = split_into_teams(source.read_by(readers), sides)

    members = tuple(AssignedTeam(team, chosen.get(team.name) or saved[team.name]._playing(team)) for team in teams)
    labels = {name: chosen[name].name if name in chosen else _reference(player) for name, player in named.items()}
    label = labels if sides else labels["all"]
    if presets:
        config.note_unused_names([show_players(label)], [source.name])
    if settings.self_play:
        source, assignment = self_play_assignment(source, chosen, settings)
        assignment = with_opponent(_adapted_to_task(assignment, source, settings), settings)
    else:
        require_no_opponent_settings(settings)
        assignment = _adapted_to_task(TeamAssignment(source.spec, members), source, settings)
    for team, algorithm in assignment.learners if presets and "format" not in config.records else ():
        warn_of_ineffective_settings(as_asked.get(team.name) or as_asked["all"], algorithm, team)
    origins = {name: origin_of(type(algorithm)) for name, algorithm in chosen.items()}
    version = defaults_version_of(config.records) if "format" in config.records else DEFAULTS_VERSION
    teams_as_given = chosen | {team.name: frozen for team, frozen in members if team.name in saved}
    starts_from = [frozen for _, frozen in warm.file.members] if warm else []
    digests = identify_run(source.identity, teams_as_given, settings.data, starts_from)
    return Plan(source, assignment, settings, label, origins, digests, warm, version)


def _profiled(source: EnvSource, resumed: Mapping[str, Any] | None, settings: RunSettings) -> EnvSource:
    """The source with the profile to train by. `resumed` holds the records of a run that goes on."""
    profile = source.profile
    if resumed is not None and "profile" in resumed:
        stored = TaskProfile.from_json(resumed["profile"])
        if sorted(agent for side in stored.sides for agent in side.agents) == sorted(source.spec.agents):
            source = source.with_profile(stored.settle(**read_assumptions(settings.assume)))
    elif resumed is not None:  # its teams and its discount are in its settings
        sides = profile.sides if "sides" in profile.settled else one_side(source.spec)
        source = source.with_profile(profile.settle(sides=sides, discount=USUAL_DISCOUNT))
    elif settings.self_play or len({prefix(agent) for agent in source.spec.agents}) > len(source.spec.sides):
        source = source.probed()  # elsewhere a surprise is unlikely, and the first rollouts would show it
    if settings.data:  # the episodes are as they were recorded
        as_recorded = {"shared_reward": False, "paid_after_leaving": False, "keeps_dead": settings.keep_dead}
        return source.with_profile(source.profile.settle(*FROM_PLAY, **as_recorded))
    return source


def _with_horizon(algorithm: Algorithm[Any], profile: TaskProfile) -> Algorithm[Any]:
    if algorithm.values().get("gae_lambda") == getattr(type(algorithm), "gae_lambda", None):
        algorithm = for_final_payment(algorithm, profile)
    return algorithm.replace(gamma=profile.discount) if algorithm.values().get("gamma") == USUAL_DISCOUNT else algorithm


def _needs_own_teams(algorithm: Algorithm[Any], source: EnvSource) -> bool:
    """Whether one team of this algorithm would train opposed sides toward one reward."""
    return isinstance(algorithm, Learner) and algorithm.is_cooperative() and len(source.spec.sides) > 1


def _chosen_encoder(argument: EncoderFactory | str | None, setting: Any) -> tuple[str, EncoderFactory | None]:
    """The value of the setting `encoder`, and the encoder itself. One from Python has a value if it can be imported."""
    if argument is not None and not isinstance(argument, str | os.PathLike):
        return importable_name(argument) or "", argument
    name = RunSettings(encoder=argument or setting).encoder
    if name and not names_code(name):
        raise InputError(f"Give an encoder as file.py:Class or package.module:Class, not as {name!r}.")
    return str(name), load_code(name) if name else None


def _data_setting(chosen: Mapping[str, Algorithm[Any]], has_teams: bool, asked: RunSettings) -> dict[str, str]:
    """`data` as a path that holds from any folder, if the run learns from data."""
    needs_data = any(algorithm.learns_from_data for algorithm in chosen.values())
    if needs_data and (has_teams or asked.self_play):
        raise InputError("bc clones all of the agents in the data. Name it alone, without teams or --self-play.")
    if needs_data and not asked.data:
        raise InputError("bc learns from recorded episodes. Give their folder with --data; `covey record` writes one.")
    if asked.data and not needs_data:
        raise InputError(
            "Only bc learns from --data. To start from recorded play, train bc, and give its run as --init."
        )
    return {"data": str(as_path("data", asked.data).resolve())} if asked.data else {}


def _reference(player: Player) -> str:
    return (
        str(find_policy(os.fspath(player))[1].resolve()) if isinstance(player, str | os.PathLike) else "./from Python"
    )


def _adapted_to_task(assignment: TeamAssignment, source: EnvSource, settings: RunSettings) -> TeamAssignment:
    shape = assignment.shape
    require_memory(row_size(assignment.env) * (math.prod(shape) + shape.envs))  # before anything that large is traced
    most = MOST_PYTHON_ENVS if source.probe else MOST_JAX_ENVS
    require_at_most("The number of environments", shape.envs, most, "Lower --algo.num-envs.")
    if shape.envs % settings.devices:
        even = math.ceil(shape.envs / settings.devices) * settings.devices
        raise InputError(
            f"{shape.envs} environments cannot be split evenly over {settings.devices} devices. Give --algo.num-envs "
            f"{even}."
        )
    share, members = free_memory() // len(assignment.learners), []
    for team, algorithm in assignment.members:
        if algorithm.learns and algorithm.rollout_shape != shape:
            algorithm = algorithm.replace(num_envs=shape.envs, rollout_steps=math.prod(shape))
            log.warning(
                f"Teams play the same rollouts, and the largest wins: team {team.name!r} gets {math.prod(shape):,} "
                f"steps from {shape.envs} environments at a time, in place of its own settings."
            )
        members.append(
            AssignedTeam(team, algorithm.adapt_to_task(team, assignment.learning_shape, settings.steps, share))
        )
    return TeamAssignment(assignment.env, tuple(members), assignment.side_swap)
