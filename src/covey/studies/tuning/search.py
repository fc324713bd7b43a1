"""`tune`: a search of an algorithm's settings by Optuna, whose winner is checked on fresh seeds."""

import dataclasses
import json
import math
import os
import statistics
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from covey.config.environments.names import EnvLike
from covey.config.environments.stored_options import overridden
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer, run_values
from covey.config.teams import Players
from covey.core.algorithm import EncoderFactory
from covey.core.conversion import as_count, as_path
from covey.core.limits import MOST_RUNS, MOST_SEEDS
from covey.core.settings import plain_key
from covey.errors import InputError, RunError, import_extra, log
from covey.privacy.redaction import without_secrets
from covey.runtime.jax_settings import in_32_bits
from covey.storage.config_files import is_storable, toml_text
from covey.storage.files import CannotWrite, cannot_write
from covey.storage.folder import RunFolder
from covey.storage.outputs import write_output
from covey.studies.design import Cell, make_cells
from covey.studies.executors.base import Executor
from covey.studies.executors.jobs import Job, JobOutcome
from covey.studies.executors.opening import working_in
from covey.studies.final_scores import names_opponents, read_final_score
from covey.studies.grids import flattened, show_setting, with_dotted
from covey.studies.manifest import JOURNAL
from covey.studies.provenance import environment_of, method_of, require_same_dependencies
from covey.studies.reports.statistics import FEWEST_SEEDS
from covey.studies.running import run_cells, say, take_executor_settings, with_named_encoder
from covey.studies.tuning.journal import open_journal
from covey.studies.tuning.objective import Objective
from covey.studies.tuning.spaces import Dimension, make_space
from covey.user_code.named_code import remember_options, require_trusted_options
from covey.user_code.trust import honours_trust

_STAGES, _STAGES_BEFORE_PRUNING, _TRIALS_BEFORE_PRUNING = 10, 3, 4
_FRESH = 1_000_000  # how far the check's seeds lie from the search's
_SECONDS_BETWEEN_POLLS = 0.5


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`.

    Attributes:
        path: The folder of the search.
        config: A config file with the best trial's settings. Pass it to `train` as `config`, or as `--config`.
        settings: The best trial's value of each setting that was searched.
        scores: The final score on each fresh seed. The key `"tuned"` has the scores of the best settings, and
            `"default"` has those of the untuned settings.
        trials: The number of trials under each of the keys `"finished"`, `"pruned"` and `"failed"`.
    """

    path: Path
    config: Path
    settings: Mapping[str, Any]
    scores: Mapping[str, tuple[float, ...]]
    trials: Mapping[str, int]

    def __repr__(self) -> str:
        settings = " ".join(f"{name}={show_setting(value)}" for name, value in self.settings.items())
        means = ", ".join(f"{name} {statistics.mean(scores):.4g}" for name, scores in self.scores.items())
        return f"<Tuning in {self.path}: the best has {settings}. On fresh seeds: {means}>"


@honours_trust
def tune(
    algo: Players,
    env: EnvLike,
    *,
    out: str | os.PathLike[str],
    trials: int = 30,
    search: Mapping[str, Any] | None = None,
    seeds: int = FEWEST_SEEDS,
    metric: str = "return",
    prune: bool = True,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    algo_options: Mapping[str, Any] | None = None,
    env_options: Mapping[str, Any] | None = None,
    encoder: EncoderFactory | str | None = None,
    quiet: bool = False,
    trust: bool = False,
    **settings: Any,
) -> Tuning:
    """Search with Optuna for the algorithm's settings that give the best final score.

    After the search, the best settings and the untuned settings are both trained on fresh seeds, so that you can
    compare them fairly. If you call `tune` again with the same `out`, it continues the search.

    Args:
        algo: The algorithm to tune, in any form that `train` accepts.
        env: The environment, in any form that `train` accepts.
        out: The folder of the search.
        trials: The total number of trials, including any that are already in `out`.
        search: A range or a list of choices for each setting to search, such as
            `{"lr": "1e-4..1e-2", "hidden": [(64, 64), (128, 128)]}`. By default, the search uses the space that is
            defined for the algorithm's family, without the settings that you fix in `algo_options` or `config`.
        seeds: The number of fresh seeds in the final comparison. Fewer than five cannot show a difference.
        metric: The score to improve: `"return"`, `"return/SIDE"`, or a metric that the task reports, as `"min:NAME"` if
            lower is better and as `"max:NAME"` if higher is. Returns and wins need no direction.
        prune: Whether to stop a trial early if its evaluations are worse than the median of the earlier trials.
        config: The path of a TOML file of settings for every trial, or a mapping with the same contents.
        algo_options: Settings of the algorithm that are the same in every trial.
        env_options: Options of the environment, as in `train`.
        encoder: Your own encoder for the observations, as in `train`.
        quiet: If true, progress is not printed.
        trust: Allow code that a run names, although you have not named it on this machine.
        **settings: The same settings as in `study`, such as `steps` for each trial and `jobs`.

    Returns:
        A `Tuning`, which holds the best settings and the scores of the final comparison.
    """
    optuna, path = import_extra("optuna", "tune"), as_path("out", out)
    trials, seeds = as_count("trials", trials, high=MOST_RUNS), as_count("seeds", seeds, high=MOST_SEEDS)
    encoder, settings = with_named_encoder(encoder, settings)
    where, settings = take_executor_settings(settings)
    stored, run = SettingsLayer.from_config(config), run_values({k: v for k, v in settings.items() if v is not None})
    given = SettingsLayer(
        {**stored.run, **run}, *map(overridden, (stored.algo, stored.env), (algo_options or {}, env_options or {}))
    )
    on_this_cpu = SettingsLayer({"device": "cpu"})  # the GPUs are the trials', and may be on other machines
    with in_32_bits():
        plan = make_plan(algo, env, dataclasses.replace(given, records=stored.records), on_this_cpu, encoder)
    objective = Objective.of(plan, metric)
    prefixes = {
        (f"{team.name}." if isinstance(plan.players, dict) else ""): algo for team, algo in plan.assignment.learners
    }
    remember_options(search or {})
    space = make_space(prefixes, search, [plain_key(key) for key in flattened(given.algo)])
    (base,) = make_cells(
        {"algos": [algo], "envs": [env], "seeds": 1, **given.run, "algo": given.algo, "env": given.env}
    )
    base.config.setdefault("steps", plan.settings.steps)
    if (path / "best.toml").exists() and not (path / JOURNAL).exists():
        raise InputError(f"{path / 'best.toml'} is not from a search, and a search would replace it. Change --out.")
    with working_in(path, where, [base.config]) as executor:
        require_same_dependencies(path, {"trials": environment_of(base) | method_of(base, encoder)})
        found = _Search(optuna, path, base, space, objective, executor, encoder, quiet)
        try:
            winner = found.run(trials, prune and not objective.is_co_trained)
        except OSError as error:  # Optuna could not add to its journal
            raise cannot_write(path / JOURNAL, error) from error
        if any("sources" not in RunFolder(run.parent).read_config() for run in path.glob("trials/*/config.toml")):
            log.warning(
                "An earlier release trained some of these trials, with its own defaults for the settings that are not "
                "searched. best.toml leaves those to today's defaults. To search with them, give another --out."
            )
        require_trusted_options(winner["settings"], "algo.", None)  # they come from the journal
        best = with_dotted(base.config, {f"algo.{name}": value for name, value in winner["settings"].items()})
        kept = {key: value for key, value in best.items() if key != "seed" and is_storable(value)}
        written = write_output(path / "best.toml", toml_text(without_secrets(kept)))
        rivals = {"tuned": (f"{base.method} trial {winner['number']}", best), "default": (base.method, base.config)}
        cells = {
            name: [
                dataclasses.replace(base, method=method, seed=seed, config=own | {"seed": seed})
                for seed in range(base.seed + _FRESH, base.seed + _FRESH + seeds)
            ]
            for name, (method, own) in rivals.items()
        }
        check = run_cells(path / "check", [*cells["tuned"], *cells["default"]], executor, encoder, quiet)
    for folder, cause in check.failures.items():
        raise RunError(f"{written} is written, but its check failed in {folder}: {cause}")
    scores = {name: tuple(objective.score(check.path / cell.folder) for cell in own) for name, own in cells.items()}
    return Tuning(path, written, winner["settings"], scores, found.counts())


@dataclass
class _Search:
    """A trial that was cut off fails, and a new one with its number and settings goes on in its folder."""

    optuna: Any
    path: Path
    base: Cell
    space: Mapping[str, Dimension]
    objective: Objective
    executor: Executor
    encoder: EncoderFactory | None
    quiet: bool
    _open: dict[Path, tuple[Job, Any]] = field(default_factory=dict)
    _pruned: set[Path] = field(default_factory=set)

    def run(self, trials: int, prune: bool) -> dict[str, Any]:
        """Gives the best trial's number and settings."""
        self._load(prune)
        say(self.quiet, "Searching " + "; ".join(f"{name} {dimension}" for name, dimension in self.space.items()) + ".")
        next_poll = 0.0
        while len(self.executor) or self._wants(trials):
            while len(self.executor) < self.executor.slots() and self._wants(trials):
                self._ask()
            for job, job_outcome in self.executor.outcomes():
                self._tell(job, job_outcome)
            if time.monotonic() > next_poll:
                next_poll = time.monotonic() + _SECONDS_BETWEEN_POLLS
                for job, trial in self._open.values():
                    if job.folder not in self._pruned and self._report(job, trial) and trial.should_prune():
                        self._pruned.add(job.folder)
                        self.executor.stop(job)
        if not self.counts()["finished"]:
            raise RunError(f"No trial finished. See the logs in {self.path / 'trials'}, fix the cause, and try again.")
        return self._best()

    def _best(self) -> dict[str, Any]:
        """A search of format 1 or 2 scored each trial against its own opponents, so those trials are scored again."""
        finished = {
            self._folder(trial.user_attrs["number"]): trial
            for trial in self._study.get_trials(states=[self.optuna.trial.TrialState.COMPLETE])
        }
        for folder in finished:
            if (score := read_final_score(folder)) and self.objective.has_opponents and not names_opponents(score):
                self.executor.submit(self._job(folder, self.base.config))
        while len(self.executor):
            for job, outcome in self.executor.outcomes():
                if outcome.state != "finished":
                    raise RunError(f"{job.folder} could not be scored again. {outcome.message}")
        merits = {f: self.objective.merit(f) if read_final_score(f) else trial.value for f, trial in finished.items()}
        best: dict[str, Any] = finished[max(merits, key=merits.__getitem__)].user_attrs
        return best

    def _folder(self, number: int) -> Path:
        return self.path / "trials" / f"{number:04d}"

    def _job(self, folder: Path, config: Mapping[str, Any]) -> Job:
        return Job(folder, self.base.algo, self.base.env, config, self.encoder, self.executor.settings.episodes)

    def counts(self) -> dict[str, int]:
        states = {trial.user_attrs.get("number"): trial.state.name for trial in self._study.trials if trial.user_attrs}
        names = {"finished": "COMPLETE", "pruned": "PRUNED", "failed": "FAIL"}
        return {name: list(states.values()).count(state) for name, state in names.items()}

    def _load(self, prune: bool) -> None:
        optuna = self.optuna
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = open_journal(optuna, self.path)
        pruner = optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _STAGES_BEFORE_PRUNING)
        self._study = study = optuna.create_study(
            study_name="covey",
            storage=storage,
            direction="maximize",
            pruner=pruner if prune else optuna.pruners.NopPruner(),
            load_if_exists=True,
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            seed = (self.base.seed + len(study.trials)) % 2**32  # or a resumed search would repeat its first draws
            study.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        space = {name: str(dimension) for name, dimension in self.space.items()}
        request = without_secrets(flattened(self.base.record() | {"search": space, "metric": self.objective.label}))
        before = without_secrets(study.user_attrs.get("request", request)) if any(self.counts().values()) else request
        for key in sorted(key for key in before.keys() | request.keys() if before.get(key) != request.get(key)):
            raise InputError(
                f"The search in {self.path} has {key.removeprefix('request.')} = {before.get(key)}, and now it is "
                f"{request.get(key)}. Give the same settings to continue, or another --out."
            )
        study.set_user_attr("request", request)
        for trial in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
            study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
            study.enqueue_trial(trial.params, user_attrs=trial.user_attrs)
        latest = {trial.user_attrs["number"]: trial for trial in study.trials if trial.user_attrs}
        if not self.counts()["finished"]:  # the cause was then hardly the trials' settings, and may have been fixed
            for trial in latest.values():
                if trial.state == optuna.trial.TrialState.FAIL:
                    study.enqueue_trial(trial.params, user_attrs=trial.user_attrs)

    def _numbers(self) -> set[int]:
        return {t.user_attrs["number"] for t in self._study.get_trials(deepcopy=False) if t.user_attrs}

    def _wants(self, trials: int) -> bool:
        cut_off = self._study.get_trials(deepcopy=False, states=[self.optuna.trial.TrialState.WAITING])
        return bool(cut_off) or len(self._numbers()) < trials

    def _ask(self) -> None:
        trial = self._study.ask()
        drawn = {name: dimension.draw(trial, name) for name, dimension in self.space.items()}
        number, base = trial.user_attrs.get("number", len(self._numbers())), self.base
        trial.set_user_attr("number", number)
        trial.set_user_attr("settings", json.loads(json.dumps(drawn)))
        config = {"eval_every": max(base.config["steps"] // _STAGES, 1), **base.config, "seed": base.seed + number}
        config = with_dotted(config, {f"algo.{name}": value for name, value in drawn.items()})
        job = self._job(self._folder(number), config)
        self._open[job.folder] = job, trial
        self.executor.submit(job)

    def _report(self, job: Job, trial: Any) -> bool:
        """Tell Optuna of new evaluations. Gives whether there were any, in a run that is still training."""
        known, total = (
            set(self._study.get_trials(deepcopy=False)[trial.number].intermediate_values),
            job.config["steps"],
        )
        curve = self.objective.curve(job.folder)
        stages = {min(int(steps * _STAGES // total), _STAGES): merit for steps, merit in curve}
        for stage in sorted(stages.keys() - known):
            trial.report(stages[stage], stage)
        return bool(stages.keys() - known) and _STAGES not in stages

    def _tell(self, job: Job, job_outcome: JobOutcome) -> None:
        if job_outcome.state == "cannot write":  # no fault of the trial's, which stays open for the next attempt
            raise CannotWrite(f"{job_outcome.message} The same command then continues the search.")
        trial, states = self._open.pop(job.folder)[1], self.optuna.trial.TrialState
        self._report(job, trial)
        if job.folder in self._pruned:
            self._study.tell(trial, state=states.PRUNED)
            outcome = "pruned"
        elif job_outcome.state != "finished":
            self._study.tell(trial, state=states.FAIL)
            outcome = f"failed. {job_outcome.message}"
        elif math.isnan(score := self.objective.score(job.folder)):
            self._study.tell(trial, state=states.FAIL)
            outcome = f"failed. No episode reported {self.objective.metric.name}."
        else:
            self._study.tell(trial, self.objective.merit(job.folder))
            outcome = f"{self.objective.metric.name} {score:.4g}"
        drawn = " ".join(f"{name}={show_setting(value)}" for name, value in trial.user_attrs["settings"].items())
        say(self.quiet, f"Trial {trial.user_attrs['number']} ({drawn}): {outcome}")
