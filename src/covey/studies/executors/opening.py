"""Opening the executor that the settings ask for, on a locked folder."""

import contextlib
import signal
import threading
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from covey.errors import InputError
from covey.storage.folder import RunFolder
from covey.studies.executors.base import Executor
from covey.studies.executors.local import LocalExecutor
from covey.studies.executors.settings import ExecutorSettings


@contextlib.contextmanager
def working_in(path: Path, settings: ExecutorSettings, configs: Collection[Mapping[str, Any]]) -> Iterator[Executor]:
    """An executor for runs with these `configs`, while the folder is locked and SIGTERM acts as Ctrl-C does."""
    if path.is_file() or RunFolder(path).config_path.exists():
        raise InputError(f"{path} is a file or a single run. Give a folder for many runs with --out.")
    with contextlib.ExitStack() as stack:
        if settings.ray:
            from covey.studies.executors.cluster import RayExecutor

            executor: Executor = stack.enter_context(contextlib.closing(RayExecutor(settings)))
        else:
            wants_gpu = any(config.get("device") != "cpu" for config in configs)
            executor = LocalExecutor(settings, wants_gpu, max(config.get("devices", 1) for config in configs))
        stack.enter_context(RunFolder(path).locked())
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):  # a shell's background job starts with the first ignored
                before = signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, before or signal.SIG_DFL)
        yield stack.enter_context(executor)
