"""What only repeated play shows of a Python environment: its seeding, a shared simulator, and hidden moves."""

import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.core.errors import USER_CODE_ERRORS, InputError
from covey.envs.adapters.game import Game, GameWrapper, Outcome
from covey.envs.hosted import HostedEnv, InstanceIndex, close_game
from covey.envs.probe import random_play
from covey.envs.profile.information import GAMES, GAMES_WITH_SAME_MOVES, hides_information

_ROWS, _ROWS_OF_ANOTHER = 12, 3
_MOVES = 16  # of each game, in the search for hidden information


class Repeatability(NamedTuple):
    repeatable: bool
    one_per_process: bool


def find_repeatability(env: HostedEnv, game: Game, tries_another: bool) -> Repeatability:
    """Play the same seeds and actions twice, and the second time let another instance start in the midst of it."""
    alone = _numbers(itertools.islice(random_play(env, game, 0), _ROWS))
    disturbed = _beside_another(env, game) if tries_another else None
    if disturbed is not None and np.array_equal(alone, disturbed):
        return Repeatability(repeatable=True, one_per_process=False)
    # Where episodes do not repeat, some numbers still may, such as a clock.
    repeats = (alone == _numbers(itertools.islice(random_play(env, game, 0), _ROWS))).all(0)
    is_shared = tries_another and (disturbed is None or (alone != disturbed)[:, repeats].any())
    return Repeatability(repeatable=bool(repeats.all()), one_per_process=bool(is_shared))


def _beside_another(env: HostedEnv, game: Game) -> NDArray[np.float32] | None:
    """None if either instance fails. The other stays behind, since a simulator may wait for ever for a past time."""
    play = random_play(env, game, 0)
    first_half = _numbers(itertools.islice(play, _ROWS // 2))
    other = None
    try:
        other = env.start_game(index=InstanceIndex(worker_index=1))
        parts = [first_half]
        for rows in (1, _ROWS // 2 - 1):  # twice, in case the first row only starts a new episode
            _numbers(itertools.islice(random_play(env, other, rows), _ROWS_OF_ANOTHER))
            parts.append(_numbers(itertools.islice(play, rows)))
        return np.concatenate(parts)
    except InputError:
        raise
    except USER_CODE_ERRORS:
        return None
    finally:
        if other is not None:
            close_game(other)


def _numbers(play: Iterable[tuple[Any, Any]]) -> NDArray[np.float32]:
    """As [row, number], the flags, rewards and observations of some rows of play."""
    return np.array([np.concatenate([[row.last], row.reward, _observed(row)], dtype=np.float32) for _, row in play])


def _observed(row: Any) -> NDArray[np.float32]:
    arrays = [array.ravel() for seen in row.observations for array in (seen.vector, *seen.images)]
    return np.concatenate(arrays, dtype=np.float32)


def finds_hidden_information(env: HostedEnv, game: Game) -> bool:
    """For a turn-based game, from the first moves of a few games."""
    members = [(role, i) for role, own in enumerate(env.spec.roles) for i in range(len(own.agents))]
    watched = _LastMove(game)

    def view(row: Any) -> bytes:
        movers = [(row.observations[members[slot][0]], members[slot][1]) for slot in np.flatnonzero(row.acting)]
        return b"".join(array[i].tobytes() for seen, i in movers for array in (seen.vector, *seen.images))

    def moves(number: int) -> Iterator[tuple[Hashable, Hashable]]:
        seen = None
        for _, row in itertools.islice(random_play(env, watched, max(number, GAMES_WITH_SAME_MOVES), number), _MOVES):
            if seen is not None:
                yield seen, watched.move
            if row.last:
                return
            seen = view(row)

    return hides_information(list(moves(number)) for number in range(1, GAMES + 1))


class _LastMove(GameWrapper):
    move = ""

    def reset(self, seed: int) -> Outcome:
        return self.game.reset(seed)

    def step(self, actions: dict[Hashable, Any]) -> Outcome:
        self.move = repr(list(actions.values()))
        return self.game.step(actions)
