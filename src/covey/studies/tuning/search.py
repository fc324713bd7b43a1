"""`tune`: a search of an algorithm's settings by Optuna, whose winner is checked on fresh seeds."""

import os
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey.api.session.planning import given_settings
from covey.config.environments.names import EnvLike
from covey.config.environments.stored_options import overridden
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.config.teams import Players
from covey.core.algorithm import EncoderFactory
from covey.core.conversion import as_count, as_path
from covey.core.limits import MOST_RUNS, MOST_SEEDS
from covey.core.settings import plain_key
from covey.errors import InputError, RunError, import_extra, log
from covey.privacy.redaction import without_secrets
from covey.runtime.jax_settings import in_32_bits
from covey.storage.config_files import is_storable, toml_text
from covey.storage.files import cannot_write
from covey.storage.folder import RunFolder
from covey.storage.outputs import write_output
from covey.studies.design import make_cells
from covey.studies.grids import flattened, show_settings, with_dotted
from covey.studies.manifest import JOURNAL, environment_of, method_of, require_same_dependencies
from covey.studies.reports.statistics import FEWEST_SEEDS
from covey.studies.running import run_cells, take_executor_settings, working_in
from covey.studies.tuning.spaces import Objective, make_space
from covey.training.metric_choice import MetricChoice
from covey.user_code.named_code import remember_options, require_trusted_options
from covey.user_code.trust import honours_trust

_OF_CONTESTS = ("return", "wins", "draws", "losses", "won", "kills")  # which a trial may not know while it trains
_FRESH = 1_000_000  # how far the check's seeds lie from the search's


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
        means = ", ".join(f"{name} {statistics.mean(scores):.4g}" for name, scores in self.scores.items())
        return f"<Tuning in {self.path}: the best has {show_settings(self.settings)}. On fresh seeds: {means}>"


@honours_trust
def tune(
    algo: Players,
    env: EnvLike,
    *,
    out: str | os.PathLike[str],
    trials: int = 30,
    search: Mapping[str, Any] | None = None,
    seeds: int = FEWEST_SEEDS,
    metric: str | None = None,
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
            lower is better and as `"max:NAME"` if higher is. Returns and wins need no direction. The default
            is the return. With `limit`, a trial that breaks a limit ranks below all that keep them, and none is pruned.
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
    import_extra("optuna", "tune")
    from covey.studies.tuning.trials import Trials

    trials, seeds = as_count("trials", trials, high=MOST_RUNS), as_count("seeds", seeds, high=MOST_SEEDS)
    path, stored = as_path("out", out), SettingsLayer.from_config(config)
    where, settings = take_executor_settings(settings)
    run, fixed = (
        {**stored.run, **given_settings(settings | {"metric": metric})},
        overridden(stored.algo, algo_options or {}),
    )
    metric, run = run.get("metric", "return"), {name: value for name, value in run.items() if name != "metric"}
    if MetricChoice.parse(metric).name.partition("/")[0] not in _OF_CONTESTS and MetricChoice.parse(metric).sign:
        run["metric"] = metric
    given = SettingsLayer(run, fixed, overridden(stored.env, env_options or {}), stored.records)
    with in_32_bits():  # and on the CPU, since the GPUs are the trials', and may be on other machines
        plan = make_plan(algo, env, given, SettingsLayer({"device": "cpu"}), encoder)
    objective, has_teams = Objective.of(plan, metric), isinstance(plan.players, dict)
    learners = {f"{team.name}." if has_teams else "": learner for team, learner in plan.assignment.learners}
    remember_options(search or {})
    space = make_space(learners, search, [plain_key(key) for key in flattened(fixed)])
    if plan.request.auto_choice:  # the trials set the chosen method's settings, so they must name it
        log.warning(plan.request.auto_choice)
        algo, run = plan.players, {**run, "self_play": plan.settings.self_play}
        fixed = fixed if has_teams else {"network": plan.resolved["algo.network"].value, **fixed}
    (base,) = make_cells({"algos": [algo], "envs": [env], "seeds": 1, **run, "algo": fixed, "env": given.env}, encoder)
    base.config.setdefault("steps", plan.settings.steps)
    if (path / "best.toml").exists() and not (path / JOURNAL).exists():
        raise InputError(f"{path / 'best.toml'} is not from a search, and a search would replace it. Change --out.")
    with working_in(path, where, [base]) as executor:
        require_same_dependencies(path, {"trials": environment_of(base) | method_of(base)})
        try:
            found = Trials(path, base, space, objective, executor)
            found.run(trials, prune and not (objective.is_co_trained or objective.limits), quiet)
        except OSError as error:  # Optuna could not add to its journal
            raise cannot_write(path / JOURNAL, error) from error
        winner = found.best()
        if any("sources" not in RunFolder(file.parent).read_config() for file in path.glob("trials/*/config.toml")):
            log.warning(
                "An earlier release trained some of these trials, with its own defaults for the settings that are not "
                "searched. best.toml leaves those to today's defaults. To search with them, give another --out."
            )
        require_trusted_options(winner["settings"], "algo.", None)  # they come from the journal
        best = with_dotted(base.config, {f"algo.{name}": value for name, value in winner["settings"].items()})
        kept = {key: value for key, value in best.items() if key != "seed" and is_storable(value)}
        written = write_output(path / "best.toml", toml_text(without_secrets(kept)))
        fresh = range(base.seed + _FRESH, base.seed + _FRESH + seeds)
        cells = {
            "tuned": [base.varied(seed, best, method=f"{base.method} trial {winner['number']}") for seed in fresh],
            "default": [base.varied(seed, base.config) for seed in fresh],
        }
        check = run_cells(path / "check", [*cells["tuned"], *cells["default"]], executor, quiet)
    for folder, cause in check.failures.items():
        raise RunError(f"{written} is written, but its check failed in {folder}: {cause}")
    scores = {name: tuple(objective.score(check.path / cell.folder) for cell in own) for name, own in cells.items()}
    return Tuning(path, written, winner["settings"], scores, found.counts())
