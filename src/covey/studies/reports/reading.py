"""Finding finished runs, and reading from each what a report needs."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from covey.config.environments.names import short_name
from covey.config.self_play import fixed_opponent
from covey.core.conversion import as_count
from covey.envs.spaces.mapping import Adapter
from covey.errors import InputError, RunError, first_few
from covey.policies.trained import load_with_imports
from covey.privacy.redaction import without_secrets
from covey.registry import TASKS
from covey.storage.files import load_arrays
from covey.storage.folder import RunFolder
from covey.storage.migrations import migrate_policy
from covey.studies.final_scores import (
    contest_of,
    final_score,
    is_comparable,
    names_opponents,
    read_final_score,
    sides_played,
    write_final_score,
)
from covey.studies.labels import assign_labels
from covey.studies.manifest import JOURNAL, read_manifest
from covey.studies.reports.playing import ChangedSinceTraining, require_unchanged, why_not_played
from covey.studies.reports.results import Curves, Result, Results, curve_key
from covey.studies.stored_settings import effects_of
from covey.training.metric_choice import MetricChoice

DEFAULT_EPISODES = 100
_Rows = Sequence[Mapping[str, float]]


def read_results(paths: Iterable[str | os.PathLike[str]], metric: str, episodes: int) -> Results:
    choice, folders = MetricChoice.parse(metric), dict[Path, Mapping[str, Any] | None]()
    for path in (Path(each).expanduser() for each in paths):
        if not (found := dict(_find_runs(path))):
            raise InputError(f"There is no run in {path}. Give the folders that `covey train` or `covey study` wrote.")
        folders |= found
    runs, unfinished, scorer = [], [], _Scorer(episodes)
    notes = scorer.notes
    for path, record in folders.items():
        folder = RunFolder(path)
        name = "/".join(path.parts[-3 if record else -1 :])
        config, rows = (folder.read_config(), folder.read_metrics()) if folder.config_path.exists() else ({}, [])
        config = without_secrets(config)
        # The policy file says how far the run got. The last row of its metrics may have been cut short.
        policy = load_arrays(folder.policy_path())[1] if config and folder.policy_path().exists() else {"steps": 0}
        if not policy["steps"] or policy["steps"] < as_count("steps", config.get("steps")):
            unfinished.append(name)
        elif final := scorer.final(folder, name, config, rows, policy):
            labels = (record["task"], record["method"], path.parents[2]) if record else ()
            seconds = next((row["seconds"] for row in reversed(rows) if "seconds" in row), math.nan)
            curves = _curves(rows, choice.name, final["side"])
            effects = effects_of(policy)
            runs.append(
                Result(config, *labels, effects=effects, path=path, final=final, seconds=seconds, curves=curves)
            )
    if not runs and not unfinished:
        raise InputError(f"No run can be scored. {' '.join(notes)}")
    if not runs:
        raise InputError(
            f"No run has finished: {first_few(unfinished)}. Continue with `covey resume`, or the same study."
        )
    notes += [f"Left out, as failed or unfinished: {first_few(unfinished)}."] if unfinished else []
    notes += assign_labels(runs)
    _separate_contests(runs)
    results = Results(
        sorted(runs, key=lambda run: (run.task, run.method, run.seed)), choice, list(dict.fromkeys(notes))
    )
    if blank := [run.path.name for run in runs if math.isnan(results.value(run))]:
        raise InputError(f"No episode of {first_few(blank)} reported {choice.name}. Choose another --metric.")
    return results


def _curves(rows: _Rows, metric: str, side: str) -> Curves:
    """Only these are kept of a run's metrics, since a report may have thousands of runs."""
    keys = {"training": curve_key(rows, metric, side, ""), "evaluation": curve_key(rows, metric, side)}
    return {
        (episodes, clock): np.array([(row[clock], row[key]) for row in rows if key in row and clock in row])
        for episodes, key in keys.items()
        for clock in ("steps", "seconds")
    }


def _separate_contests(runs: Sequence[Result]) -> None:
    """Scores on another side, or against another opponent, count as those of another task."""
    contests: dict[str, set[str]] = {}
    for run in runs:
        contests.setdefault(run.task, set()).add(contest_of(run.final))
    for run in runs:
        if len(contests[run.task]) > 1:
            run.task = f"{run.task} {contest_of(run.final)}".rstrip()


def _find_runs(path: Path) -> Iterator[tuple[Path, Mapping[str, Any] | None]]:
    """The runs under `path`, each with its record if it is a study's. In a search, only the final check counts."""
    path = path.resolve()
    if (path / "config.toml").is_file() and ((path / "metrics.jsonl").exists() or (path / "checkpoints").exists()):
        records = read_manifest(path.parents[2]) if len(path.parents) > 2 else {}
        yield path, records.get("/".join(path.parts[-3:]))
    elif records := read_manifest(path):
        yield from ((path / name, record) for name, record in records.items() if (path / name).parent.exists())
    elif (path / JOURNAL).exists():
        yield from _find_runs(path / "check")
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if child.is_dir() and not child.is_symlink() and not child.name.startswith("."):
                yield from _find_runs(child)


@dataclass
class _Scorer:
    episodes: int
    notes: list[str] = field(default_factory=list)
    _has_opponents: dict[str, bool] = field(default_factory=dict)  # by the environment and its options

    def final(
        self, folder: RunFolder, name: str, config: Mapping[str, Any], rows: _Rows, policy: Mapping[str, Any]
    ) -> dict[str, Any] | None:
        """The run's final score, or a stand-in for it, which is then explained in `notes`."""
        stored, steps, episodes = read_final_score(folder.path), policy["steps"], self.episodes
        stored = stored if stored and stored["steps"] == steps else None
        if stored and episodes <= max(stored["episodes"], DEFAULT_EPISODES):
            if is_comparable(stored) and (names_opponents(stored) or not self._averages_opponents(folder, config)):
                return stored
            episodes = stored["episodes"]
        try:
            require_unchanged(folder.path, config)
            score = final_score(folder, episodes)
        except (InputError, RunError) as error:
            cause = why_not_played(error, config)
            if isinstance(error, ChangedSinceTraining):
                subject = f"{name} cannot be played as it was trained, so its score is"
            elif _lacks_code(folder):
                subject = f"The policy of {name} cannot be loaded here, so its score is"
            else:
                subject = f"Runs on {short_name(config['environment'])} cannot be played here, so their scores are"
            if stored:
                self.notes.append(f"{subject} still from {stored['episodes']:,} episodes. {cause}")
                return stored
            if rows and rows[-1]["steps"] == steps and "eval/return" in rows[-1]:
                self.notes.append(f"{subject} from the last evaluation in training. {cause}")
                return _from_last_row(config, policy, rows[-1])
            self.notes.append(f"{name} is left out: it cannot be played here, and its last evaluation is lost. {cause}")
            return None
        with contextlib.suppress(RunError):  # a folder that cannot be written is scored each time
            write_final_score(folder.path, score)
        return score

    def _averages_opponents(self, folder: RunFolder, config: Mapping[str, Any]) -> bool:
        """Whether a run of format 1 or 2, which has one return for all agents, is on a task with opponents."""
        if "profile" in config or config["environment"] in TASKS:
            return False
        if (task := repr((config["environment"], config["env"]))) not in self._has_opponents:
            self._has_opponents[task] = False
            with contextlib.suppress(InputError, RunError):
                self._has_opponents[task] = sides_played(load_with_imports(folder.path), None, {})[1]
        return self._has_opponents[task]


def _lacks_code(folder: RunFolder) -> bool:
    """Whether the run's own algorithm or network is what is missing, and not its environment."""
    try:
        load_with_imports(folder.path)
    except InputError:
        return True
    return False


def _from_last_row(config: Mapping[str, Any], policy: Mapping[str, Any], row: Mapping[str, float]) -> dict[str, Any]:
    sides = [side.name for side in Adapter.from_json(migrate_policy(dict(policy))["adapter"]).spec.sides]
    against = fixed_opponent(config["environment"]) if config.get("self_play") else None
    sides = ["policy"] if against else sides
    metrics = {key.removeprefix("eval/info/"): {"mean": x} for key, x in row.items() if key.startswith("eval/info/")}
    return {
        "steps": row["steps"],
        "side": next((side for side in sides if side in policy["learners"]), sides[0]),
        "against": against,
        "teams": {side: {"mean_return": row[curve_key([row], "return", side)]} for side in sides},
        "metrics": {name.replace("/learner", "/policy"): score for name, score in metrics.items()},
        "episodes": config["eval_episodes"],
    }
