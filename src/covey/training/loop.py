"""The loop: advance the run, and do what falls due.

All that can affect a result goes by steps. Only the pauses, and the default checkpoints, go by the clock.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from covey.core.errors import RunError
from covey.core.steps import Progress
from covey.training.collector import Collector
from covey.training.diagnosis import require_finite, warn_of_scales
from covey.training.iteration import RunState
from covey.training.ledger import Ledger
from covey.training.lineup import Lineup, Policies
from covey.training.referees import Referee
from covey.training.scores import Evaluation
from covey.training.settings import RunSettings

_SECONDS_BETWEEN_PAUSES = 1.0
_SECONDS_BETWEEN_CHECKPOINTS = 30.0
_SECONDS_PER_SECOND_SAVING, _STEPS_PER_STEP_EVALUATING = 20, 50
_REPORTS, _EVALUATIONS = 100, 20


class Recorder(Protocol):
    def progress(self, ledger: Ledger) -> None: ...
    def report(self, metrics: dict[str, float], state: RunState) -> None: ...
    def keep(self, label: str | int, policies: Policies, steps: int) -> None: ...
    def film(self, policies: Policies, steps: int) -> None: ...
    def checkpoint(self, state: RunState, ledger: Ledger, policies: Policies) -> None: ...


@dataclass
class Loop:
    settings: RunSettings
    lineup: Lineup
    collector: Collector
    referee: Referee
    recorder: Recorder
    state: RunState
    ledger: Ledger
    interrupted: Callable[[], bool]  # by a signal or a callback
    evaluation: Evaluation | None = None  # the latest

    def run(self) -> None:
        """Train to the budget, or until interrupted, and end with a checkpoint."""
        self._clock = time.perf_counter() - self.ledger.seconds
        self._save_due = 0.0  # so that there is one from the first iteration on
        iterations = 1
        self._attend()
        while self.ledger.steps < self.settings.steps and not self.interrupted():
            began, before = time.perf_counter(), self.ledger.steps
            done = self._advance(iterations)
            iterations = max(1, int(done * _SECONDS_BETWEEN_PAUSES / (time.perf_counter() - began)))
            self._attend()
            every = self.settings.checkpoint_every
            due = _crossed(every, before, self.ledger.steps) if every else time.perf_counter() >= self._save_due
            if due and self.ledger.steps < self.settings.steps and not self.interrupted():
                self._checkpoint()
        self._checkpoint()
        if self.evaluation is None and not self.interrupted():  # resumed with nothing left to do
            self._evaluate()

    def policies(self) -> Policies:
        progress: Any = np.float32(self.ledger.steps), np.float32(self.settings.steps)
        return self.lineup.policies(self.state.learners, Progress(*progress))

    def _advance(self, iterations: int) -> int:
        settings, steps = self.settings, self.ledger.steps
        intervals = (self._report_every, settings.eval_every, settings.checkpoint_every, settings.watch_every)
        stops = [settings.steps, *settings.keep_at, *((steps // every + 1) * every for every in intervals if every)]
        ahead = min(stop - steps for stop in stops if stop > steps)
        try:
            self.state, stats = self.collector.advance(self.state, settings.steps, ahead, iterations, self.interrupted)
        except RunError:
            self._checkpoint()  # the environment failed, but all before this rollout is sound
            raise
        if stats is not None:
            self.ledger.add(stats)
            require_finite(stats, self.lineup.env.agents, self.ledger.steps)
            warn_of_scales(stats, self.lineup.env.agents, is_first=steps == 0)
        self.ledger.seconds = time.perf_counter() - self._clock
        self.recorder.progress(self.ledger)
        return 0 if stats is None else len(stats.steps)

    def _attend(self) -> None:
        settings, ledger = self.settings, self.ledger
        before, now = ledger.attended_steps, ledger.steps
        finished = before < settings.steps <= now
        reporting = finished or _crossed(self._report_every, before, now)
        if settings.eval_every:
            evaluating = _crossed(settings.eval_every, before, now)
        else:
            gap = max(
                settings.steps // _EVALUATIONS - self._report_every // 2,
                _STEPS_PER_STEP_EVALUATING * ledger.evaluation_cost,
            )
            evaluating = reporting and now - ledger.evaluated_steps >= gap
        try:
            scores = self._evaluate() if evaluating or finished else {}
        except KeyboardInterrupt:
            if self.interrupted():
                return  # it stays due, and a resumed run does it first
            raise
        except RunError:
            self._checkpoint()
            raise
        for mark in settings.keep_at:
            if before < mark <= now:
                self.recorder.keep(mark, self.policies(), now)
        if _crossed(settings.watch_every, before, now):
            self.recorder.film(self.policies(), now)
        ledger.attended_steps = now
        if reporting or evaluating:
            self.recorder.report(ledger.report() | scores, self.state)

    def _evaluate(self) -> dict[str, float]:
        ledger, policies, stream = self.ledger, self.policies(), validation_stream(self.settings.seed)
        self.evaluation = evaluation = self.referee.evaluate(
            policies, self.settings.eval_episodes, stream, self.interrupted
        )
        ledger.evaluated_steps, ledger.evaluation_cost = ledger.steps, int(evaluation.lengths.values.sum())
        score = evaluation.teams[self.lineup.scored_side].mean
        if ledger.best is None or score > ledger.best:
            ledger.best = score
            self.recorder.keep("best", policies, ledger.steps)
        return evaluation.to_metrics()

    def _checkpoint(self) -> None:
        began = time.perf_counter()
        self.recorder.checkpoint(self.state, self.ledger, self.policies())
        ended = time.perf_counter()
        self._save_due = ended + max(_SECONDS_BETWEEN_CHECKPOINTS, _SECONDS_PER_SECOND_SAVING * (ended - began))

    @property
    def _report_every(self) -> int:
        return self.settings.report_every or max(1, self.settings.steps // _REPORTS)


def validation_stream(seed: int) -> str:
    """The episodes that every evaluation within a run plays."""
    return f"{seed} validation"


def _crossed(every: int, before: int, now: int) -> bool:
    return every > 0 and now // every > before // every
