"""Covey works under the user's JAX settings, and leaves them as they were."""

import logging
import os
import warnings
from pathlib import Path

import jax
import pytest
from support.runs import assert_same_run, covey_process, flags

import covey

SMALL = {"hidden": (8,), "num_envs": 2, "rollout_steps": 26}


def test_library_calls_use_their_own_cache_and_leave_the_settings_as_they_were(monkeypatch, tmp_path):
    """The cache starts with an entry that lacks its time, which must not stop later ones."""

    def settings():
        return dict(jax.config.values), [logging.getLogger(name).level for name in ("jax", "jaxlib")]

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (cache := tmp_path / "covey" / "compiled").mkdir(parents=True)
    (cache / "jit_killed-0123-cache").write_bytes(b"cut short")
    before, during = settings(), []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        run = covey.train("ippo", "matrix", steps=50, quiet=True, callbacks=[lambda status: during.append(settings())])
    assert during[0][0]["jax_compilation_cache_dir"] == str(cache)
    covey.load(run).act({"agent_0": [1.0]})
    covey.evaluate(run, episodes=1)
    assert settings() == before
    assert before[0]["jax_compilation_cache_dir"] is None
    entries = [path.name.removesuffix("-cache") for path in cache.glob("*-cache")]
    assert entries
    assert all((cache / f"{entry}-atime").exists() for entry in entries)


@pytest.mark.parametrize(
    ("algo", "env"),
    [
        ("mappo", "spread"),
        pytest.param("qmix", "support.hosted:Toy", marks=pytest.mark.slow),
        pytest.param("maddpg", "support.compiled:Course", marks=pytest.mark.slow),
        pytest.param("dial", "switch", marks=pytest.mark.slow),
    ],
)
@pytest.mark.ci
def test_64_bit_mode_trains_the_same_run(algo, env):
    in_64_bits = os.environ | {"JAX_ENABLE_X64": "1"}
    result = covey_process(
        "train", algo, env, "--steps=600", "--eval-episodes=2", "--out=wide", *flags(SMALL), env=in_64_bits
    )
    assert result.returncode == 0, result.stderr
    assert ("computes in 32 bits" in result.stderr) == env.startswith("support.compiled")
    assert_same_run("wide", covey.train(algo, env, steps=600, eval_episodes=2, algo_options=SMALL, quiet=True))
    with jax.enable_x64(True):
        policy = covey.load("wide")
        assert covey.evaluate(policy, episodes=2).mean_return == covey.evaluate("wide", episodes=2).mean_return
        game = covey.to_pettingzoo(env) if ":" not in env else None
        assert game is None or game.step(policy.act(*game.reset(seed=0)))
    assert Path("wide/curve.png").exists()
