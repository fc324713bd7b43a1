import atexit
import gc
import os
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import pytest
from packaging.version import Version

# Set before JAX is imported, and inherited by the commands that tests start.
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"  # which makes lowering quicker
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / ".pytest_cache" / "user")
os.environ["XDG_DATA_HOME"] = tempfile.mkdtemp(prefix="covey-tests-")  # for the record of the code that was named
atexit.register(shutil.rmtree, os.environ["XDG_DATA_HOME"], ignore_errors=True)
os.environ["PYTHONPATH"] = str(Path(__file__).parent)
os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # keeps Ray on loopback
os.environ.pop("DISPLAY", None)


# Slow tests are compiled with optimisations, apart from these files and tests, which train for only a few steps.
MOSTLY_COMPILING = {
    *("test_contracts", "test_debugging", "test_devices", "test_export", "test_gradient_hooks", "test_method_files"),
    *("test_jax_settings", "test_preferences", "test_running", "test_stored_runs", "test_trainer", "test_warm_start"),
    "test_a_first_reward_after_many_zeros_on_the_smallest_batch_stays_finite",
    "test_a_network_resumes_exactly_and_exports",
    "test_every_option_changes_the_update",
    "test_garbage_in_dead_slots_changes_nothing_in_the_papers_forms",
}


def pytest_configure(config):
    """Most tests train for so few steps that compiling is most of their time. These flags cut it to a third."""
    flags = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
    if Version(version("jax")) < Version("0.11"):  # Covey's own programs have this one already
        flags += " --xla_cpu_use_fusion_emitters=false"
    os.environ["XLA_FLAGS"] = flags
    gc.set_threshold(100_000, 20, 100)  # tracing makes many objects, and JAX's caches keep them


@pytest.fixture(autouse=True)
def _optimised_if_marked(request, monkeypatch):
    """XLA reads its flags once, but Covey's own options override any that it does not find there."""
    if request.node.get_closest_marker("optimised"):
        import jax

        jax.jit(lambda: 0)()  # so that XLA has read them, even if this is the first test
        monkeypatch.setenv("XLA_FLAGS", "")


@pytest.fixture(autouse=True, scope="session")
def _shared_probes():
    """Every run of a JAX environment compiles a probe, whose episodes are always the same. Tests share them."""
    from covey.config.environments import source

    play, played = source.play_at_random, {}

    def shared(env):
        kind = type(env.env)
        if not kind.__module__.startswith("support."):
            return play(env)
        key = kind, kind.reset, kind.step, repr(vars(env.env)), env.spec, env.time_limit, env.keep_dead
        if key not in played:
            played[key] = play(env)
        return played[key]

    with mock.patch.object(source, "play_at_random", shared):
        yield


@pytest.fixture(autouse=True, scope="session")
def _blank_curves():
    """Every run draws its curve, which would be a fifth of a small run's time."""
    from covey.api.session import curve

    with mock.patch.object(curve, "draw_curve", lambda path, *shown: path):
        yield


@pytest.fixture(autouse=True)
def _real_curves_if_marked(request, monkeypatch):
    if request.node.get_closest_marker("draws"):
        from covey.storage.plots import draw_curve

        monkeypatch.setattr("covey.api.session.curve.draw_curve", draw_curve)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    from covey.errors import warn_once

    monkeypatch.chdir(tmp_path)
    warn_once.cache_clear()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The collectors know no algorithm, and it is they that clean dead slots, so CI tests them with MAPPO alone."""
    of_collectors = ("test_both_collectors_agree", "test_garbage_in_dead_and_padded_slots_changes_nothing")
    for item in items:
        if item.originalname in of_collectors and "[mappo" not in item.name:
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("slow") and not {item.path.stem, item.originalname} & MOSTLY_COMPILING:
            item.add_marker(pytest.mark.optimised)
        # A file's tests share their runs, so one worker takes them all. Each algorithm's contracts have their own.
        algorithm = item.callspec.id if item.path.name == "test_contracts.py" else ""
        item.add_marker(pytest.mark.xdist_group(item.path.stem + algorithm))
