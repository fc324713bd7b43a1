"""A stored trace is used only for the very program that it came from."""

import functools
from unittest.mock import Mock

import jax
import optax
from support.compiled import Course
from support.own import Encoder
from support.runs import assert_same_run

import covey
from covey.algorithms import ppo
from covey.config.layers import SettingsLayer
from covey.config.plan import make_plan
from covey.config.trace_key import trace_key
from covey.envs.tasks import stag_hunt
from covey.rl import losses
from covey.storage import trace_cache


def key(algo="mappo", env="spread", run=None, options=None, env_options=None, encoder=None):
    return trace_key(
        make_plan(algo, env, SettingsLayer(), SettingsLayer(run or {}, options or {}, env_options or {}), encoder)
    )


def test_the_key_changes_with_all_that_the_program_depends_on(monkeypatch):
    plain = key()
    assert plain is not None
    assert key(run={"seed": 5}) == plain
    others = [key("ippo"), key(options={"clip": 0.1}), key(env_options={"N": 2}), key(run={"time_limit": 9})]
    for where, name, value in (
        (losses, "_HUBER_DELTA", 1.0),
        (ppo, "value_loss", losses.td_loss),
        (stag_hunt, "_MOVES", 2 * stag_hunt._MOVES),
        (optax, "__version__", "9"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(where, name, value)
            others.append(key())
    assert len({None, plain, *others}) == 2 + len(others)
    assert key() == plain


def test_code_that_is_not_coveys_has_no_key(monkeypatch):
    class Mine(covey.MAPPO):
        name = "mine"

    assert [key(Mine), key(env=Course), key(encoder=Encoder), key(env="mpe2.simple_spread_v4")] == [None] * 4
    for replacement in (lambda *_: 0.0, functools.partial(lambda *_: 0.0), Mock(), Mine):
        monkeypatch.setattr(ppo.PPO, "actor_loss", replacement)
        assert key() is None


def test_a_stored_trace_gives_the_same_run_and_a_damaged_one_is_replaced(monkeypatch, tmp_path):
    monkeypatch.setattr(trace_cache, "traces_folder", lambda: tmp_path / "traced")
    settings = {"steps": 300, "eval_episodes": 2, "algo_options": {"hidden": (4,), "rollout_steps": 64}, "quiet": True}
    traces, real = [], jax.export.export

    def run(out):
        monkeypatch.setattr(jax.export, "export", lambda *given, **named: traces.append(out) or real(*given, **named))
        return covey.train("ippo", "matrix", out=out, **settings)

    assert_same_run(run("first"), run("second"))
    (entry,) = (tmp_path / "traced").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9] + b"123456789")
    assert_same_run(run("third"), "first")
    assert traces == ["first", "third"]
