"""Several instances of a Python environment, stepped together in this process or in workers."""

import contextlib
import mmap
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections import deque
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.core import EnvSpec
from covey.envs.python_env import TRAINING, InstanceIndex, PythonEnv, RuleError, user_failure
from covey.envs.spaces.rows import Rows, float_arrays, row_layout
from covey.envs.stepping.base import REST, STEP, Choices, Commands, Pool, Vectors
from covey.envs.stepping.counting import count_steps
from covey.envs.stepping.instance import Instance
from covey.envs.stepping.signals import handle_here
from covey.envs.stepping.varied import VariedInstance
from covey.envs.stepping.vector import VectorPool
from covey.errors import USER_CODE_ERRORS, InputError, RunError, log

_SECONDS_TO_CLOSE = 3.0
_SECONDS_TO_START = 120.0  # beyond the timeout: a first import can be slow
_WORKER_VARIABLES = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}


def open_pool(env: PythonEnv, count: int, workers: int, timeout: float, purpose: int = TRAINING) -> Pool:
    if env.is_vector:
        return VectorPool(env, count)
    indices = [InstanceIndex(1 + i, purpose, count) for i in range(count)]
    if env.one_per_process:
        return WorkerPool(env, indices, count, timeout)
    return LocalPool(env, indices) if workers == 1 else WorkerPool(env, indices, min(workers, count), timeout)


class LocalPool(Pool):
    def __init__(
        self, env: PythonEnv, indices: Sequence[InstanceIndex], memory: NDArray[np.uint8] | None = None
    ) -> None:
        self.rows, self._first_index = Rows(env.spec, (len(indices),), memory), max(indices[0].worker_index - 1, 0)
        self._floats = float_arrays(self.rows.step)
        self.instances: list[Instance | VariedInstance] = []
        try:
            for i, index in enumerate(indices):
                place = self.rows.view(i), self.rows.shaping[i]
                if env.build_numbers:
                    self.instances.append(VariedInstance(env, index, *place))
                else:
                    self.instances.append(Instance(env, env.start_game(index=index), *place))
        except USER_CODE_ERRORS as error:
            self.close()
            if isinstance(error, InputError | RuleError):
                raise
            raise RunError(
                f"{user_failure(error, 'while one more instance was being built')}\n"
                "If it allows only a few instances, lower --algo.num-envs, or give --assume one_per_process."
            ) from error

    def advance(self, commands: Commands, discrete: Choices, continuous: Vectors) -> None:
        i, orders, choices = 0, commands.tolist(), discrete.tolist()
        count_steps(orders.count(STEP))
        try:
            for i, order in enumerate(orders):
                if order == STEP:
                    self.instances[i].step(choices[i], continuous[i])
                elif order != REST:
                    self.instances[i].reset(order, self.starts[i])
            if not all(np.isfinite(array).all() for array in self._floats):
                for i in range(len(commands)):
                    self.instances[i].require_finite()
        except USER_CODE_ERRORS as error:
            raise user_failure(error, f"in instance {self._first_index + i}, {self.instances[i].place}") from error

    def close(self) -> None:
        while self.instances:
            self.instances.pop().close()


class WorkerPool(Pool):
    """Workers are fresh interpreters: they load neither JAX nor the main script, so that needs no guard.

    Steps and actions pass through shared memory. A worker's socket wakes it with any `starts`, and returns errors. Its
    instances are in two groups, so that it can step one while the actions for the other are chosen.
    """

    def __init__(self, env: PythonEnv, indices: Sequence[InstanceIndex], workers: int, timeout: float) -> None:
        import cloudpickle

        count = len(indices)
        if os.name != "posix":
            who = "A simulator with one instance in a process" if env.one_per_process else "--workers above 1"
            raise InputError(f"{who} needs worker processes, and so Linux, macOS or WSL.")
        try:
            description = cloudpickle.dumps(env)
        except Exception as error:
            raise InputError(
                f"The environment's factory cannot be sent to a worker ({error}). Put it in a file and name it as "
                "file.py:factory" + ("." if env.one_per_process else ", or give --workers 1.")
            ) from error
        self._timeout, self._episodes = timeout, [(0, 0)] * count  # seed and step, for error messages
        self._workers: list[_Worker] = []
        self._groups: list[tuple[int, slice]] = []  # each with the number of its worker
        self._deadlines: dict[int, float] = {}  # of the workers that are busy
        self._selector = selectors.DefaultSelector()
        try:
            with tempfile.TemporaryFile() as file:
                self._commands, self._discrete, self._continuous, rows = _shared_arrays(env.spec, count, file.fileno())
                rows[:] = Rows(env.spec, ()).bytes
                self.rows = Rows(env.spec, (count,), rows)
                for number, share in enumerate(np.array_split(np.arange(count), workers)):
                    self._workers.append(_Worker(_as_slice(share), file.fileno()))
                    self._groups += [(number, _as_slice(half)) for half in np.array_split(share, min(len(share), 2))]
                    self._selector.register(self._workers[-1].connection, selectors.EVENT_READ, number)
            for number in range(workers):
                own = {group: share for group, (its, share) in enumerate(self._groups) if its == number}
                self._wake(min(own), pickle.dumps((sys.path, description, indices, own)), _SECONDS_TO_START)
            self._wait_for_all()
        except BaseException:
            self.close()
            raise

    @property
    def groups(self) -> list[slice]:
        return [share for _, share in self._groups]

    def advance(self, commands: Commands, discrete: Choices, continuous: Vectors) -> None:
        self._wait_for_all()  # in case an interruption left some busy
        for number, share in enumerate(self.groups):
            self.start(number, commands[share], discrete[share], continuous[share])
        self._wait_for_all()

    def start(self, group: int, commands: Commands, discrete: Choices, continuous: Vectors) -> None:
        share = self._groups[group][1]
        self._commands[share], self._discrete[share], self._continuous[share] = commands, discrete, continuous
        orders = commands.tolist()
        count_steps(orders.count(STEP))
        for i, order in enumerate(orders, share.start):
            seed, step = self._episodes[i]
            self._episodes[i] = (order, 0) if order >= 0 else (seed, step + (order == STEP))
        self._wake(group, pickle.dumps((group, self.starts[share] if max(orders) >= 0 else None)))

    def finished(self) -> list[int]:
        while not (answered := [key.data for key, _ in self._selector.select(min(1.0, self._timeout))]):
            for number, deadline in self._deadlines.items():
                worker = self._workers[number]
                if worker.process.poll() is not None:  # a child of a dead worker can hold its socket open
                    raise self._ended(worker)
                if time.monotonic() >= deadline:
                    how = f"gave no answer for {self._timeout:g} s (if it is only slow, raise --worker-timeout)"
                    raise self._lost(worker, how)
        done = []
        for number in answered:
            try:
                error = self._workers[number].connection.recv_bytes()
            except (EOFError, OSError):
                raise self._ended(self._workers[number]) from None
            if error:
                raise pickle.loads(error)
            done.append(self._workers[number].waiting.popleft())
            if self._workers[number].waiting:
                self._deadlines[number] = time.monotonic() + self._timeout
            else:
                del self._deadlines[number]
        return done

    def close(self) -> None:
        for worker in self._workers:
            worker.connection.close()
        self._selector.close()
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        while self._workers:
            self._workers.pop().end(deadline)

    def _wake(self, group: int, message: bytes, spare_seconds: float = 0.0) -> None:
        number = self._groups[group][0]
        self._deadlines.setdefault(number, time.monotonic() + self._timeout + spare_seconds)
        self._workers[number].waiting.append(group)
        with contextlib.suppress(OSError):  # a dead worker is reported when its answer is missed
            self._workers[number].connection.send_bytes(message)

    def _wait_for_all(self) -> None:
        while self._deadlines:
            self.finished()

    def _ended(self, worker: "_Worker") -> RunError:
        status = worker.end(time.monotonic() + _SECONDS_TO_CLOSE)
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        return self._lost(worker, how)

    def _lost(self, worker: "_Worker", how: str) -> RunError:
        places = ", ".join(f"seed {seed} at step {step}" for seed, step in self._episodes[worker.share])
        return RunError(f"A worker {how}. Its environments were playing: {places}.")


class _Worker:
    def __init__(self, share: slice, shared_file: int) -> None:
        ours, theirs = socket.socketpair()
        self.share, self.connection = share, Connection(ours.detach())
        self.waiting = deque[int]()  # the groups that it has yet to answer for
        with theirs:
            # In a session of its own, so that Ctrl-C reaches only the trainer, and its children can be ended with it.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(shared_file)],
                pass_fds=[theirs.fileno(), shared_file],
                stdin=subprocess.DEVNULL,
                stdout=2,
                start_new_session=True,
                env=_WORKER_VARIABLES | os.environ,
            )

    def end(self, deadline: float) -> int:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0.0, deadline - time.monotonic()))
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        return self.process.wait()


def _as_slice(numbers: NDArray[np.int_]) -> slice:
    return slice(int(numbers[0]), int(numbers[-1]) + 1)


def _shared_arrays(spec: EnvSpec, count: int, descriptor: int) -> list[NDArray[Any]]:
    """The instances' commands, the two parts of their actions, and their rows, in a file that every process maps."""
    fields = [
        ("commands", np.int64, (count,)),
        ("discrete", np.int32, (count, spec.size, spec.heads)),
        ("continuous", np.float32, (count, spec.size, spec.dims)),
        ("rows", np.uint8, (count, row_layout(spec).itemsize)),
    ]
    os.ftruncate(descriptor, length := np.dtype(fields).itemsize)
    block = np.frombuffer(mmap.mmap(descriptor, length), np.dtype(fields))
    return [block[name][0] for name, *_ in fields]


def _work(connection: Connection, shared_file: int) -> None:
    """The whole life of a worker's process."""
    parent = os.getppid()
    # A scheduler may signal every process at once. The trainer needs its workers until it has saved.
    handle_here(signal.SIGTERM, lambda number: None)
    threading.Thread(target=_follow_parent, args=(parent,), daemon=True).start()
    with connection, contextlib.suppress(EOFError, ConnectionError):
        try:
            _serve(connection, shared_file)
        except (InputError, RunError) as error:
            connection.send_bytes(pickle.dumps(error))
    time.sleep(0.05)  # a killed trainer's socket closes just before it is seen to be gone
    if os.getppid() != parent:
        os.killpg(0, signal.SIGKILL)  # it cannot end what the environments left running


def _serve(connection: Connection, shared_file: int) -> None:
    """On each message, have a group carry out its commands in the shared memory, and answer with nothing."""
    sys.path[:], description, indices, shares = pickle.loads(connection.recv_bytes())
    # The trainer has built the environment once, and has shown its warnings.
    log.disabled, show, warnings.showwarning = True, warnings.showwarning, lambda *_, **__: None
    try:
        env = pickle.loads(description)
    except Exception as error:
        raise user_failure(error, "while a worker imported it") from error
    *inputs, rows = _shared_arrays(env.spec, len(indices), shared_file)
    with contextlib.ExitStack() as stack:
        pools = {
            group: stack.enter_context(contextlib.closing(LocalPool(env, indices[share], rows[share])))
            for group, share in shares.items()
        }
        log.disabled, warnings.showwarning = False, show
        while True:
            connection.send_bytes(b"")
            group, starts = pickle.loads(connection.recv_bytes())
            pools[group].starts[:] = starts or pools[group].starts
            pools[group].advance(*(array[shares[group]] for array in inputs))


def _follow_parent(parent: int) -> None:
    """End with the trainer, even if it was killed while an environment hung."""
    while os.getppid() == parent:
        time.sleep(0.5)
    time.sleep(1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _work(Connection(int(sys.argv[1])), int(sys.argv[2]))
