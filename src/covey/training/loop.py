"""The training loop: advance the run, and report, evaluate and save it when each is due.

All that can affect a result goes by steps. Only the pauses, and the default checkpoints, go by the clock.
"""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from covey.core.steps import Progress
from covey.errors import EndlessEpisode, RunError
from covey.play.assignment import Policies, TeamAssignment
from covey.play.evaluators import Evaluator
from covey.play.sampling import FEWEST_EPISODES_TO_CHOOSE, chooses_sampling, in_mode, is_sampling_better
from covey.play.scores import Evaluation
from covey.training.collectors.base import Collector
from covey.training.diagnosis import require_agreement, require_finite, warn_of_scales
from covey.training.iteration import RunState
from covey.training.settings import RunSettings
from covey.training.statistics import RunStatistics

_SECONDS_BETWEEN_PAUSES = 1.0
_SECONDS_BETWEEN_CHECKPOINTS = 30.0
_SECONDS_PER_SECOND_SAVING, _STEPS_PER_STEP_EVALUATING = 20, 50
_REPORTS, _EVALUATIONS = 100, 20
_WAIT_FOR_GREEDY, _SHORTEST_WAIT_FOR_GREEDY = 10, 20_000  # as a multiple of the longest sampled episode, and in steps


class Recorder(Protocol):
    def progress(self, statistics: RunStatistics) -> None: ...
    def review(self, state: RunState, statistics: RunStatistics) -> None: ...
    def report(self, metrics: dict[str, float], state: RunState) -> None: ...
    def keep(self, label: str | int, policies: Policies, steps: int) -> None: ...
    def film(self, policies: Policies, steps: int) -> None: ...
    def checkpoint(self, state: RunState, statistics: RunStatistics, policies: Policies) -> None: ...


@dataclass
class Loop:
    settings: RunSettings
    assignment: TeamAssignment
    collector: Collector
    evaluator: Evaluator
    recorder: Recorder
    state: RunState
    statistics: RunStatistics
    interrupted: Callable[[], bool]  # by a signal or a callback
    evaluation: Evaluation | None = None  # the latest

    def run(self) -> None:
        """Train to the budget, or until interrupted, and end with a checkpoint."""
        self.begin()
        while not self.is_finished and not self.interrupted():
            self.step()
        self.end()

    @property
    def is_finished(self) -> bool:
        return self.statistics.steps >= self.settings.steps

    def begin(self) -> None:
        self._clock = time.perf_counter() - self.statistics.seconds
        self._save_due = 0.0  # so that there is one from the first iteration on
        self._iterations = 1
        self._do_due_work()

    def step(self) -> None:
        """Train up to the next pause, and do what is then due."""
        began, before = time.perf_counter(), self.statistics.steps
        done = self._advance(self._iterations)
        self._iterations = max(1, int(done * _SECONDS_BETWEEN_PAUSES / (time.perf_counter() - began)))
        self._do_due_work()
        every = self.settings.checkpoint_every
        due = _crossed(every, before, self.statistics.steps) if every else time.perf_counter() >= self._save_due
        if due and not self.is_finished and not self.interrupted():
            self._checkpoint()

    def end(self) -> None:
        self._checkpoint()
        if self.evaluation is None and not self.interrupted():  # resumed with nothing left to do
            self._evaluate()

    def policies(self) -> Policies:
        progress: Any = np.float32(self.statistics.steps), np.float32(self.settings.steps)
        policies: Policies = self.collector.read(self.state, self.assignment.policies, Progress(*progress))
        return policies

    def steps_to_pause(self) -> int:
        settings, steps = self.settings, self.statistics.steps
        intervals = (self._report_every, settings.eval_every, settings.checkpoint_every, settings.watch_every)
        stops = [settings.steps, *settings.keep_at, *((steps // every + 1) * every for every in intervals if every)]
        return min(stop - steps for stop in stops if stop > steps)

    def _advance(self, iterations: int) -> int:
        settings, ahead = self.settings, self.steps_to_pause()
        try:
            self.state, stats = self.collector.advance(self.state, settings.steps, ahead, iterations, self.interrupted)
        except RunError:
            self._checkpoint()  # the environment failed, but all before this rollout is sound
            raise
        if stats is not None:
            self.statistics.add(stats)
            require_finite(stats, self.assignment.env.agents, self.statistics.steps)
            require_agreement(stats)
            warn_of_scales(stats, self.assignment.env.agents)
        self.statistics.seconds = time.perf_counter() - self._clock
        self.recorder.progress(self.statistics)
        return 0 if stats is None else len(stats.steps)

    def _do_due_work(self) -> None:
        settings, statistics = self.settings, self.statistics
        before, now = statistics.handled_steps, statistics.steps
        finished = before < settings.steps <= now
        reporting = finished or _crossed(self._report_every, before, now)
        if settings.eval_every:
            evaluating = _crossed(settings.eval_every, before, now)
        else:
            gap = max(
                settings.steps // _EVALUATIONS - self._report_every // 2,
                _STEPS_PER_STEP_EVALUATING * statistics.evaluation_cost,
            )
            evaluating = reporting and now - statistics.evaluated_steps >= gap
        try:
            if reporting:
                self.recorder.review(self.state, statistics)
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
            policies = self.policies()
            self.recorder.film(in_mode(self.assignment, policies, True) if statistics.samples else policies, now)
        statistics.handled_steps = now
        if reporting or evaluating:
            self.recorder.report(statistics.report() | scores, self.state)

    def _evaluate(self) -> dict[str, float]:
        statistics, policies, stream = self.statistics, self.policies(), validation_stream(self.settings.seed)
        episodes = self.settings.eval_episodes
        if statistics.steps >= self.settings.steps:
            episodes = self.settings.final_episodes or episodes
        side, metrics = self.assignment.scored_side, {}
        if chooses_sampling(self.assignment) and episodes >= FEWEST_EPISODES_TO_CHOOSE:
            play = functools.partial(
                self.evaluator.evaluate, episodes=episodes, stream=stream, interrupted=self.interrupted
            )
            played = [sampled := play(in_mode(self.assignment, policies, True))]
            metrics = {"eval/sampled_return": sampled.teams[side].mean}
            # Greedy agents can be stuck for ever where sampling ones are not.
            longest = max(_SHORTEST_WAIT_FOR_GREEDY, _WAIT_FOR_GREEDY * int(sampled.lengths.values.max()))
            with contextlib.suppress(EndlessEpisode):
                played.append(greedy := play(in_mode(self.assignment, policies, False), longest=longest))
                metrics = {"eval/greedy_return": greedy.teams[side].mean, **metrics}
            statistics.samples = len(played) == 1 or is_sampling_better(greedy.teams[side], sampled.teams[side])
            evaluation = dataclasses.replace(sampled, sampled=True) if statistics.samples else greedy
        else:
            evaluation = self.evaluator.evaluate(policies, episodes, stream, self.interrupted)
            played, statistics.samples = [evaluation], False
        self.evaluation, statistics.evaluated_steps = evaluation, statistics.steps
        statistics.evaluation_cost = sum(int(each.lengths.values.sum()) for each in played)
        score = evaluation.teams[side].mean
        if statistics.best is None or score > statistics.best:
            statistics.best = score
            self.recorder.keep("best", policies, statistics.steps)
        return evaluation.to_metrics() | metrics

    def _checkpoint(self) -> None:
        began = time.perf_counter()
        self.recorder.checkpoint(self.state, self.statistics, self.policies())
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
