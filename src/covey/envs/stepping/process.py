"""A worker process: a `LocalPool` on the trainer's shared memory."""

import contextlib
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection

from covey.envs.python_env import user_failure
from covey.envs.stepping.pools import LocalPool
from covey.envs.stepping.shared import SharedArrays
from covey.envs.stepping.signals import handle_here
from covey.errors import InputError, RunError, log


def serve(connection: Connection, shared_file: int) -> None:
    """On each message, carry out the commands in the shared memory. The answer is empty, or is an error."""
    sys.path[:], description, indices, share = pickle.loads(connection.recv_bytes())
    try:
        with _without_warnings():  # the trainer has built the environment once, and shown them
            try:
                env = pickle.loads(description)
            except Exception as error:
                raise user_failure(error, "while a worker imported it") from error
            shared = SharedArrays(env.spec, len(indices), shared_file)
            pool = LocalPool(env, indices[share], shared.rows[share])
        with contextlib.closing(pool):
            while True:
                connection.send_bytes(b"")
                message = connection.recv_bytes()
                pool.scenarios[:] = pickle.loads(message) if message else [{}] * len(pool.instances)
                pool.advance(shared.commands[share], shared.discrete[share], shared.continuous[share])
    except (InputError, RunError) as error:
        connection.send_bytes(pickle.dumps(error))


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    log.disabled, show, warnings.showwarning = True, warnings.showwarning, lambda *_, **__: None
    try:
        yield
    finally:
        log.disabled, warnings.showwarning = False, show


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
        serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
    time.sleep(0.05)  # a killed trainer's socket closes just before it is seen to be gone
    if os.getppid() != parent:
        os.killpg(0, signal.SIGKILL)  # it cannot end what the environments left running


if __name__ == "__main__":
    main()
