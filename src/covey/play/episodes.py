"""The interface of the loop that plays whole episodes with fixed policies, on which all play outside training rests."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.core.arrays import index
from covey.core.scenarios import DEFAULT_SCENARIO, Scenarios
from covey.core.steps import Action, TimeStep
from covey.core.totals import EpisodeTotals
from covey.errors import EndlessEpisode
from covey.play.assignment import ByTeam, Policies, TeamAssignment
from covey.play.seeds import derive_key
from covey.play.side_swap import is_swapped


class Episodes(NamedTuple):
    """The episodes to play. An episode's number and its stream decide its seed, its scenario and who has which side.

    It therefore starts alike, and has the same noise, however many episodes are played at once.
    """

    stream: str
    numbers: range
    scenarios: Scenarios = DEFAULT_SCENARIO


class Turn(NamedTuple):
    """One step of a batch of environments. Its arrays are valid until the next one."""

    numbers: NDArray[np.int_]  # the episode that each environment is in, or −1 if it is in none
    step: TimeStep
    totals: EpisodeTotals  # up to this step
    actions: Action  # that the teams chose on it
    memories: ByTeam  # after they chose
    render: Callable[[], NDArray[np.uint8]]  # draws the first environment, if the episodes are played to be rendered


class Results(NamedTuple):
    """Finished episodes, along the first axis."""

    totals: EpisodeTotals
    metrics: dict[str, Any]


class EpisodeLoop(ABC):
    """There is one subclass for JAX environments, and one for Python environments."""

    def __init__(self, assignment: TeamAssignment) -> None:
        self.assignment = assignment

    @abstractmethod
    def turns(self, policies: Policies, episodes: Episodes, is_rendered: bool) -> Iterator[Turn]:
        """Play the episodes step by step. If they are to be rendered, they are played one at a time."""

    def play(self, policies: Policies, episodes: Episodes, longest: int, is_rendered: bool = False) -> Iterator[Turn]:
        """`turns`, until an episode has not ended after `longest` steps, which raises `EndlessEpisode`."""
        for turn in self.turns(policies, episodes, is_rendered):
            require_end(turn.totals.length, turn.step.last | (turn.numbers < 0), longest)
            yield turn

    def results(
        self, policies: Policies, episodes: Episodes, longest: int, interrupted: Callable[[], bool]
    ) -> Iterator[Results]:
        """Batches of finished episodes, in order. The last batch may run over."""
        finished = {}
        for turn in self.play(policies, episodes, longest):
            if interrupted():
                raise KeyboardInterrupt
            for i in np.flatnonzero(turn.step.last & (turn.numbers >= 0)):
                finished[turn.numbers[i]] = index(Results(turn.totals, turn.step.metrics), [i])
        return (finished[number] for number in episodes.numbers)

    def open(self, episodes: int) -> None:  # noqa: B027
        """Build now what this many episodes will need."""

    def close(self) -> None:  # noqa: B027
        pass

    def key(self, stream: str, number: int) -> NDArray[np.uint32]:
        """An episode's key. In self-play, its lowest bit also says whether the sides are swapped."""
        key = derive_key(stream, number)
        return np.array([key[0] // 2 * 2 + is_swapped(number), key[1]], np.uint32) if self.assignment.side_swap else key


def require_end(lengths: Any, ended: Any, longest: int) -> None:
    if np.any((lengths >= longest) & ~ended):
        raise EndlessEpisode(
            f"An episode had not ended after {longest:,} steps, so it has no return. If episodes never end, choose "
            "their length with --time-limit. If they do, give a --time-limit that lies beyond their end. For a run "
            "that is to be resumed, set time_limit in its config.toml."
        )
