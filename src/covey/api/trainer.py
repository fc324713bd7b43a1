"""`Trainer`: training as an object that you can step."""

import atexit
import contextlib
import os
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp

from covey.api.session.lifecycle import Session
from covey.api.session.planning import given_settings, joins_as_follower, resumed_plan
from covey.api.session.starting import has_hosts, open_logs, shared_description
from covey.api.status import Callback
from covey.config.environments.names import EnvLike
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.config.settings.sources import ResolvedSettings
from covey.config.teams import Players
from covey.core import Rollout
from covey.core.algorithm import EncoderFactory
from covey.core.conversion import as_path
from covey.errors import InputError, log, warn_once
from covey.play.assignment import ByTeam
from covey.play.sampling import chooses_sampling, describe_choice
from covey.play.scores import Evaluation
from covey.policies.trained import TrainedPolicy
from covey.runtime.devices import on_device
from covey.runtime.jax_settings import covey_jax_settings
from covey.storage.folder import RunFolder
from covey.storage.plots import adopt_earlier_curve
from covey.training.collectors.logs import LogCollector
from covey.training.hooks import Hook
from covey.training.parallel.hosts import follow, is_follower
from covey.training.rollouts import checked_like, require_finite
from covey.training.statistics import RunStatistics
from covey.user_code.trust import honours_trust

NEW_FOLDER = Path("runs")  # as `out`, this very object stands for a new folder in it, which `run` names
_NEED_A_FOLDER = ("checkpoint_every", "keep_at", "watch_every", "tensorboard", "wandb")


class Trainer:
    """A training run that you can step through, inspect and change.

    It takes the arguments of `train`, and writes nothing unless it is given `out`. Calling `update(collect())` until it
    is `done` gives the same weights as `train` does. The arrays that it hands out are yours, and stay valid.

    With `out`, use it in a `with` block or call `close`, which saves a checkpoint and unlocks the folder.
    """

    @honours_trust
    def __init__(
        self,
        algo: Players,
        env: EnvLike,
        *,
        out: str | os.PathLike[str] | None = None,
        config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        algo_options: Mapping[str, Any] | None = None,
        env_options: Mapping[str, Any] | None = None,
        encoder: EncoderFactory | str | None = None,
        callbacks: Sequence[Callback] = (),
        hook: Hook | None = None,
        quiet: bool = False,
        trust: bool = False,
        **settings: Any,
    ) -> None:
        folder = None if out is None or out is NEW_FOLDER else RunFolder(as_path("out", out))
        stored = SettingsLayer.from_config(config)
        arguments = SettingsLayer(given_settings(settings), algo_options or {}, env_options or {})
        follows = joins_as_follower({**stored.run, **arguments.run})
        if (
            folder and not jax.distributed.is_initialized()
        ):  # other hosts can be told of a refusal only once they listen
            folder.require_vacant()
        with covey_jax_settings(), jax.disable_jit(False):
            plan = make_plan(algo, env, stored, arguments, encoder)
            for name in _NEED_A_FOLDER:
                if out is None and getattr(plan.settings, name):
                    raise InputError(f"{name} writes into the run folder. Give out=, or leave {name} out.")
            with on_device(plan.settings.device):
                self._adopt(Session(plan, folder, callbacks, hook, quiet or follows), out is NEW_FOLDER)

    @classmethod
    @honours_trust
    def resume(
        cls,
        run: str | os.PathLike[str],
        *,
        steps: int | str | None = None,
        env: EnvLike | None = None,
        env_options: Mapping[str, Any] | None = None,
        algo_options: Mapping[str, Any] | None = None,
        encoder: EncoderFactory | str | None = None,
        workers: int | None = None,
        device: str | None = None,
        callbacks: Sequence[Callback] = (),
        hook: Hook | None = None,
        quiet: bool = False,
        trust: bool = False,
    ) -> Self:
        """Return a trainer that continues a run in its folder. It takes the arguments of `covey.resume`."""
        folder = RunFolder.existing(Path(run))
        follows = joins_as_follower(folder.read_config())
        with covey_jax_settings(), jax.disable_jit(False), contextlib.ExitStack() as lock:
            if not follows:
                lock.enter_context(folder.locked())
            settings = {"steps": steps, "workers": workers, "device": device}
            plan = resumed_plan(folder, settings, env, env_options, encoder, algo_options or {})
            with on_device(plan.settings.device):
                session = Session(plan, folder, callbacks, hook, quiet or follows, resumes=True)
            if not follows:
                adopt_earlier_curve(folder)
            session.resources.push(lock.pop_all())
        return cls._of(session)

    @classmethod
    def _of(cls, session: Session) -> Self:
        trainer = cls.__new__(cls)
        trainer._adopt(session, names_folder=False)
        return trainer

    def _adopt(self, session: Session, names_folder: bool) -> None:
        self._session, self._names_folder = session, names_folder
        self._logs: dict[tuple[Path, int], LogCollector] = {}  # by folder, and by the plan that it was opened for
        self._since_update = RunStatistics()
        atexit.register(weakref.finalize(self, session.close))

    # Training

    def collect(self, data: str | os.PathLike[str] | None = None) -> Rollout:
        """Play the next rollout with the current policy, and add its steps to `steps`.

        The environments go on from where the previous rollout ended. The rewards are those that the algorithm is to
        learn from, so they include any shaping. With `overlap`, the policy is that from before the latest update.

        Args:
            data: A folder of recorded episodes to draw the rollout from, in place of playing. This needs a method with
                replay.
        """
        session = self._on_one_host()
        with session.working(trains=True):
            self._warn_if_spent()
            if data is None:
                rollout, stats = session.runner.collect(session.is_signalled)
            else:
                folder = as_path("data", data).resolve()
                if (key := (folder, id(session.plan))) not in self._logs:
                    self._logs[key] = open_logs(session.plan, folder, session.runner.steps)
                rollout = self._logs[key].take(session.runner.policies())
                stats = session.runner.count(rollout, str(folder))
            session.add(stats)
            self._since_update.add(stats)
        return rollout

    def update(self, rollout: Rollout) -> dict[str, float]:
        """Learn from a rollout, and then do any reporting, evaluation and saving that is due.

        The rollout may have been edited, and may be an earlier one or have been used before. If a loss is not finite,
        this raises `RunError` and leaves the weights as they were.

        Returns:
            The metrics of this update and of the episodes that have ended since the previous one, under the names that
            they have in `metrics.jsonl`. If an evaluation was due, its scores are among them.
        """
        session = self._on_one_host()
        with session.working(trains=True):
            stats = session.runner.update(rollout)
            session.add(stats)
            recent, self._since_update = self._since_update, RunStatistics()
            recent.add(stats)
            metrics = {"steps": session.runner.steps, "episodes": session.monitor.statistics.episodes} | recent.means()
            metrics |= session.do_due_work(say=log.warning)
        return metrics

    def gradients(self, rollout: Rollout) -> Any:
        """Return the gradients of the first gradient step that `update(rollout)` would take, and change nothing.

        They are a tree like `weights`, from before any clipping.
        """
        if self._session.plan.settings.devices > 1:
            raise InputError("Each device has gradients of its own. To look at them, leave out devices.")
        with self._session.working(trains=True):
            gradients = self._session.runner.gradients(rollout)
        return self._by_team(gradients)

    def advance(self) -> None:
        """Run whole iterations at full speed, for about a second or until a row of metrics is due."""
        session = self._on_one_host()
        with session.working():
            session.compile()
        with session.working(trains=True):
            self._warn_if_spent()
            session.advance()

    def run(self) -> Evaluation | None:
        """Train at full speed until the budget is spent, or a callback stops the run. `train` does just this.

        Returns:
            The evaluation of the last policy. It is None if a callback stopped the run between evaluations.
        """
        session = self._session
        with session.working():
            session.compile()
            if is_follower(session.plan.settings.devices):
                with session.interruptions.caught():  # a signal is left to the first host, which saves the run
                    follow(session.runner, shared_description(session.plan))
                return None
        if self._names_folder and not session.folder:
            session.folder = RunFolder.unused(NEW_FOLDER, session.plan.title.replace(" on ", "-"))
        with session.working(trains=True), session.display.showing():
            session.monitor.is_stopped = False
            while not session.is_done and not session.is_signalled():
                session.advance()
            monitor = session.monitor
            if monitor.evaluation is None and not (monitor.is_stopped or session.is_signalled()):
                monitor.evaluate()  # it was resumed with nothing left to do
        if monitor.evaluation and chooses_sampling(session.plan.assignment):
            session.display.say(describe_choice(monitor.evaluation))
        return monitor.evaluation if monitor.statistics.evaluated_steps == monitor.statistics.steps else None

    # Looking at the run

    @property
    def steps(self) -> int:
        """The number of steps that have been collected."""
        with self._session.working():
            return self._session.monitor.statistics.steps

    @property
    def done(self) -> bool:
        """Whether the budget is spent, or a callback has stopped the run."""
        with self._session.working():
            return self._session.is_done

    @property
    def settings(self) -> ResolvedSettings:
        """The value of every setting, and where it came from. Print it to see a table."""
        return self._session.plan.resolved

    @property
    def weights(self) -> Any:
        """A copy of the networks' weights, as a pytree. If several teams learn, it is a dict of them by team name.

        Assign a tree of the same form to change them. Optimisers and target networks then stay as they are. For an
        algorithm whose state has no field `weights`, this is the whole state.
        """
        with self._session.working():
            weights = self._session.monitor.runner.read(self._weights_by_team)
            return self._by_team(jax.tree.map(jnp.copy, weights))

    @weights.setter
    def weights(self, weights: Any) -> None:
        session = self._on_one_host()
        with session.working(trains=True):
            state = session.runner.whole()
            present = self._weights_by_team(state.learners)
            weights = checked_like(weights, self._by_team(present), "weights", "Start from this trainer's weights.")
            require_finite(weights, "weights")
            learners, by_team = dict(state.learners), weights if len(present) > 1 else dict.fromkeys(present, weights)
            for team, own in by_team.items():
                learners[team] = eqx.tree_at(_weights_of, learners[team], jax.tree.map(jnp.copy, own))
            session.runner.load(state._replace(learners=learners))
            session.runner.collector.forget_lagged_policies()
            session.monitor.is_saved = session.may_restart = False
            session.monitor.evaluation = None

    def policy(self) -> TrainedPolicy:
        """Return the current policy, as `covey.load` would after a checkpoint. Further training does not change it."""
        with self._session.working():
            return TrainedPolicy(self._session.monitor.policy_file(copies=True))

    def evaluate(self) -> Evaluation:
        """Score the current policy on the run's own evaluation episodes. This has no effect on training.

        It counts as one of the run's evaluations, so it chooses between greedy and sampled play, and may set `@best`.
        """
        with self._session.working(trains=True):
            monitor = self._session.monitor
            monitor.evaluate()
            monitor.is_saved = False
        assert monitor.evaluation is not None
        return monitor.evaluation

    # Saving and ending

    def save(self) -> None:
        """Write a checkpoint and the policy into the run folder now."""
        if self._session.folder is None:
            raise InputError("This trainer has no folder to save in. Make it with out=.")
        with self._session.working(trains=True):
            self._session.monitor.save()

    def close(self) -> None:
        """Save the run if it has a folder, and close its environments. Its weights and its policy can still be read."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._session.close(error)

    def __repr__(self) -> str:
        plan = self._session.plan
        return f"<Trainer of {plan.title}, at step {self._session.runner.steps:,} of {plan.settings.steps:,}>"

    def _on_one_host(self) -> Session:
        if has_hosts(self._session.plan):
            raise InputError("A run on several hosts cannot be stepped by hand. Call run(), or use one host.")
        return self._session

    def _warn_if_spent(self) -> None:
        if self._session.runner.steps >= (budget := self._session.plan.settings.steps):
            warn_once(
                f"The budget of {budget:,} steps is spent, so schedules such as the learning rate's stay at their "
                "final values. To train for longer, give more steps."
            )

    def _weights_by_team(self, learners: ByTeam) -> ByTeam:
        return {team.name: _weights_of(learners[team.name]) for team, _ in self._session.plan.assignment.learners}

    @staticmethod
    def _by_team(values: ByTeam) -> Any:
        """The team's name is left out if there is only one."""
        return values if len(values) > 1 else next(iter(values.values()))


def _weights_of(state: Any) -> Any:
    return getattr(state, "weights", state)
