"""The `covey` command: argument parsing and printing only."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator, Sequence

from covey.cli.arguments import parse
from covey.core.errors import InputError, Interrupted, RunError


def main(argv: Sequence[str] | None = None) -> int:
    """Exit with 0 when done, 1 if the run failed, 2 if the input is wrong, and 130 if interrupted."""
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        with _printing_to_stderr():
            command, arguments = parse([word for word in words if word != "--debug"])
            result = command(arguments)
        print(result.text, flush=True)
        return result.status
    except (InputError, RunError) as error:
        if "--debug" in words:
            traceback.print_exc()
        print(f"covey: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as interruption:
        print(f"covey: {interruption if isinstance(interruption, Interrupted) else 'Interrupted.'}", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as after `covey list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 0


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Keep stdout for results, whatever an environment prints, from Python or from C."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
