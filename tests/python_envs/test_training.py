"""Training on users' environments, for every algorithm where the algorithm matters."""

import signal

import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image
from support.algorithms import CASES, EVERY_ALGORITHM
from support.hosted import Comings, Faulty, Masked, Nim, Pictures, Scripted, Spaced, Toy, Unseeded
from support.runs import (
    SUPPORT,
    assert_same_run,
    checkpoints,
    covey_process,
    flags,
    play,
    start_covey,
    stop_at,
    wait_for,
    weights,
)

import covey
from covey.registry import algorithm_class

MAPPO = CASES[0]
WITH_LONE_AGENTS = [case for case in EVERY_ALGORITHM if case.id != "seac"]  # it needs like partners


def train(case, env, steps=6000, algo=None, **settings):
    options = case.small | (algo or {})
    return covey.train(
        case.name, env, steps=steps, algo_options=options, **{"quiet": True, "eval_episodes": 8} | settings
    )


@pytest.mark.parametrize("case", EVERY_ALGORITHM)
@pytest.mark.parametrize(
    "options", [{"offset": 1000, "scale": 0.5, "pay": 1e6}, {"scale": 1e-5, "pay": 1e-5}], ids=["huge", "tiny"]
)
def test_learns_whatever_the_scale_and_reports_the_return_per_agent(case, options):
    run = train(case, Toy, env_options=options)
    assert run.evaluation.mean_return == pytest.approx(5 * options["pay"])
    assert play(covey.load(run), Toy(**options), seed=1) == pytest.approx(
        dict.fromkeys(Toy.possible_agents, 5 * options["pay"])
    )


@pytest.mark.parametrize("case", EVERY_ALGORITHM)
def test_masks_hold_in_training_evaluation_and_deployment(case):
    run = train(case, lambda: Masked("info"), steps=3000)
    assert run.evaluation.mean_return == 5
    assert covey.load(run).act({"agent_1": np.zeros(2)}, {"agent_1": {"action_mask": [0, 0, 1]}}) == {"agent_1": 2}


@pytest.mark.slow  # six roles take long to compile, and the contract tests have such agents too
@pytest.mark.parametrize("case", WITH_LONE_AGENTS)
def test_agents_that_come_and_go(case):
    run = train(case, Comings, steps=500)
    assert run.metrics[-1]["return"] == pytest.approx((-6 + 3 + 2 + 4 + 5) / 5)
    assert "return/never" not in run.metrics[-1]
    assert run.evaluation.to_json()["roles"]["never"]["mean_return"] is None


@pytest.mark.parametrize("case", [case for case in EVERY_ALGORITHM if case.values[0].continuous])
def test_continuous_actions_find_an_optimum_low_in_each_range(case):
    best = np.array([0.2, -80, 2, 0.3, -0.6])

    class Aim(Spaced):
        def step(self, actions):
            observations, _, *rest = super().step(actions)
            return observations, {a: -np.sum(((x - best) / [1, 105, 1, 2, 2]) ** 2) for a, x in actions.items()}, *rest

    space = spaces.Box(np.float32([0, -100, 2, 0, -np.inf]), np.float32([1, 5, 2, np.inf, np.inf]))
    # Each of HAPPO's networks learns from one agent's steps, and from a reward that includes its partner's noise.
    run = train(case, lambda: Aim(action=space), steps=60_000 if case.name == "happo" else 30_000, algo={"gamma": 0.5})
    assert np.abs((covey.load(run).act({"agent_0": 0})["agent_0"] - best) / [1, 105, 1, 2, 2]).max() < 0.1


@pytest.mark.parametrize("case", WITH_LONE_AGENTS)
def test_a_turn_based_game_is_solved_by_two_teams(case):
    run = covey.train(
        dict.fromkeys(Nim.possible_agents, case.name), Nim, steps=8000, algo_options=case.small, quiet=True
    )
    assert {side: score.mean for side, score in run.evaluation.teams.items()} == {"first": 1, "second": -1}
    assert covey.evaluate({"first": run, "second": "random"}, episodes=30).mean_return == 1


@pytest.mark.slow
def test_images_are_learned_from_shrunk_and_filmed():
    run = train(MAPPO, Pictures, steps=2000, image_size=20, watch_every=2000)
    assert run.evaluation.mean_return == 5
    assert sum(play(covey.load(run), Pictures(), seed=0).values()) == 10
    with Image.open(next(run.path.glob("replays/*.gif"))) as replay:
        assert replay.n_frames == 6  # equal frames would have been merged


def test_a_failed_replay_does_not_lose_the_run(caplog):
    run = train(MAPPO, Toy, steps=300, watch_every=100)
    assert run.steps >= 300
    assert caplog.text.count("Training goes on without replays") == 1
    with pytest.raises(covey.InputError, match="height×width×3"):
        covey.watch(run, "replay.gif", type("Wordy", (Toy,), {"render": lambda self: "text"}))


@pytest.mark.ci
def test_a_killed_run_resumes_bit_for_bit_whatever_the_workers_and_hash_seed(tmp_path, monkeypatch):
    command = [
        "train",
        "mappo",
        f"{SUPPORT}/hosted.py:GlobalRandom",
        "--steps=12000",
        "--eval-episodes=4",
        "--env.length=7",
    ]
    command += [*flags(MAPPO.small), "--checkpoint-every=500"]
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    whole = covey_process(*command, "--out=whole")
    assert whole.returncode == 0, whole.stderr
    monkeypatch.setenv("PYTHONHASHSEED", "2")
    killed = start_covey(*command, "--out=killed", "--workers=2")
    wait_for(lambda: len(checkpoints("killed")) == 2, killed)
    killed.kill()
    assert killed.wait() == -signal.SIGKILL
    assert int(checkpoints("killed")[-1].stem) < 12000
    covey.resume("killed", workers=1, quiet=True)
    assert_same_run("killed", "whole")


def test_an_environment_that_cannot_be_replayed_resumes_with_fresh_episodes(caplog):
    run = train(MAPPO, lambda: Unseeded(length=50), steps=600, callbacks=[stop_at(300)])
    with pytest.raises(covey.InputError, match="env= in Python"):
        covey.resume(run)
    assert covey.resume(run, env=lambda: Unseeded(length=50), quiet=True).steps >= 600
    assert "did not repeat their episodes" in caplog.text


@pytest.mark.parametrize(
    ("fault", "message"), [("raise", "ZeroDivisionError"), ("shape", r"'agent_1', observation: expected shape \(2,\)")]
)
def test_a_failure_in_training_keeps_all_before_it(tmp_path, fault, message):
    with pytest.raises(covey.RunError, match=f"(?s)with seed.*{message}.*checkpoint is kept in run"):
        train(MAPPO, Faulty, steps=3000, out="run", env_options={"fault": fault, "after": 300}, eval_episodes=1)
    assert int(checkpoints("run")[-1].stem) > 2200
    (tmp_path / "mended").touch()
    assert covey.resume("run", quiet=True).steps >= 3000


def test_state_is_not_called_for_an_algorithm_that_does_not_read_it():
    calls = []

    class Counted(Toy):
        def state(self):
            calls.append(1)
            return [self.time]

    covey.train("ippo", Counted, steps=500, algo_options=MAPPO.small, quiet=True)
    assert 0 < len(calls) <= 50  # in the probe alone


def test_options_follow_a_moved_file_and_those_that_cannot_be_stored_are_asked_for(tmp_path):
    options = {"length": 3, "pay": np.float32(2)}
    run = train(MAPPO, f"{SUPPORT}/hosted.py:Toy", env_options=options, callbacks=[stop_at(3000)])
    with pytest.raises(covey.InputError, match="'pay'.*env_options="):
        covey.resume(run)
    covey.resume(run, env_options={"pay": np.float32(2)}, quiet=True)
    (tmp_path / "hosted.py").write_text((SUPPORT / "hosted.py").read_text())
    assert covey.evaluate(run, "hosted.py:Toy", env_options={"pay": 2}, episodes=3).mean_return == 6


def test_environment_agent_and_time_axes_stay_aligned():
    """3 environments, 5 agents and 7 rows, with episodes of unequal length."""

    class Coded(Toy):
        possible_agents = tuple(f"agent_{i}" for i in range(5))

        def reset(self, seed=None, options=None):
            self.code, self.length = seed % 97, 2 + seed % 4
            return super().reset(seed)

        def observations(self):
            super().observations()
            return {agent: np.float32([10 * self.code + int(agent[-1]), self.time]) for agent in reversed(self.agents)}

        def state(self):
            return [self.code, self.time]

        def step(self, actions):
            observations, _, *rest = super().step(actions)
            return (
                observations,
                {agent: seen.sum() + 1000 * actions[agent] for agent, seen in observations.items()},
                *rest,
            )

    def misplaced(update):
        steps, chosen = update.rollout.steps, update.rollout.actions.discrete[..., 0]
        seen, state, going = steps.observations[0].vector, steps.state.vector, ~steps.last[:-1]
        return {
            "agent": (seen[..., 0] != 10 * state[..., :1] + np.arange(5)[None, None]).sum(),
            "time": (state[1:, :, 1] != going * (state[:-1, :, 1] + 1)).sum(),
            "environment": (going & (state[1:, :, 0] != state[:-1, :, 0])).sum(),
            "reward": (steps.reward[1:] != going[..., None] * (seen[1:].sum(-1) + 1000 * chosen)).sum(),
        }

    run = train(MAPPO, Coded, steps=200, algo={"num_envs": 3, "rollout_steps": 21}, hook=misplaced)
    assert {value for row in run.metrics for key, value in row.items() if key.startswith("hook/")} == {0}


@pytest.mark.slow
@pytest.mark.parametrize("case", EVERY_ALGORITHM)
def test_a_first_reward_after_many_zeros_on_the_smallest_batch_stays_finite(case):
    def pay_once(env, outcome):
        env.total = getattr(env, "total", 0) + 1
        outcome[1].update(dict.fromkeys(outcome[1], float(env.total == 250)))

    smallest = dict.fromkeys(
        {"batch_steps", "sequence_length", "minibatches"} & algorithm_class(case.name).options().keys(), 1
    )
    run = train(
        case,
        lambda: Scripted(pay_once),
        steps=400,
        algo=smallest | {"num_envs": 1, "rollout_steps": 1 + (case.memory == "always")},
    )
    assert sum(row.get("return", 0) for row in run.metrics) > 0
    assert all((np.abs(array) < 1e3).all() for name, array in weights(run).items() if not name.endswith("/count"))


@pytest.mark.slow
@pytest.mark.parametrize("case", WITH_LONE_AGENTS)
def test_agents_that_see_the_same_learn_different_actions(case):
    class Apart(Toy):
        def observations(self):
            self.cues = {"agent_0": 0, "agent_1": 1}
            return dict.fromkeys(self.agents, np.ones(2))

    assert train(case, Apart, steps=12_000, algo={"gamma": 0.5}).evaluation.mean_return == 5
