"""What can be had from playing episodes: their scores, their pictures, and their steps."""

from collections.abc import Callable, Iterator

import jax
import numpy as np
from numpy.typing import NDArray

from covey.core.arrays import index
from covey.core.limits import MOST_COUNTED
from covey.core.scenarios import DEFAULT_SCENARIO, Scenarios
from covey.core.steps import Action, Episode, TimeStep
from covey.play.assignment import Policies, sent_messages
from covey.play.episodes import EpisodeLoop, Episodes
from covey.play.rendering import with_messages
from covey.play.scores import Evaluation


class Evaluator:
    """The methods take the policies of the teams that learn. Those of the other teams come from the assignment."""

    def __init__(self, loop: EpisodeLoop, longest: int) -> None:
        """An episode that has not ended after `longest` steps raises `EndlessEpisode`."""
        self._loop, self._longest = loop, longest
        self.assignment, self._fixed = loop.assignment, loop.assignment.fixed_policies()

    def evaluate(
        self,
        policies: Policies,
        episodes: int,
        stream: str,
        interrupted: Callable[[], bool] = lambda: False,
        longest: int = MOST_COUNTED,
        scenarios: Scenarios = DEFAULT_SCENARIO,
    ) -> Evaluation:
        wanted, longest = Episodes(stream, range(episodes), scenarios), min(longest, self._longest)
        batches = self._loop.results({**policies, **self._fixed}, wanted, longest, interrupted)
        totals, metrics = jax.tree.map(lambda *parts: np.concatenate(parts)[:episodes], *batches)
        sampled = any(algorithm.sample for _, algorithm in self.assignment.members)
        if side_swap := self.assignment.side_swap:
            return Evaluation.of(self.assignment.env, *side_swap.episodes(totals, metrics), sampled).with_outcomes()
        return Evaluation.of(self.assignment.env, totals, metrics, sampled)

    def frames(self, policies: Policies, stream: str, episode: int) -> Iterator[NDArray[np.uint8]]:
        """The pictures of one of the episodes that `evaluate` would play, with any messages as captions."""
        policies, teams = {**policies, **self._fixed}, [team for team, _ in self.assignment.members]
        wanted = Episodes(stream, range(episode, episode + 1))
        for turn in self._loop.play(policies, wanted, self._longest, is_rendered=True):
            said = {} if turn.step.last[0] else sent_messages(teams, policies, index(turn.memories, 0))
            yield with_messages(turn.render(), said)

    def episodes(self, count: int, stream: str, skip: int = 0) -> Iterator[tuple[int, Episode]]:
        """The episodes that `evaluate` would play, from number `skip` on, each with its number as soon as it ends."""
        unfinished: dict[int, list[tuple[TimeStep, Action]]] = {}
        for turn in self._loop.play(self._fixed, Episodes(stream, range(skip, count)), self._longest):
            for i in np.flatnonzero(turn.numbers >= 0):
                number, row = int(turn.numbers[i]), jax.tree.map(np.array, index((turn.step, turn.actions), i))
                unfinished.setdefault(number, []).append(row)
                if turn.step.last[i]:
                    steps, actions = jax.tree.map(lambda *rows: np.stack(rows), *unfinished.pop(number))
                    yield number, Episode(steps, index(actions, slice(-1)))

    def open(self, episodes: int) -> None:
        """Build now what evaluations of this many episodes will need."""
        self._loop.open(episodes)

    def close(self) -> None:
        self._loop.close()
