"""A slow simulator's steps are counted, few are spent on scores, and it does not wait for the learner."""

import os

import jax
import numpy as np
import pytest
from mpe2 import simple_spread_v4
from support.hosted import Scripted, Toy
from support.rows import source
from support.runs import assert_same_run, covey_command, stop_at, weights
from support.slow import Counted, Pointing, Sleepy

import covey
from covey.config.environments.workers import workers_for
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.envs.python_env import InstanceIndex
from covey.envs.stepping.counting import StepCount

QUICK = {"hidden": (8,), "optimiser": "adam", "batch_steps": 16, "update_every": 16}


def plan(algo, env, options=None, **settings):
    return make_plan(algo, env, SettingsLayer(), SettingsLayer(settings, options or {}))


def learner(*arguments, **settings):
    return plan(*arguments, **settings).assignment.members[0].algorithm


@pytest.mark.parametrize(
    ("algo", "length", "steps", "evaluations"),
    [("mappo", 5, 3000, 5), ("vdn", 25, 10_000, 5), ("mappo", 720, 10_000, 1)],
)
def test_every_step_is_counted_and_scores_add_at_most_15_percent(capfd, algo, length, steps, evaluations):
    Counted.steps = 0
    words = ["--env.length", length, "--steps", steps, "--algo.hidden", 8, "--algo.optimiser", "adam", "--out", "run"]
    words += ["--algo.update-every", 64] * (algo == "vdn")
    status, shown, _ = covey_command(capfd, "train", algo, "support.slow:Counted", "--workers", 1, *words)
    assert status == 0 and f"The simulator took {Counted.steps:,} in all" in shown
    assert steps < Counted.steps <= 1.15 * steps
    rows = covey.resume("run", quiet=True).metrics
    assert sum("eval/return" in row for row in rows) >= evaluations


@pytest.mark.ci
def test_a_tight_budget_goes_first_to_the_choice_between_greedy_and_sampled_play():
    run = covey.train("ippo", lambda: Toy(length=50), steps=5400, algo_options={"hidden": (8,)}, quiet=True)
    assert run.evaluation.episodes == 4 and "eval/sampled_return" in run.metrics[-1]
    assert run.simulator_steps <= 1.15 * 5400


def test_the_count_goes_on_after_resuming_and_a_given_number_of_episodes_holds():
    Counted.steps = 0
    run = covey.train(
        "vdn", Counted, steps=600, algo_options=QUICK, eval_episodes=40, callbacks=[stop_at(200)], quiet=True
    )
    assert run.simulator_steps == Counted.steps
    run = covey.resume(run, env=Counted, quiet=True)
    assert (run.simulator_steps, run.evaluation.episodes) == (Counted.steps, 40)


def test_replay_takes_about_as_many_updates_whatever_the_budget():
    assert [learner("qmix", Toy, steps=steps).update_every for steps in (5000, 100_000, 1_000_000)] == [1, 8, 32]
    short, long = (learner("masac", "spread", steps=steps) for steps in (50_000, 2_000_000))
    assert (short.layer_norm, short.update_every, long.layer_norm, long.update_every) == (True, 2, False, 96)


def test_a_short_run_leaves_what_was_given_or_declared_or_tuned_for_it():
    class Careful(covey.QMIX):
        name = "careful"
        lr: float = 1e-4

    given = learner(Careful, Toy, {"target_every": 50}, steps=5000)
    assert (given.lr, given.target_every, given.tau, given.update_every) == (1e-4, 50, 1, 1)
    assert learner("qmix", "matrix", steps=5000).update_every == 4


def test_each_environment_finishes_episodes_and_a_short_run_has_many_rollouts():
    assert learner("mappo", lambda: Toy(length=150), steps=1500).num_envs == 4
    assert learner("mappo", Toy, steps=3000).rollout_shape == (8, 8)
    assert learner("vdn", "spread", steps=100_000).rollout_shape == (26, 8)


@pytest.mark.optimised
@pytest.mark.ci
def test_centred_rewards_teach_values_sooner_and_the_values_include_the_constant():
    def values(centres):
        options = QUICK | {"centre_rewards": centres, "epsilon_end": 1.0, "update_every": 4}
        policy = covey.load(covey.train("iql", Toy, steps=2000, algo_options=options, quiet=True))
        pure, seen = policy.pure, np.float32([[1, 1], [1, 1]])
        best = pure.act_and_value(pure.initial_memory(), pure.timestep(seen, first=True), jax.random.key(0))[2]["all"]
        assert policy.values(list(seen))[0].max() == pytest.approx(float(best[0]), rel=1e-4)
        return best[0]

    assert values(False) < 30 and values(True) > 45  # random play alone is worth 0.5 / (1 − 0.99)


def test_a_rollout_is_played_by_the_policy_from_before_the_last_update():
    def next_actions(updates, **settings):
        options = QUICK | {"warmup_steps": 1}
        trainer = covey.Trainer("iddpg", Pointing, steps=2000, algo_options=options, **settings)
        rollout = trainer.collect()
        for _ in range(updates):
            trainer.update(rollout)
        return [trainer.collect().actions.continuous for _ in range(2)]

    unlearned, lagging, prompt = next_actions(0), next_actions(2), next_actions(2, overlap=False)
    assert (lagging[0] == unlearned[0]).all() and (lagging[1] != unlearned[1]).any()
    assert (prompt[0] != unlearned[0]).any() and (prompt[1] == lagging[1]).all()


def test_weights_that_are_set_play_the_next_rollout():
    options = QUICK | {"epsilon": 0.0, "epsilon_end": 0.0}
    trainer = covey.Trainer("vdn", Toy, steps=2000, algo_options=options)
    trainer.advance()
    trainer.weights = jax.tree.map(np.zeros_like, trainer.weights)
    assert not trainer.collect().actions.discrete.any()


@pytest.mark.ci
def test_overlapping_is_exact_across_stops_workers_and_stepping_by_hand():
    settings = {"steps": 640, "algo_options": QUICK | {"recurrent": True}, "quiet": True}
    whole = covey.train("vdn", "support.hosted:Toy", **settings)
    assert whole.settings["overlap"].value
    parts = covey.train("vdn", "support.hosted:Toy", callbacks=[stop_at(300)], workers=2, **settings)
    assert_same_run(whole, covey.resume(parts, workers=1, quiet=True))
    with covey.Trainer("vdn", "support.hosted:Toy", out="by-hand", **settings) as trainer:
        while not trainer.done:
            trainer.update(trainer.collect())
    np.testing.assert_equal(weights("by-hand"), weights(whole))


def test_the_next_rollout_is_played_ahead_and_an_error_in_it_loses_no_update():
    steps = []

    def fail_late(env, outcome):
        steps.append(None)
        assert len(steps) != 200
        return outcome

    trainer = covey.Trainer(
        "vdn", lambda: Scripted(fail_late), steps=2000, algo_options=QUICK, eval_every=10**6, out="run"
    )
    steps.clear()
    trainer.advance()
    assert len(steps) > 1.5 * trainer.steps
    with pytest.raises(covey.RunError, match="last good checkpoint"), trainer:
        trainer.run()
    assert 200 - 64 <= covey.load("run").steps < 200


def test_overlap_is_refused_where_it_would_do_nothing():
    with pytest.raises(covey.InputError, match="--overlap is for a run that plays a Python environment"):
        plan("vdn", "spread", overlap=True)


@pytest.mark.parametrize(
    ("seconds", "cpu_seconds", "steps", "expected"),
    [(1e-5, 1e-5, 1e7, 1), (1e-2, 1e-2, 100, 1), (1e-2, 1e-2, 1e4, 4), (1e-2, 2e-3, 1e4, 20), (1, 0, 1e4, 64)],
)
def test_workers_are_for_a_slow_simulator_and_more_for_one_that_waits(
    monkeypatch, seconds, cpu_seconds, steps, expected
):
    for name in ("usable_cores", "xla_threads"):
        monkeypatch.setattr(f"covey.config.environments.workers.{name}", lambda: 4)
    assert workers_for(StepCount(1, seconds, cpu_seconds), steps) == expected


def test_only_a_named_environment_goes_to_workers_unasked():
    assert plan("vdn", "support.slow:Sleepy", steps=3000).workers > 1
    unnamed = plan("vdn", Sleepy, steps=3000)
    assert unnamed.workers == 1 and any("give workers=" in note for note in unnamed.notes)
    assert (
        covey.evaluate("random", env="support.slow:Sleepy", episodes=500, info=["pid"]).metrics["pid"].mean
        != os.getpid()
    )


def test_pettingzoo_plays_the_same_episode_without_its_checks():
    env, actions = source(simple_spread_v4).env, {"agent_0": 1, "agent_1": 2, "agent_2": 3}
    checked, unchecked = env.start_game(), env.start_game(index=InstanceIndex(1))
    assert checked.env.aec_env is not checked.env.unwrapped and unchecked.env.aec_env is unchecked.env.unwrapped
    np.testing.assert_equal(
        *([game.reset(3)[:2], *(game.step(actions)[:4] for _ in range(25))] for game in (checked, unchecked))
    )
