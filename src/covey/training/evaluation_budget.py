"""How often a run evaluates, and on how many episodes, so that scoring adds little to the steps of training.

In a Python environment, the probe, the evaluations and random play add at most 15% between them, if the budget pays for
the probe and one episode. Only counts of steps go into this, so a resumed run decides as the whole one did.
"""

import math
from dataclasses import dataclass

from covey.core.scenarios import Scenarios
from covey.play.sampling import FEWEST_EPISODES_TO_CHOOSE
from covey.training.settings import RunSettings
from covey.training.statistics import RunStatistics

RATED_VERSIONS = 4  # of its own past, that a self-play run is rated against
SHARE_OF_EVALUATIONS = 0.06  # of the steps of training, for those before the last
_SHARE_OF_ALL = 0.14  # which leaves room for episodes that are longer than expected
_SHARE_IN_JAX, _SHARE_WITH_LIMITS = 0.02, 0.1  # more with limits, since only an evaluated policy is known to keep them
_FEW_EVALUATIONS, _FEWEST_FOR_AN_INTERVAL = 5, 5
_SMALLEST_BUDGET = 3000  # a run with fewer steps may spend as many on scores as one with these
_SHORT_RUN = 300_000
_ENDLESS = 20_000  # steps of one episode, after which an evaluation is to find out whether it ever ends


def affordable_episodes(steps: int, length: float) -> int:
    """For each evaluation in a Python environment, so that a run can have a few. From four on, each is played twice."""
    count = int(SHARE_OF_EVALUATIONS * max(steps, _SMALLEST_BUDGET) / _FEW_EVALUATIONS / length)
    return max(count // 2, min(count, FEWEST_EPISODES_TO_CHOOSE - 1), 1)


@dataclass(frozen=True)
class EvaluationBudget:
    settings: RunSettings
    envs: int
    modes: int  # 2 if the run compares greedy with sampled play
    in_python: bool  # whether training plays a Python environment
    keeps_episodes: bool  # if the user gave their number
    scenarios: Scenarios

    def gap(self, statistics: RunStatistics) -> float:
        """The steps of training that pay for one more evaluation."""
        steps, cost = self.settings.steps, float(statistics.evaluation_cost)
        if not self.in_python:
            gap = cost / (_SHARE_WITH_LIMITS if self.settings.limit else _SHARE_IN_JAX)
            return min(gap, max(steps / _FEW_EVALUATIONS, cost)) if steps <= _SHORT_RUN else gap
        if not statistics.episode_length:
            return _ENDLESS * self.envs
        cost = max(cost, self._plays(self.settings.eval_episodes) * statistics.episode_length)
        # The last evaluation comes first, with enough episodes to choose how the policy acts, if that can be had.
        to_choose = self._plays(self._episodes_to_choose(statistics), is_last=True) * statistics.episode_length
        if not self.keeps_episodes and self._steps_left(statistics) < cost + max(cost, to_choose):
            return math.inf
        share = _SHARE_WITH_LIMITS if self.settings.limit else SHARE_OF_EVALUATIONS
        return cost / share * min(steps / _SMALLEST_BUDGET, 1)

    def final_episodes(self, statistics: RunStatistics) -> int:
        """As many as leave room for random play on them, unless that is too few to compare greedy and sampled play."""
        most = self.settings.final_episodes or self.settings.eval_episodes
        if not self.in_python or self.keeps_episodes:
            return most
        plays = self._plays_left(statistics)
        count = next((count for count in range(most, 0, -1) if self._plays(count, is_last=True) + count <= plays), 1)
        count = max(count, self._episodes_to_choose(statistics))
        if self.settings.baseline or self.settings.limit:
            count = max(count, _FEWEST_FOR_AN_INTERVAL)
        count = self.scenarios.covering(count)
        return max(count // 2 * 2, 2) if self.settings.self_play else count  # each side as often as the other

    def rating_episodes(self, seats: int) -> int:
        """Against each past version, with each seat as often. Together they are about as many as an evaluation has."""
        episodes = max(self.settings.eval_episodes, self.settings.final_episodes // RATED_VERSIONS) / RATED_VERSIONS
        return math.ceil(episodes / seats) * seats

    def affords_random_play(self, statistics: RunStatistics, episodes: int) -> bool:
        """After the last evaluation."""
        is_unlimited = not self.in_python or self.keeps_episodes or self.settings.steps < _SMALLEST_BUDGET
        return is_unlimited or episodes * statistics.episode_length <= self._steps_left(statistics)

    def plays_both_ways(self, episodes: int, is_last: bool = False) -> bool:
        """If a budget pays for too few episodes, the last evaluation makes do, since greedy play may be far worse."""
        makes_do = is_last and self.in_python and not self.keeps_episodes
        return self.modes > 1 and episodes >= (2 if makes_do else FEWEST_EPISODES_TO_CHOOSE)

    def _episodes_to_choose(self, statistics: RunStatistics) -> int:
        """As many as a standard error needs, or else as the steps that are left pay for."""
        return max(min(int(self._plays_left(statistics) / self.modes), FEWEST_EPISODES_TO_CHOOSE), 1)

    def _plays(self, episodes: int, is_last: bool = False) -> int:
        return episodes * (1 + self.plays_both_ways(episodes, is_last))

    def _plays_left(self, statistics: RunStatistics) -> float:
        return self._steps_left(statistics) / (statistics.episode_length or math.inf)

    def _steps_left(self, statistics: RunStatistics) -> float:
        budget, overrun = max(self.settings.steps, _SMALLEST_BUDGET), max(statistics.steps - self.settings.steps, 0)
        return _SHARE_OF_ALL * budget - statistics.other_steps - overrun
