"""`covey check`: what an environment is like, and where it breaks the contract."""

import itertools
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from covey.algorithms.learner import Learner
from covey.api.evaluation import evaluate_random
from covey.config.environments import EnvLike, EnvSource, open_source
from covey.core.errors import InputError, RunError
from covey.core.specs import LONGEST_EPISODE, EnvSpec
from covey.core.team import Team
from covey.envs.adapters.games import Game
from covey.envs.adapters.jaxmarl import JaxMarlEnv
from covey.envs.hosted import HostedEnv, build, close_game, keeping_global_random, start_game
from covey.envs.inspection import Inspector
from covey.envs.probe import random_play
from covey.registry import ALGORITHMS, algorithm_class
from covey.training.jax_settings import covey_jax_settings
from covey.training.scores import EpisodeTotals, Evaluation
from covey.training.settings import EnvSettings

_MOST_STEPS = 3000  # after which no further episode is begun
_SEEDING_STEPS = 50


@dataclass
class Findings:
    source: EnvSource | None = None  # None if a breach kept it from being played
    facts: dict[str, str] = field(default_factory=dict)
    random_play: Evaluation | None = None
    notes: list[str] = field(default_factory=list)
    violations: list[str] = field(default_factory=list)


def refusals(spec: EnvSpec) -> dict[str, str | None]:
    """For each algorithm, why it cannot train on this environment with its defaults, or None if it can."""
    reasons: dict[str, str | None] = dict.fromkeys(ALGORITHMS)
    for name in ALGORITHMS:
        algorithm = algorithm_class(name)()
        try:
            assert isinstance(algorithm, Learner)
            algorithm._require_suitable(Team.of(spec), algorithm.rollout_shape)
        except InputError as error:
            reasons[name] = str(error)
    return reasons


@covey_jax_settings()
def check(env: EnvLike, options: Mapping[str, Any], settings: EnvSettings, episodes: int) -> Findings:
    findings, inspectors = Findings(), []

    def inspected(game: Game) -> Game:
        inspectors.append(Inspector(game))
        return inspectors[-1]

    fatal = None
    try:
        findings.source = source = open_source(env, options, settings, inspected)
        if isinstance(source.env, HostedEnv):
            game = start_game(build(source.env.factory))
            try:
                with keeping_global_random():
                    _play_hosted(source, source.env, inspected(game), episodes, findings)
            finally:
                close_game(game)
        else:
            _play_compiled(source, episodes, findings)
    except (InputError, RunError) as error:
        if not inspectors and findings.source is None:
            raise
        fatal = str(error).removesuffix(" `covey check` lists every breach.")
    violations = {key: text for inspector in reversed(inspectors) for key, text in inspector.violations.items()}
    findings.violations = sorted(violations.values())
    if fatal and not any(text.partition(" (step")[0] in fatal for text in findings.violations):
        findings.violations.append(fatal)
    findings.notes += {key: text for inspector in inspectors for key, text in inspector.notes.items()}.values()
    return findings


def _play_compiled(source: EnvSource, episodes: int, findings: Findings) -> None:
    began = time.perf_counter()
    findings.random_play = evaluate_random(source, max(episodes, 100), "check")
    findings.facts = {
        "interface": "compiled with JAX",
        "masks": "yes" if source.spec.masked else "none",
        "state": str(source.spec.state or "absent, so the joined observations stand in"),
        "speed": f"{time.perf_counter() - began:.1f} s to compile and play {findings.random_play.episodes} episodes",
        "seeding": "works: the environment is a pure function of its key",
    }
    if isinstance(getattr(source.env, "env", None), JaxMarlEnv) and not source.settings.time_limit:
        findings.notes += _time_limit_notes(findings.random_play.lengths.values, terminated=True)


def _time_limit_notes(lengths: Any, terminated: Any) -> list[str]:
    """The sign of a time limit that is reported as a termination."""
    length = int(lengths.max())
    if length == 1 or ((lengths == length) & terminated).sum() < max(2, len(lengths) / 2):
        return []
    return [
        f"Many episodes were terminated at step {length}, and none ran longer. If that is a time limit which agents "
        f"cannot see coming, train with --time-limit {length}."
    ]


def _play_hosted(source: EnvSource, env: HostedEnv, game: Any, episodes: int, findings: Findings) -> None:
    assert source.probe is not None
    finished, terminal, running = [], [], None
    for _, row in random_play(env, game, seed=1):
        step = row._replace(**{name: getattr(row, name)[None] for name in ("reward", "alive", "first")})
        running = (running or EpisodeTotals.start(step)).add(step)
        if row.last:
            finished.append((running, {name: float(value) for name, value in row.metrics.items()}))
            terminal.append(bool(row.terminal))
            if len(finished) == episodes or game.steps >= _MOST_STEPS:
                break
    played = EpisodeTotals(*map(np.concatenate, zip(*(running for running, _ in finished), strict=True)))
    metrics = {name: np.array([values[name] for _, values in finished]) for name in env.spec.metrics}
    findings.random_play = Evaluation.of(env.spec, played, metrics, sampled=True)
    findings.facts = {
        "interface": game.kind,
        "masks": "yes" if game.masked else "none",
        "state": source.probe.state,
        "links": ", ".join(env.spec.links.arrays(0)) or "none",
        "speed": f"{game.steps / game.seconds:,.0f} steps/s",
        "seeding": _seeding(env, game),
    }
    findings.notes += _time_limit_notes(played.length, np.array(terminal))
    if played.length.max() == LONGEST_EPISODE and not env.time_limit:
        findings.notes.append("An episode did not end by itself. Give it a length with --time-limit.")
    findings.notes += [f"No info had the entry {name!r}." for name, values in metrics.items() if np.isnan(values).all()]


def _seeding(env: HostedEnv, game: Game) -> str:
    def trace(seed: int) -> list[bytes]:
        rows = itertools.islice(random_play(env, game, seed), _SEEDING_STEPS)
        return [
            row.reward.tobytes() + b"".join(a.tobytes() for o in row.observations for a in (o.vector, *o.images))
            for _, row in rows
        ]

    if trace(2) != trace(2):
        return "DOES NOT WORK: the same seed and actions gave different episodes, so runs will not repeat"
    return "works" + (", by seeding the global generators that it draws from" if env.uses_global_random else "")
