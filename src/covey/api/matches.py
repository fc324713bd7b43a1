"""A match: fixed players in an environment, which is played as a saved policy among them was trained."""

import contextlib
import dataclasses
import itertools
import math
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from covey.api.reuse import reused_evaluator, reused_source, reusing
from covey.api.searching import MOST_SIMULATIONS, SearchingEvaluator, searchable_game
from covey.config.environments.identity import warn_of_changed_environment
from covey.config.environments.names import EnvLike, is_same_environment, stored_environment
from covey.config.environments.opening import open_source
from covey.config.environments.source import EnvSource, with_later_options
from covey.config.environments.stored_options import reused_options
from covey.config.teams import Player, Players, as_policy, as_script, by_side, by_team, split_into_teams
from covey.core import Algorithm, EnvSpec, InputError, Side, Team
from covey.core.conversion import as_count
from covey.core.limits import MOST_EPISODES
from covey.core.scenario_flags import values_by_flag, without_options
from covey.envs.spaces.naming import default_sides, sides_like
from covey.play.assignment import AssignedTeam, TeamAssignment
from covey.play.evaluators import Evaluator
from covey.play.players import Random
from covey.play.rules import rules_among
from covey.play.scores import Evaluation
from covey.policies.resizing import with_trained_entities
from covey.policies.trained import TrainedPolicy, algorithms_of, require_ensemble
from covey.registry import TASKS
from covey.runtime.jax_settings import covey_jax_settings
from covey.storage.files import cannot_write
from covey.storage.videos import require_video_path, write_video
from covey.training.settings import EnvSettings
from covey.user_code.named_code import require_trusted_options

Key = TypeVar("Key")
_NOTHING_TO_SEARCH_WITH = "--search needs a trained policy to guide it. Name a run, or leave it out."


def evaluate_random(source: EnvSource, episodes: int, stream: str, beside: TeamAssignment | None = None) -> Evaluation:
    """Score random play. If it is to be compared with the learners in `beside`, it takes their place there."""
    if beside and beside.side_swap:
        (team, _), opponent = beside.members
        assignment = dataclasses.replace(beside, members=(AssignedTeam(team, Random()), opponent))
    elif beside and len(beside.learners) < len(beside.members):
        members = (AssignedTeam(team, Random() if own.learns else own) for team, own in beside.members)
        assignment = dataclasses.replace(beside, members=tuple(members))
    else:
        source = source.read_by(()).with_rules(())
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
    search: int = 0  # simulations for each move of a saved policy
    searching: frozenset[str] | None = None  # the sides that search; by default all that saved policies play

    @covey_jax_settings()
    def score(self, episodes: int, seed: int, source: EnvSource | None = None) -> Evaluation:
        """`source` is the match's own, if that is open already."""
        episodes = as_count("episodes", episodes, high=MOST_EPISODES)
        with (
            contextlib.closing(self.opened()[1])
            if self.search
            else reused_evaluator(*self.lineup(source or self.source()), episodes)
        ) as evaluator:
            return evaluator.evaluate({}, episodes, f"{seed} evaluation")

    @covey_jax_settings()
    def render(self, path: Path, episodes: int, seed: int) -> Path:
        episodes = as_count("episodes", episodes, high=MOST_EPISODES)
        require_video_path(path)
        source, evaluator = self.opened()
        with contextlib.closing(evaluator):
            videos = (evaluator.frames({}, f"{seed} evaluation", i) for i in range(episodes))
            write_video(path, itertools.chain.from_iterable(videos), source.spec.turn_based)
        return path

    def replay(self, seed: int) -> bytes:
        """The first episode, as a GIF."""
        try:
            with tempfile.TemporaryDirectory() as scratch:
                return self.render(Path(scratch, "replay.gif"), 1, seed).read_bytes()
        except OSError as error:
            raise cannot_write(Path("a temporary file"), error) from error

    @covey_jax_settings()
    def round_robin(
        self, players: Mapping[str, Player], sides: Sequence[Side] = (), searching: Collection[str] = ()
    ) -> dict[tuple[str, str], Self]:
        """A match like this one for each ordered pair of players, on the first side and the second.

        Only the players that are named in `searching` use any search.
        """
        entrants = {name: as_contestant(player) for name, player in players.items()}
        host = first_saved(entrants.values())
        sides = sides or contest_sides(open_for(host, self.env, self.options, self.settings).spec)
        if len(sides) != 2:
            raise InputError(f"A contest needs two sides, and here there are {len(sides)}. Choose two with --teams.")
        pairs, (first, second) = itertools.permutations(entrants, 2), (side.name for side in sides)
        lineups = {(a, b): {first: entrants[a], second: entrants[b]} for a, b in pairs}
        if self.search and not any(isinstance(entrants[name], TrainedPolicy) for name in searching):
            raise InputError(_NOTHING_TO_SEARCH_WITH)
        by_pair = {
            pair: frozenset(side for side, name in zip(lineup, pair, strict=True) if name in searching)
            for pair, lineup in lineups.items()
        }
        return {
            pair: dataclasses.replace(self, players=lineups[pair], host=host, searching=by_pair[pair])
            for pair in lineups
        }

    @covey_jax_settings()
    def against(self, opponent: Player, episodes: int, seed: int) -> Evaluation:
        """Its one player has each side in an equal share of the episodes, and the opponent has all the others."""
        policy, other = as_contestant(cast(Player, self.players)), as_contestant(opponent)
        host = first_saved([policy, other])
        sides = contest_sides(open_for(host, self.env, self.options, self.settings).spec)
        if len(sides) <= 2:
            if episodes % 2:
                raise InputError(f"--against plays as many episodes on each side. Give an even number, not {episodes}.")
            games = self.round_robin({"policy": policy, "opponent": other}, sides, searching=["policy"])
            return Evaluation.of_both_sides(*(game.score(episodes // 2, seed) for game in games.values()))
        lineups = ({side.name: policy if side is own else other for side in sides} for own in (None, *sides))
        matches = (dataclasses.replace(self, players=lineup, host=host) for lineup in lineups)
        without, *played = (match.score(math.ceil(episodes / len(sides)), seed) for match in matches)
        return Evaluation.of_every_side(played, without)

    def opened(self, is_recorded: bool = False) -> tuple[EnvSource, Evaluator]:
        source, assignment = self.lineup(self.source(), is_recorded)
        evaluator = source.evaluator(assignment)
        if not (simulations := as_count("search", self.search, low=0, high=MOST_SIMULATIONS)):
            return source, evaluator
        game, sides = searchable_game(source), by_side(self.players)
        entrants = {team.name: self._entrants[team.name if sides else "all"] for team, _ in assignment.members}
        saved = {team: player for team, player in entrants.items() if isinstance(player, TrainedPolicy)}
        if self.searching is None and not saved:
            raise InputError(_NOTHING_TO_SEARCH_WITH)
        searching = {team: policy for team, policy in saved.items() if self.searching is None or team in self.searching}
        return source, SearchingEvaluator.like(evaluator, game, searching, simulations)

    def saved_player(self) -> TrainedPolicy | None:
        return self.host or first_saved(self._entrants.values())

    def source(self) -> EnvSource:
        return open_for(self.saved_player(), self.env, self.options, self.settings)

    @cached_property
    def _entrants(self) -> dict[str, Any]:
        return {side: as_script(player) or as_policy(player) for side, player in by_team(self.players).items()}

    def lineup(self, source: EnvSource, is_recorded: bool = False) -> tuple[EnvSource, TeamAssignment]:
        """The source as these players need it. A recording keeps the state and the links, whoever reads them."""
        sides = by_side(self.players)
        loaded = {side: player for side, player in self._entrants.items() if isinstance(player, TrainedPolicy)}
        rules = {side: player for side, player in self._entrants.items() if side not in loaded}
        readers = [*rules.values(), *algorithms_of(loaded.values())]
        source, teams = split_into_teams(source if is_recorded else source.read_by(readers), sides)
        if loaded and not sides:
            teams = loaded["all"]._file.teams_in(source.spec)
        require_ensemble((policy._file for policy in loaded.values()), self.member)

        def playing(team: Team) -> Algorithm[Any]:
            side = team.name if sides else "all"
            if side in rules:
                fixed: Algorithm[Any] = rules[side]
                return fixed.adapt_to_task(team, fixed.rollout_shape, 0, 0)
            return loaded[side]._playing(team, self.sample, self.member)

        source = source.with_rules(rules_among((team, playing(team)) for team in teams))
        teams = [dataclasses.replace(team, env=source.spec) for team in teams]
        return source, TeamAssignment(source.spec, tuple(AssignedTeam(team, playing(team)) for team in teams))


@covey_jax_settings()
def score_all(matches: Mapping[Key, Match], episodes: int, seed: int) -> dict[Key, Evaluation]:
    """The scores of matches that differ only in their players. Those that differ only in weights share a program."""
    episodes = as_count("episodes", episodes, high=MOST_EPISODES)
    source = next(iter(matches.values())).source() if matches else None
    with reusing():
        return {key: match.score(episodes, seed, source) for key, match in matches.items()}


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
    request = env, trained.get("import_folder"), options, chosen, adapter.wrapper
    source = reused_source(request, lambda: open_source(env, options, EnvSettings(**chosen), wrapper=adapter.wrapper))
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
        varied = {name: without_options(trained.get(name, ()), options) for name in ("train_on", "curriculum")}
        unnamed = {name: entries for name, entries in varied.items() if name not in given}
        require_trusted_options({} if trained["name"] in TASKS else values_by_flag(unnamed), "", policy._file.folder)
        inherited |= varied
        stored = with_later_options(trained["name"], trained["options"])
        options = reused_options(trained["name"], stored, options, policy._file.folder)
    if env is None:
        env = stored_environment(trained["name"], policy._file.folder, trained.get("import_folder", ""))
    return env, options, inherited | given
