"""Recorded episodes, and cloning them."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.compiled import Course
from support.hosted import Nim, Toy
from support.logs import arrays, log_of, the_cue
from support.runs import assert_same_run, covey_command, stop_at
from support.small_tasks import Aiming

import covey
from covey.algorithms.bc import cloning_errors

ci, slow = pytest.mark.ci, pytest.mark.slow
SMALL = {"algo_options": {"hidden": (16,), "num_envs": 10, "rollout_steps": 100, "weight_decay": 0}, "quiet": True}


def test_the_cloning_loss():
    actions = covey.core.Action(np.array([[1]]), np.array([[0.5, 9.0]]))
    errors = cloning_errors(np.log([[[0.75, 0.25]]]), np.array([[0.2, 0.0]]), actions, np.array([[True, False]]))
    assert errors.tolist() == pytest.approx([1.386294 + 0.09])


def test_a_recording_has_the_episodes_of_an_evaluation_with_their_deaths_and_masks():
    options = {"episodes": 3, "seed": 2, "env_options": {"continuous": True}}
    folder, scored = covey.record("random", "data", Course, **options), covey.evaluate("random", Course, **options)
    agents = json.loads((folder / "about.json").read_text())["agents"]
    for number in range(3):
        found = arrays(folder, number)
        returns = [found[f"{agent}/reward"].sum() for agent in agents if found[f"{agent}/alive"].any()]
        assert np.mean(returns) == pytest.approx(scored.teams["all"].values[number], rel=1e-5)
        assert (
            len(found["walker_0/observation"]) == len(found["walker_0/reward"]) + 1 == scored.lengths.values[number] + 1
        )
        chosen, legal = found["walker_0/discrete"][:, 0], found["walker_0/action_mask"]
        assert legal[np.arange(len(chosen)), chosen].all() and not legal.all()
        assert any(found[f"{agent}/terminated"][:-1].any() for agent in agents)
    with pytest.raises(covey.InputError, match="not an empty folder"):
        covey.record("random", "data", Course)


def test_a_time_limit_is_kept_apart_from_a_termination():
    assert not arrays(covey.record("random", "whole", Nim, episodes=1))["time_limit"]
    cut = arrays(covey.record("random", "cut", Nim, episodes=1, time_limit=1))
    assert cut["time_limit"] and cut["first/acting"].tolist() == [True, False] and not cut["first/terminated"].any()


def test_a_users_log_is_cloned_and_the_clone_starts_another_run(capfd):
    covey.write_episodes((log_of(Toy(), seed, the_cue) for seed in range(20)), "data", Toy)
    clone = covey.train("bc", Toy, data="data", steps=3000, out="clone", **SMALL)
    assert clone.evaluation.mean_return == 5
    assert clone.metrics[-1]["held_out_loss"] < 0.05 < clone.metrics[0]["held_out_loss"]
    started = covey.train("ippo", Toy, init=clone, steps=256, quiet=True)
    assert started.metrics[0]["return"] > 4.5


@ci
def test_held_out_episodes_are_never_trained_on_and_a_clone_resumes_exactly():
    """Only the last episode, which is held out, plays against the cue."""
    logs = [log_of(Toy(), seed, the_cue) for seed in range(9)] + [log_of(Toy(), 9, lambda *seen: 1 - the_cue(*seen))]
    settings = {"data": covey.write_episodes(logs, "data", Toy), "steps": 3000, **SMALL}
    settings["algo_options"] = SMALL["algo_options"] | {"recurrent": True}
    whole = covey.train("bc", Toy, out="whole", **settings)
    assert whole.metrics[-1]["loss"] < 0.01 and whole.metrics[-1]["held_out_loss"] > 4
    covey.train("bc", Toy, out="halted", callbacks=[stop_at(1000)], **settings)
    assert_same_run(covey.resume("halted", quiet=True), whole)


@slow
@pytest.mark.parametrize("devices", [1, 2])
def test_continuous_actions_are_cloned_in_the_environments_own_units(devices):
    env = covey.to_pettingzoo(Aiming())
    covey.write_episodes([log_of(env, seed, lambda env, agent, seen: seen) for seed in range(60)], "data", Aiming)
    first = arrays("data")
    np.testing.assert_allclose(first["agent_0/continuous"], first["agent_0/observation"][:-1], atol=1e-6)
    assert covey.train("bc", Aiming, data="data", steps=20_000, devices=devices, **SMALL).evaluation.mean_return > -0.05


def test_a_log_may_reuse_its_arrays_lack_links_and_end_by_a_flag_for_all():
    def log():
        seen = {f"car_{i}": np.zeros(size, np.float32) for i in range(5)}
        for time in range(3):
            seen["car_0"][0] = time
            yield {"observations": seen, "actions": dict.fromkeys(seen, 0), "terminations": {"__all__": time == 2}}

    size = covey.to_pettingzoo("traffic-junction").observation_space("car_0").shape
    found = arrays(covey.write_episodes([log()], "data", "traffic-junction"))
    assert found["car_0/observation"][:3, 0].tolist() == [0, 1, 2]
    assert found["car_4/terminated"][-1] and not found["time_limit"]


@slow
def test_the_commands(capfd):
    assert covey_command(capfd, "record", "random", "--env=spread", "--episodes=3", "--out=data")[0] == 0
    assert covey_command(capfd, "train", "bc", "spread", "--data=data", "--steps=1000", "--out=clone")[0] == 0
    assert covey_command(capfd, "export", "clone")[0] == 0


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        (
            "observations",
            {"agent_1": np.zeros(7)},
            r"Episode 1, step 2: agent 'agent_1', observation: expected shape \(2,\)",
        ),
        ("observations", {"agent_1": None}, "Episode 1, step 2: agent 'agent_1', observation"),
        ("actions", {"agent_1": 5}, "Episode 1, step 2: agent 'agent_1', action: expected choices out of"),
        ("actions", {"nobody": 0}, "Episode 1, step 2: agent 'nobody', key 'actions'"),
        ("rewards", {"agent_0": "high"}, "Episode 1, step 2: agent 'agent_0', reward: expected one number"),
        ("rewards", {"agent_0": np.nan}, "Episode 1, agent 'agent_0', key 'reward': expected finite"),
        ("infos", {"agent_0": {"action_mask": [1, 0]}}, "Episode 1, agent 'agent_0', key 'discrete'.*mask forbids"),
    ],
)
def test_a_log_that_does_not_fit_is_refused(key, change, message):
    logs = [list(log_of(Toy(), seed, lambda *_: 1)) for seed in range(2)]
    logs[1][2][key] = logs[1][2][key] | change
    with pytest.raises(covey.InputError, match=message):
        covey.write_episodes(logs, "data", Toy)


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("agent_1/observation", np.zeros((6, 3)), r"000001.npz.*agent 'agent_1', key 'observation'.*\(6, 2\)"),
        ("agent_0/discrete", np.full((5, 1), 2), "000001.npz.*agent 'agent_0', key 'discrete': choice 2"),
        ("agent_0/discrete", np.full((5, 1), 0.5), "agent 'agent_0', key 'discrete'.*int32"),
        ("agent_7/acting", np.ones(6), "agent 'agent_7'.*the environment does not"),
        ("agent_0/reward", np.array([None]), "holds Python objects"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_before_anything_is_written(name, array, message):
    covey.write_episodes([log_of(Toy(), seed, the_cue) for seed in range(2)], "data", Toy)
    np.savez("data/episode-000001.npz", **arrays("data", 1) | {name: array})
    with pytest.raises(covey.InputError, match=message):
        covey.train("bc", Toy, data="data", out="run", quiet=True)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("algo", "data", "message"),
    [("bc", None, "with --data"), ("ippo", "data", "no replay"), ("bc", "none", "no files")],
)
def test_data_and_bc_go_together(algo, data, message):
    with pytest.raises(covey.InputError, match=message):
        covey.train(algo, "matrix", data=data, quiet=True)
