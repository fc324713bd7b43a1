"""A training session connects the loop to a run folder, to callbacks and to signals."""

import contextlib
import dataclasses
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax

from covey._startup import without_garbage_collection
from covey.api.display import Display
from covey.api.interruptions import Interruptions
from covey.api.status import Callback, Status
from covey.config.changes import announce_changes, changed_settings
from covey.config.plan import Plan
from covey.config.revision import Revision
from covey.core.arrays import size_in_bytes
from covey.data.folder import episode_paths, read_episode
from covey.envs.jax_env import JaxEnv
from covey.envs.stepping.signals import EnvironmentAbandoned, waiting_for_environment
from covey.errors import InputError, Interrupted, RunError, import_extra, log, warn_once
from covey.play.assignment import Policies
from covey.play.evaluators import Evaluator
from covey.play.sampling import chooses_sampling, describe_choice, with_sampling
from covey.play.scores import Evaluation
from covey.policies.file import PolicyFile
from covey.policies.warm_start import InitialWeights, WarmStart
from covey.runtime.memory import claim_memory, require_memory
from covey.storage.folder import RunFolder
from covey.storage.loggers import JsonLines, Logger, TensorBoard, WeightsAndBiases
from covey.storage.migrations import migrate_arrays, migrate_config, migrate_ledger, with_missing_masks
from covey.storage.trees import from_arrays, from_record, named_leaves, to_arrays, to_record
from covey.storage.videos import write_video
from covey.training.collectors.base import Collector
from covey.training.collectors.compiled import CompiledCollector
from covey.training.collectors.hosted import HostedCollector
from covey.training.collectors.recorded import RecordedCollector
from covey.training.hosts import HostLost, LeadingCollector, follow, is_follower
from covey.training.iteration import Hook, Iteration, RunState
from covey.training.loop import Loop
from covey.training.statistics import RunStatistics


class ProfileRevised(Exception):
    """The run's loop must be left, so that `Session.finish` can make another."""

    def __init__(self, revision: Revision, state: RunState | None, statistics: RunStatistics) -> None:
        self.revision, self.state, self.statistics = revision, state, statistics


class Session:
    def __init__(
        self,
        plan: Plan,
        callbacks: Sequence[Callback],
        hook: Hook | None,
        quiet: bool,
        interruptions: Interruptions | None = None,
    ) -> None:
        self._plan, self._callbacks, self._hook = plan, callbacks, hook
        self._display = Display(plan.settings.steps, quiet)
        self._stopping, self._interruptions = False, interruptions or Interruptions()
        self._initial_weights: InitialWeights | None = None
        self._failure: Exception | None = None
        self._loggers: list[Logger] = []
        self._films = True

    @property
    def plan(self) -> Plan:
        """It changes if play contradicts the task's profile."""
        return self._plan

    @without_garbage_collection()
    def compile(self) -> None:
        """Compile the run, and make every check that could still refuse it, before anything is written."""
        plan, settings = self._plan, self._plan.settings
        if settings.tensorboard:
            import_extra("tensorboardX", "tensorboard")
        if settings.wandb:
            import_extra("wandb", "wandb")
        self._display.say(f"{plan.title}: {settings.steps:,} steps, seed {settings.seed}. Compiling.")
        if plan.source.probe and any(algorithm.reads_state() for _, algorithm in plan.assignment.learners):
            self._display.say(f"Global state: {plan.source.probe.state}.")
        if plan.source.probe:
            self._display.say(plan.source.profile.summary())
        for note in plan.notes:
            self._display.say(note)
        for team, algorithm in plan.assignment.learners:
            for note in algorithm.notes(team, plan.assignment.learning_shape):
                self._display.say(note)
        self._initial_weights = plan.warm_start.initial_weights(plan.assignment) if plan.warm_start else None
        for note in self._initial_weights.notes if self._initial_weights else ():
            self._display.say(note)
        self._compile()

    def _compile(self) -> None:
        collector = self._make_collector()
        state_size = size_in_bytes(collector.template())
        require_memory(2 * state_size)  # restoring a checkpoint holds it twice
        claim_memory(state_size + max(state_size, collector.compile()), state_size)
        self.use(collector, self._plan.evaluator())

    def use(self, collector: Collector, evaluator: Evaluator) -> None:
        """Take parts that are ready to run, in place of calling `compile`."""
        self._collector, self._evaluator = collector, evaluator

    def run(self, folder: RunFolder, start: bool | ProfileRevised) -> tuple[int, Evaluation | None]:
        """Train in a folder that the caller has locked. Gives the steps reached, and any final evaluation.

        `start` is as for `opened`.
        """
        while True:
            if isinstance(start, ProfileRevised):
                self._display.say(start.revision.message)
                self._plan, self._initial_weights = start.revision.plan, None
                self._compile()
            try:
                return self._train(folder, start)
            except ProfileRevised as revised:
                start = revised.with_traceback(None)  # which would keep the old state in memory

    def _train(self, folder: RunFolder, start: bool | ProfileRevised) -> tuple[int, Evaluation | None]:
        with self.opened(folder, start) as loop:
            loop.run()
        statistics = loop.statistics
        if self._failure:
            raise self._failure
        if self._interruptions.is_signalled:
            raise Interrupted(
                f"Stopped at step {statistics.steps:,}, with a checkpoint. Continue with: covey resume "
                + shlex.quote(str(folder.path))
            )
        if loop.evaluation and chooses_sampling(self._plan.assignment):
            self._display.say(describe_choice(loop.evaluation))
        return statistics.steps, loop.evaluation if statistics.evaluated_steps == statistics.steps else None

    @contextlib.contextmanager
    def closed_if_refused(self) -> Iterator[None]:
        """Any other hosts are then told to stop."""
        try:
            yield
        except InputError:
            if isinstance(self._collector, LeadingCollector):
                self._collector.close()
            raise

    def follow(self) -> int:
        """On any host but the first, in place of `run`. A signal is left to the first, which saves the run."""
        with self._interruptions.caught():
            return follow(self._collector, self._description())

    @contextlib.contextmanager
    def opened(self, folder: RunFolder, start: bool | ProfileRevised) -> Iterator[Loop]:
        """The run's loop: at its start if `start` is false, at its checkpoint if it is true, or after a revision."""
        plan, self._folder, self._loggers = self._plan, folder, []
        with contextlib.ExitStack() as stack:
            for resource in (self._collector, self._evaluator, self._display):
                stack.callback(resource.close)
            try:
                if isinstance(start, ProfileRevised):
                    state, statistics = self._after_revision(start)
                else:
                    state, statistics = (start and self._restore()) or (self._first_state(), RunStatistics())
                state = self._collector.place(state)
                self._evaluator.open(plan.settings.eval_episodes)
            except HostLost as error:
                raise RunError(f"{error} See what it printed.") from error
            stack.enter_context(self._interruptions.caught())
            self._open_loggers(stack, statistics.steps)
            folder.write_config(plan.config())
            self._loggers.append(JsonLines(folder, statistics.steps))
            parts = plan.settings, plan.assignment, self._collector, self._evaluator
            loop = Loop(*parts, self, state, statistics, lambda: self._stopping or self._interruptions.is_signalled)
            self._loop = loop
            stack.callback(delattr, self, "_loop")  # or the two would keep each other, and so the state, in memory
            del state  # the loop donates its buffers
            if isinstance(start, ProfileRevised) and statistics.steps:
                self.checkpoint(loop.state, statistics, loop.policies())  # the last one does not fit the new config
            self._display.start()
            try:
                yield loop
            except (RunError, HostLost) as error:
                kept = f"\nThe last good checkpoint is kept in {folder.path}." if folder.policy_path().exists() else ""
                raise (type(error) if isinstance(error, RunError) else RunError)(f"{error}{kept}") from error

    def progress(self, statistics: RunStatistics) -> None:
        self._display.progress(statistics.steps)

    def review(self, state: RunState, statistics: RunStatistics) -> None:
        if revision := Revision.needed_by(self._plan, statistics):
            raise ProfileRevised(revision, None if revision.starts_again else self._collector.whole(state), statistics)

    def report(self, metrics: dict[str, float], state: RunState) -> None:
        for logger in self._loggers:
            logger.write(metrics)
        self._display.report(metrics, [side.name for side in self._plan.assignment.env.sides])
        for team, algorithm in self._plan.assignment.learners:
            own = {name.removeprefix(self._plan.assignment.prefix(team)): value for name, value in metrics.items()}
            for message in algorithm.warnings(team, own):
                warn_once(message)
        status = Status(metrics, lambda: self._collector.whole(state).learners, self._stop)
        try:
            for callback in self._callbacks:
                callback(status)
        except Exception as error:  # raised again once the run is saved
            self._failure, self._stopping = error, True
        status._learners = None

    def keep(self, label: str | int, policies: Policies, steps: int) -> None:
        source, settings = self._plan.source, self._plan.settings
        environment = {
            "name": source.name,
            "options": source.options,
            "time_limit": settings.time_limit,
            "info": settings.info,
            "entities": settings.entities,
            "entity_actions": settings.entity_actions,
            "observe_waiting": settings.observe_waiting,
            "keep_dead": source.profile.keeps_dead,
            "assume": settings.assume,
            "profile": source.profile.to_json(),
            "import_folder": source.import_folder,
            "digest": self._plan.digests.get("environment"),
            "identity": source.identity,
        }
        scales = self._collector.read(self._loop.state, self._plan.assignment.value_scales)
        assignment = with_sampling(self._plan.assignment) if self._loop.statistics.samples else self._plan.assignment
        adapter = source.adapter.with_masks_seen() if self._collector.has_seen_masks else source.adapter
        file = PolicyFile.of(adapter, assignment, policies, environment, steps, scales)
        file.write(self._folder.policy_path(label))

    def film(self, policies: Policies, steps: int) -> None:
        if not self._films:
            return
        try:
            with contextlib.suppress(EnvironmentAbandoned), waiting_for_environment():
                write_video(
                    self._folder.path / "replays" / f"{steps}.gif", self._evaluator.frames(policies, "replay", 0)
                )
        except Exception as error:  # a picture is not worth a run
            log.warning(f"Training goes on without replays. {error}")
            self._films = False

    def checkpoint(self, state: RunState, statistics: RunStatistics, policies: Policies) -> None:
        arrays = to_arrays(self._collector.whole(state), "state") | to_arrays(self._collector.snapshot(), "collector")
        self._folder.save_checkpoint(
            statistics.steps, arrays, {"ledger": to_record(statistics), "config": self._plan.config()}
        )
        self.keep("last", policies, statistics.steps)

    def _make_collector(self) -> Collector:
        settings, env = self._plan.settings, self._plan.source.env
        iteration = Iteration(self._plan.assignment, self._hook, settings.devices, self._plan.source.profile)
        has_hosts = settings.devices > 1 and jax.process_count() > 1
        if has_hosts and (settings.data or not isinstance(env, JaxEnv)):
            raise InputError("Only play in a compiled environment can be split over hosts. Train this on one host.")
        if settings.data:
            paths, spec = episode_paths(Path(settings.data)), self._plan.source.spec
            links = self._plan.assignment.learners[0].algorithm.reads_links()
            return RecordedCollector(
                lambda i: read_episode(paths[i], spec, links), len(paths), iteration, settings.seed
            )
        if not isinstance(env, JaxEnv):
            return HostedCollector(env, iteration, settings.seed, settings.workers, settings.worker_timeout)
        collector = CompiledCollector(env, iteration, settings.seed)
        return (
            LeadingCollector(collector, self._description())
            if has_hosts and not is_follower(settings.devices)
            else collector
        )

    def _description(self) -> str:
        """All that the hosts of one run must agree on."""
        return repr(
            {key: value for key, value in self._plan.config().items() if key not in ("machine", "import_folder")}
        )

    def _first_state(self) -> RunState:
        state, plan = self._collector.start(), self._plan
        if not plan.settings.init:
            return state
        initial_weights = self._initial_weights or WarmStart.read(
            plan.settings.init, plan.assignment.learners[0].algorithm.encoder
        ).initial_weights(plan.assignment)
        return state._replace(learners=initial_weights.into(state.learners, plan.assignment))

    def _after_revision(self, revised: ProfileRevised) -> tuple[RunState, RunStatistics]:
        """What has been learned may be kept, but every environment starts a new episode."""
        if (old := revised.state) is None:
            self._folder.clear_progress()
            return self._first_state(), RunStatistics()
        state, revised.state = self._collector.start(), None
        learners = jax.tree.unflatten(jax.tree.structure(state.learners), jax.tree.leaves(old.learners))
        statistics = dataclasses.replace(revised.statistics, evidence=None, best=None)
        return state._replace(iteration=old.iteration, steps=old.steps, learners=learners), statistics

    def _restore(self) -> tuple[RunState, RunStatistics] | None:
        if (checkpoint := self._folder.load_checkpoint()) is None:
            log.warning("The run had not reached its first checkpoint, so it starts from the beginning.")
            return None
        (arrays, about), total = checkpoint, self._plan.settings.steps
        statistics = from_record(RunStatistics, migrate_ledger(about["ledger"]))
        before = migrate_config(about["config"])
        planned, template = before["steps"], self._collector.template()
        if total != planned and total <= statistics.steps:
            raise InputError(
                f"The run has taken {statistics.steps:,} steps already. --steps is the new total, so give more."
            )
        try:
            arrays = migrate_arrays(arrays, about["format"], template, "state")
            if about["format"] == 1:
                arrays = with_missing_masks(arrays, named_leaves(template, "state"))
            state: RunState = from_arrays(template, arrays, "state")
        except InputError as error:
            changes = ", ".join(changed_settings(before, self._plan.config()))
            cause = (
                f"Undo the change to {changes} in config.toml." if changes else "Use the same environment and encoder."
            )
            raise InputError(f"The checkpoint does not fit this run: {error}. {cause}") from None
        announce_changes(before, self._plan.config())
        snapshot = {
            name.removeprefix("collector/"): array for name, array in arrays.items() if name.startswith("collector/")
        }
        self._collector.restore(state, snapshot)
        if total != planned and statistics.steps >= planned and self._folder.policy_path().exists():
            self._folder.keep_last_policy(planned)
            self._display.say(f"The finished policy is kept as {self._folder.path}@{planned}.")
        statistics.samples &= chooses_sampling(self._plan.assignment)  # config.toml may have been given a mode since
        return state, statistics

    def _open_loggers(self, stack: contextlib.ExitStack, steps: int) -> None:
        settings, path = self._plan.settings, self._folder.path
        if settings.wandb:
            logger = WeightsAndBiases(path, settings.wandb, self._plan.config())
            stack.push(lambda _, error, __: logger.finish(error or self._failure, self._interruptions.is_signalled))
            self._loggers.append(logger)
        if settings.tensorboard:
            self._loggers.append(stack.enter_context(contextlib.closing(TensorBoard(path, steps))))

    def _stop(self) -> None:
        self._stopping = True
