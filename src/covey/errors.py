"""The ways in which Covey fails, and the wording that they share."""

import difflib
import functools
import logging
import re
from collections.abc import Iterable, Sequence
from importlib import import_module
from types import ModuleType

from covey.privacy.redaction import masked

log = logging.getLogger("covey")
USER_CODE_ERRORS = (Exception, SystemExit)  # a user's code that calls exit() has failed too


class _WithoutSecrets(Exception):
    """A message may quote an environment's own error, which may quote a password."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(masked(arg) if isinstance(arg, str) else arg for arg in args))


class InputError(_WithoutSecrets, ValueError):
    """Raised when an argument, a setting or a file cannot be used. The message gives the cause and the fix."""


class UntrustedCode(InputError):
    """A stored run names code that the user has not allowed."""


class MissingSecret(InputError):
    """A stored run needs a secret that the user has not given again."""


class RunError(_WithoutSecrets, RuntimeError):
    """Raised when a run fails after it has started. Everything that the run had already saved is intact."""


class EndlessEpisode(RunError):
    """An episode of an evaluation did not end, so it has no return."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, and a checkpoint was written."""


def _mask_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = masked(record.getMessage()), ()
    return True


log.addFilter(_mask_secrets)


@functools.cache
def warn_once(message: str) -> None:
    log.warning(message)


def unknown(kind: str, name: object, known: Iterable[str], hint: str = "") -> InputError:
    """The error for a name that is not among `known`, with the nearest match or else the whole list."""
    names = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    if nearest:
        return InputError(f"Unknown {kind} {name!r}. Did you mean {names[nearest[0]]!r}?")
    choices = f"Choose from: {', '.join(names.values())}." if names else "There are none to choose from."
    return InputError(f"Unknown {kind} {name!r}. {choices} {hint}".strip())


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which is not installed. In Covey's folder, run: pip install '.[{extra}]'"
        ) from error


def refuse_escapes(name: str, path: str) -> None:
    """Between double quotes, TOML and Python turn the backslashes of a Windows path into control characters."""
    if re.search(r"[\x00-\x1f]", path):
        raise InputError(
            f"{name} is {path!r}, in which a backslash and the letter after it became a control character, such as a "
            "newline or a tab. Write the path with forward slashes, or double each of its backslashes."
        )


def first_few(items: Sequence[str], most: int = 4) -> str:
    """The first few items of a list that may be long, as text."""
    rest = f"; and {len(items) - most:,} more" if len(items) > most else ""
    return "; ".join(items[:most]) + rest


def show_agents(agents: Sequence[str]) -> str:
    return ", ".join(agents) if len(agents) <= 4 else f"{agents[0]} ... {agents[-1]} ({len(agents)} agents)"


def show_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
