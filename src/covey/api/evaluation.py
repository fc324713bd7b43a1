"""`evaluate` and `watch`: saved policies meet an environment."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from covey.algorithms.fixed import Random
from covey.api.policy import TrainedPolicy, require_ensemble, seated_policies
from covey.api.sources import EnvLike, Source, is_same_environment, open_source, overridden
from covey.api.teams import Players, as_policy, as_rule, by_side, split_into_teams
from covey.core.algorithm import Algorithm
from covey.core.errors import InputError
from covey.core.settings import Limits, Option, convert
from covey.core.team import Team
from covey.runs.pictures import require_video_path, write_video
from covey.training.lineup import Lineup, Member, Policies
from covey.training.machine import use_compile_cache
from covey.training.referees import Referee
from covey.training.scores import Evaluation
from covey.training.settings import EnvSettings

_EPISODES = Option("episodes", int, 100, "", Limits(low=1))


def evaluate(
    policy: Players,
    env: EnvLike | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    sample: bool | None = None,
    member: int | None = None,
    env_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Evaluation:
    """Score a policy on fresh episodes, which no training or choice of the best policy has seen.

    `policy` is a loaded policy, a run, "random", a script, or a mapping from each team to one of those. `env` is by
    default the one that it was trained on. `member` picks one of an ensemble. `settings` are `teams`, `time_limit`,
    `info`, `workers` and `worker_timeout`.
    """
    episodes = convert(_EPISODES, episodes)
    with _match(policy, env, env_options or {}, settings, sample, member) as (referee, policies):
        return referee.evaluate(policies, episodes, f"{seed} evaluation")


def watch(
    policy: Players,
    out: str | os.PathLike[str],
    env: EnvLike | None = None,
    *,
    episodes: int = 1,
    seed: int = 0,
    sample: bool | None = None,
    member: int | None = None,
    env_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Path:
    """Film the first episodes that `evaluate` would play, as .gif or .mp4."""
    path, episodes = Path(out).expanduser(), convert(_EPISODES, episodes)
    require_video_path(path)
    with _match(policy, env, env_options or {}, settings, sample, member) as (referee, policies):
        films = (referee.frames(policies, f"{seed} evaluation", i) for i in range(episodes))
        write_video(path, itertools.chain.from_iterable(films))
    return path


def evaluate_random(source: Source, episodes: int, stream: str, most_instances: int = 2**31) -> Evaluation:
    source = source.read_by(())
    lineup = Lineup(source.spec, (Member(Team.of(source.spec), Random()),))
    with contextlib.closing(source.referee(lineup, most_instances)) as referee:
        return referee.evaluate(seated_policies(lineup), episodes, stream)


@contextlib.contextmanager
def _match(
    players: Players,
    env: EnvLike | None,
    options: Mapping[str, Any],
    settings: Mapping[str, Any],
    sample: bool | None,
    member: int | None,
) -> Iterator[tuple[Referee, Policies]]:
    use_compile_cache()
    sides = by_side(players)
    named: dict[str, Any] = sides or {"all": players}
    rules = {side: rule for side, player in named.items() if (rule := as_rule(player))}
    loaded = {side: as_policy(player) for side, player in named.items() if side not in rules}
    first = next(iter(loaded.values()), None)
    readers = [*rules.values(), *(algorithm for policy in loaded.values() for _, algorithm in policy._members)]
    source, teams = split_into_teams(_open(first, env, options, settings).read_by(readers), sides)
    if first and not sides:
        _require_same_agents(first, source)
        teams = [Team.of(source.spec, team.name, team.agents) for team, _ in first._members]
    if member is not None:
        require_ensemble(policy._file for policy in loaded.values())

    def playing(team: Team) -> Algorithm[Any]:
        side = team.name if sides else "all"
        if side in rules:
            return rules[side].fitted(team, rules[side].rollout_shape, 0, 0)
        return loaded[side]._playing(team, sample, member)

    lineup = Lineup(source.spec, tuple(Member(team, playing(team)) for team in teams))
    policies = seated_policies(lineup)
    with contextlib.closing(source.referee(lineup)) as referee:
        yield referee, policies


def _open(
    policy: TrainedPolicy | None, env: EnvLike | None, options: Mapping[str, Any], settings: Mapping[str, Any]
) -> Source:
    """The environment, played as in training where it is the same one and nothing else is asked for."""
    given = EnvSettings.spelled({name: value for name, value in settings.items() if value is not None})
    if policy is None:
        if env is None:
            raise InputError("Random or scripted play needs an environment. Name one with --env.")
        return open_source(env, options, EnvSettings(**given))
    trained, adapter = policy._file.environment, policy._file.adapter
    inherited: dict[str, Any] = {"image_size": adapter.image_size}
    if env is None or is_same_environment(env, trained["name"]):
        inherited |= {"time_limit": trained["time_limit"], "info": trained["info"]}
        options = overridden(trained["options"], options)
    source = open_source(trained["name"] if env is None else env, options, EnvSettings(**inherited | given))
    if "teams" in given or set(source.spec.agents) != set(adapter.spec.agents) or len(adapter.spec.sides) == 1:
        return source
    return source.with_sides(adapter.spec.sides)


def _require_same_agents(policy: TrainedPolicy, source: Source) -> None:
    if set(policy.agents) != set(source.spec.agents):
        raise InputError(
            f"The policy was trained for {len(policy.agents)} agents ({', '.join(policy.agents[:8])}), but this "
            f"environment has {source.spec.size} ({', '.join(source.spec.agents[:8])}). Give it the options that the "
            "policy was trained with."
        )
