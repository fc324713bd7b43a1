"""The life of a `Trainer`: how it compiles, starts, adapts to a revised profile, and ends."""

import contextlib
import shlex
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import jax
import numpy as np

from covey._startup import without_garbage_collection
from covey.api.comparisons import Comparisons
from covey.api.matches import Match
from covey.api.session.display import Display
from covey.api.session.interruptions import Interruptions
from covey.api.session.monitor import Monitor
from covey.api.session.starting import Start, continued_start, has_hosts, make_runner, new_start, restored_start
from covey.api.status import Callback
from covey.config.environments.stored_options import overridden
from covey.config.plan import Plan
from covey.config.revision import Revision
from covey.core import Progress
from covey.core.arrays import size_in_bytes
from covey.envs.stepping.counting import StepCount, counting
from covey.envs.stepping.signals import EnvironmentAbandoned
from covey.errors import InputError, Interrupted, RunError, import_extra, warn_once
from covey.play.evaluators import Evaluator
from covey.play.jax_episodes import JaxEvaluator
from covey.policies.rating import Ladder
from covey.policies.trained import TrainedPolicy
from covey.runtime.devices import on_device
from covey.runtime.jax_settings import covey_jax_settings, is_debugging
from covey.runtime.memory import claim_memory, require_memory
from covey.storage.folder import RunFolder
from covey.storage.loggers import open_loggers
from covey.training.hooks import Hook
from covey.training.parallel.hosts import is_follower
from covey.training.runner import Runner
from covey.training.settings import EnvSettings
from covey.training.statistics import Stats
from covey.training.validation import as_validated, validation_stream


class Session:
    """It starts when its `monitor` is first needed. Up to then, it has written nothing and built no environment."""

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder | None,
        callbacks: Sequence[Callback] = (),
        hook: Hook | None = None,
        quiet: bool = True,
        resumes: bool = False,
        packed: tuple[Runner, Evaluator, Interruptions] | None = None,
    ) -> None:
        """One that `resumes` must be given its folder's lock, in `resources`. `packed` is what a pack provides."""
        self.plan, self.folder, self._callbacks, self._hook = plan, folder, callbacks, hook
        self.display = Display(plan.settings.steps, quiet)
        self.interruptions = packed[2] if packed else Interruptions()
        self.resources, self._until_revised = contextlib.ExitStack(), contextlib.ExitStack()
        self.may_restart = True  # unless that would lose weights that the user has set
        self.draws_last_curve = True  # unless the caller does, with more in it
        self._monitor: Monitor | None = None
        self._is_new, self._is_revised, self.is_closed = not resumes, False, False
        for package, extra in (("tensorboardX", "tensorboard"), ("wandb", "wandb")):
            if getattr(plan.settings, extra):
                import_extra(package, extra)
        weights = plan.warm_start.initial_weights(plan.assignment) if plan.warm_start else None
        for note in (*_notes(plan), *(weights.notes if weights else ())):
            self.display.say(note)
        self._first: Callable[[], Start] = lambda: (
            restored_start(plan, self.runner, folder, self.display.say)
            if resumes and folder
            else new_start(plan, self.runner, weights)
        )
        self.step_count = StepCount(plan.source.probe_count.steps)
        with counting(self.step_count):
            self._build(packed[:2] if packed else None)

    @without_garbage_collection()
    def _build(self, compiled: tuple[Runner, Evaluator] | None = None) -> None:
        self.runner, self._evaluator = compiled or (make_runner(self.plan, self._hook), self.plan.evaluator())
        self._is_compiled = bool(compiled)
        self._compiling: threading.Thread | None = None
        self._until_revised.callback(self.runner.close)
        self._until_revised.callback(self._evaluator.close)
        self._until_revised.callback(self._wait_for_evaluator)
        self._ladder = self._open_ladder() if self.plan.settings.self_play else None
        if not compiled:
            require_memory(2 * size_in_bytes(self.runner.template))  # restoring a checkpoint holds it twice
        self._comparisons = None if is_follower(self.plan.settings.devices) else self._open_comparisons()
        if is_debugging() and self.plan.settings.devices > 1:
            warn_once("On several devices, training stays compiled. To debug it, leave out --devices.")

    def _open_ladder(self) -> Ladder:
        evaluator = self.plan.rating_evaluator()
        self._until_revised.callback(evaluator.close)
        return Ladder(evaluator, self.plan.evaluation_budget().rating_episodes(evaluator.assignment.seats))

    def _open_comparisons(self) -> Comparisons | None:
        """The baseline plays now, so that a fault in it, or a test that the policy cannot play, stops the run early."""
        plan, settings = self.plan, self.plan.settings
        if not (settings.baseline or settings.test_on):
            return None
        if settings.self_play:
            raise InputError("In self-play, score other scenarios afterwards, with `covey eval --against --env.NAME`.")
        policy = TrainedPolicy(plan.policy_file({**self._policy_shapes(), **plan.assignment.fixed_policies()}, {}))
        played = {name: getattr(settings, name) for name in EnvSettings.options() if name != "teams" or settings.teams}
        options = overridden(plan.request.config.env, plan.request.arguments.env)
        match = Match(
            policy, cast(Any, plan.request.env), options, played | {"keep_dead": plan.source.profile.keeps_dead}, None
        )
        comparisons = Comparisons(match, plan.source, settings.baseline or None, settings.test_on)
        if baseline := comparisons.baseline(settings.eval_episodes, validation_stream(settings.seed)):
            shown = [("return", baseline.teams[plan.goal.side]), *((n, baseline.metrics[n]) for n in plan.measures)]
            self.display.say(f"The baseline has {', '.join(f'{name} {score.mean:.4g}' for name, score in shown)}.")
        return comparisons

    def _policy_shapes(self) -> Any:
        start: Any = np.float32(0), np.float32(1)
        return jax.eval_shape(self.plan.assignment.policies, self.runner.template.learners, Progress(*start))

    def compile(self) -> None:
        """Compile the fast loop, which is the last check that could refuse the run."""
        if self._is_compiled or (is_debugging() and not has_hosts(self.plan)):
            return
        self.display.say("Compiling.")
        size = size_in_bytes(self.runner.template)
        with without_garbage_collection():
            claim_memory(size + max(size, self.runner.compile()), size)
        self._is_compiled = True

    def _compile_evaluator(self) -> None:
        """Beside training, which need then not stop for it. The first evaluation reports any error in it."""
        assignment, settings = self.plan.assignment, self.plan.settings
        with contextlib.suppress(Exception), covey_jax_settings(), on_device(settings.device):
            policies = self._policy_shapes()
            both_ways = self.plan.evaluation_budget().plays_both_ways(settings.eval_episodes)
            self._evaluator.compile(as_validated(assignment, policies, both_ways), settings.eval_episodes)

    def _wait_for_evaluator(self) -> None:
        if self._compiling:
            self._compiling.join()

    @property
    def monitor(self) -> Monitor:
        while self._monitor is None:
            self.start()
        return self._monitor

    @property
    def is_done(self) -> bool:
        return self.monitor.is_stopped or self.monitor.statistics.steps >= self.plan.settings.steps

    @contextlib.contextmanager
    def working(self, trains: bool = False) -> Iterator[None]:
        """For each call of a trainer. While it `trains`, a signal waits for a moment at which the run can be saved."""
        if trains and self.is_closed:
            raise InputError("This trainer is closed. Make a new one, or continue its folder with Trainer.resume.")
        if trains and not self.runner.is_sound:
            raise InputError("This trainer has failed. Make a new one, or continue its folder with Trainer.resume.")
        with covey_jax_settings(), on_device(self.plan.settings.device), contextlib.ExitStack() as stack:
            stack.enter_context(counting(self.step_count))
            try:
                if trains:
                    self._clock = time.perf_counter() - self.monitor.statistics.seconds
                    stack.enter_context(self.interruptions.caught())
                with contextlib.suppress(EnvironmentAbandoned):
                    yield
            except KeyboardInterrupt:  # a second Ctrl-C, which may have come at any line
                self.runner.is_sound &= not trains
                raise
            except RunError as error:
                self._save_changes()
                if not (self.folder and self.folder.policy_path().exists()):
                    raise
                raise type(error)(f"{error}\nThe last good checkpoint is kept in {self.folder.path}.") from error
            if trains and self.interruptions.is_signalled:
                self._save_changes()
                self.interruptions.is_signalled = False
                raise Interrupted(f"Stopped at step {self.runner.steps:,}{self._how_to_continue()}")

    def advance(self) -> None:
        """Train up to the next pause, and do what is then due."""
        self.compile()
        schedule, began = self.monitor.schedule, time.perf_counter()
        can_overlap = self.plan.settings.devices == 1 and isinstance(self._evaluator, JaxEvaluator)
        if can_overlap and not is_debugging() and not self._compiling and schedule.is_evaluation_near():
            self._compiling = threading.Thread(target=self._compile_evaluator)
            self._compiling.start()
        stats = self.runner.advance(schedule.steps_to_pause(), schedule.iterations_to_pause, self.is_signalled)
        schedule.note_speed(len(stats.steps), time.perf_counter() - began)
        self.add(stats)
        self.display.progress(self.runner.steps)
        self.do_due_work()

    def is_signalled(self) -> bool:
        return self.interruptions.is_signalled

    def add(self, stats: Stats) -> None:
        self.monitor.statistics.add(stats)
        self.monitor.statistics.seconds, self.monitor.is_saved = time.perf_counter() - self._clock, False

    def do_due_work(self, say: Callable[[str], None] | None = None) -> dict[str, float]:
        """Gives the scores of any evaluation.

        Before each report, play is compared with the task's profile. If that must be revised, `say` is told, and the
        session starts anew when it is next needed.
        """
        monitor = self.monitor
        is_due = monitor.schedule.is_report_due()
        if not (is_due and (revision := Revision.needed_by(self.plan, monitor.statistics, self.may_restart))):
            return monitor.do_due_work()
        (say or self.display.say)(revision.message)
        rated = self._ladder.to_arrays() if self._ladder else {}
        old = None if revision.starts_again else Start(self.runner.whole(), monitor.statistics, rated)

        def first() -> Start:
            if old is None and self.folder:
                self.folder.clear_progress()
            return new_start(self.plan, self.runner) if old is None else continued_start(self.runner, old)

        self._until_revised.close()
        self.runner.discard()
        self.plan, self._monitor, self._first, self._is_revised = revision.plan, None, first, True
        self._build()
        return {}

    def close(self, error: BaseException | None = None) -> None:
        """`error` is what ended the run, if anything did."""
        if self.is_closed:
            return
        with self.resources, self._until_revised, self.working():
            self.resources.callback(setattr, self, "is_closed", True)
            if self._monitor is None and self._is_revised and error is None:
                self.start()
            self._save_changes()
            if self._monitor and self.draws_last_curve and (error is None or isinstance(error, Interrupted)):
                self._monitor.draw_curve()
            if error:  # so that the loggers can report it
                self._until_revised.__exit__(type(error), error, error.__traceback__)

    def start(self) -> None:
        """Take the folder, make or restore the state, and do what is due already."""
        if self.is_closed:
            raise InputError("This trainer was closed before it had started.")
        if is_follower(self.plan.settings.devices):
            raise InputError("Only the first host has the run. Ask its trainer, or load the run folder.")
        if self._is_new and self.folder:
            self.resources.enter_context(self.folder.locked())
            self.folder.require_vacant()
        self._is_new = False
        state, statistics, rated = self._first()
        self.runner.load(state)
        if self._ladder:
            self._ladder.start(statistics.steps, self.runner.policies(), rated)
        if self.plan.source.probe and not self._is_revised:  # those from before it was resumed
            self.step_count.steps += statistics.simulator_steps
        parts = self.runner, statistics, self._evaluator, self._comparisons, self.folder, self._callbacks, self.display
        monitor = Monitor(self.plan, *parts, self.is_signalled, self._wait_for_evaluator, self.step_count, self._ladder)
        if self.folder:
            loggers = open_loggers(self.folder, self.plan.config(), statistics.steps)
            monitor.loggers = self._until_revised.enter_context(loggers)
        self._monitor = monitor
        self._clock = time.perf_counter() - statistics.seconds
        del self._first, state, rated
        if self._is_revised and statistics.steps:
            self._monitor.save()  # the last checkpoint does not fit the new config
        self._is_revised = False
        self.do_due_work()

    def _save_changes(self) -> None:
        if self._monitor and not self._monitor.is_saved and self.runner.is_sound:
            self._monitor.save()

    def _how_to_continue(self) -> str:
        if self.folder is None:
            return "."
        return f", with a checkpoint. Continue with: covey resume {shlex.quote(str(self.folder.path))}"


def _notes(plan: Plan) -> Iterator[str]:
    settings, source, learners = plan.settings, plan.source, plan.assignment.learners
    yield from filter(None, [plan.request.auto_choice])
    yield f"{plan.title}: {settings.steps:,} steps, seed {settings.seed}."
    if source.probe and any(algorithm.reads_state() for _, algorithm in learners):
        yield f"Global state: {source.probe.state}."
    if source.probe:
        yield source.profile.summary()
    yield from plan.notes
    for team, algorithm in learners:
        yield from algorithm.notes(team, plan.assignment.learning_shape)
