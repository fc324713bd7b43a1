"""Where rows of metrics go."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from covey.core.errors import InputError, import_extra
from covey.storage.files import cannot_write, write_file
from covey.storage.folder import RunFolder


class Logger(Protocol):
    def write(self, metrics: Mapping[str, float]) -> None: ...
    def close(self) -> None: ...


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

    def close(self) -> None:
        pass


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
        wandb, marker = import_extra("wandb", "wandb"), folder / "wandb-id"
        earlier = marker.read_text() if marker.exists() else None
        # Beside a run that the user has open, `init` would by default return that one, or finish it.
        beside = {"reinit": "create_new"} if wandb.run is not None else {}
        try:
            self._run = wandb.init(
                project=project, name=folder.name, dir=folder, config=config, id=earlier, resume="allow", **beside
            )
        except wandb.Error as error:
            raise InputError(
                f"Weights & Biases did not start: {error} Run `wandb login`, or set WANDB_MODE=offline."
            ) from error
        write_file(marker, self._run.id)

    def write(self, metrics: Mapping[str, float]) -> None:
        self._run.log(dict(metrics), step=int(metrics["steps"]))

    def close(self) -> None:
        self._run.finish()
