"""Several instances of a hosted environment, stepped together in this process or in workers."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.core.errors import USER_CODE_ERRORS, InputError, RunError
from covey.envs.hosted import HostedEnv, close_game, user_failure
from covey.envs.instance import Instance
from covey.envs.spaces.rows import Rows, float_arrays
from covey.envs.workers.base import REST, STEP, Pool
from covey.envs.workers.vector import VectorPool

_SECONDS_TO_CLOSE = 3.0
_SECONDS_TO_START = 120.0  # beyond the timeout: a first import can be slow


def open_pool(env: HostedEnv, count: int, workers: int, timeout: float) -> Pool:
    if env.is_vector:
        return VectorPool(env, count)
    return LocalPool(env, count) if workers == 1 else WorkerPool(env, count, min(workers, count), timeout)


class LocalPool(Pool):
    def __init__(self, env: HostedEnv, count: int, first_index: int = 0) -> None:
        self.rows, self._first_index = Rows(env.spec, (count,)), first_index
        self._floats = float_arrays(self.rows.step)
        self.instances: list[Instance] = []
        try:
            for i in range(count):
                self.instances.append(Instance(env, env.start_game(), self.rows.view(i), self.rows.shaping[i]))
        except USER_CODE_ERRORS as error:
            self.close()
            if isinstance(error, InputError):
                raise
            raise RunError(
                f"{user_failure(error, 'while one more instance was being built')}\n"
                "If it allows one instance in a process, use --workers N --algo.num-envs N, with N at least 2."
            ) from error

    def advance(
        self, commands: NDArray[np.int64], discrete: NDArray[np.int32], continuous: NDArray[np.float32]
    ) -> None:
        i, choices = 0, discrete.tolist()
        try:
            for i, order in enumerate(commands.tolist()):
                if order == STEP:
                    self.instances[i].step(choices[i], continuous[i])
                elif order != REST:
                    self.instances[i].reset(order)
            if not all(np.isfinite(array).all() for array in self._floats):
                for i in range(len(commands)):
                    self.instances[i].require_finite()
        except USER_CODE_ERRORS as error:
            raise user_failure(error, f"in instance {self._first_index + i}, {self.instances[i].place}") from error

    def close(self) -> None:
        while self.instances:
            close_game(self.instances.pop().game)


class WorkerPool(Pool):
    """Workers are fresh interpreters: they load neither JAX nor the main script, so that needs no guard."""

    def __init__(self, env: HostedEnv, count: int, workers: int, timeout: float) -> None:
        import cloudpickle

        if os.name != "posix":
            raise InputError("--workers needs Linux, macOS or WSL. Leave it at 1 here.")
        try:
            description = cloudpickle.dumps(env)
        except Exception as error:
            raise InputError(
                f"The environment's factory cannot be sent to a worker ({error}). Put it in a file and name it as "
                "file.py:factory, or leave --workers at 1."
            ) from error
        self.rows, self._timeout = Rows(env.spec, (count,)), timeout
        self._episodes = np.zeros((count, 2), np.int64)  # seed and step, for when a worker cannot say
        self._workers: list[_Worker] = []
        try:
            for share in np.array_split(np.arange(count), workers):
                self._workers.append(_Worker(slice(int(share[0]), int(share[-1]) + 1)))
            for worker in self._workers:
                self._send(worker, (sys.path, description, worker.share))
            for worker in self._workers:
                self._receive(worker, timeout + _SECONDS_TO_START)
        except BaseException:
            self.close()
            raise

    def advance(
        self, commands: NDArray[np.int64], discrete: NDArray[np.int32], continuous: NDArray[np.float32]
    ) -> None:
        for worker in self._workers:  # as lists, which pickle far quicker than small arrays
            self._send(worker, [array[worker.share].tolist() for array in (commands, discrete, continuous)])
        self._episodes[:, 1] += commands == STEP
        self._episodes[commands >= 0] = commands[commands >= 0, None] * [1, 0]
        for worker in self._workers:
            self._receive(worker, self._timeout)

    def close(self) -> None:
        for worker in self._workers:
            worker.connection.close()
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        while self._workers:
            self._workers.pop().end(deadline)

    def _send(self, worker: "_Worker", message: Any) -> None:
        with contextlib.suppress(OSError):  # a dead worker is reported when its answer is missed
            worker.connection.send(message)

    def _receive(self, worker: "_Worker", timeout: float) -> None:
        try:
            if not worker.wait(timeout):
                raise self._lost(
                    worker, f"gave no answer for {timeout:g} s (if it is only slow, raise --worker-timeout)"
                )
            answer = worker.connection.recv_bytes()
            if not answer:
                raise worker.connection.recv()
        except (EOFError, OSError):
            status = worker.end(time.monotonic() + _SECONDS_TO_CLOSE)
            how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
            raise self._lost(worker, how) from None
        self.rows.bytes[worker.share].reshape(-1)[:] = np.frombuffer(answer, np.uint8)

    def _lost(self, worker: "_Worker", how: str) -> RunError:
        places = ", ".join(f"seed {seed} at step {step}" for seed, step in self._episodes[worker.share])
        return RunError(f"A worker {how}. Its environments were playing: {places}.")


class _Worker:
    def __init__(self, share: slice) -> None:
        ours, theirs = socket.socketpair()
        self.share, self.connection = share, Connection(ours.detach())
        with theirs:
            # In a session of its own, so that Ctrl-C reaches only the trainer, and its children can be ended with it.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "covey.envs.workers.process", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,
                start_new_session=True,
                env={
                    "OMP_NUM_THREADS": "1",
                    "OPENBLAS_NUM_THREADS": "1",
                    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
                    **os.environ,
                },
            )

    def wait(self, timeout: float) -> bool:
        """Whether an answer came in time. A child of a dead worker can hold its socket open, so look at both."""
        deadline = time.monotonic() + timeout
        while not self.connection.poll(min(1.0, timeout)):
            if self._process.poll() is not None:
                raise EOFError
            if time.monotonic() >= deadline:
                return False
        return True

    def end(self, deadline: float) -> int:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0.0, deadline - time.monotonic()))
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        return self._process.wait()
