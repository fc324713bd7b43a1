"""A policy file is made for sharing, so it holds no absolute path. The user's own paths are found again.

In place of a text with a path, the file has that text without its folders, and a hash of the whole. The whole text is
in the run's config and in the user's records.
"""

import contextlib
import re
from pathlib import Path
from typing import Any

from covey.errors import InputError
from covey.privacy.redaction import map_texts, without_folders
from covey.storage.config_files import read_toml
from covey.user_code.trust import add_record, record_name, user_records

_WITH_HASH = re.compile(r"(?s)(.*) <([0-9a-f]{32})>")


def without_local_paths(value: Any) -> Any:
    def shortened(text: str) -> str:
        if (short := without_folders(text)) == text:
            return text
        add_record("paths", record_name(text), text)
        return f"{short} <{record_name(text)}>"

    return map_texts(shortened, value)


def with_local_paths(value: Any, run: Path) -> Any:
    """A path that is not known here keeps its short form."""
    in_config: dict[str, str] = {}
    with contextlib.suppress(InputError):
        map_texts(lambda text: in_config.setdefault(record_name(text), text), read_toml(run / "config.toml"))

    def restored(text: str) -> str:
        if not (match := _WITH_HASH.fullmatch(text)):
            return text
        with contextlib.suppress(OSError):
            return in_config.get(match[2]) or (user_records("paths") / match[2]).read_text("utf-8", "surrogateescape")
        return match[1]

    return map_texts(restored, value)
