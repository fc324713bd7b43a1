"""What happens around training: reports, callbacks, evaluations, and the files of the run folder."""

import contextlib
import functools
import operator
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from covey.api.comparisons import Comparisons
from covey.api.session.curve import draw_run
from covey.api.session.display import Display
from covey.api.status import Callback, Status
from covey.config.plan import Plan
from covey.envs.stepping.counting import StepCount
from covey.envs.stepping.signals import EnvironmentAbandoned, waiting_for_environment
from covey.errors import log, warn_once
from covey.play.evaluators import Evaluator
from covey.play.sampling import in_mode
from covey.play.scores import Evaluation
from covey.policies.file import PolicyFile
from covey.policies.rating import Ladder
from covey.policies.trained import TrainedPolicy
from covey.storage.folder import RunFolder
from covey.storage.loggers import Logger
from covey.storage.trees import to_arrays, to_record
from covey.storage.videos import write_video
from covey.training.runner import Runner
from covey.training.schedule import Schedule
from covey.training.statistics import RunStatistics
from covey.training.validation import validate, validation_stream


@dataclass
class Monitor:
    """It only reads the runner's state, so nothing that it does can change what is learned."""

    plan: Plan
    runner: Runner
    statistics: RunStatistics
    evaluator: Evaluator
    comparisons: Comparisons | None
    folder: RunFolder | None
    callbacks: Sequence[Callback]
    display: Display
    is_signalled: Callable[[], bool]
    wait_for_evaluator: Callable[[], None]  # which may still be compiling
    step_count: StepCount  # of the simulator
    ladder: Ladder | None  # in self-play
    loggers: Sequence[Logger] = ()
    evaluation: Evaluation | None = None  # the latest
    is_stopped: bool = False  # by a callback
    is_saved: bool = False
    schedule: Schedule = field(init=False)

    def __post_init__(self) -> None:
        self._budget, self._renders = self.plan.evaluation_budget(), True
        self.schedule = Schedule(self.plan.settings, self.statistics, self._budget)
        self._is_watched = bool(self.folder or self.callbacks or self.plan.settings.eval_every)
        if self._is_watched:  # so that a failure to build its environments comes before any training
            self.evaluator.open(self.plan.settings.eval_episodes)

    def do_due_work(self) -> dict[str, float]:
        """Gives the scores of an evaluation, if one was due."""
        settings, statistics, schedule = self.plan.settings, self.statistics, self.schedule
        evaluates = schedule.has_reached(settings.steps) or (self._is_watched and schedule.is_evaluation_due())
        reports, saves = evaluates or schedule.is_report_due(), schedule.is_checkpoint_due()
        try:
            scores = self.evaluate() if evaluates else {}
        except KeyboardInterrupt:
            if self.is_signalled():
                return {}  # it stays due, and a resumed run does it first
            raise
        for mark in filter(schedule.has_reached, settings.keep_at):
            self._keep(mark)
        if schedule.has_crossed(settings.watch_every):
            self._render()
        statistics.handled_steps = statistics.steps
        if reports:
            self.is_saved = False
            self._report(statistics.report() | scores)
        if reports and schedule.is_curve_due() and statistics.steps < settings.steps:
            self.draw_curve()
        if saves:
            self.save()
        return scores

    def evaluate(self) -> dict[str, float]:
        settings, statistics, assignment = self.plan.settings, self.statistics, self.plan.assignment
        episodes = (
            self._budget.final_episodes(statistics) if statistics.steps >= settings.steps else settings.eval_episodes
        )
        play = functools.partial(
            self.evaluator.evaluate,
            episodes=episodes,
            stream=validation_stream(settings.seed),
            interrupted=self.is_signalled,
        )
        self.wait_for_evaluator()
        self.evaluator.open(settings.eval_episodes)
        goal = self.plan.goal
        both_ways = self._budget.plays_both_ways(episodes, is_last=statistics.steps >= settings.steps)
        found = validate(play, assignment, self.runner.policies(), both_ways, goal)
        evaluation, cost = found.evaluation, found.steps
        if self.comparisons:
            policy = TrainedPolicy(self.policy_file(samples=found.samples))
            evaluation = self.comparisons.around(
                evaluation, validation_stream(settings.seed), policy, self.is_signalled
            )
            cost += sum(int(test.lengths.values.sum()) for test in evaluation.tests.values())
        if self.ladder:
            policies = self.runner.policies()
            found.metrics["eval/rating"], steps = self.ladder.rate(
                statistics.steps, policies, settings.seed, self.is_signalled
            )
            cost += steps
        self.evaluation, statistics.samples = evaluation, found.samples
        statistics.evaluated_steps, statistics.evaluation_cost = statistics.steps, cost
        statistics.other_steps += cost
        statistics.episode_length = evaluation.lengths.mean
        # JSON holds no infinity.
        excess, merit = (
            min(goal.excess(evaluation), sys.float_info.max),
            max(goal.merit(evaluation), -sys.float_info.max),
        )
        # In self-play the fixed opponent is soon beaten every time, and of such policies the later is the stronger.
        is_better = operator.ge if self.ladder else operator.gt
        if statistics.best is None or is_better((-excess, merit), (-statistics.best_excess, statistics.best)):
            statistics.best, statistics.best_excess = merit, excess
            self._keep("best")
        return evaluation.to_metrics() | found.metrics

    def draw_curve(self) -> None:
        """Drawing takes a moment, so during a run it waits for its turn."""
        if self.folder:
            began = time.perf_counter()
            draw_run(self.plan, self.folder)
            self.schedule.note_curve(time.perf_counter() - began)

    def save(self) -> None:
        """Write a checkpoint and the last policy, if there is a folder."""
        self.is_saved, began = True, time.perf_counter()  # a save that fails is not tried again on closing
        if self.folder:
            self.statistics.simulator_steps = self.step_count.steps
            arrays = to_arrays(self.runner.resumable(), "state")
            arrays |= to_arrays(self.runner.collector.snapshot(), "collector")
            arrays |= self.ladder.to_arrays() if self.ladder else {}
            about = {"ledger": to_record(self.statistics), "config": self.plan.config()}
            self.folder.save_checkpoint(self.statistics.steps, arrays, about)
            self._keep("last")
        self.schedule.note_checkpoint(time.perf_counter() - began)

    def policy_file(self, copies: bool = False, samples: bool | None = None) -> PolicyFile:
        """Unless it `copies` the weights, it is valid only until the runner goes on."""
        arrays = self.runner.policies(), self.runner.read(self.plan.assignment.values)
        policies, values = jax.tree.map(jnp.copy, arrays) if copies else arrays
        has_seen_masks, statistics = self.runner.collector.has_seen_masks, self.statistics
        samples = statistics.samples if samples is None else samples
        return self.plan.policy_file(policies, values, statistics.steps, samples, has_seen_masks)

    def _keep(self, label: str | int) -> None:
        if self.folder:
            self.policy_file().write(self.folder.policy_path(label))

    def _report(self, metrics: dict[str, float]) -> None:
        assignment = self.plan.assignment
        for logger in self.loggers:
            logger.write(metrics)
        self.display.report(metrics, [side.name for side in assignment.env.sides], self.plan.measures)
        for team, algorithm in assignment.learners:
            own = {name.removeprefix(assignment.prefix(team)): value for name, value in metrics.items()}
            for message in algorithm.warnings(team, own):
                warn_once(message)
        status = Status(metrics, lambda: self.runner.whole().learners, lambda: setattr(self, "is_stopped", True))
        try:
            for callback in self.callbacks:
                callback(status)
        finally:
            status._learners = None

    def _render(self) -> None:
        if not (self.folder and self._renders):
            return
        policies = self.runner.policies()
        policies = in_mode(self.plan.assignment, policies, True) if self.statistics.samples else policies
        try:
            with contextlib.suppress(EnvironmentAbandoned), waiting_for_environment():
                path = self.folder.path / "replays" / f"{self.statistics.steps}.gif"
                write_video(path, self.evaluator.frames(policies, "replay", 0), self.plan.source.spec.turn_based)
        except Exception as error:  # a picture is not worth a run
            log.warning(f"Training goes on without replays. {error}")
            self._renders = False
