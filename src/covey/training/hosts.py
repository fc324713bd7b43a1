"""One run over several hosts. The first has the loop and the folder, and tells the others what to compute with it."""

import enum
import os
import zlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from covey.core.arrays import is_key
from covey.errors import InputError, RunError
from covey.training.collectors.base import Collector
from covey.training.iteration import RunState, Stats, steps_taken
from covey.training.sharding import own_copy

_ADDRESS, _COUNT, _NUMBER = "JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID"
_SECONDS_WITHOUT_HEARTBEAT = 30


class HostLost(Exception):
    """It is no `RunError`, on which the loop would save a checkpoint, because a part of the state is gone."""


class _Order(enum.IntEnum):
    COMPARE, PLACE, ADVANCE, GATHER, STOP = range(5)


def join_hosts(devices: int) -> None:
    """Connect to the run's other processes, if it has any. This must come before JAX first computes."""
    count = os.environ.get(_COUNT) if _ADDRESS in os.environ else None
    count = count or os.environ.get("SLURM_STEP_NUM_TASKS", "1")
    if devices == 1 or jax.distributed.is_initialized() or (count == "1" and _ADDRESS not in os.environ):
        return
    number = os.environ.get(_NUMBER, os.environ.get("SLURM_PROCID", ""))
    if not (count.isdigit() and number.isdigit() and int(number) < int(count)):
        raise InputError(f"With {_ADDRESS}, set {_COUNT} to the number of processes, and {_NUMBER} to one below it.")
    if devices % int(count):
        raise InputError(f"--devices counts those of all {count} processes, so give a multiple of {count}.")
    try:
        jax.config.update("jax_enable_preemption_service", False)  # which would swallow SIGTERM
        jax.config.update("jax_num_cpu_devices", devices // int(count))
        jax.distributed.initialize(
            num_processes=int(count), process_id=int(number), heartbeat_timeout_seconds=_SECONDS_WITHOUT_HEARTBEAT
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot join the other hosts: {error} Check {_ADDRESS}, and start training before JAX computes."
        ) from error


def is_follower(devices: int) -> bool:
    """Whether this process only helps with a run on so many devices."""
    return devices > 1 and jax.distributed.is_initialized() and jax.process_index() > 0


class LeadingCollector(Collector):
    """The first host's. `settings` describes the run, so that the others can tell whether they were given the same."""

    def __init__(self, collector: Collector, settings: str) -> None:
        self._collector, self._settings, self._is_connected = collector, settings, True

    def template(self) -> RunState:
        return self._collector.template()

    def compile(self) -> int:
        return self._collector.compile()

    def start(self) -> RunState:
        return self._collector.start()

    def read(self, state: RunState, reader: Callable[..., Any], *arguments: Any) -> Any:
        return self._collector.read(state, reader, *arguments)

    def place(self, state: RunState) -> RunState:
        self._together(lambda: None, _Order.COMPARE, zlib.crc32(self._settings.encode()))
        placed: RunState = self._together(lambda: self._collector.place(_from_first_host(state)), _Order.PLACE)
        return placed

    def whole(self, state: RunState) -> RunState:
        whole: RunState = self._together(lambda: self._collector.whole(state), _Order.GATHER)
        return whole

    def advance(
        self, state: RunState, total: int, steps: int, iterations: int, interrupted: Callable[[], bool]
    ) -> tuple[RunState, Stats | None]:
        limits = total, steps, iterations
        results: tuple[RunState, Stats | None] = self._together(
            lambda: self._collector.advance(state, *limits, interrupted), _Order.ADVANCE, *limits
        )
        return results

    def close(self) -> None:
        if self._is_connected:
            self._together(lambda: None, _Order.STOP)
            self._is_connected = False

    def _together(self, work: Callable[[], Any], order: _Order, *numbers: int) -> Any:
        try:
            _broadcast(np.array([order, *numbers, 0, 0, 0][:4], np.int64))
            return work()
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            self._is_connected = False
            raise HostLost(f"Another host has stopped or cannot be reached ({error!s:.200}).") from error


def follow(collector: Collector, settings: str) -> int:
    """Compute with the first host until it stops, and give the steps that the run has then taken."""
    state, is_placed = collector.template(), False
    try:
        while True:
            order, *numbers = _broadcast(np.zeros(4, np.int64)).tolist()
            if order == _Order.COMPARE and numbers[0] != zlib.crc32(settings.encode()):
                raise InputError(
                    "This host's settings or versions are not the first host's. Give every host the same command, "
                    "with --algo.replay-steps if their free memory differs."
                )
            if order == _Order.STOP and not is_placed:
                raise RunError("The first host stopped before training began. See what it printed.")
            if order == _Order.PLACE:
                is_placed = True
                state = collector.place(_from_first_host(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), state)))
            elif order == _Order.ADVANCE:
                total, steps, iterations = numbers
                state = collector.advance(state, total, steps, iterations, lambda: False)[0]
            elif order == _Order.GATHER:
                collector.whole(state)
            elif order == _Order.STOP:
                return steps_taken(own_copy(state.steps))
    except InputError:
        raise
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise RunError(f"Another host has stopped or cannot be reached ({error!s:.200}).") from error


def _from_first_host(state: RunState) -> RunState:
    leaves, structure = jax.tree.flatten(state)
    arrays = [np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf) for leaf in leaves]
    received = _broadcast(np.concatenate([array.reshape(-1).view(np.uint8) for array in arrays]))
    parts = np.split(received, np.cumsum([array.nbytes for array in arrays[:-1]]))
    arrays = [part.view(array.dtype).reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]
    pairs: Any = zip(arrays, leaves, strict=True)
    restored = [jax.random.wrap_key_data(array, dtype=like.dtype) if is_key(like) else array for array, like in pairs]
    whole: RunState = jax.tree.unflatten(structure, restored)
    return whole


def _broadcast(array: NDArray[Any]) -> NDArray[Any]:
    """The first host's array. It travels as bytes, so that every bit arrives."""
    from jax.experimental.multihost_utils import broadcast_one_to_all

    return np.asarray(broadcast_one_to_all(array.view(np.uint8)), np.uint8).view(array.dtype)
