"""`evaluate` and `watch`: playing saved policies in an environment."""

import contextlib
import dataclasses
import itertools
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, cast

from covey.config.environments.identity import warn_of_changed_environment
from covey.config.environments.names import EnvLike, is_same_environment, stored_environment
from covey.config.environments.source import EnvSource, open_source, with_later_options
from covey.config.environments.stored_options import reused_options
from covey.config.teams import Player, Players, as_policy, as_script, by_side, split_into_teams
from covey.core import Algorithm, EnvSpec, InputError, Side, Team
from covey.core.conversion import as_count, as_path
from covey.core.limits import MOST_EPISODES
from covey.envs.spaces.naming import default_sides, sides_like
from covey.play.assignment import AssignedTeam, TeamAssignment
from covey.play.evaluators import Evaluator
from covey.play.players import Random
from covey.play.scores import Evaluation
from covey.policies.resizing import with_trained_entities
from covey.policies.trained import TrainedPolicy, algorithms_of, require_ensemble
from covey.runtime.jax_settings import covey_jax_settings
from covey.storage.files import cannot_write
from covey.storage.videos import require_video_path, write_video
from covey.training.settings import EnvSettings
from covey.user_code.trust import honours_trust


@honours_trust
def evaluate(
    policy: Players,
    env: EnvLike | None = None,
    *,
    against: Player | None = None,
    episodes: int = 100,
    seed: int = 0,
    sample: bool | None = None,
    member: int | None = None,
    env_options: Mapping[str, Any] | None = None,
    trust: bool = False,
    **settings: Any,
) -> Evaluation:
    """Score a policy on fresh episodes, which were used neither for training nor for choosing the best policy.

    Args:
        policy: A run, a loaded policy, a script or `"random"`, or a mapping from each team's name to one of those.
        env: The environment, in any form that `train` accepts. By default, it is the one that the policy was trained
            on. It is required if no saved policy is playing.
        against: An opponent, in an environment with two sides. The policy then plays each side in half of the episodes,
            so `episodes` must be even. The result names the two players `"policy"` and `"opponent"`, and its metrics
            include the policy's `wins`, `draws` and `losses`.
        episodes: The number of episodes to play.
        seed: The random seed of the episodes.
        sample: True to sample the actions, or False to act greedily. By default, the policy acts as it did in its run's
            evaluations.
        member: For an ensemble, the index of the member that plays, counted from 0. By default, a member is drawn for
            each episode.
        env_options: Options of the environment. They override those that the policy was trained with.
        trust: Allow code that a run names, although you have not named it on this machine.
        **settings: Settings for how the environment is played, such as `teams`, `time_limit`, `info`, `workers` and
            `worker_timeout`. They mean the same as in `train`.

    Returns:
        An `Evaluation`, which holds the returns, the episode lengths and the environment's own metrics.
    """
    match = Match(policy, env, env_options or {}, settings, sample, member)
    if against is None:
        return match.score(episodes, seed)
    if by_side(policy) is not None:
        raise InputError("--against chooses the sides itself. Give one run or script, or leave it out.")
    if (episodes := as_count("episodes", episodes, high=MOST_EPISODES)) % 2:
        raise InputError(f"--against plays as many episodes on each side. Give an even number, not {episodes}.")
    games = match.round_robin({"policy": cast(Player, policy), "opponent": against})
    return Evaluation.of_both_sides(*(game.score(episodes // 2, seed) for game in games.values()))


@honours_trust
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
    trust: bool = False,
    **settings: Any,
) -> Path:
    """Save a video of a policy playing. It shows the first episodes that `evaluate` would play with the same seed.

    Args:
        policy: A run, a loaded policy, a script or `"random"`, or a mapping from each team's name to one of those.
        out: The video file to write. Its name must end in `.gif` or `.mp4`. An `.mp4` needs the `video` extra.
        env: The environment. By default, it is the one that the policy was trained on.
        episodes: The number of episodes in the video.
        seed: The random seed of the episodes.
        sample: Whether to sample the actions, as in `evaluate`.
        member: The member of an ensemble that plays, as in `evaluate`.
        env_options: Options of the environment, as in `evaluate`.
        trust: Allow code that a run names, although you have not named it on this machine.
        **settings: Settings for how the environment is played, as in `evaluate`.

    Returns:
        The path of the video.
    """
    return Match(policy, env, env_options or {}, settings, sample, member).render(as_path("out", out), episodes, seed)


def evaluate_random(source: EnvSource, episodes: int, stream: str, beside: TeamAssignment | None = None) -> Evaluation:
    """Score random play. If it is to be compared with self-play's teams, in `beside`, it meets their opponent."""
    if beside and beside.side_swap:
        (team, _), opponent = beside.members
        assignment = dataclasses.replace(beside, members=(AssignedTeam(team, Random()), opponent))
    else:
        source = source.read_by(())
        assignment = TeamAssignment.at_random(source.spec)
    with contextlib.closing(source.evaluator(assignment, beside.shape.envs if beside else 2**31)) as evaluator:
        return evaluator.evaluate({}, episodes, stream)


@dataclasses.dataclass(frozen=True)
class Match:
    players: Players
    env: EnvLike | None
    options: Mapping[str, Any]
    settings: Mapping[str, Any]
    sample: bool | None
    member: int | None = None
    host: TrainedPolicy | None = None  # whose environment is played; by default the first saved player's

    @covey_jax_settings()
    def score(self, episodes: int, seed: int) -> Evaluation:
        episodes = as_count("episodes", episodes, high=MOST_EPISODES)
        with contextlib.closing(self.opened()[1]) as evaluator:
            return evaluator.evaluate({}, episodes, f"{seed} evaluation")

    @covey_jax_settings()
    def render(self, path: Path, episodes: int, seed: int) -> Path:
        episodes = as_count("episodes", episodes, high=MOST_EPISODES)
        require_video_path(path)
        with contextlib.closing(self.opened()[1]) as evaluator:
            videos = (evaluator.frames({}, f"{seed} evaluation", i) for i in range(episodes))
            write_video(path, itertools.chain.from_iterable(videos))
        return path

    def replay(self, seed: int) -> bytes:
        """The first episode, as a GIF."""
        try:
            with tempfile.TemporaryDirectory() as scratch:
                return self.render(Path(scratch, "replay.gif"), 1, seed).read_bytes()
        except OSError as error:
            raise cannot_write(Path("a temporary file"), error) from error

    @covey_jax_settings()
    def round_robin(self, players: Mapping[str, Player], sides: Sequence[Side] = ()) -> dict[tuple[str, str], Self]:
        """A match like this one for each ordered pair of players, on the first side and the second."""
        entrants = {name: as_contestant(player) for name, player in players.items()}
        host = first_saved(entrants.values())
        sides = sides or contest_sides(open_for(host, self.env, self.options, self.settings).spec)
        if len(sides) != 2:
            raise InputError(f"A contest needs two sides, and here there are {len(sides)}. Choose two with --teams.")
        pairs, (first, second) = itertools.permutations(entrants, 2), (side.name for side in sides)
        lineups = {(a, b): {first: entrants[a], second: entrants[b]} for a, b in pairs}
        return {pair: dataclasses.replace(self, players=lineup, host=host) for pair, lineup in lineups.items()}

    def opened(self, is_recorded: bool = False) -> tuple[EnvSource, Evaluator]:
        """A recording keeps the state and the links, whether or not the players read them."""
        sides = by_side(self.players)
        named: dict[str, Any] = sides or {"all": self.players}
        rules = {side: rule for side, player in named.items() if (rule := as_script(player))}
        loaded = {side: as_policy(player) for side, player in named.items() if side not in rules}
        host = self.host or first_saved(loaded.values())
        readers = [*rules.values(), *algorithms_of(loaded.values())]
        source = open_for(host, self.env, self.options, self.settings)
        source, teams = split_into_teams(source if is_recorded else source.read_by(readers), sides)
        if loaded and not sides:
            teams = loaded["all"]._file.teams_in(source.spec)
        require_ensemble((policy._file for policy in loaded.values()), self.member)

        def playing(team: Team) -> Algorithm[Any]:
            side = team.name if sides else "all"
            if side in rules:
                return rules[side].adapt_to_task(team, rules[side].rollout_shape, 0, 0)
            return loaded[side]._playing(team, self.sample, self.member)

        members = tuple(AssignedTeam(team, playing(team)) for team in teams)
        return source, source.evaluator(TeamAssignment(source.spec, members))


def as_contestant(player: Player) -> Algorithm[Any] | TrainedPolicy:
    """A script, or a saved policy that is ready to play either side."""
    return as_script(player) or as_policy(player)._on_both_sides()


def first_saved(players: Iterable[object]) -> TrainedPolicy | None:
    return next((player for player in players if isinstance(player, TrainedPolicy)), None)


def contest_sides(spec: EnvSpec) -> tuple[Side, ...]:
    """The environment's sides or, if it has only one, its agents grouped by the prefixes of their names."""
    return spec.sides if len(spec.sides) > 1 else default_sides(spec.agents)


def open_for(
    policy: TrainedPolicy | None, env: EnvLike | None, options: Mapping[str, Any], settings: Mapping[str, Any]
) -> EnvSource:
    """The environment, played as in training where it is the same one and nothing else is asked for."""
    env, options, chosen = as_in_training(policy, env, options, settings)
    if policy is None:
        return open_source(env, options, EnvSettings(**chosen)).probed()
    trained, adapter = policy._file.environment, policy._file.adapter
    source = open_source(env, options, EnvSettings(**chosen), wrapper=adapter.wrapper)
    source = source.with_roles(with_trained_entities(policy._file, source.spec))
    if is_same := is_same_environment(env, trained["name"]):
        warn_of_changed_environment(trained, source.identity, source.name)
    if "teams" in chosen:
        return source
    # One side holds only where training has checked it. An older run may have averaged opponents.
    if len(adapter.spec.sides) == 1 and not ("profile" in trained and is_same):
        return source.probed()
    if "profile" in trained:
        source = source.with_profile(source.profile.found(has_opponents=trained["profile"]["has_opponents"]))
    return source.with_sides(sides_like(adapter.spec, source.spec) or source.spec.sides)


def as_in_training(
    policy: TrainedPolicy | None, env: EnvLike | None, options: Mapping[str, Any], settings: Mapping[str, Any]
) -> tuple[EnvLike, Mapping[str, Any], dict[str, Any]]:
    """The environment, its options and its `EnvSettings`, with the policy's own wherever none is given."""
    given = EnvSettings.spelled({name: value for name, value in settings.items() if value is not None})
    if policy is None:
        if env is None:
            raise InputError("Random or scripted play needs an environment. Name one with --env.")
        return env, options, given
    trained, adapter = policy._file.environment, policy._file.adapter
    inherited: dict[str, Any] = {"image_size": adapter.image_size}
    inherited |= {name: trained[name] for name in ("entities", "entity_actions")}
    inherited["observe_waiting"] = trained.get("observe_waiting", True)
    inherited |= {"split_agents": adapter.spec.size > 1, "state_entry": "auto" if adapter.state_entry else "none"}
    if env is None or is_same_environment(env, trained["name"]):
        inherited |= {"state_entry": adapter.state_entry or "none", "mask_entry": adapter.masks.entry}
        inherited |= {"time_limit": trained["time_limit"], "info": trained["info"]}
        inherited |= {"keep_dead": trained.get("keep_dead", False), "assume": trained.get("assume", ())}
        stored = with_later_options(trained["name"], trained["options"])
        options = reused_options(trained["name"], stored, options, policy._file.folder)
    if env is None:
        env = stored_environment(trained["name"], policy._file.folder, trained.get("import_folder", ""))
    return env, options, inherited | given
