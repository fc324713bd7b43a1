"""The record of the code that this user has named on this machine, and the permission that `--trust` gives."""

import contextlib
import contextvars
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeVar

import platformdirs

from covey.errors import InputError
from covey.user_code.callers_modules import keeping_imports

_P = ParamSpec("_P")
_R = TypeVar("_R")
_named: set[str] = set()  # by this process, which needs no file for them
# Under --trust, the keys that only the flag has let through. They do not count as named.
_allowed: contextvars.ContextVar[set[str] | None] = contextvars.ContextVar("allowed by --trust", default=None)


class Permissions(NamedTuple):
    """What a process may run, for a job that may start on a machine with another home folder."""

    named: frozenset[str]
    allowed: frozenset[str] | None

    @classmethod
    def current(cls) -> "Permissions":
        recorded = {entry.name for entry in user_records("trusted").glob("*")}
        return cls(frozenset(_named | recorded), None if (allowed := _allowed.get()) is None else frozenset(allowed))

    def adopt(self) -> None:
        _named.update(self.named)
        _allowed.set(None if self.allowed is None else set(self.allowed))


def user_records(kind: str) -> Path:
    """A folder with a small file for each record, so that processes and machines can share it without a lock."""
    return platformdirs.user_data_path("covey") / kind


def add_record(kind: str, name: str, text: str) -> None:
    """Training does not need the record, so a home folder that cannot be written is no error."""
    with contextlib.suppress(OSError):
        user_records(kind).mkdir(parents=True, exist_ok=True)
        if not (user_records(kind) / name).exists():
            (user_records(kind) / name).write_text(text, "utf-8", "surrogateescape")


def record_name(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]


def remember(keys: Iterable[str]) -> None:
    """Record that the user has named the code which these keys stand for."""
    for name in set(map(record_name, keys)) - (_allowed.get() or set()):
        _named.add(name)
        add_record("trusted", name, "")


def note(key: str) -> None:
    """The same for this process and its jobs alone."""
    _named.add(record_name(key))


def is_named(key: str) -> bool:
    with contextlib.suppress(OSError):
        return record_name(key) in _named or (user_records("trusted") / record_name(key)).exists()
    return False


def is_allowed_by_flag(keys: Iterable[str]) -> bool:
    if (allowed := _allowed.get()) is not None:
        allowed.update(record_name(key) for key in keys if not is_named(key))
    return allowed is not None


@contextlib.contextmanager
def _trusting() -> Iterator[None]:
    token = _allowed.set(_allowed.get() or set())
    try:
        yield
    finally:
        _allowed.reset(token)


def honours_trust(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """For a function with the keyword `trust`. If that is true, all that the call opens may run the code it names.

    Such a function imports the user's code, so it also leaves the caller's own imports as they were.
    """

    @functools.wraps(function)
    def with_permission(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if not isinstance(trust := kwargs.get("trust", False), bool):
            raise InputError(f"trust must be True or False, not {trust!r}.")
        with keeping_imports, _trusting() if trust else contextlib.nullcontext():
            return function(*args, **kwargs)

    return with_permission
