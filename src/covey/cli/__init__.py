"""The `covey` command: argument parsing and printing only."""

import contextlib
import os
import sys
import traceback
from collections.abc import Sequence
from typing import TextIO

from covey.cli.arguments import parse
from covey.errors import InputError, Interrupted, RunError
from covey.privacy.redaction import masked
from covey.user_code.callers_modules import keeping_imports


def main(argv: Sequence[str] | None = None) -> int:
    """Exit with 0 when done, 1 if the run failed, 2 if the input is wrong, and 130 if interrupted."""
    words = list(sys.argv[1:] if argv is None else argv)
    results = _take_stdout() if argv is None else sys.stdout
    try:
        with keeping_imports, contextlib.redirect_stdout(sys.stderr):
            command, arguments = parse([word for word in words if word != "--debug"])
            arguments.owns_process = argv is None
            result = command(arguments)
        with contextlib.suppress(BrokenPipeError):  # as after `covey list | head`
            print(result.text, file=results, flush=True)
        return result.status
    except (InputError, RunError) as error:
        if "--debug" in words:
            print(masked(traceback.format_exc()), end="", file=sys.stderr)
        print(f"covey: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as interruption:
        print(f"covey: {interruption if isinstance(interruption, Interrupted) else 'Interrupted.'}", file=sys.stderr)
        return 130


def _take_stdout() -> TextIO:
    """Keep stdout for results. All else that this process prints, from Python or C, now or at exit, goes to stderr."""
    results = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")
    os.dup2(2, 1)
    return results
