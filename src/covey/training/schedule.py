"""When a run reports, evaluates and saves.

All that can affect a result goes by steps. Only the pauses, the curve and the default checkpoints go by the clock.
"""

import time

from covey.training.evaluation_budget import EvaluationBudget
from covey.training.settings import RunSettings
from covey.training.statistics import RunStatistics

_SECONDS_BETWEEN_PAUSES = 1.0
_SECONDS_BETWEEN_CHECKPOINTS = 30.0
_SECONDS_PER_SECOND_SAVING = 20
_SECONDS_BETWEEN_CURVES, _SECONDS_PER_SECOND_DRAWING = 15.0, 50
_REPORTS, _EVALUATIONS = 100, 20


class Schedule:
    """Something is due if its step lies after `statistics.handled_steps`, and the run has reached it."""

    def __init__(self, settings: RunSettings, statistics: RunStatistics, budget: EvaluationBudget) -> None:
        self._settings, self._statistics, self._budget = settings, statistics, budget
        self._report_every = settings.report_every or max(1, settings.steps // _REPORTS)
        self._save_due = 0.0  # so that there is a checkpoint from the first iteration on
        self._curve_due = time.perf_counter() + _SECONDS_BETWEEN_CURVES
        self.iterations_to_pause = 1

    def steps_to_pause(self) -> int:
        """How far the run may go before something is due."""
        settings, steps = self._settings, self._statistics.steps
        intervals = (self._report_every, settings.eval_every, settings.checkpoint_every, settings.watch_every)
        stops = [settings.steps, *settings.keep_at, *((steps // every + 1) * every for every in intervals if every)]
        return min(stop - steps for stop in stops if stop > steps)

    def note_speed(self, iterations: int, seconds: float) -> None:
        self.iterations_to_pause = max(1, int(iterations * _SECONDS_BETWEEN_PAUSES / seconds))

    def note_checkpoint(self, seconds: float) -> None:
        self._save_due = time.perf_counter() + max(_SECONDS_BETWEEN_CHECKPOINTS, _SECONDS_PER_SECOND_SAVING * seconds)

    def note_curve(self, seconds: float) -> None:
        self._curve_due = time.perf_counter() + max(_SECONDS_BETWEEN_CURVES, _SECONDS_PER_SECOND_DRAWING * seconds)

    def is_curve_due(self) -> bool:
        return time.perf_counter() >= self._curve_due

    def has_reached(self, step: int) -> bool:
        return self._statistics.handled_steps < step <= self._statistics.steps

    def has_crossed(self, every: int) -> bool:
        return every > 0 and self.has_reached(self._statistics.steps // every * every)

    def is_report_due(self) -> bool:
        return self.has_reached(self._settings.steps) or self.has_crossed(self._report_every)

    def is_evaluation_due(self) -> bool:
        """Apart from the last one, at the end of the budget."""
        settings, statistics = self._settings, self._statistics
        if settings.eval_every:
            return self.has_crossed(settings.eval_every)
        gap = max(settings.steps // _EVALUATIONS - self._report_every // 2, self._budget.gap(statistics))
        return self.is_report_due() and statistics.steps - statistics.evaluated_steps >= gap

    def is_evaluation_near(self) -> bool:
        """Whether the run is half of the way to its first evaluation."""
        return 2 * self._statistics.steps >= (self._settings.eval_every or self._settings.steps // _EVALUATIONS)

    def is_checkpoint_due(self) -> bool:
        if self.has_reached(self._settings.steps):
            return True
        if every := self._settings.checkpoint_every:
            return self.has_crossed(every)
        return self.has_reached(self._statistics.steps) and time.perf_counter() >= self._save_due
