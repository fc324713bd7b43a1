"""A controller in plain Python as a player, a baseline, and a start for training."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.engineering import JaxPumps, Lock, Pumps, Ramp, modest, quarter

import covey
from covey.cli import main

SMALL = {"algo_options": {"hidden": (8,), "num_envs": 2, "rollout_steps": 40}, "quiet": True}
FILE = Path(__file__).parents[1] / "support" / "engineering.py"


@pytest.mark.parametrize(("env", "workers"), [(JaxPumps, 1), (Pumps, 1), pytest.param(Pumps, 2, marks=pytest.mark.ci)])
def test_each_environment_has_its_own_copy_of_a_rule_with_a_state(env, workers):
    found = covey.evaluate(
        Ramp(), env, episodes=20, info=["energy:sum"], baseline=quarter, workers=workers, teams="all"
    )
    energy = "energy" if env is Pumps else "energy:sum"
    np.testing.assert_allclose(found.metrics[energy].values, 204 / 64, rtol=1e-5)
    np.testing.assert_allclose(found.baseline.metrics[energy].values, 2, rtol=1e-5)
    np.testing.assert_allclose(found.differences["return"].values, 4.5 - 4, atol=1e-4)  # though luck varies by 1


@pytest.mark.parametrize("env", [Pumps, Lock])
@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda seen, infos: {}, "gave no action for"),
        (lambda seen, infos: [0, 0], "must return a dict"),
        (lambda seen, infos: dict.fromkeys(seen, np.nan), "gave nan for"),
        (lambda seen: {}, "failed when it was called with observations and infos"),
    ],
)
def test_a_fault_in_a_rule_is_named(env, rule, message):
    with pytest.raises(covey.RunError, match=message):
        covey.evaluate(rule, env, episodes=2, teams="all")


def test_a_broken_baseline_stops_a_run_before_it_writes_anything():
    with pytest.raises(covey.RunError, match="gave no action"):
        covey.train("ippo", Pumps, baseline=lambda seen, infos: {}, out="run", **SMALL)
    assert not Path("run").exists()


def test_a_rule_is_recorded_as_any_player_is():
    folder = covey.record(f"{FILE}:modest", "logs", Lock, episodes=2, teams="all")
    assert len(list(folder.glob("*.npz"))) == 2
    assert covey.evaluate(modest, Lock, episodes=8, teams="all").mean_return == 1


def test_a_team_mate_that_is_a_rule_resumes_exactly_and_is_loaded_with_the_run():
    players, settings = {"pump_0": "ippo", "pump_1": f"{FILE}:Ramp"}, {"teams": ["pump_0", "pump_1"], "steps": 400}
    whole = covey.train(players, Pumps, out="whole", **settings, **SMALL)
    covey.train(players, Pumps, out="cut", callbacks=[lambda s: s.steps > 100 and s.stop()], **settings, **SMALL)
    assert covey.resume("cut", quiet=True).evaluation.to_json() == whole.evaluation.to_json()
    policy, seen = covey.load(whole), Pumps().reset()[0]
    np.testing.assert_allclose([policy.act(seen)["pump_1"][0] for _ in range(2)], [1 / 64, 4 / 64], atol=1e-6)


def test_the_command_shows_the_baseline_and_says_when_it_is_not_beaten(capsys, caplog):
    full = Path("full.py")
    full.write_text("def rule(seen, infos):\n    return {agent: [1.0] for agent in seen}\n")
    words = ["train", "ippo", f"{FILE}:Pumps", "--baseline", "full.py:rule", "--steps", "300", "--out", "run"]
    assert main([*words, "--info", "heat:max", "--test-on", "city=rush", "--algo.num-envs", "2"]) == 0
    out, err = capsys.readouterr()
    assert "difference" in out and "return on city=rush" in out
    assert "heat:max 16" in err and "The run ended no better than" in err + caplog.text
    last = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert last["test/city=rush/baseline/return"] == last["eval/baseline/return"] > last["eval/return"]
    tables = covey.report("run", replays=0, episodes=10).comparisons
    assert [row[1] for row in tables["Against the baseline"][1:]] == ["as in training", "city=rush"]


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("algo", "length", "seed"),
    [
        pytest.param("mappo", 50, 0, marks=pytest.mark.ci),
        *(pytest.param("mappo", 50, seed, marks=pytest.mark.slow) for seed in (1, 2)),
        *(pytest.param(algo, 12, 0, marks=pytest.mark.slow) for algo in ("vdn", "masac")),
    ],
)
def test_a_run_that_starts_from_a_rule_beats_it_where_random_play_finds_nothing(algo, length, seed):
    settings = {"steps": 100_000, "env_options": {"length": length}, "teams": "all", "quiet": True, "seed": seed}
    run = covey.train(algo, Lock, init=modest, **settings)
    assert run.evaluation.baseline.mean_return == 1 and run.evaluation.mean_return > 2.5
    if seed == 1:
        assert covey.train(algo, Lock, **settings).evaluation.mean_return == 0


@pytest.mark.parametrize(
    "algo",
    [
        *(pytest.param(name, marks=pytest.mark.ci) for name in ("isac", "iddpg")),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("happo", "mat", "ic3net", "seac", "facmac")),
    ],
)
def test_a_method_first_imitates_a_rule_that_the_reward_disagrees_with(algo):
    trainer = covey.Trainer(
        algo,
        JaxPumps,
        init=quarter,
        steps=200_000,
        teams="all",
        quiet=True,
        algo_options={"rollout_steps": 256, "lr": 3e-3},
    )
    while trainer.steps < 8000:
        trainer.advance()
    action = trainer.policy().act(dict.fromkeys(("agent_0", "agent_1"), np.float32([1, 0])))["agent_0"]
    assert action == pytest.approx(0.25, abs=0.08)


def test_a_method_that_cannot_imitate_says_so():
    with pytest.raises(covey.InputError, match="dial cannot start from a rule"):
        covey.Trainer("dial", Lock, init=modest)


def test_a_stored_run_cannot_name_a_rule_that_was_never_named_here():
    covey.train("ippo", Pumps, baseline="random", steps=80, out="run", **SMALL)
    Path("evil.py").write_text("open('ran', 'w')\ndef rule(seen, infos): ...")
    config = Path("run/config.toml").read_text()
    for name, message in [(f"{Path('evil.py').resolve()}:rule", "not named"), ("a=evil.py:rule,b=random", "one rule")]:
        Path("run/config.toml").write_text(config.replace('baseline = "random"', f'baseline = "{name}"'))
        with pytest.raises(covey.InputError, match=message):
            covey.resume("run", steps=160)
        assert "cannot be played" in covey.report("run", replays=0).warnings[0]
    assert not Path("ran").exists()
