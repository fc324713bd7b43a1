"""A worker process: a `LocalPool` that takes its commands from a socket."""

import contextlib
import os
import pickle
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection

import numpy as np

from covey.core.errors import InputError, RunError
from covey.envs.hosted import user_failure
from covey.envs.workers.pools import LocalPool
from covey.envs.workers.signals import handle_here


def serve(connection: Connection) -> None:
    """Answer each message with the rows' bytes, or with an empty message and then the error."""
    sys.path[:], description, share = connection.recv()
    try:
        try:
            env = pickle.loads(description)
        except Exception as error:
            raise user_failure(error, "while a worker imported it") from error
        with contextlib.closing(LocalPool(env, share.stop - share.start, share.start)) as pool:
            while True:
                connection.send_bytes(pool.rows.bytes.reshape(-1).data)
                commands, discrete, continuous = connection.recv()
                pool.advance(np.array(commands), np.array(discrete), np.array(continuous, np.float32))
    except (InputError, RunError) as error:
        connection.send_bytes(b"")
        connection.send(error)


def _follow_parent(parent: int) -> None:
    """End with the trainer, even if it was killed while an environment hung."""
    while os.getppid() == parent:
        time.sleep(0.5)
    time.sleep(1)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    parent = os.getppid()
    # A scheduler may signal every process at once. The trainer needs its workers until it has saved.
    handle_here(signal.SIGTERM, lambda number: None)
    threading.Thread(target=_follow_parent, args=(parent,), daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
    time.sleep(0.05)  # a killed trainer's socket closes just before it is seen to be gone
    if os.getppid() != parent:
        os.killpg(0, signal.SIGKILL)  # it cannot end what the environments left running


if __name__ == "__main__":
    main()
