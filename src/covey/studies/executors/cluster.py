"""Jobs on a Ray cluster. No disk is shared: an actor runs the job's process on its node, and sends its files back."""

import contextlib
import importlib.metadata
import logging
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from covey.errors import InputError, import_extra
from covey.privacy.redaction import seen_secrets
from covey.storage.files import write_file
from covey.studies.executors.base import Attempt, Executor
from covey.studies.executors.gpus import memory_fraction
from covey.studies.executors.jobs import Job, JobOutcome, JobProcess
from covey.studies.executors.settings import ExecutorSettings
from covey.studies.executors.shipping import FileBundle, portable
from covey.studies.final_scores import FINAL

_SECONDS_BETWEEN_POLLS = 0.5
_SECONDS_TO_CONNECT = 5


class FolderChanges(NamedTuple):
    """A run folder's changes, by paths within it."""

    changed: dict[str, bytes]
    names: list[str]  # of all that it holds
    outcome: JobOutcome | None
    log: bytes


class RayActor:
    """Runs one job's process on a node, and reports what changes in its run folder."""

    def __init__(self, place: str) -> None:
        """`place` is the end of the run folder's path, from which Weights & Biases takes the run's name."""
        self._scratch = tempfile.TemporaryDirectory(prefix="covey-")
        self._folder, self._stamps = Path(self._scratch.name, "run", place), dict[str, Any]()
        self._process: JobProcess | None = None

    def start(
        self,
        job: bytes,
        bundle: FileBundle,
        run: dict[str, bytes],
        threads: int,
        gpus: float,
        version: str,
        secrets: list[str],
    ) -> None:
        if (own := importlib.metadata.version("covey")) != version:
            raise InputError(f"A node has Covey {own}, and this machine {version}. Install one version on all.")
        _write(self._folder, run)
        self._stamps = _stamps(self._folder)
        cwd, variables = bundle.unpack(Path(self._scratch.name, "files"))
        variables |= {"XLA_PYTHON_CLIENT_MEM_FRACTION": memory_fraction(gpus)} if gpus else {"JAX_PLATFORMS": "cpu"}
        self._process = JobProcess(job, self._folder, threads, None, cwd, variables, secrets)

    def next_poll(self, stop: bool) -> FolderChanges:
        assert self._process is not None
        time.sleep(_SECONDS_BETWEEN_POLLS)
        if stop:
            self._process.stop()
        elif self._process.waits():
            self._process.admit()
        outcome, stamps, changed = self._process.poll(), _stamps(self._folder), dict[str, bytes]()
        # A checkpoint is read before the metrics, which must reach at least as far.
        for name in sorted(stamps, key=_order, reverse=True):
            if stamps[name] != self._stamps.get(name) or (changed and name == "metrics.jsonl"):
                with contextlib.suppress(FileNotFoundError):
                    changed[name] = (self._folder / name).read_bytes()
        self._stamps, log = stamps, self._process.log
        news = FolderChanges(changed, list(stamps), outcome, log.read_bytes() if outcome and log.exists() else b"")
        if outcome:
            self._scratch.cleanup()
        return news


class RayExecutor(Executor):
    def __init__(self, settings: ExecutorSettings) -> None:
        super().__init__(settings)
        if settings.pack > 1:
            raise InputError("--pack is for this machine. On a cluster, let runs share a GPU, as with --gpus 0.2.")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._ray = ray = import_extra("ray", "ray")
        self._connected, self._counted = not ray.is_initialized(), (0.0, 0)
        if self._connected:
            _connect(ray, settings.ray)
        if not self._room() and not settings.jobs:
            self.close()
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

    def _start(self, job: Job) -> Attempt:
        return _Remote(self._ray, job, self.settings, self.threads_for(job))

    def close(self) -> None:
        if self._connected:
            self._ray.shutdown()


class _Remote:
    def __init__(self, ray: Any, job: Job, settings: ExecutorSettings, threads: int) -> None:
        self._ray, self._job, self._stopping, self._started = ray, job, False, False
        bundle, run = (
            FileBundle.for_job(job, settings.ship),
            {n: (job.folder / n).read_bytes() for n in _stamps(job.folder)},
        )
        self._on_node = set(run)
        place = "/".join(job.folder.resolve().parts[1:][-4:])
        self._actor = ray.remote(RayActor).options(num_cpus=settings.cpus, num_gpus=settings.gpus).remote(place)
        version = importlib.metadata.version("covey")
        self._answer = self._actor.start.remote(
            portable(job).packed(), bundle, run, threads, settings.gpus, version, seen_secrets()
        )

    def poll(self) -> JobOutcome | None:
        if not self._ray.wait([self._answer], timeout=0)[0]:
            return self._end(JobOutcome("stopped")) if self._stopping and not self._started else None
        try:
            news: FolderChanges | None = self._ray.get(self._answer)
        except self._ray.exceptions.RayTaskError as error:
            return self._end(JobOutcome("failed", f"On its node: {error.cause!r}. Each node needs Covey installed."))
        except self._ray.exceptions.RayError as error:
            return self._end(JobOutcome("lost", f"Its worker was lost ({str(error).strip().splitlines()[-1]})"))
        if news:
            self._take(news)
            if news.outcome:
                return self._end(news.outcome)
        self._started, self._answer = True, self._actor.next_poll.remote(self._stopping)
        return None

    def stop(self) -> None:
        self._stopping = True

    def kill(self) -> None:
        self._ray.kill(self._actor)

    def _take(self, news: FolderChanges) -> None:
        folder = self._job.folder
        _write(folder, news.changed)
        for name in self._on_node - set(news.names):  # what the run removed there, such as an old checkpoint
            (folder / name).unlink(missing_ok=True)
        self._on_node = set(news.names)
        if news.outcome:
            self._job.log.unlink(missing_ok=True)
            _write(folder.parent, {self._job.log.name: news.log} if news.log else {})

    def _end(self, outcome: JobOutcome) -> JobOutcome:
        self.kill()
        return outcome


def _connect(ray: Any, address: str) -> None:
    host, _, port = address.removeprefix("ray://").rpartition(":")
    is_client = address.startswith("ray://")
    if is_client:
        import_extra("grpc", "ray")  # which comes with ray[client]
    with _blaming(address):
        if port.isdigit():
            _require_listening(host.strip("[]"), port)
        elif address != "auto":
            raise ValueError("an address is HOST:PORT, ray://HOST:PORT, or auto")
        if address in (f"localhost:{port}", f"127.0.0.1:{port}"):
            _require_outside_address(ray, port)
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)


def _require_outside_address(ray: Any, port: str) -> None:
    try:
        _require_listening(ray.util.get_node_ip_address(), port)  # which Ray puts in place of a loopback address
    except OSError:
        raise InputError(
            f"The Ray cluster on port {port} listens on loopback alone, where Ray will not look for it. Set "
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0, which keeps Ray on loopback on any system."
        ) from None


def _require_listening(host: str, port: str) -> None:
    """This is checked first because, where nothing listens, Ray itself would try for many minutes."""
    socket.create_connection((host, int(port)), _SECONDS_TO_CONNECT).close()


@contextlib.contextmanager
def _blaming(address: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, OverflowError) as error:
        advice = "Start one with `ray start --head`, or leave out --ray."
        if address.startswith("ray://"):
            advice = "A ray:// address needs the head's client port, by default 10001, and ray[client] on the head."
        raise InputError(f"Cannot reach a Ray cluster at {address}: {error}. {advice}") from error


def _stamps(folder: Path) -> dict[str, Any]:
    stamps = {}
    for path in folder.rglob("*"):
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
