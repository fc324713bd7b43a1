"""A job, which is one run of a study or several seeds of it, and the handle on the process that does it.

The job is sent to that process's stdin. The process answers with the bytes of memory that it needs, and waits for
permission to train. When its stdin closes, by request or because its parent died, it saves a checkpoint and ends.
"""

import contextlib
import errno
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import cloudpickle

from covey.errors import InputError
from covey.privacy.redaction import masked
from covey.storage.files import cannot_write
from covey.user_code.projects import ADDED_FOLDERS
from covey.user_code.trust import Permissions

_THREAD_COUNTS = ("PJRT_NPROC", "NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
STATUS_CANNOT_WRITE, STATUS_INTERRUPTED, _STATUS_KILLED = 74, 130, -9
_SECONDS_FOR_LAST_OUTPUT = 5  # a simulator that outlives the job keeps its output open
_ENDED_FROM_OUTSIDE = (STATUS_INTERRUPTED, _STATUS_KILLED, -signal.SIGTERM)


@dataclass(frozen=True)
class Job:
    folder: Path
    algo: Any
    env: Any
    config: Mapping[str, Any]
    encoder: Any
    episodes: int  # of the final score
    other_seeds: tuple[tuple[int, Path], ...] = ()  # of the same run, each with its folder, to train along with it

    @property
    def folders(self) -> dict[int, Path]:
        return {self.config.get("seed", 0): self.folder, **dict(self.other_seeds)}

    @property
    def log(self) -> Path:
        """Beside the folder, which must be empty for a run to start in it."""
        return _log_of(self.folder)

    def packed(self) -> bytes:
        """Only the job's own process unpacks it, since that may import the user's code."""
        try:
            data: bytes = cloudpickle.dumps((self, Permissions.current()))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(f"This cannot be sent to a run's process: {error}. Name it as file.py:factory.") from error
        return data


class JobOutcome(NamedTuple):
    state: Literal["finished", "failed", "lost", "stopped", "cannot write"]
    message: str = ""


class JobProcess:
    def __init__(
        self,
        job: bytes,
        folder: Path,
        threads: int,
        memory: int | None,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        secrets: Sequence[str] = (),
    ) -> None:
        """`memory` is what the run takes to be free, so that its neighbours cannot change its default sizes.

        An environment may print its options, so with `secrets` the output reaches the log through this process.
        """
        self.folder, self.log, self.need = folder, _log_of(folder), 0
        self._stopped = self._admitted = False
        settings = dict.fromkeys(_THREAD_COUNTS, str(threads)) | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        try:
            self.log.parent.mkdir(parents=True, exist_ok=True)
            log = self.log.open("wb")
        except OSError as error:
            raise cannot_write(self.log, error) from error
        with contextlib.nullcontext() if secrets else log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", "from covey.studies.executors.job_process import main; main()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if secrets else log,
                cwd=cwd,
                env={**os.environ, **settings, **(env or {})},
                start_new_session=True,  # so that Ctrl-C reaches it once, through `stop`
            )
        threading.Thread(target=self._listen, daemon=True).start()
        self._copier = threading.Thread(target=_copy_masked, args=(self._process.stderr, log, secrets), daemon=True)
        self._copier.start()
        self._send(pickle.dumps((sys.path, ADDED_FOLDERS, memory, folder, job)))

    def waits(self) -> bool:
        """Whether it has compiled, and is waiting for `admit`. `need` then has its bytes."""
        return bool(self.need) and not self._admitted

    def admit(self) -> None:
        self._admitted = True
        self._send(b"\n")

    def stop(self) -> None:
        self._stopped = True
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def kill(self) -> None:
        self.stop()
        self._process.kill()
        self._process.wait()

    def poll(self) -> JobOutcome | None:
        if (status := self._process.poll()) is None:
            return None
        stopped = self._stopped
        self.stop()
        self._copier.join(_SECONDS_FOR_LAST_OUTPUT)
        output = self.log.read_text("utf-8", "replace").strip()
        if not output:
            self.log.unlink()
        if status == 0:
            return JobOutcome("finished")
        if stopped:
            return JobOutcome("stopped")
        if status in _ENDED_FROM_OUTSIDE:
            return JobOutcome("lost", "Its process was killed, perhaps for want of memory.")
        _, marked, message = output.rpartition("covey: ")
        if status == STATUS_CANNOT_WRITE:  # on a full disk, its log may have had no room for the message either
            full = cannot_write(self.folder, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
            return JobOutcome("cannot write", message if marked and message.endswith(".") else str(full))
        return JobOutcome("failed", message if marked else f"It ended with status {status}. {output[-300:]}".strip())

    def _send(self, data: bytes) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # it has ended, as `poll` will show
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as answers:
            if line := answers.readline():
                self.need = int(line)


def _copy_masked(output: IO[bytes] | None, log: IO[bytes], secrets: Sequence[str]) -> None:
    """It reads on when the log cannot be written, or the job would wait for it."""
    if output:
        with output, contextlib.suppress(OSError), log:
            for line in output:
                with contextlib.suppress(OSError):
                    log.write(masked(line.decode(errors="replace"), secrets).encode())
                    log.flush()


def _log_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.log")
