"""A job's own process. `jobs.py` describes how it talks to its parent."""

import contextlib
import dataclasses
import errno
import os
import pickle
import signal
import sys
import threading
import traceback
from typing import IO

import psutil

from covey.errors import InputError, RunError
from covey.storage.files import CannotWrite
from covey.studies.executors.jobs import STATUS_CANNOT_WRITE, STATUS_INTERRUPTED
from covey.user_code.projects import ADDED_FOLDERS


def main() -> None:
    from_parent, to_parent = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    paths, added_folders, memory, folder, packed = pickle.load(from_parent)
    ADDED_FOLDERS.update(added_folders - set(sys.path))
    sys.path += [path for path in paths if path not in sys.path]
    admitted = threading.Event()
    threading.Thread(target=_listen, args=(from_parent, admitted), daemon=True).start()

    def wait_for_memory(needed: int) -> None:
        if not admitted.is_set():
            print(needed + psutil.Process().memory_info().rss, file=to_parent, flush=True)
        admitted.wait()

    status = 0
    try:
        # This takes seconds to import, and the parent should not have to wait that long to send the job.
        from covey.studies.executors.job_work import do_job

        job, permissions = pickle.loads(packed)
        permissions.adopt()
        do_job(dataclasses.replace(job, folder=folder), memory, wait_for_memory)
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


def _listen(from_parent: IO[bytes], admitted: threading.Event) -> None:
    while os.read(from_parent.fileno(), 1):
        admitted.set()
    signal.raise_signal(signal.SIGTERM)
