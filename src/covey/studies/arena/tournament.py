"""`arena`: a round robin of saved policies and scripts."""

import itertools
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from covey.api.evaluation import Match
from covey.config.environments import EnvLike
from covey.config.teams import Player
from covey.core.conversion import as_path
from covey.core.errors import InputError, first_few, log
from covey.storage.files import write_file
from covey.storage.plots import draw_heat_map
from covey.studies.arena.ratings import fit_ratings
from covey.training.scores import Evaluation


class Standing(NamedTuple):
    name: str
    rating: float
    ci95: tuple[float, float]
    wins: int
    draws: int
    losses: int
    mean_return: float
    kills: float | None  # a game, if the task counts them


@dataclass(frozen=True)
class Arena:
    """`games[a, b]` has the games in which a played the first side, and b the second."""

    names: tuple[str, ...]
    games: Mapping[tuple[str, str], Evaluation]

    def outcomes(self, name: str, other: str) -> Any:
        """1, 0 or −1 for each game of `name` against `other`, on either side."""
        return np.concatenate([self.games[name, other].outcomes, -self.games[other, name].outcomes])

    @property
    def points(self) -> Any:
        """What each scored against each: 1 a win and ½ a draw."""
        return np.array(
            [[(self.outcomes(a, b) + 1).sum() / 2 if a != b else 0 for b in self.names] for a in self.names]
        )

    @property
    def standings(self) -> list[Standing]:
        """Each player's rating and results, the best first."""
        rows = []
        for name, rating, half in zip(self.names, *map(np.ndarray.tolist, fit_ratings(self.points)), strict=True):
            outcomes = np.concatenate([self.outcomes(name, other) for other in self.names if other != name])
            own = [(found, list(found.teams)[pair.index(name)]) for pair, found in self.games.items() if name in pair]
            kills = [found.metrics[f"kills/{side}"].mean for found, side in own if f"kills/{side}" in found.metrics]
            wins, draws, losses = (int((outcomes == sign).sum()) for sign in (1, 0, -1))
            mean_return = float(np.mean([found.teams[side].mean for found, side in own]))
            interval, mean_kills = (rating - half, rating + half), float(np.mean(kills)) if kills else None
            rows.append(Standing(name, rating, interval, wins, draws, losses, mean_return, mean_kills))
        return sorted(rows, key=lambda row: -row.rating)

    def __repr__(self) -> str:
        return f"<Arena, by rating: {first_few([f'{row.name} {row.rating:.0f}' for row in self.standings], 8)}>"

    def to_json(self) -> dict[str, Any]:
        games = [{"players": pair, **found.with_outcomes().to_json()} for pair, found in self.games.items()]
        return {"standings": [row._asdict() for row in self.standings], "games": games}


def arena(
    players: Sequence[Player] | Mapping[str, Player],
    env: EnvLike | None = None,
    *,
    episodes: int = 20,
    seed: int = 0,
    sample: bool | None = None,
    out: str | os.PathLike[str] | None = None,
    env_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Arena:
    """Every player meets every other for `episodes` games on each side. A mapping gives them names.

    A player is a run, a loaded policy, a script or "random". `env` is by default the first run's. With `out`, that
    folder gets the results as JSON, a heat map, and a replay of each pair.
    """
    named = dict(players) if isinstance(players, Mapping) else {str(player): player for player in players}
    if len(named) < max(len(players), 2):
        raise InputError("An arena needs two or more players, each named once. Add a run, a script or random.")
    folder = None if out is None else as_path("out", out)
    matches = Match({}, env, env_options or {}, settings, sample).round_robin(named)
    result = Arena(tuple(named), {pair: match.score(episodes, seed) for pair, match in matches.items()})
    if episodes > 1 and any(len(set(next(iter(g.teams.values())).values)) == 1 for g in result.games.values()):
        log.warning("Some pairs scored the same in every game. If they only repeat one game, vary it with --sample.")
    if folder is not None:
        write_file(folder / "arena.json", json.dumps(result.to_json(), indent=1))
        ranked = [row.name for row in result.standings]
        order = [result.names.index(name) for name in ranked]
        draw_heat_map(folder / "arena.png", ranked, result.points[np.ix_(order, order)] / (2 * episodes))
        try:
            for (i, first), (j, second) in itertools.combinations(enumerate(ranked, 1), 2):
                matches[first, second].film(folder / f"{i}-v-{j}.gif", 1, seed)
        except InputError as error:
            log.warning(f"There are no replays. {error}")
    return result
