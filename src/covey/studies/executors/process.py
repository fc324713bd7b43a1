"""A job's own process, and its parent's handle on it.

The job is sent to the process's stdin. The process answers with the bytes of memory that it needs, and waits for
permission to train. When its stdin closes, by request or because its parent died, it saves a checkpoint and ends.
This module imports little, so that the parent does not have to wait long to send the job.
"""

import contextlib
import dataclasses
import errno
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Literal, NamedTuple

import psutil

from covey.errors import InputError, RunError
from covey.privacy.redaction import masked
from covey.storage.files import CannotWrite, cannot_write
from covey.user_code.projects import ADDED_FOLDERS

_THREAD_COUNTS = ("PJRT_NPROC", "NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_STATUS_CANNOT_WRITE, _STATUS_INTERRUPTED, _STATUS_KILLED = 74, 130, -9
_SECONDS_FOR_LAST_OUTPUT = 5  # a simulator that outlives the job keeps its output open


class JobOutcome(NamedTuple):
    state: Literal["finished", "failed", "lost", "stopped", "cannot write"]
    message: str = ""


def log_of(folder: Path) -> Path:
    """Beside the run's folder, which must be empty for a run to start in it."""
    return folder.with_name(f"{folder.name}.log")


class JobProcess:
    def __init__(
        self,
        job: bytes,
        folder: Path,
        threads: int,
        memory: int | None,
        cwd: Path | None,
        variables: Mapping[str, str],
        secrets: Sequence[str],
    ) -> None:
        """`memory` is what the run takes to be free, so that its neighbours cannot change its default sizes.

        An environment may print its options, so with `secrets` the output reaches the log through this process.
        """
        self.folder, self.log = folder, log_of(folder)
        self.need, self.waits = 0, False  # once it has compiled, it knows the bytes that it needs and waits for `admit`
        settings = dict.fromkeys(_THREAD_COUNTS, str(threads)) | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        try:
            self.log.parent.mkdir(parents=True, exist_ok=True)
            log = self.log.open("wb")
        except OSError as error:
            raise cannot_write(self.log, error) from error
        with contextlib.nullcontext() if secrets else log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import main; main()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if secrets else log,
                cwd=cwd,
                env={**os.environ, **settings, **variables},
                start_new_session=True,  # so that Ctrl-C reaches it once, through `poll`
            )
        assert self._process.stdin
        self._stdin = self._process.stdin
        threading.Thread(target=self._listen, args=(self._process.stdout,), daemon=True).start()
        self._copier = threading.Thread(target=_copy_masked, args=(self._process.stderr, log, secrets), daemon=True)
        self._copier.start()
        self._send(pickle.dumps((sys.path, ADDED_FOLDERS, memory, folder, job)))

    def admit(self) -> None:
        self.waits = False
        self._send(b"\n")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def poll(self, stop: bool) -> JobOutcome | None:
        status = self._process.poll()
        if stop or status is not None:
            with contextlib.suppress(OSError):
                self._stdin.close()
        if status is None:
            return None
        self._copier.join(_SECONDS_FOR_LAST_OUTPUT)
        if not (output := self.log.read_text("utf-8", "replace").strip()):
            self.log.unlink()
        if status == 0 or stop:
            return JobOutcome("stopped" if status else "finished")
        if status in (_STATUS_INTERRUPTED, _STATUS_KILLED, -signal.SIGTERM):
            return JobOutcome("lost", "Its process was killed, perhaps for want of memory.")
        _, marked, message = output.rpartition("covey: ")
        if status == _STATUS_CANNOT_WRITE:  # on a full disk, its log may have had no room for the message either
            full = cannot_write(self.folder, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
            return JobOutcome("cannot write", message if marked and message.endswith(".") else str(full))
        return JobOutcome("failed", message if marked else f"It ended with status {status}. {output[-300:]}".strip())

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):  # it has ended, as `poll` will show
            self._stdin.write(data)
            self._stdin.flush()

    def _listen(self, answers: IO[bytes]) -> None:
        with answers:
            if line := answers.readline():
                self.need, self.waits = int(line), True


def _copy_masked(output: IO[bytes] | None, log: IO[bytes], secrets: Sequence[str]) -> None:
    """It reads on when the log cannot be written, or the job would wait for it."""
    if output:
        with output, contextlib.suppress(OSError), log:
            for line in output:
                with contextlib.suppress(OSError):
                    log.write(masked(line.decode(errors="replace"), secrets).encode())
                    log.flush()


def main() -> None:
    """What the job's own process runs."""
    from_parent, to_parent = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    paths, added_folders, memory, folder, packed = pickle.load(from_parent)
    ADDED_FOLDERS.update(added_folders - set(sys.path))
    sys.path += [path for path in paths if path not in sys.path]
    admitted = threading.Event()

    def listen() -> None:
        while os.read(from_parent.fileno(), 1):
            admitted.set()
        signal.raise_signal(signal.SIGTERM)

    def wait_for_memory(needed: int) -> None:
        if not admitted.is_set():
            print(needed + psutil.Process().memory_info().rss, file=to_parent, flush=True)
        admitted.wait()

    threading.Thread(target=listen, daemon=True).start()
    try:
        job, permissions = pickle.loads(packed)
        permissions.adopt()
        dataclasses.replace(job, folder=folder).run(memory, wait_for_memory)
    except KeyboardInterrupt:
        sys.exit(_STATUS_INTERRUPTED)
    except Exception as error:
        known = isinstance(error, InputError | RunError)
        with contextlib.suppress(OSError):
            traceback.print_exc()
            print(f"covey: {error if known else repr(error)}", file=sys.stderr, flush=True)
        if isinstance(error, CannotWrite) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            os._exit(_STATUS_CANNOT_WRITE)  # at once: Python would change the status if it could not flush the log
        sys.exit(1)
