"""Replays for a page or a folder of results."""

import tempfile
from pathlib import Path

from covey.api.evaluation import Match
from covey.storage.files import cannot_write


def replay_of(match: Match, seed: int) -> bytes:
    """The first episode of a match, as a GIF."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return match.film(Path(scratch, "replay.gif"), 1, seed).read_bytes()
    except OSError as error:
        raise cannot_write(Path("a temporary file"), error) from error
