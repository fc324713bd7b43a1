import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from covey.cli import main
from covey.storage.files import load_arrays

SUPPORT = Path(__file__).parent
COVEY = [sys.executable, "-m", "covey"]


def flags(settings, group="algo."):
    return [
        f"--{group}{key}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
        for key, value in settings.items()
    ]


def covey_process(*words, **options):
    return subprocess.run([*COVEY, *map(str, words)], capture_output=True, text=True, timeout=300, **options)


def covey_command(capfd, *words):
    """In this process: the exit status, stdout and stderr."""
    status = main(list(map(str, words)))
    return status, *capfd.readouterr()


def start_covey(*words):
    return subprocess.Popen([*COVEY, *map(str, words)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for(condition, process=None, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def checkpoints(run):
    return sorted(Path(os.fspath(run), "checkpoints").glob("[0-9]*.safetensors"))


def weights(run):
    return load_arrays(Path(os.fspath(run), "policy.safetensors"))[0]


def assert_same_run(a, b):
    """Bit for bit: the whole state, and every metric that is not the clock's."""
    from covey.storage.folder import RunFolder

    first, second = (load_arrays(checkpoints(run)[-1])[0] for run in (a, b))
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)
    rows = [RunFolder(Path(os.fspath(run))).read_metrics() for run in (a, b)]
    timeless = [[{k: v for k, v in row.items() if "second" not in k} for row in run] for run in rows]
    assert timeless[0] == timeless[1]


def stop_at(steps):
    return lambda report: report.stop() if report.steps >= steps else None


def play(policy, env, seed):
    """One episode in a plain PettingZoo loop. Gives each agent's return."""
    observations, infos = env.reset(seed=seed)
    policy.reset(seed=seed)
    returns = dict.fromkeys(env.agents, 0.0)
    while env.agents:
        actions = policy.act({agent: observations[agent] for agent in env.agents}, infos)
        assert all(env.action_space(agent).contains(action) for agent, action in actions.items())
        observations, rewards, _, _, infos = env.step(actions)
        for agent, reward in rewards.items():
            returns[agent] = returns.get(agent, 0.0) + reward
    return returns
