"""What every algorithm promises, on an environment with masks, deaths, joiners and unlike agents."""

import dataclasses
import shutil
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from support.algorithms import EVERY_ALGORITHM_IN_CI, copy_of
from support.compiled import Course
from support.runs import assert_same_run, covey_process, play, stop_at, weights

import covey
from covey.registry import algorithm_class

STEPS = 1200


def train(case, out, env=Course, garbage=False, algo=None, **settings):
    options = {"garbage": garbage, "continuous": case.continuous} if env is Course else {}
    small = case.remembering(True) | (algo or {})
    settings = {"steps": STEPS, "eval_episodes": 2, "quiet": True} | settings
    return covey.train(case.name, env, out=out, algo_options=small, env_options=options, **settings)


@pytest.fixture(scope="module", params=EVERY_ALGORITHM_IN_CI)
def trained(request, tmp_path_factory):
    compilations, at_reports = [], []

    def count(event, seconds, **_):
        compilations.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(count)
    out = tmp_path_factory.mktemp(request.param.name) / "run"
    run = train(request.param, out, callbacks=[lambda report: at_reports.append(len(compilations))])
    jax.monitoring.unregister_event_duration_listener(count)
    return SimpleNamespace(case=request.param, run=run, at_reports=at_reports)


def test_nothing_compiles_after_the_first_report(trained):
    assert trained.at_reports[0] > 0
    assert len(trained.at_reports) > 5
    assert len(set(trained.at_reports)) == 1


def test_no_illegal_action_is_taken(trained):
    assert all(np.isfinite(row["return"]) for row in trained.run.metrics)
    assert np.isfinite(covey.evaluate(trained.run, sample=True, episodes=2).mean_return)


def test_a_run_resumed_in_a_new_process_equals_one_left_alone(trained):
    halted = train(trained.case, "halted", callbacks=[stop_at(STEPS // 2)])
    assert STEPS // 2 <= halted.steps < STEPS
    result = covey_process("resume", "halted")
    assert result.returncode == 0, result.stderr
    assert_same_run(halted, trained.run)


def test_a_renamed_copy_of_its_file_trains_bit_for_bit_as_it_does(trained):
    assert_same_run(train(dataclasses.replace(trained.case, name=copy_of(trained.case.name)), "copy"), trained.run)


def test_garbage_in_dead_and_padded_slots_changes_nothing(trained):
    dirty, clean = weights(train(trained.case, "dirty", garbage=True)), weights(trained.run)
    for name in clean:
        np.testing.assert_array_equal(dirty[name], clean[name], err_msg=name)


def test_both_collectors_agree(trained):
    def hosted():
        return covey.to_pettingzoo(Course(continuous=trained.case.continuous))

    run = train(trained.case, "hosted", hosted, overlap=False, callbacks=[stop_at(STEPS // 3)])  # rounding errors grow
    for ours, theirs in zip(run.metrics, trained.run.metrics, strict=False):
        shared = [key for key in theirs if "second" not in key and "eval" not in key]
        assert {key: ours[key] for key in shared} == pytest.approx(
            {key: theirs[key] for key in shared}, rel=2e-2, abs=2e-3
        )


def test_the_loaded_policy_acts_as_the_trained_one_did(trained):
    shutil.copytree(trained.run.path, "moved")
    env = covey.to_pettingzoo(Course(continuous=trained.case.continuous))
    members = range(count) if (count := trained.case.small.get("ensemble")) else [None]
    played = [play(covey.load("moved", member=member), env, seed=0) for member in members]
    assert "walker_3" not in played[0]
    for score in trained.run.evaluation.teams["all"].values:
        assert pytest.approx(score, rel=1e-4) in [np.mean(list(returns.values())) for returns in played]


def test_an_action_depends_only_on_what_the_agent_sees(trained):
    if trained.case.name in ("mat", "sable"):
        pytest.skip("It acts centrally.")
    talks = "cut_channel" in algorithm_class(trained.case.name).options()
    run = train(trained.case, "cut", algo={"cut_channel": True}) if talks else trained.run
    policy, generator = covey.load(run), np.random.default_rng(0)
    # Shaken, since so short a run may end in one action whatever it sees.
    shaken = jax.tree.map(
        lambda x: x + generator.normal(size=x.shape).astype(x.dtype) * (x.ndim > 1), policy._compiled.pure
    )
    policy._compiled.pure = shaken

    legal = {agent: np.ones(sum(role.action.choices)) for role in policy._adapter.spec.roles for agent in role.agents}

    def act(own, other):
        if trained.case.name in ("mfq", "mfac"):  # on any step but the first, they see what the others did
            policy.reset(seed=0)
        return policy.act({"walker_0": own, "walker_1": other, "scout_0": other[:2]}, legal)

    def actions(own, other):
        policy.reset(seed=0)
        return list(map(act, own, other))

    own, other, changed = (generator.normal(size=(3, 60, 3)) * [5, 9, 9] + [0, 1002, 3]).astype(np.float32)
    before, after = actions(own, other), actions(own, changed)
    assert [step["walker_0"] for step in before] == [step["walker_0"] for step in after]
    assert [step["walker_1"] for step in before] != [step["walker_1"] for step in after]
