import os
from pathlib import Path

import pytest

# Set before JAX is imported, and inherited by the commands that tests start.
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / ".pytest_cache" / "user")
os.environ["PYTHONPATH"] = str(Path(__file__).parent)
os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ.pop("DISPLAY", None)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    from covey.core.errors import warn_once

    monkeypatch.chdir(tmp_path)
    warn_once.cache_clear()
