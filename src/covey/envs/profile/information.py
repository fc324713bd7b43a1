"""Whether a turn-based game has chance or hidden moves."""

from collections.abc import Hashable, Iterable, Sequence

GAMES_WITH_SAME_MOVES = 4  # and other seeds, to show chance. The other games branch off those moves, one at each


def hides_information(games: Iterable[Sequence[tuple[Hashable, Hashable]]]) -> bool:
    """Each game is given from its start, as what the player to move saw and what it then did.

    With perfect information, the same moves always lead to the same view, and different moves to different ones.
    """
    views: dict[tuple[Hashable, ...], Hashable] = {}  # by the moves so far
    last_moves: dict[tuple[Hashable, ...], Hashable] = {}  # by the moves before it, and the view after it
    for game in games:
        moves: tuple[Hashable, ...] = ()
        for view, move in game:
            if views.setdefault(moves, view) != view:
                return True
            if moves and last_moves.setdefault((*moves[:-1], view), moves[-1]) != moves[-1]:
                return True
            moves = (*moves, move)
    return False
