"""Jobs on a Ray cluster. No disk is shared: an actor runs the job's process on its node, and sends its files back."""

import contextlib
import logging
import os
import socket
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from covey.errors import InputError, import_extra
from covey.privacy.redaction import seen_secrets
from covey.storage.files import write_file
from covey.studies.executors.base import Attempt, Executor
from covey.studies.executors.job import Job
from covey.studies.executors.local import gpu_limit
from covey.studies.executors.process import JobOutcome, JobProcess, log_of
from covey.studies.executors.settings import ExecutorSettings
from covey.studies.executors.shipping import Bundle
from covey.studies.final_scores import FINAL

_SECONDS_BETWEEN_POLLS = 0.5
_SECONDS_TO_CONNECT = 5


class FolderChanges(NamedTuple):
    """A run folder's changes, by paths within it."""

    changed: dict[str, bytes]
    removed: set[str]  # such as an old checkpoint
    outcome: JobOutcome | None
    log: bytes


class RayActor:
    """Runs one job's process on a node, and reports what changes in its run folder."""

    def __init__(self, place: str) -> None:
        """`place` is the end of the run folder's path, from which Weights & Biases takes the run's name."""
        self._scratch = tempfile.TemporaryDirectory(prefix="covey-")
        self._folder = Path(self._scratch.name, "run", place)

    def start(self, bundle: Bundle, run: dict[str, bytes], threads: int, gpus: float, secrets: list[str]) -> None:
        cwd, variables = bundle.unpack(Path(self._scratch.name, "files"))
        _write(self._folder, run)
        self._stamps = _stamps(self._folder)
        self._process = JobProcess(bundle.job, self._folder, threads, None, cwd, variables | gpu_limit(gpus), secrets)

    def next_poll(self, stop: bool) -> FolderChanges:
        time.sleep(_SECONDS_BETWEEN_POLLS)
        if self._process.waits and not stop:
            self._process.admit()
        outcome, stamps, changed = self._process.poll(stop), _stamps(self._folder), dict[str, bytes]()
        # A checkpoint is read before the metrics, which must reach at least as far.
        for name in sorted(stamps, key=_order, reverse=True):
            if stamps[name] != self._stamps.get(name) or (changed and name == "metrics.jsonl"):
                with contextlib.suppress(FileNotFoundError):
                    changed[name] = (self._folder / name).read_bytes()
        removed, self._stamps = self._stamps.keys() - stamps.keys(), stamps
        log = self._process.log.read_bytes() if outcome and self._process.log.exists() else b""
        if outcome:
            self._scratch.cleanup()
        return FolderChanges(changed, removed, outcome, log)


class RayExecutor(Executor):
    def __init__(self, settings: ExecutorSettings, cleanup: contextlib.ExitStack) -> None:
        """Unless the program is connected to a cluster already, this connects it until `cleanup` is closed."""
        super().__init__(settings)
        if settings.pack > 1:
            raise InputError("--pack is for this machine. On a cluster, let runs share a GPU, as with --gpus 0.2.")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._ray, self._counted = import_extra("ray", "ray"), (0.0, 0)
        if not self._ray.is_initialized():
            _connect(self._ray, settings.ray)
            cleanup.callback(self._ray.shutdown)
        if not self._room() and not settings.jobs:
            raise InputError(
                f"No node has {settings.cpus} CPUs and {settings.gpus:g} GPUs for a run. Lower --cpus or --gpus; or, "
                "if the cluster grows on demand, give --jobs."
            )

    def slots(self) -> int:
        return self.settings.jobs or max(self._room(), 1)

    def _room(self) -> int:
        if time.monotonic() > self._counted[0]:
            needs = {"CPU": self.settings.cpus} | ({"GPU": self.settings.gpus} if self.settings.gpus else {})
            nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
            room = sum(min(int(node.get(kind, 0) / need + 1e-6) for kind, need in needs.items()) for node in nodes)
            self._counted = time.monotonic() + 1, room
        return self._counted[1]

    def _start(self, job: Job, threads: int) -> Attempt:
        return _Remote(self._ray, job, self.settings, threads)


class _Remote:
    def __init__(self, ray: Any, job: Job, settings: ExecutorSettings, threads: int) -> None:
        self._ray, self._folder, self._has_started = ray, job.folder, False
        bundle = Bundle.for_job(job, settings.ship)
        run = {name: (job.folder / name).read_bytes() for name in _stamps(job.folder)}
        place = "/".join(job.folder.resolve().parts[1:][-4:])
        self._actor = ray.remote(RayActor).options(num_cpus=settings.cpus, num_gpus=settings.gpus).remote(place)
        self._answer = self._actor.start.remote(bundle, run, threads, settings.gpus, seen_secrets())

    def poll(self, stop: bool) -> JobOutcome | None:
        if outcome := self._take_answer(stop):
            self.kill()
        return outcome

    def kill(self) -> None:
        self._ray.kill(self._actor)

    def _take_answer(self, stop: bool) -> JobOutcome | None:
        if not self._ray.wait([self._answer], timeout=0)[0]:
            return JobOutcome("stopped") if stop and not self._has_started else None
        try:
            news: FolderChanges | None = self._ray.get(self._answer)
        except self._ray.exceptions.RayTaskError as error:
            return JobOutcome("failed", f"On its node: {error.cause!r}. Each node needs Covey installed.")
        except self._ray.exceptions.RayError as error:
            return JobOutcome("lost", f"Its worker was lost ({str(error).strip().splitlines()[-1]})")
        if news:
            _write(self._folder, news.changed)
            for name in news.removed:
                (self._folder / name).unlink(missing_ok=True)
            if news.outcome:
                log_of(self._folder).unlink(missing_ok=True)
                if news.log:
                    write_file(log_of(self._folder), news.log)
                return news.outcome
        self._has_started, self._answer = True, self._actor.next_poll.remote(stop)
        return None


def _connect(ray: Any, address: str) -> None:
    host, _, port = address.removeprefix("ray://").rpartition(":")
    advice = "Start one with `ray start --head`, or leave out --ray."
    if address.startswith("ray://"):
        import_extra("grpc", "ray")  # which comes with ray[client]
        advice = "A ray:// address needs the head's client port, by default 10001, and ray[client] on the head."
    try:
        if port.isdigit():  # where nothing listens, Ray itself would try for many minutes
            socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT).close()
        elif address != "auto":
            raise ValueError("an address is HOST:PORT, ray://HOST:PORT, or auto")
        if address in (f"localhost:{port}", f"127.0.0.1:{port}"):  # Ray puts the outside address in its place
            advice = (
                "If it listens on loopback alone, Ray will not look for it there. Set "
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0, which keeps Ray on loopback on any system."
            )
            socket.create_connection((ray.util.get_node_ip_address(), int(port)), _SECONDS_TO_CONNECT).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"Cannot reach a Ray cluster at {address}: {error}. {advice}") from error


def _stamps(folder: Path) -> dict[str, Any]:
    stamps = {}
    # Unlike `rglob`, this passes over a folder that the run deletes meanwhile.
    for path in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with contextlib.suppress(FileNotFoundError):
            if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts):
                stamps[path.relative_to(folder).as_posix()] = (stat := path.stat()).st_mtime_ns, stat.st_size
    return stamps


def _order(name: str) -> int:
    """The order in which to write a run's files, so that it can be resumed after any of them."""
    ranks = {"config.toml": 0, "metrics.jsonl": 1, "checkpoints": 2, FINAL: 4}
    return ranks.get(name.partition("/")[0], 3)


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name in sorted(files, key=_order):
        write_file(folder / name, files[name])
