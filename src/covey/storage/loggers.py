"""Where rows of metrics go."""

import contextlib
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from covey.errors import InputError, import_extra
from covey.privacy.redaction import for_sharing
from covey.storage.files import cannot_write, write_file
from covey.storage.folder import WANDB_ID, RunFolder


class Logger(Protocol):
    def write(self, metrics: Mapping[str, float]) -> None: ...


@contextlib.contextmanager
def open_loggers(folder: RunFolder, config: Mapping[str, Any], steps: int) -> Iterator[list[Logger]]:
    """Write a run's config, and open the loggers that it asks for. `steps` are those that the run has taken."""
    with contextlib.ExitStack() as stack:
        loggers: list[Logger] = []
        if config["wandb"]:
            loggers.append(wandb := WeightsAndBiases(folder.path, config["wandb"], config))
            stack.push(lambda kind, error, trace: wandb.finish(error))
        if config["tensorboard"]:
            loggers.append(stack.enter_context(contextlib.closing(TensorBoard(folder.path, steps))))
        folder.write_config(config)
        yield [*loggers, JsonLines(folder, steps)]


class JsonLines:
    """Rows beyond `steps` came after the checkpoint that the run resumes from, and will be written again."""

    def __init__(self, folder: RunFolder, steps: int) -> None:
        self._path = folder.metrics_path
        write_file(self._path, "".join(_line(row) for row in folder.read_metrics() if row["steps"] <= steps))

    def write(self, metrics: Mapping[str, float]) -> None:
        try:
            with self._path.open("a") as file:
                file.write(_line(metrics))
        except OSError as error:
            raise cannot_write(self._path, error) from error


def _line(metrics: Mapping[str, float]) -> str:
    return json.dumps({name: value for name, value in metrics.items() if math.isfinite(value)}) + "\n"


class TensorBoard:
    def __init__(self, folder: Path, steps: int) -> None:
        writer = import_extra("tensorboardX", "tensorboard").SummaryWriter
        self._writer = writer(str(folder / "tensorboard"), purge_step=steps + 1 if steps else None, flush_secs=10)

    def write(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, metrics["steps"])

    def close(self) -> None:
        self._writer.close()


class WeightsAndBiases:
    def __init__(self, folder: Path, project: str, config: Mapping[str, Any]) -> None:
        wandb, marker = import_extra("wandb", "wandb"), folder / WANDB_ID
        earlier = marker.read_text() if marker.exists() else None
        # Beside a run that the user has open, `init` would by default return that one, or finish it.
        beside = {"reinit": "create_new"} if wandb.run is not None else {}
        name, group = _name_and_group(folder.absolute())
        try:
            self._run = wandb.init(
                project=project,
                name=name,
                group=os.environ.get("WANDB_RUN_GROUP", group),
                dir=folder,
                config=for_sharing(config),
                id=earlier,
                resume="allow",
                settings={"x_disable_meta": True},  # it would send the command line, with any secret, and local paths
                **beside,
            )
        except wandb.Error as error:
            raise InputError(
                f"Weights & Biases did not start: {error} Run `wandb login`, or set WANDB_MODE=offline."
            ) from error
        write_file(marker, self._run.id)

    def write(self, metrics: Mapping[str, float]) -> None:
        self._run.log(dict(metrics), step=int(metrics["steps"]))

    def finish(self, error: BaseException | None) -> None:
        """W&B shows a run as finished only if its exit code is 0. The others are those that it gives a whole script."""
        if isinstance(error, Exception):
            outcome, exit_code = "failed", 1
        else:
            outcome, exit_code = ("interrupted", 255) if error else ("finished", 0)
        self._run.summary["outcome"] = outcome
        self._run.finish(exit_code=exit_code)


def _name_and_group(folder: Path) -> tuple[str, str | None]:
    """A study keeps its runs in STUDY/TASK/METHOD/seed-N, and a search its trials in SEARCH/trials/N."""
    above = [parent.name for parent in folder.parents[:3]]
    if re.fullmatch(r"seed-\d+", folder.name) and len(above) == 3:
        method, task, study = above
        return f"{method} on {task}, {folder.name.replace('-', ' ')}", f"{study}/{task}/{method}"
    if folder.name.isdigit() and above[0] == "trials":
        return f"{above[1]}, trial {int(folder.name)}", above[1]
    return folder.name, None
