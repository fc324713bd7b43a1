"""What only repeated play shows of a Python environment: its seeding, a shared simulator, and hidden moves."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.envs.apis.game import Game, GameWrapper, Outcome
from covey.envs.apis.reseeded import Reseeded
from covey.envs.probing.probe import random_play
from covey.envs.profile.information import GAMES_WITH_SAME_MOVES, hides_information
from covey.envs.python_env import InstanceIndex, PythonEnv, close_game
from covey.errors import USER_CODE_ERRORS, InputError, RunError

_FEWEST_ROWS, _MOST_ROWS, _ROWS_OF_ANOTHER = 12, 200, 3
_ROWS_ON_ANY_BUDGET = 60
_FEW_VALUES = 3
_MOVES, _TRIES = 30, 8  # of a game in the search for hidden information, and the tries to change each of its moves


class Repeatability(NamedTuple):
    repeatable: bool
    one_per_process: bool
    reseeded: bool = False


def rows_to_repeat(lengths: Sequence[int], spare_steps: float) -> int:
    """The whole of the first episode if possible, since chance, or another instance's hand, may show only late.

    They are played about three times, so a run with few `spare_steps` repeats fewer.
    """
    most = np.clip(spare_steps / 3, _ROWS_ON_ANY_BUDGET, _MOST_ROWS)
    return int(np.clip(lengths[0] + 1 if lengths else most, _FEWEST_ROWS, most))


def find_repeatability(env: PythonEnv, game: Game, rows: int, tries_another: bool) -> Repeatability:
    """An environment whose episodes do not repeat is tried again with its own generators seeded."""
    found = _repeatability(env, game, rows, tries_another)
    if found.repeatable or not (reseeded := Reseeded(game)).has_generators():
        return found
    again = _repeatability(env, reseeded, rows, tries_another and not found.one_per_process)
    return Repeatability(True, found.one_per_process or again.one_per_process, True) if again.repeatable else found


def _repeatability(env: PythonEnv, game: Game, rows: int, tries_another: bool) -> Repeatability:
    """Play the same seeds and actions twice, and the second time let another instance start in the midst of it."""

    def alone() -> NDArray[np.float32]:
        return _numbers(itertools.islice(random_play(env, game, 0), rows))

    plays = [alone()]
    disturbed = _beside_another(env, game, rows) if tries_another else alone()
    # The first play may differ for what the episode before it left behind, as in Level-Based Foraging.
    while len(plays) < 3 and (disturbed is None or (plays[-1] != disturbed).any()):
        plays.append(alone())
    if len(plays) < 3:
        return Repeatability(repeatable=True, one_per_process=False)
    repeats = (plays[1] == plays[2]).all(0)
    # Where episodes do not repeat, some numbers still may, such as a clock. One with few values may do so by chance.
    telling = repeats if repeats.all() else repeats & [len(set(column)) > _FEW_VALUES for column in plays[1].T]
    is_shared = disturbed is None or all((play != disturbed)[:, telling].any() for play in plays)
    return Repeatability(repeatable=bool(repeats.all()), one_per_process=tries_another and is_shared)


def _beside_another(env: PythonEnv, game: Game, rows: int) -> NDArray[np.float32] | None:
    """None if either instance fails. The other stays behind, since a simulator may wait for ever for a past time."""
    play = random_play(env, game, 0)
    first_half = _numbers(itertools.islice(play, rows // 2))
    other = None
    try:
        other = env.start_game(index=InstanceIndex(worker_index=1))
        parts = [first_half]
        for seed, count in enumerate((1, rows - rows // 2 - 1), 1):  # twice, in case one row only starts an episode
            _numbers(itertools.islice(random_play(env, other, seed), min(_ROWS_OF_ANOTHER, rows // 2 - 1)))
            parts.append(_numbers(itertools.islice(play, count)))
        return np.concatenate(parts)
    except InputError:
        raise
    except USER_CODE_ERRORS:
        return None
    finally:
        if other is not None:
            close_game(other)


def _numbers(play: Iterable[tuple[Any, Any]]) -> NDArray[np.float32]:
    """As [row, number], whether each row ends an episode, its rewards, its vectors, and the sums of its images."""

    def numbers(row: Any) -> Any:
        vectors = [seen.vector.ravel() for seen in row.observations]
        images = [image.sum((1, 2, 3)) for seen in row.observations for image in seen.images]
        return np.concatenate([[row.last], row.reward, *vectors, *images], dtype=np.float32, casting="unsafe")

    return np.array([numbers(row) for _, row in play])


def finds_hidden_information(env: PythonEnv, game: Game) -> bool:
    """For a turn-based game: repeat one game's moves with other seeds, and then branch off it at each move."""
    members = [(role, i) for role, own in enumerate(env.spec.roles) for i in range(len(own.agents))]
    scripted = _Scripted(game)

    def view(row: Any) -> bytes:
        movers = [(row.observations[members[slot][0]], members[slot][1]) for slot in np.flatnonzero(row.acting)]
        return b"".join(array[i].tobytes() for seen, i in movers for array in (seen.vector, *seen.images))

    def played(seed: int, episode: int, script: Sequence[Any], moves: int) -> list[tuple[Hashable, Hashable]]:
        scripted.script, views = script, []
        for _, row in itertools.islice(random_play(env, scripted, seed, episode), moves):
            if row.last:
                break
            views.append(view(row))
        return list(zip(views, [*(repr(list(move.values())) for move in scripted.moves), ""], strict=False))

    def games() -> Iterator[list[tuple[Hashable, Hashable]]]:
        yield from (played(0, episode, (), _MOVES) for episode in range(GAMES_WITH_SAME_MOVES))
        script, seeds = scripted.moves, itertools.count(1)
        for length in range(len(script)):
            for seed in itertools.islice(seeds, _TRIES):
                yield played(seed, 0, script[:length], length + 2)
                if repr(scripted.moves[length : length + 1]) != repr(script[length : length + 1]):
                    break

    try:
        return hides_information(games())
    except RunError:  # a move that was legal before is not so now, which only chance can explain
        return True


class _Scripted(GameWrapper):
    """The first moves of each episode are those of `script`, whatever is asked for."""

    script: Sequence[dict[Hashable, Any]] = ()

    def reset(self, seed: int) -> Outcome:
        self.moves: list[dict[Hashable, Any]] = []
        return self.game.reset(seed)

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        self.moves.append(self.script[len(self.moves)] if len(self.moves) < len(self.script) else actions)
        return self.game.step(self.moves[-1])
