"""The trials of a search, and Optuna's journal of them. Importing this needs the `tune` extra."""

import json
import math
import threading
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, Trial, TrialState

from covey.errors import RunError, log
from covey.privacy.redaction import without_secrets
from covey.storage.files import CannotWrite, write_file
from covey.storage.folder import RunFolder
from covey.studies.design import Cell
from covey.studies.executors.base import Executor
from covey.studies.executors.job import Job
from covey.studies.executors.process import JobOutcome
from covey.studies.final_scores import final_excess, names_opponents, read_final_score
from covey.studies.grids import flattened, show_settings, with_dotted
from covey.studies.manifest import JOURNAL, require_same_request
from covey.studies.reports.results import curve_key
from covey.studies.running import say
from covey.studies.tuning.spaces import Dimension, Objective

_STAGES, _STAGES_BEFORE_PRUNING, _TRIALS_BEFORE_PRUNING = 10, 3, 4
_SECONDS_BETWEEN_POLLS = 0.5
_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Trials:
    """Optuna maximises, so it is told each score times the metric's sign.

    A trial that was cut off fails, and a new one with its number and settings goes on in its folder.
    """

    def __init__(
        self, path: Path, base: Cell, space: Mapping[str, Dimension], objective: Objective, executor: Executor
    ) -> None:
        self.path, self.base, self.space, self.objective, self.executor = path, base, space, objective, executor
        self._open: dict[Job, Trial] = {}
        self._study = study = _open_study(path / JOURNAL, base.seed)
        metric = ("" if objective.metric.sign > 0 else "min:") + objective.metric.name
        search = {name: str(dimension) for name, dimension in space.items()}
        request = without_secrets(flattened(base.record() | {"search": search, "metric": metric}))
        request.pop("request.metric", None)  # which is recorded once
        if any(self.counts().values()):
            require_same_request(path, without_secrets(study.user_attrs.get("request", request)), request)
        study.set_user_attr("request", request)
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(trial.number, state=TrialState.FAIL)
            study.enqueue_trial(trial.params, user_attrs=trial.user_attrs)
        if not self.counts()["finished"]:  # the cause was then hardly the trials' settings, and may have been fixed
            for trial in self._latest(TrialState.FAIL):
                study.enqueue_trial(trial.params, user_attrs=trial.user_attrs)

    def run(self, count: int, prune: bool, quiet: bool) -> None:
        """Go on until the search has this many trials."""

        def wants_more() -> bool:
            return bool(self._study.get_trials(deepcopy=False, states=[TrialState.WAITING])) or self._count() < count

        say(quiet, "Searching " + "; ".join(f"{name} {dimension}" for name, dimension in self.space.items()) + ".")
        executor, next_poll = self.executor, 0.0
        while len(executor) or wants_more():
            while len(executor) < executor.slots() and wants_more():
                self._ask()
            for job, outcome in executor.poll():
                about = self._open[job].user_attrs
                say(quiet, f"Trial {about['number']} ({show_settings(about['settings'])}): {self._tell(job, outcome)}")
            if time.monotonic() > next_poll:
                next_poll = time.monotonic() + _SECONDS_BETWEEN_POLLS
                for job, trial in self._open.items():
                    if job not in executor.stopped and self._report(job, trial) and prune and trial.should_prune():
                        executor.stopped.add(job)

    def best(self) -> dict[str, Any]:
        """The best trial's number and settings."""
        finished = {self._folder(trial.user_attrs["number"]): trial for trial in self._latest(TrialState.COMPLETE)}
        if not finished:
            raise RunError(f"No trial finished. See the logs in {self.path / 'trials'}, fix the cause, and try again.")
        for run in finished:  # a search of format 1 or 2 scored each trial against its own opponents
            if (score := read_final_score(run)) and self.objective.has_opponents and not names_opponents(score):
                self.executor.waiting.append(Job(run, self.base, self.executor.settings.episodes))
        for job, outcome in self.executor.outcomes():
            if outcome.state != "finished":
                raise RunError(f"{job.folder} could not be scored again. {outcome.message}")

        def value(run: Path) -> Any:
            is_stored = read_final_score(run) is not None
            return self.objective.merit(run) if is_stored else finished[run].value

        best = max(finished, key=value)
        if (score := read_final_score(best)) and final_excess(score, self.objective.limits):
            log.warning("No trial kept the limits. The winner is the one that came closest.")
        return finished[best].user_attrs

    def counts(self) -> dict[str, int]:
        return {name: len(self._latest(state)) for name, state in _STATES.items()}

    def _latest(self, *states: TrialState) -> list[FrozenTrial]:
        """The last attempt at each trial, if it is in one of these states."""
        attempts = self._study.get_trials(deepcopy=False)
        trials = {trial.user_attrs["number"]: trial for trial in attempts if trial.user_attrs}
        return [trial for trial in trials.values() if trial.state in states]

    def _count(self) -> int:
        return len(self._latest(*TrialState))

    def _folder(self, number: int) -> Path:
        return self.path / "trials" / f"{number:04d}"

    def _ask(self) -> None:
        trial, base = self._study.ask(), self.base
        drawn = {name: dimension.draw(trial, name) for name, dimension in self.space.items()}
        number = trial.user_attrs.get("number", self._count())
        trial.set_user_attr("number", number)
        trial.set_user_attr("settings", json.loads(json.dumps(drawn)))
        config = {"eval_every": max(base.config["steps"] // _STAGES, 1), **base.config}
        cell = base.varied(base.seed + number, with_dotted(config, {f"algo.{name}": x for name, x in drawn.items()}))
        job = Job(self._folder(number), cell, self.executor.settings.episodes)
        self._open[job] = trial
        self.executor.waiting.append(job)

    def _report(self, job: Job, trial: Trial) -> bool:
        """Tell Optuna of new evaluations. Gives whether there were any, in a run that is still training."""
        rows, metric, budget = RunFolder(job.folder).read_metrics(), self.objective.metric, self.base.config["steps"]
        key = curve_key(rows, metric.name, self.objective.side)
        stages = {min(int(row["steps"] * _STAGES // budget), _STAGES): row[key] for row in rows if key in row}
        new = stages.keys() - self._study.get_trials(deepcopy=False)[trial.number].intermediate_values.keys()
        for stage in sorted(new):
            trial.report(metric.sign * stages[stage], stage)
        return bool(new) and _STAGES not in stages

    def _tell(self, job: Job, outcome: JobOutcome) -> str:
        """Tell Optuna how the trial ended, and give that in words."""
        if outcome.state == "cannot write":  # no fault of the trial's, which stays open for the next attempt
            raise CannotWrite(f"{outcome.message} The same command then continues the search.")
        trial, metric = self._open.pop(job), self.objective.metric
        self._report(job, trial)
        if job in self.executor.stopped:
            self._study.tell(trial, state=TrialState.PRUNED)
            return "pruned"
        if outcome.state != "finished" or math.isnan(score := self.objective.score(job.folder)):
            self._study.tell(trial, state=TrialState.FAIL)
            return "failed. " + (outcome.message or f"No episode reported {metric.name}.")
        self._study.tell(trial, merit := self.objective.merit(job.folder))
        return f"{metric.name} {score:.4g}" + ("" if merit == metric.sign * score else ", and it breaks a limit")


def _open_study(journal: Path, seed: int) -> optuna.Study:
    """The caller has locked the folder, so a thread's lock takes the place of Optuna's, which Windows cannot make."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    lines = journal.read_bytes().splitlines(keepends=True) if journal.exists() else []
    # A line that a kill or a full disk cut short never took effect, so the search goes on from those that are whole.
    if len(whole := list(filter(_is_whole, lines))) < len(lines):
        write_file(journal, b"".join(whole))
    lock: Any = threading.Lock()
    storage = JournalStorage(JournalFileBackend(str(journal), lock))
    study = optuna.create_study(study_name="covey", storage=storage, direction="maximize", load_if_exists=True)
    study.pruner = optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _STAGES_BEFORE_PRUNING)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        # With the same seed, a resumed search would repeat its first draws.
        study.sampler = optuna.samplers.TPESampler(seed=(seed + len(study.trials)) % 2**32, constant_liar=True)
    return study


def _is_whole(line: bytes) -> bool:
    try:
        return line.endswith(b"\n") and isinstance(json.loads(line), dict)
    except ValueError:
        return False
