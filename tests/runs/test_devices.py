"""One run over several devices, and over several hosts."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from support.algorithms import CASES
from support.compiled import Course
from support.hosted import Toy
from support.own import Reinforce
from support.runs import COVEY, assert_same_run, checkpoints, covey_process, flags, stop_at, wait_for, weights

import covey
from covey.core.arrays import masked_mean
from covey.core.parallel import DEVICE_AXIS, data_parallel
from covey.parts.rl.losses import ppo_policy_loss
from covey.parts.rl.normalisers import Moments
from covey.runtime.devices import find_devices
from covey.storage.folder import RunFolder

ci, slow = pytest.mark.ci, pytest.mark.slow
SHORT = {"steps": 1200, "eval_episodes": 2, "quiet": True}
ONE_STEP = {"hidden": (8,), "num_envs": 8, "rollout_steps": 128, "epochs": 1, "minibatches": 1, "max_grad_norm": 0}


def on_two_devices(function, *arrays):
    def parallel(*parts):
        with data_parallel():
            return function(*parts)

    mesh = Mesh(np.array(find_devices(2)), (DEVICE_AXIS,))
    specs = {"in_specs": PartitionSpec(DEVICE_AXIS), "out_specs": PartitionSpec(), "check_vma": False}
    return jax.jit(jax.shard_map(parallel, mesh=mesh, **specs))(*arrays)


def test_the_gradient_over_two_devices_is_that_over_one_though_their_counts_differ():
    generator, optimiser = np.random.default_rng(0), covey.MAPPO(max_grad_norm=0)
    inputs, advantages, valid = generator.normal(size=(16, 3)), generator.normal(size=16), np.arange(16) % 11 < 8

    def step(inputs, advantages, valid):
        first = jax.numpy.array([0.1, -0.2, 0.05])
        gradient = jax.grad(lambda w: ppo_policy_loss(inputs @ w, 0 * advantages, advantages, valid, 0.2))(first)
        moments = optimiser.apply_gradients(first, optimiser.start_optimiser(first), gradient, 1.0)[1]
        return moments.mu.vector, Moments.start(3).update(inputs, valid), masked_mean(advantages, valid)

    assert valid[:8].sum() != valid[8:].sum()
    together, alone = on_two_devices(step, inputs, advantages, valid), jax.jit(step)(inputs, advantages, valid)
    for ours, theirs in zip(jax.tree.leaves(together), jax.tree.leaves(alone), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-7)


@ci
def test_two_devices_train_as_one_does_on_a_task_with_deaths():
    """With one minibatch, both see the same data in every update. The task's large constant makes rounding grow."""
    options = {"algo_options": ONE_STEP, "env_options": {"continuous": True}, **SHORT, "steps": 400}
    one, two = (covey.train("mappo", Course, devices=count, out=str(count), **options) for count in (1, 2))
    assert RunFolder(two.path).read_config()["devices"] == 2
    for number, (ours, theirs) in enumerate(zip(two.metrics, one.metrics, strict=True)):
        for name in ("steps", "episodes", "return", "actor_grad_norm", "critic_grad_norm"):
            assert ours[name] == pytest.approx(theirs[name], rel=1e-2 if number else 1e-5)
    assert np.isfinite(covey.evaluate(two, episodes=2).mean_return)


@pytest.mark.parametrize("case", [pytest.param(c, id=c.name, marks=ci if c.name == "qmix" else slow) for c in CASES])
def test_every_method_resumes_exactly_on_two_devices(case):
    options = {"algo_options": case.remembering(True), "env_options": {"continuous": case.continuous}, **SHORT}
    whole = covey.train(case.name, Course, devices=2, out="whole", **options)
    covey.train(case.name, Course, devices=2, out="halted", callbacks=[stop_at(600)], **options)
    assert_same_run(covey.resume("halted", quiet=True), whole)


@slow
def test_a_python_game_in_self_play_is_split_too():
    options = {"algo_options": ONE_STEP, "self_play": True, "opponent_every": 100, **SHORT}
    one, two = (covey.train("ippo", "support.hosted:Nim", devices=n, out=str(n), **options) for n in (1, 2))
    for name, array in weights(one).items():
        np.testing.assert_allclose(weights(two)[name], array, rtol=1e-2, atol=1e-3, err_msg=name)


@slow
def test_an_algorithm_with_no_base_class_is_given_the_whole_rollout():
    options = {"algo_options": {"hidden": (8,), "num_envs": 4, "rollout_steps": 64}, **SHORT}
    one, two = (covey.train(Reinforce, Toy, devices=count, out=str(count), **options) for count in (1, 2))
    for name, array in weights(one).items():
        np.testing.assert_allclose(weights(two)[name], array, rtol=1e-3, atol=1e-4, err_msg=name)


@slow
def test_copies_that_come_apart_stop_the_run():
    class Forgetful(covey.PQN):
        name = "forgetful"

        def initial_statistics(self, weights, team, shape):
            return jax.numpy.zeros(())

        def prepare(self, state, batch):
            return super().prepare(state, batch)[0], batch.steps.reward.mean()

    with pytest.raises(covey.RunError, match="come apart.*Moments"):
        covey.train(Forgetful, "spread", devices=2, **SHORT)


def test_environments_that_do_not_divide_are_refused():
    with pytest.raises(covey.InputError, match="--algo.num-envs 18"):
        covey.train("mappo", "matrix", devices=3, algo_options={"num_envs": 16})


def start_hosts(*words):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    variables = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address, "JAX_NUM_PROCESSES": "2"}
    return [
        subprocess.Popen(
            [*COVEY, *words], env=os.environ | variables | {"JAX_PROCESS_ID": i}, stderr=subprocess.PIPE, text=True
        )
        for i in "01"
    ]


@ci
@pytest.mark.skipif(sys.platform != "linux", reason="JAX joins CPUs across processes on Linux.")
def test_two_hosts_give_the_weights_of_two_devices_and_survive_a_kill():
    words = ["train", "vdn", "spread", "--devices=2", "--steps=12k", "--eval-episodes=2", "--checkpoint-every=500"]
    words += flags({"hidden": (8,), "num_envs": 4, "rollout_steps": 104, "batch_steps": 16, "replay_steps": 500})
    assert covey_process(*words, "--out=one-process").returncode == 0
    first, second = start_hosts(*words, "--out=hosts")
    wait_for(lambda: checkpoints("hosts") and Path("hosts/policy.safetensors").exists(), first)
    second.kill()
    assert first.wait(120) != 0
    assert 0 < covey.load("hosts").steps < 12_000
    for host in start_hosts("resume", "hosts"):
        assert host.wait(200) == 0, host.stderr.read()
    assert_same_run("hosts", "one-process")
