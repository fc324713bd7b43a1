"""`train` and `resume`."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from covey.api.matches import evaluate_random
from covey.api.session.curve import draw_run
from covey.api.status import Callback
from covey.api.trainer import NEW_FOLDER, Trainer
from covey.api.verdict import verdicts
from covey.config.environments.names import EnvLike
from covey.config.plan import Plan
from covey.config.settings.sources import ResolvedSettings
from covey.config.teams import Players, is_contest
from covey.core.algorithm import EncoderFactory
from covey.envs.stepping.counting import StepCount, counting
from covey.errors import EndlessEpisode, warn_once
from covey.play.scores import Evaluation
from covey.runtime.devices import on_device
from covey.runtime.jax_settings import covey_jax_settings
from covey.storage.folder import RunFolder
from covey.training.hooks import Hook
from covey.training.statistics import RunStatistics
from covey.training.validation import validation_stream
from covey.user_code.trust import honours_trust


@dataclass(frozen=True)
class Run:
    """The result of `train` or `resume`.

    You can pass it wherever the path of a run folder is expected, as in `covey.load(run)`.

    Attributes:
        path: The run folder.
        steps: The number of environment steps that the run has taken.
        evaluation: The evaluation of the last policy. It is None if a callback stopped the run between evaluations. In
            a run on several hosts, only the first host has it.
    """

    path: Path
    steps: int
    evaluation: Evaluation | None = field(repr=False)
    _plan: Plan = field(repr=False)
    _statistics: RunStatistics = field(repr=False)
    _step_count: StepCount = field(repr=False)

    @property
    def simulator_steps(self) -> int:
        """All steps that a Python environment has taken, with the probe, the evaluations and random play. 0 in JAX."""
        return self._step_count.steps

    @property
    def metrics(self) -> list[dict[str, float]]:
        """The metrics that were logged during training, with one dict for each row of `metrics.jsonl`."""
        return RunFolder(self.path).read_metrics()

    @property
    def settings(self) -> ResolvedSettings:
        """The value of every setting, and where it came from. Print it to see a table."""
        return self._plan.resolved

    @cached_property
    def _random_play(self) -> Evaluation | None:
        """On the episodes of the last evaluation. It is None if random play never ends one, or would cost too much."""
        plan = self._plan
        assert self.evaluation is not None
        episodes, stream = self.evaluation.episodes, validation_stream(plan.settings.seed)
        if not plan.evaluation_budget().affords_random_play(self._statistics, episodes):
            return None
        with (
            covey_jax_settings(),
            on_device(plan.settings.device),
            contextlib.suppress(EndlessEpisode),
            counting(self._step_count),
        ):
            return evaluate_random(plan.source, episodes, stream, plan.evaluation_assignment)
        return None

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__


@honours_trust
def train(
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
) -> Run:
    """Train an algorithm on an environment, and save the run in a folder.

    A setting that you do not pass is taken from `config`, then from the task's preset, and then from the defaults.

    Args:
        algo: The algorithm to train. Give `"auto"` for Covey's choice, a name such as `"mappo"`, a class of your own
            as `"file.py:Class"`, or an instance with its settings, such as `MAPPO(lr=1e-3)`. To control each team
            separately, give a mapping from each team's name to an algorithm, `"random"`, a rule, a script or a run.
        env: The environment. Give a name such as `"spread"` or `"file.py:factory"`, a function that builds the
            environment, or an `Env` that is written in JAX.
        out: The run folder, which must be new or empty. By default, a new folder is created under `runs/`.
        config: The path of a TOML file of settings, or a mapping with the same contents.
        algo_options: Settings of the algorithm, such as `{"lr": 1e-3}`.
        env_options: Options of a built-in task, or keyword arguments for the function that builds the environment.
        encoder: Your own encoder for the observations, as a class or as `"file.py:Class"`.
        callbacks: Functions that are called with a `Status` each time that a row of metrics is logged.
        hook: A pure JAX function that is called with an `Update` after each update of a team that learns. It returns a
            dict of metrics, which are logged as `hook/NAME`.
        quiet: If true, progress is not printed, and the run is not compared with random play.
        trust: Allow code that a run names, although you have not named it on this machine.
        **settings: The other flags of `covey train`, such as `steps`, `seed` and `workers`.

    Returns:
        A `Run`, which holds the path of the folder and the final evaluation.
    """
    arguments: dict[str, Any] = {"config": config, "algo_options": algo_options, "env_options": env_options}
    arguments |= {"encoder": encoder, "callbacks": callbacks, "hook": hook, "quiet": quiet, "trust": trust}
    return _finish(Trainer(algo, env, out=NEW_FOLDER if out is None else out, **arguments, **settings), quiet)


@honours_trust
def resume(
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
) -> Run:
    """Continue a run from its newest undamaged checkpoint, exactly as if it had not stopped.

    If the run refers to your own code by its file or module, that code is imported. You need `env`, `env_options` and
    `encoder` only for what the run folder does not store: secrets, and Python objects such as a lambda.

    Args:
        run: The run folder.
        steps: A new total budget, which includes the steps already taken. Schedules, such as that of the learning rate,
            are stretched to fit it. By default, the run keeps its budget.
        env: The environment that the run was trained on.
        env_options: The options that the environment was built with.
        algo_options: Any settings of the algorithm that are secrets. The run keeps its other settings.
        encoder: The encoder that the run was trained with.
        workers: The number of processes that step a Python environment. By default, the run keeps its setting.
        device: Where to compute: `"auto"`, `"cpu"` or `"gpu"`. By default, the run keeps its setting.
        callbacks: As in `train`. A run does not store its callbacks, so pass them again.
        hook: As in `train`. A run does not store its hook, so pass it again.
        quiet: If true, progress is not printed, and the run is not compared with random play.
        trust: Allow code that a run names, although you have not named it on this machine.

    Returns:
        A `Run`, which holds the path of the folder and the final evaluation.
    """
    arguments: dict[str, Any] = {"steps": steps, "env": env, "env_options": env_options, "algo_options": algo_options}
    arguments |= {"encoder": encoder, "workers": workers, "device": device, "callbacks": callbacks, "hook": hook}
    return _finish(Trainer.resume(run, quiet=quiet, trust=trust, **arguments), quiet)


def _finish(trainer: Trainer, quiet: bool) -> Run:
    session = trainer._session
    with trainer:
        evaluation = trainer.run()
        session.draws_last_curve = evaluation is None
    session.runner.discard()
    path, steps = session.folder.path if session.folder else Path(), session.runner.steps
    if evaluation is None:
        return Run(path, steps, None, session.plan, RunStatistics(), session.step_count)
    run = Run(path, steps, evaluation, session.plan, session.monitor.statistics, session.step_count)
    conclude(run, None if quiet else run._random_play)
    return run


def conclude(run: Run, random: Evaluation | None) -> None:
    """Draw a finished run's curve, and say what it has failed to do."""
    plan = run._plan
    assert run.evaluation is not None
    draw_run(plan, RunFolder(run.path), random)
    rival = None if is_contest(plan.source, plan.assignment) else random
    for verdict in verdicts(plan.goal, run.evaluation, rival, run._statistics, run.metrics, run.path):
        warn_once(verdict)
