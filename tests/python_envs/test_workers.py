import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.hosted import Faulty, GlobalRandom, Solitary, Toy
from support.rows import source
from support.runs import SUPPORT, assert_same_run, wait_for

import covey
from covey.envs.stepping.pools import STEP, open_pool


def play(python_env, count, workers, steps, timeout=30):
    generator, history = np.random.default_rng(0), []
    with contextlib.closing(open_pool(python_env, count, workers, timeout)) as pool:
        for t in range(steps):
            commands = np.where(pool.rows.step.last | (t == 0), 1000 * t + np.arange(count), STEP)
            pool.advance(
                commands, generator.integers(2, size=(count, 2, 1), dtype=np.int32), np.zeros((count, 2, 0), "f")
            )
            history.append(pool.rows.bytes.copy())
    return np.stack(history)


@pytest.fixture(autouse=True)
def _no_child_is_left_behind():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.parametrize("env", [lambda: Toy(length=3), GlobalRandom])
def test_rows_do_not_depend_on_the_number_of_workers(env):
    python_env = source(env).env
    alone = play(python_env, 5, 1, 20)
    assert (alone == play(python_env, 5, 3, 20)).all()
    assert (alone[:, 0] != alone[:, 1]).any()


def test_workers_do_not_import_jax():
    class Reporter(Toy):
        def draw(self):
            return int("jax" in sys.modules)

    python_env = source(Reporter).env
    with contextlib.closing(open_pool(python_env, 2, 2, 30)) as pool:
        pool.advance(np.arange(2), np.zeros((2, 2, 1), np.int32), np.zeros((2, 2, 0), "f"))
        assert pool.rows.step.observations[0].vector.reshape(4, 2).tolist() == [[0, 1]] * 4


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            "raise",
            r"(?s)instance (.), at step 5 of the episode with seed 29400\1.*hosted.py.*ZeroDivisionError: the",
        ),
        ("nan", "seed 29400[01]: agent 'agent_1', observation: expected finite numbers, got nan"),
        ("exit", "exited with status 3.*seed 29400[01] at step 5"),
        ("hang", "no answer for 1 s.*--worker-timeout.*seed 29400[01] at step 5"),
    ],
)
def test_a_failing_worker_is_noticed(fault, message):
    with pytest.raises(covey.RunError, match=message):
        play(source(lambda: Faulty(fault, after=250)).env, 2, 2, 400, timeout=1 if fault == "hang" else 30)


def test_an_environment_that_allows_one_instance_a_process():
    assert play(source(Solitary).env, 2, 1, 3).any()
    with pytest.raises(covey.RunError, match="--assume one_per_process"):
        play(source(Solitary, assume=["one_per_process=false"]).env, 2, 1, 3)


def test_a_factory_that_returns_one_instance_is_refused():
    only = Toy()
    with pytest.raises(covey.InputError, match="same environment twice"):
        play(source(lambda: only).env, 2, 1, 3)


def test_hung_workers_end_with_a_killed_trainer_whose_script_has_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(f"""
import pathlib, sys, time
sys.path.insert(0, {str(SUPPORT.parent)!r})
import numpy as np
from support.hosted import Toy
from covey.envs.apis.detection import recognise
from covey.envs.apis.game import Traits
from covey.envs.stepping.pools import open_pool
from covey.envs.probing.probe import PlayRequest, read_spaces

class Stuck(Toy):
    def reset(self, seed=None, options=None):
        pathlib.Path(f"stuck{{seed}}").touch()
        time.sleep(1000)

api = recognise(Toy(), Traits())
env = read_spaces(Stuck, api, api.open(Toy()), PlayRequest())
open_pool(env, 2, 2, 500).advance(np.arange(2), np.zeros(2), np.zeros(2))
""")
    trainer = subprocess.Popen([sys.executable, "script.py"], stderr=subprocess.PIPE)
    wait_for(lambda: len(list(tmp_path.glob("stuck*"))) == 2, trainer)
    workers = psutil.Process(trainer.pid).children()
    trainer.kill()
    trainer.wait()
    assert len(workers) == 2

    def ended(worker):
        with contextlib.suppress(psutil.NoSuchProcess):
            return worker.status() == psutil.STATUS_ZOMBIE
        return True

    wait_for(lambda: all(map(ended, workers)), seconds=20)


@pytest.mark.ci
def test_workers_that_run_ahead_of_each_other_give_the_same_run():
    class Uneven(Toy):
        def step(self, actions):
            time.sleep(0.004 * (os.getpid() % 3))
            return super().step(actions)

    options = {"hidden": (8,), "num_envs": 5, "rollout_steps": 60, "recurrent": True}
    settings = {"steps": 300, "eval_episodes": 2, "algo_options": options, "quiet": True}
    assert_same_run(*(covey.train("ippo", Uneven, workers=count, out=str(count), **settings) for count in (1, 3)))


def test_a_slow_worker_holds_up_no_other():
    class Waiting(Toy):
        def reset(self, seed=None, options=None):
            while seed == 1 and not Path("go").exists():
                time.sleep(0.01)
            return super().reset(seed)

    actions = np.zeros((1, 2, 1), np.int32), np.zeros((1, 2, 0), "f")
    with contextlib.closing(open_pool(source(Waiting).env, 2, 2, 30)) as pool:
        pool.start(0, np.array([1]), *actions)
        for command in (2, STEP, STEP):
            pool.start(1, np.array([command]), *actions)
            assert pool.finished() == [1]
        Path("go").touch()
        assert pool.finished() == [0]
