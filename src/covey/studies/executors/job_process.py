"""What a job's own process does. `jobs.py` describes how it talks to its parent."""

import contextlib
import dataclasses
import errno
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import IO, Any

import psutil

from covey.core.errors import InputError, RunError
from covey.storage.files import CannotWrite
from covey.studies.executors.jobs import STATUS_CANNOT_WRITE, STATUS_INTERRUPTED, Job


def main() -> None:
    from_parent, to_parent = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    paths, memory, folder, job = pickle.load(from_parent)
    sys.path += [path for path in paths if path not in sys.path]
    admitted = threading.Event()
    threading.Thread(target=_listen, args=(from_parent, admitted), daemon=True).start()

    def wait_for_memory(needed: int) -> None:
        print(needed + psutil.Process().memory_info().rss, file=to_parent, flush=True)
        admitted.wait()

    status = 0
    try:
        _train_and_score(dataclasses.replace(pickle.loads(job), folder=folder), memory, wait_for_memory)
    except KeyboardInterrupt:
        status = STATUS_INTERRUPTED
    except Exception as error:
        known = isinstance(error, InputError | RunError)
        with contextlib.suppress(OSError):
            traceback.print_exc()
            print(f"covey: {error if known else repr(error)}", file=sys.stderr, flush=True)
        if isinstance(error, CannotWrite) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            os._exit(STATUS_CANNOT_WRITE)  # at once, since Python would change the status if it could not flush the log
        status = 1
    sys.exit(status)


def _train_and_score(job: Job, memory: int | None, wait_for_memory: Callable[[int], None]) -> None:
    # These take seconds to import, and the parent should not have to wait that long to send the job.
    from covey.api.training import resume, train
    from covey.storage.folder import RunFolder
    from covey.studies.final_scores import final_score, read_final_score, write_final_score
    from covey.training.memory import sharing_memory

    folder, given = RunFolder(job.folder), {"env_options": job.config.get("env"), "encoder": job.encoder}
    with sharing_memory(memory, wait_for_memory):
        if read_final_score(job.folder):
            wait_for_memory(0)  # it has been trained, and is only scored again
        elif folder.config_path.exists():
            machine: dict[str, Any] = {name: job.config.get(name) for name in ("workers", "device")}
            resume(job.folder, env=job.env, quiet=True, **given, **machine)
        else:
            train(job.algo, job.env, out=job.folder, config=job.config, encoder=job.encoder, quiet=True)
    write_final_score(job.folder, final_score(folder, job.episodes, job.env, **given))


def _listen(from_parent: IO[bytes], admitted: threading.Event) -> None:
    while os.read(from_parent.fileno(), 1):
        admitted.set()
    signal.raise_signal(signal.SIGTERM)
