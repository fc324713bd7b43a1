"""Stepping a run by hand. The trainers here have few shapes, so they share their compiled programs."""

import signal
from pathlib import Path

import jax
import numpy as np
import pytest
from support.compiled import Tolls
from support.hosted import Nim, Toy
from support.logs import log_of
from support.runs import assert_same_run

import covey
from covey.parts import masked_mean

ci, slow = pytest.mark.ci, pytest.mark.slow
SMALL = {"hidden": (8,), "num_envs": 4, "rollout_steps": 16}
REPLAY = SMALL | {"batch_steps": 32, "sequence_length": 2, "update_every": 4, "warmup_steps": 1, "lr": 1e-2}


class Charged(covey.VDN):
    """It logs the mean cost of the acting agents in its batches."""

    name = "charged"

    def after_gradient_step(self, step):
        return {"batch_toll": masked_mean(step.batch.next.steps.costs["toll"], step.batch.current.acted)}


def arguments(**settings):
    return {"steps": 200, "eval_episodes": 4, "algo_options": REPLAY, "quiet": True} | settings


@pytest.fixture(scope="module")
def trainer():
    return covey.Trainer(Charged, Tolls, **arguments(steps=2000))


def leaves(tree):
    return [np.array(leaf) for leaf in jax.tree.leaves(tree)]


def with_rewards(rollout, rewards):
    return rollout._replace(steps=rollout.steps._replace(reward=rewards))


def replay_of(trainer):
    replay = trainer._session.runner.whole().learners["all"].replay
    return jax.tree.map(lambda rows: np.array(rows)[: int(replay.filled)], replay.rows.steps)


@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        (Charged, Tolls, {}),
        pytest.param("mappo", Toy, {"algo_options": SMALL}, marks=ci),
        pytest.param("mappo", "spread", {"algo_options": SMALL | {"recurrent": True, "minibatches": 2}}, marks=slow),
        pytest.param("ippo", Nim, {"algo_options": SMALL, "self_play": True, "opponent_every": 50}, marks=slow),
        pytest.param("vdn", Tolls, {"devices": 2}, marks=slow),
        pytest.param("vdn", Toy, {"devices": 2}, marks=slow),
    ],
)
def test_stepping_by_hand_gives_the_run_that_train_does(algo, env, settings):
    """It is stepped, closed, resumed, advanced at full speed, and stepped to the end."""
    whole = covey.train(algo, env, out="whole", **arguments(**settings))
    with covey.Trainer(algo, env, out="stepped", **arguments(**settings)) as trainer:
        for _ in range(3):
            trainer.update(trainer.collect())
        with pytest.raises(covey.InputError, match="an open Trainer"):
            covey.resume("stepped")
    assert covey.load("stepped").steps == trainer.steps > 0
    trainer = covey.Trainer.resume("stepped", quiet=True)
    trainer.advance()
    while not trainer.done:
        metrics = trainer.update(trainer.collect())
    assert_same_run("stepped", whole)
    assert (metrics["steps"], metrics["eval/return"]) == (whole.steps, whole.metrics[-1]["eval/return"])
    ours, loaded = (covey.evaluate(policy, env, episodes=4) for policy in (trainer.policy(), covey.load(whole)))
    assert ours.to_json() == loaded.to_json()


def test_what_it_hands_out_stays_valid_and_it_writes_nothing(trainer, tmp_path_factory):
    rollout, weights, policy, before = trainer.collect(), trainer.weights, trainer.policy(), trainer.steps
    held, seen = (rollout, weights), {"agent_0": np.ones(2)}
    copies, values = leaves(held), trainer.policy().values(seen)
    metrics = [trainer.update(rollout), trainer.update(trainer.collect())]
    np.testing.assert_equal((leaves(held), policy.values(seen)), (copies, values))
    policy._file.write(tmp_path_factory.mktemp("policy") / "all-of-it.safetensors")  # which reads every array
    assert all(np.any(new != old) for new, old in zip(leaves(trainer.weights), leaves(weights), strict=True))
    assert {type(value) for row in metrics for value in row.values()} == {int, float}
    assert metrics[0]["steps"] == before < metrics[1]["steps"] == trainer.steps
    assert list(Path().iterdir()) == []


def test_gradients_are_those_of_the_edited_rollout_and_change_nothing(trainer):
    rollout, weights = trainer.collect(), trainer.weights
    plain, again = trainer.gradients(rollout), trainer.gradients(rollout)
    edited = trainer.gradients(with_rewards(rollout, -np.asarray(rollout.steps.reward, np.float64)))
    assert jax.tree.structure(plain) == jax.tree.structure(weights)
    np.testing.assert_equal(leaves((plain, weights)), leaves((again, trainer.weights)))
    assert not np.allclose(leaves(plain)[-1], leaves(edited)[-1])


def test_weights_can_be_set_and_a_failed_update_leaves_them(trainer):
    weights, rollout = trainer.weights, trainer.collect()
    trainer.weights = huge = jax.tree.map(lambda array: np.full(array.shape, 1e30), weights)
    with pytest.raises(covey.RunError, match="not finite"):
        trainer.update(rollout)
    np.testing.assert_equal(leaves(trainer.weights), [array.astype(np.float32) for array in leaves(huge)])
    trainer.weights = weights
    assert np.isfinite(trainer.update(rollout)["td_loss"])
    assert leaves(weights)  # which would raise if the update had used them up


@ci
def test_a_revised_profile_starts_the_run_again_unless_that_would_lose_weights_that_were_set(caplog):
    """Agents that are paid alike, one of which leaves, turn out to share their reward."""
    plain, changed = (covey.Trainer("vdn", Tolls, env_options={"pay": (1.0, 1.0)}, **arguments()) for _ in range(2))
    changed.weights = jax.tree.map(lambda array: array + 100, changed.weights)
    for trainer in (plain, changed):
        trainer.update(trainer.collect())
    assert (plain.steps, changed.steps) == (0, 16)
    assert "The run starts again" in caplog.text and "The run goes on" in caplog.text
    assert all(array.mean() > 99 for array in leaves(changed.weights))


def test_replay_never_joins_rollouts_that_do_not_follow_each_other():
    trainer = covey.Trainer(Charged, Tolls, **arguments())
    first, second, third, _, fifth = (trainer.collect() for _ in range(5))
    for rollout in (first, with_rewards(second, 2 * second.steps.reward), third, fifth, fifth):
        trainer.update(rollout)
    steps, taken = replay_of(trainer), sum((~each.steps.last[:-1]).sum() for each in (first, second, third, _, fifth))
    time = steps.observations[0].vector[:, :, 0, 1]
    assert (steps.last[:-1] | (time[1:] == time[:-1] + 1)).all()
    assert (steps.last[:8] == (time[:8] == 5)).all()  # nothing was cut between the first three
    assert trainer.steps == taken


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda rollout: None, "Expected a Rollout"),
        (lambda rollout: with_rewards(rollout, rollout.steps.reward[1:]), r"steps.reward must be float32\[5, 4, 2\]"),
        (lambda rollout: with_rewards(rollout, None), "rollout.steps.reward is missing"),
        (lambda rollout: with_rewards(rollout, np.full((5, 4, 2), np.nan)), "rollout.steps.reward holds a NaN"),
        (lambda rollout: rollout._replace(actions=jax.tree.map(np.float32, rollout.actions)), "discrete must be int32"),
    ],
)
def test_a_rollout_that_does_not_fit_is_refused(trainer, edit, message):
    with pytest.raises(covey.InputError, match=message):
        trainer.update(edit(trainer.collect()))


def test_other_misuse_is_refused(trainer):
    with pytest.raises(covey.InputError, match=r"weights\..* must be float32"):
        trainer.weights = jax.tree.map(lambda array: array[..., None], trainer.weights)
    with pytest.raises(covey.InputError, match="no folder"):
        trainer.save()
    with pytest.raises(covey.InputError, match="keep_at writes into the run folder"):
        covey.Trainer("vdn", Tolls, keep_at=[10], **arguments())
    with covey.Trainer("vdn", Tolls, **arguments()) as closed:
        pass
    with pytest.raises(covey.InputError, match="closed"):
        closed.collect()


def test_costs_are_cleaned_like_rewards_and_reach_a_batch(trainer):
    rollout = trainer.collect()
    steps, chosen = jax.device_get((rollout.steps, rollout.actions.discrete[..., 0]))
    acted = steps.acting[:-1] & ~steps.last[:-1, :, None]
    assert not acted.all()
    np.testing.assert_array_equal(steps.costs["toll"][1:], np.where(acted, chosen + 1, 0))
    metrics = trainer.update(rollout)
    assert 1 < metrics["batch_toll"] < 2 and 1 < metrics["cost/toll"] < 2


def test_a_python_environment_gives_costs_and_goes_on_from_where_ctrl_c_found_it():
    class Interrupting(Toy):
        calls_left = -1

        def step(self, actions):
            Interrupting.calls_left -= 1
            if not Interrupting.calls_left:
                signal.raise_signal(signal.SIGINT)
            return super().step(actions)

    calm, interrupted = (covey.Trainer("vdn", Interrupting, info=["hit:cost"], **arguments()) for _ in range(2))
    expected = [calm.collect(), calm.collect()][1]
    interrupted.collect()
    Interrupting.calls_left = 5
    with pytest.raises(KeyboardInterrupt, match="Stopped at step 16"):
        interrupted.collect()
    np.testing.assert_equal(leaves(interrupted.collect()), leaves(expected))
    np.testing.assert_array_equal(expected.steps.costs["hit"], expected.steps.reward)
    assert expected.steps.reward.any()


def test_a_replay_method_learns_from_logs_of_random_play():
    generator = np.random.default_rng(0)
    logs = [list(log_of(Toy(), seed, lambda *_: int(generator.integers(2)))) for seed in range(20)]
    data = covey.write_episodes([log[:-1] for log in logs[:10]] + logs[10:], "data", Toy)
    trainer = covey.Trainer("vdn", Toy, **arguments(steps=800, algo_options=REPLAY | {"gamma": 0.5}))
    while not trainer.done:
        metrics = trainer.update(logged := trainer.collect(data))
    assert metrics["eval/return"] == 5
    assert replay_of(trainer).observations[0].vector[..., 1].all()  # half of the logs lack their last observations
    assert jax.tree.structure(logged) == jax.tree.structure(trainer.collect())
    with pytest.raises(covey.InputError, match="mappo has no replay"):
        covey.Trainer("mappo", Toy, **arguments(algo_options=SMALL)).collect(data)


@slow
def test_several_teams_have_their_weights_and_gradients_by_name():
    trainer = covey.Trainer({"first": "ippo", "second": "iac"}, Nim, **arguments(algo_options=SMALL))
    trainer.weights = weights = {**trainer.weights, "second": jax.tree.map(lambda x: x + 1, trainer.weights["second"])}
    np.testing.assert_equal(leaves(trainer.weights), leaves(weights))
    assert jax.tree.structure(trainer.gradients(trainer.collect())) == jax.tree.structure(weights)
