"""Where the user's files lie on a cluster's node, to which a job has brought copies of them."""

import os
from pathlib import Path

# On a cluster's node, this variable has the folder under which the job's files lie, with their original paths.
SHIPPED_ROOT = "_COVEY_SHIPPED_ROOT"


def shipped_path(path: Path, root: Path) -> Path:
    """Where another machine's file lies on this one."""
    return root / path.relative_to(path.anchor)


def local_copy(path: Path) -> Path:
    """On a cluster's node, the copy of a file that was sent with the job."""
    if SHIPPED_ROOT in os.environ and (copy := shipped_path(path, Path(os.environ[SHIPPED_ROOT]))).exists():
        return copy
    return path


def unshipped(path: Path) -> Path:
    """On a cluster's node, where the original of a copy lies."""
    if SHIPPED_ROOT in os.environ and path.is_relative_to(root := Path(os.environ[SHIPPED_ROOT]).resolve()):
        return path.anchor / path.relative_to(root)
    return path
