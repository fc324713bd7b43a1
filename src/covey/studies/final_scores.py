"""A run's final score: its last policy on fresh episodes, kept in final.json.

A return against an opponent that trained alongside says as much about that opponent as about the policy. So where
opposed sides both learned, each is scored against the task's fixed opponent, which is the same for every method.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from covey.api.comparisons import compare
from covey.api.evaluation import evaluate
from covey.api.matches import Match, open_for
from covey.config.environments.names import EnvLike
from covey.config.self_play import fixed_opponent
from covey.config.settings.comparisons import implied_info, require_one_player
from covey.config.teams import Players, by_side, by_team
from covey.core import EnvSpec, Team
from covey.core.algorithm import EncoderFactory
from covey.core.measures import Limit, reported_name
from covey.core.scenario_flags import values_by_flag
from covey.errors import InputError, unknown
from covey.play.assignment import learning_sides
from covey.play.scores import Evaluation
from covey.play.side_swap import are_alike
from covey.policies.file import stored_rule
from covey.policies.trained import TrainedPolicy, load_with_imports
from covey.runtime.jax_settings import covey_jax_settings
from covey.storage.files import write_file
from covey.storage.folder import RunFolder
from covey.training.settings import EnvSettings, RunSettings
from covey.user_code.named_code import require_trusted_options
from covey.user_code.names import CodeName, names_code

FINAL = "final.json"


def final_score(
    folder: RunFolder,
    episodes: int,
    env: EnvLike | None = None,
    env_options: Mapping[str, Any] | None = None,
    encoder: EncoderFactory | None = None,
    baseline: str = "",
) -> dict[str, Any]:
    """The last policy on fresh episodes. Each seed plays its own, so that their luck shows between seeds.

    `side` is the side whose return is the score, and `opponents` says who played the sides that oppose it. If the
    policy played both sides in turn, `against` names its opponent.
    """
    config, policy = folder.read_config(), load_with_imports(folder.path, encoder)
    file, common = policy._file, fixed_opponent(config["environment"])
    spec, is_opposed = sides_played(policy, env, env_options or {})
    sides = [side.name for side in spec.sides]
    learning = learning_sides(spec, [team for team, _ in file.members if team.name in file.learners])
    play = functools.partial(evaluate, env=env, episodes=episodes, seed=config["seed"], env_options=env_options)
    if config.get("self_play") or (is_opposed and plays_both_sides(spec, learning)):
        found = play(policy, against=common, episodes=_played(episodes, common))
        return _record(policy, found, "policy", against=common, opponents={})
    if not is_opposed or len(learning) == 1:
        opponents = {n: _fixed_player(config, n) for n in sides if is_opposed and n != learning[0]}
        found = play(policy, **_comparisons(config, folder.path, baseline))
        return _record(policy, found, learning[0], against=None, opponents=opponents)
    games = {side: play({n: common if n != side and n in learning else policy for n in sides}) for side in learning}
    opponents = {n: common if n in learning else _fixed_player(config, n) for n in sides if n != learning[0]}
    first = games[learning[0]]
    returns = {side: games.get(side, first).teams[side] for side in first.teams}
    found = dataclasses.replace(first, teams=returns)
    return _record(policy, found, learning[0], against=None, opponents=opponents)


def _comparisons(config: Mapping[str, Any], run: Path, given: str) -> dict[str, Any]:
    """The run's baseline and held-out scenarios, if their code may run. A study has `given` its own."""
    require_trusted_options(values_by_flag({"test_on": config.get("test_on", ())}), "", run)
    require_one_player(config.get("baseline", ""))
    baseline: Any = given if isinstance(given, CodeName) else config.get("baseline") or None
    if names_code(baseline) and baseline is not given:
        baseline = stored_rule(baseline, run)
    return {"baseline": baseline, "test_on": config.get("test_on", ())}


@covey_jax_settings()
def fixed_score(player: Players, env: EnvLike, config: Mapping[str, Any], episodes: int) -> dict[str, Any]:
    """The score of a study's row that does not learn, such as a rule, on the episodes of the runs with its seed.

    It has no run folder, so the score holds what a report needs of a config.
    """
    settings = RunSettings(**{name: value for name, value in config.items() if name in RunSettings.options()})
    settings = settings.replace(info=settings.info + implied_info(settings))
    played = {name: value for name, value in settings.given().items() if name in EnvSettings.options()}
    match = Match(player, env, config["env"], played, None)
    source = match.source()
    found = compare(match, source, None, settings.test_on, episodes, settings.seed)
    sides = list(found.teams)
    if source.profile.has_opponents and len(sides) > 1 and by_side(player) is None:
        raise InputError(f"The agents are opponents. Say who plays each side, as in {sides[0]}=RULE,{sides[1]}=random.")
    names = {team: str(getattr(own, "code", getattr(own, "name", own))) for team, own in by_team(player).items()}
    opponents = {side: Path(names[side]).name for side in sides[1:] if source.profile.has_opponents}
    about = {"algorithm": ",".join(names.values()), "algo": {}, "origins": {}, "seed": settings.seed, "steps": 0}
    about |= {"environment": source.name, "env": dict(source.options), "time_limit": settings.time_limit}
    about |= {"digests": source.identity, "metric": settings.metric, "limit": settings.limit}
    return _record(None, found, sides[0], against=None, opponents=opponents, fixed=about)


@covey_jax_settings()
def sides_played(policy: TrainedPolicy, env: EnvLike | None, options: Mapping[str, Any]) -> tuple[EnvSpec, bool]:
    """The spec with the sides on which the policy is scored, and whether they are opponents and not partners."""
    if profile := policy._file.environment.get("profile"):
        spec, has_opponents = policy._file.adapter.spec, profile["has_opponents"]
    else:  # a run of format 1 or 2 did not record this, and may have taken opponents for one side
        source = open_for(policy, env, options, {})
        spec, has_opponents = source.spec, source.probed().profile.has_opponents
    return spec, has_opponents and len(spec.sides) > 1


def plays_both_sides(spec: EnvSpec, learning: Sequence[str]) -> bool:
    """A run that learned both of two like sides is scored as self-play is, so that the two can be compared."""
    return len(learning) == len(spec.sides) == 2 and are_alike(*(Team.of(spec, s.name, s.agents) for s in spec.sides))


def _fixed_player(config: Mapping[str, Any], side: str) -> str:
    """The name of a script, or of the folder of a saved policy."""
    name: str = config["algorithm"][side]
    if names_code(name):
        return Path(name).name
    return Path(name).parent.name or Path(name).name


def _record(policy: TrainedPolicy | None, found: Evaluation, side: str, **who: Any) -> dict[str, Any]:
    """`shares` lists the scores that were 0 or 1 in every episode."""
    scores = {"return": found.teams[side], **{f"return/{name}": own for name, own in found.teams.items()}}
    shares = [name for name, score in {**found.metrics, **scores}.items() if set(score.values) <= {0, 1}]
    return {"steps": policy.steps if policy else 0, "side": side, **who, "shares": shares, **found.to_json()}


def is_scored(run: Path, episodes: int) -> bool:
    """Whether the run has a final score from this many episodes."""
    score = read_final_score(run)
    return score is not None and is_comparable(score) and score["episodes"] == _played(episodes, score.get("against"))


def is_comparable(score: Mapping[str, Any]) -> bool:
    """False if it may be against an opponent that trained alongside, as in training and in formats 1 and 2."""
    return names_opponents(score) or len(score["teams"]) == 1


def names_opponents(score: Mapping[str, Any]) -> bool:
    """Whether it says who the opponents were, if any. One that does not may even be an average over opposed sides."""
    return "opponents" in score or bool(score.get("against"))


def contest_of(score: Mapping[str, Any]) -> str:
    """Who played whom for this score, or nothing if the task has no opponents."""
    if not is_comparable(score):
        return "against its own opponents"
    if against := score.get("against"):
        return f"on both sides against {against}"
    opponents = " and ".join(dict.fromkeys(score.get("opponents", {}).values()))
    return f"as {score['side']} against {opponents}" if opponents else ""


def final_value(score: Mapping[str, Any], metric: str) -> float:
    """The return of the first side that learned, that of the side in `return/SIDE`, or one of the task's metrics."""
    returns = {f"return/{side}": own["mean_return"] for side, own in score["teams"].items()}
    values = {"return": returns[f"return/{score['side']}"], **(returns if len(returns) > 1 else {})}
    values = {name: own["mean"] for name, own in score["metrics"].items()} | values
    values = {"length": score["mean_length"], **values} if "mean_length" in score else values
    if (metric := reported_name(metric, values)) not in values:
        raise unknown("metric", metric, values, "Every run must report it.")
    return math.nan if values[metric] is None else float(values[metric])


def scenario_scores(score: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """The score itself, under no label, and that on each held-out scenario."""
    return {"": score} | {label: test | {"side": score["side"]} for label, test in score.get("tests", {}).items()}


def final_excess(score: Mapping[str, Any], limits: Sequence[str]) -> float:
    """0 if the score keeps every one of these limits."""
    return sum(limit.excess(final_value(score, limit.name)) for limit in map(Limit.parse, limits))


def _played(episodes: int, against: str | None) -> int:
    """Against an opponent, each side is played equally often."""
    return episodes + episodes % 2 if against else episodes


def write_final_score(run: Path, score: Mapping[str, Any]) -> None:
    write_file(run / FINAL, json.dumps(score, indent=1))


def read_final_score(run: Path) -> dict[str, Any] | None:
    """None if there is none, or none that is whole, so that the run is scored again."""
    try:
        score: dict[str, Any] = json.loads((run / FINAL).read_text("utf-8"))
        is_whole = {"steps", "episodes", "metrics"} <= score.keys() and "mean_return" in score["teams"][score["side"]]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    return score if is_whole else None
