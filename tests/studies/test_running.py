"""Studies on this machine, and on a real Ray cluster of two nodes."""

import json
import os
import shutil
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.projects import TINY, files_holding, write
from support.runs import assert_same_run, covey_command, flags, start_covey, wait_for, weights
from support.studies import SMALL, crawling, write_project

import covey
from covey.storage.folder import RunFolder
from covey.studies.design import Cell
from covey.studies.executors import local
from covey.studies.executors.settings import ExecutorSettings

SETTINGS = {"algos": ["ippo"], "steps": 1200, "episodes": 4, "eval_episodes": 2, "algo_options": SMALL, "quiet": True}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Two seeds that nothing disturbed."""
    home = tmp_path_factory.mktemp("plain")
    return covey.study(envs=[write_project(home / "project")], seeds=2, out=home / "study", **SETTINGS)


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.safetensors")}


def test_each_cell_is_an_ordinary_run_with_a_final_score(plain):
    assert [run.name for run in plain.runs] == ["seed-0", "seed-1"]
    assert any(not np.array_equal(x, weights(plain.runs[1])[name]) for name, x in weights(plain.runs[0]).items())
    final = json.loads((plain.runs[1] / "final.json").read_text())
    assert final["mean_return"] == covey.evaluate(plain.runs[1], episodes=4, seed=1).mean_return


def test_a_failed_cell_stops_no_other_and_a_finished_one_is_skipped(capfd):
    Path("plan").mkdir()
    write_project(Path("plan"))
    Path("plan/study.toml").write_text(
        'algos = ["ippo"]\nenvs = ["slow.py:Slow"]\nseeds = 1\nsteps = 1200\nepisodes = 4\nout = "study"\n'
        "[algo]\nnum_envs = 4\nrollout_steps = 64\nhidden = [8]\n[grid]\nenv.fault = [true, false]"
    )
    status, out, _ = covey_command(capfd, "study", "plan/study.toml")
    assert (status, "1 of 2 runs" in out, "the simulator broke" in out) == (1, True, True)
    assert "ZeroDivisionError" in next(Path("study").glob("*true*/ippo/seed-0.log")).read_text()
    before = stamps(Path("study"))
    assert covey_command(capfd, "study", "plan/study.toml", "--grid.env.fault", "false")[0] == 0
    status, _, err = covey_command(capfd, "study", "plan/study.toml", "--algo.lr", "0.5")
    assert (status, "algo.lr = its default, and now it is 0.5" in err) == (2, True)
    assert stamps(Path("study")) == before


@pytest.mark.slow
def test_a_killed_cell_is_retried_and_an_interrupted_study_continues(plain, tmp_path):
    brake, env = tmp_path / "brake", write_project(tmp_path / "project")
    brake.touch()
    words = ["study", "--algos=ippo", f"--envs={env}", "--seeds=1", "--steps=1200", "--eval-episodes=2", "--out=study"]
    words += [*flags(SMALL), f"--env.brake={brake}", "--workers=1"]
    process, run = start_covey(*words), Path("study") / plain.runs[0].relative_to(plain.path)
    (first,) = crawling(brake, run, process)
    os.kill(first, signal.SIGKILL)
    wait_for(lambda: len(crawling(brake, run, process)) == 2, process)
    process.send_signal(signal.SIGINT)
    assert (process.wait(60), "goes on from its last checkpoint" in process.stderr.read()) == (130, True)
    assert not any(map(psutil.pid_exists, crawling(brake, run)))
    brake.unlink()
    assert start_covey(*words).wait(200) == 0
    assert_same_run(run, plain.runs[0])


def test_runs_wait_for_memory(monkeypatch):
    class Process:
        def __init__(self, job, folder, *_):
            self.need, self.waits = {"big": 9e9, "small": 2e9}[folder.name], True

        def admit(self):
            self.waits = False

        def poll(self, stop):
            return None

    monkeypatch.setattr(local, "JobProcess", Process)
    monkeypatch.setattr(local, "free_host_memory", lambda: 12e9)
    executor = local.LocalExecutor(ExecutorSettings(jobs=4))
    for name in ("a/big", "b/big", "small"):
        executor.waiting.append(local.Job(Path(name), Cell("spread", "ippo", 0, "ippo", "spread", {}), 1))
    for _ in range(4):
        assert list(executor.poll()) == []
    assert [process.waits for process in executor._processes()] == [False, True]


@pytest.mark.slow
def test_a_study_takes_typed_settings_and_a_lambda():
    from support.hosted import Toy

    done = covey.study([covey.IPPO(**SMALL)], [lambda: Toy(pay=3.0)], seeds=1, steps=4000, out="study", quiet=True)
    assert json.loads((done.runs[0] / "final.json").read_text())["mean_return"] == 15
    assert covey.report(done).table[1][:2] == ["lambda", "ippo num_envs=4 rollout_steps=64 hidden=8"]
    with pytest.raises(covey.InputError, match="cannot be sent"):
        covey.study("ippo", [lambda lock=threading.Lock(): Toy()], out="other", quiet=True)  # noqa: B008


def test_a_cluster_that_ray_would_not_find_is_refused(monkeypatch):
    monkeypatch.setattr("ray.util.get_node_ip_address", lambda: "127.0.0.2")
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(covey.InputError, match="loopback alone"):
        covey.study("ippo", "matrix", out="study", ray=f"127.0.0.1:{server.getsockname()[1]}")


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """Ray's head asks the clouds' metadata addresses where it runs, unless this file in the home folder tells it."""
    (home := tmp_path / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    for name, value in {"HOME": str(home), "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def cluster(offline):
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=1, object_store_memory=10**8, include_dashboard=False, node_ip_address="127.0.0.1")
    yield cluster
    cluster.shutdown()


@pytest.mark.slow
def test_a_cluster_that_loses_a_node_gives_the_weights_of_this_machine(plain, cluster, tmp_path, caplog):
    brake, env, cell = tmp_path / "brake", write_project(tmp_path / "project"), plain.runs[0].parent
    options = {"env_options": {"brake": str(brake)}, "ship": ["project/pay.txt"], "ray": cluster.address}
    options["workers"] = 1  # or the slowed simulator would be given more processes
    runs = [Path("study", *cell.parts[-2:], f"seed-{seed}") for seed in range(3)]
    covey.study(envs=[env], seeds=[2], out="study", **SETTINGS, **options)
    finished = stamps(runs[2])
    brake.touch()
    with ThreadPoolExecutor(1) as background:
        study = background.submit(covey.study, envs=[env], seeds=3, out="study", **SETTINGS, **options)
        try:
            wait_for(lambda: study.done() or all(len(crawling(brake, run)) == 2 for run in runs[:2]))
            for process in map(psutil.Process, crawling(brake, runs[0])):
                assert (Path(process.cwd()) / "project" / "helpers" / "base.py").exists()
                assert Path(process.cwd()) != Path.cwd()
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
            wait_for(lambda: "goes on from its last checkpoint" in caplog.text)
        finally:
            brake.unlink()
        assert study.result().failures == {}
    for ours, theirs in zip(runs, plain.runs, strict=False):
        assert_same_run(ours, theirs)
    assert stamps(runs[2]) == finished != {}
    assert covey.evaluate(runs[0], episodes=2).mean_return > 0


@pytest.mark.ci
def test_a_node_is_sent_the_files_of_an_algorithm_a_network_and_an_encoder(cluster):
    examples = Path(__file__).parents[2] / "examples"
    for folder, name in (("methods", "off_policy.py"), ("networks", "network.py"), ("encoders", "network.py")):
        Path(folder).mkdir()
        shutil.copy(examples / name, folder)
    where = "import pathlib\nassert pathlib.Path(__file__).parents[1] == pathlib.Path.cwd()\n"
    for file in Path().glob("*/*.py"):  # a node that imported the original, and not its own copy, would fail
        file.write_text(where + file.read_text())
    settings = {"algo_options": {"critic_network": "networks/network.py:MinimalGRU"}, "seeds": 1, "steps": 500}
    settings |= {"encoder": "encoders/network.py:FourierFeatures", "episodes": 2, "ray": cluster.address}
    done = covey.study("methods/off_policy.py:Qatten", "matrix", out="study", quiet=True, **settings)
    assert done.failures == {}
    config = RunFolder(done.runs[0]).read_config()
    assert config["origins"]["all"] == f"{Path('methods/off_policy.py').resolve()}:Qatten"
    assert covey.evaluate(done.runs[0], episodes=2).episodes == 2


@pytest.mark.ci
def test_a_node_gets_a_secret_and_names_its_run_in_wandb_as_this_machine_would(cluster):
    key, source = "k3y-0f-the-c1ty", "def make(api_key):\n    print('using', api_key)\n    assert len(api_key) == 15\n"
    write({"city.py": f"from support.hosted import Toy\n{source}    return Toy()"})
    settings = {"seeds": 1, "episodes": 1, "env_options": {"api_key": key}, "wandb": "test", **TINY}
    done = covey.study("ippo", "city.py:make", out="trial", ray=cluster.address, **settings)
    assert done.failures == {}
    assert "using <secret>" in next(Path("trial").rglob("seed-0.log")).read_text()
    assert files_holding(key, "trial") == []
    task, sent = done.runs[0].parents[1].name, next(done.runs[0].glob("wandb/offline*/*.wandb")).read_bytes()
    assert (f"ippo on {task}, seed 0".encode() in sent, f"trial/{task}/ippo".encode() in sent) == (True, True)


@pytest.mark.slow
def test_a_study_runs_through_rays_client(plain, offline, tmp_path):
    from ray.cluster_utils import Cluster

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    head = {"num_cpus": 1, "object_store_memory": 10**8, "include_dashboard": False, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=head | {"ray_client_server_port": port})
    try:
        wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
        options = {"ship": ["project/pay.txt"], "ray": f"ray://127.0.0.1:{port}"}
        done = covey.study(envs=[write_project(tmp_path / "project")], seeds=1, out="study", **SETTINGS, **options)
    finally:
        cluster.shutdown()
    assert_same_run(done.runs[0], plain.runs[0])


def test_a_client_address_without_rays_client_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc", None)
    with pytest.raises(covey.InputError, match=r"pip install '.\[ray\]'"):
        covey.study("ippo", "matrix", out="study", ray="ray://127.0.0.1:1")
