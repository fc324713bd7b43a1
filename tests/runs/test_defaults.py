"""The defaults that adapt to the task, and a run's choice between greedy and sampled play."""

import shutil
from pathlib import Path

import jax.numpy as jnp
import pytest
from support.compiled import Bandit, Course, Sacrifice
from support.profiles import Savings
from support.runs import assert_same_run, stop_at
from support.stored import SEARCH, STORED, STUDY

import covey
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.core import ActionSpec, Env, EnvSpec, ObservationSpec, Progress, Role
from covey.envs.tasks.particles.tasks import Spread
from covey.registry import ALGORITHMS, algorithm_class
from covey.storage.config_files import read_toml


class Differ(Env):
    """Two agents who cannot be told apart are paid for choosing differently. Greedy play earns nothing."""

    spec = EnvSpec((Role("agent", ("agent_0", "agent_1"), ObservationSpec(1), ActionSpec((4,))),))

    def reset(self, key):
        return (), self.timestep([jnp.ones((2, 1))])

    def step(self, state, actions, key):
        differ = actions.discrete[0, 0] != actions.discrete[1, 0]
        return (), self.timestep([jnp.ones((2, 1))], reward=differ, terminal=True)


class FlatSpread(Spread):
    def kinds(self):
        return [kind._replace(entities=()) for kind in super().kinds()]


def spread(**options):
    return FlatSpread(**options)


def settings_for(algo, env, steps=100_000, env_options=None, **run):
    arguments = SettingsLayer({"steps": steps, **run}, {}, env_options or {})
    return make_plan(algo, env, SettingsLayer(), arguments).config()["algo"]


def train(env, out, algo=None, **settings):
    options = {"agent_ids": False, "hidden": (16,), **(algo or {})}
    return covey.train("ippo", env, steps=2048, eval_every=512, out=out, algo_options=options, **settings)


def test_only_a_built_in_task_gets_a_low_discount():
    assert settings_for("mappo", spread, env_options={"max_cycles": 50})["gamma"] == 0.97
    assert settings_for("qmix", spread, env_options={"max_cycles": 500})["gamma"] == 0.99
    assert settings_for("mappo", Course, time_limit=60)["gamma"] == 0.99
    assert settings_for("mappo", Sacrifice)["gamma"] == 0.99
    assert settings_for(covey.MAPPO(gamma=0.99), spread)["gamma"] == 0.99


def test_a_set_network_explores_by_a_target_and_looks_further_ahead_unless_a_discount_is_given():
    def chosen(algo="mappo", env=None, steps=2_000_000, **options):
        found = settings_for(algo, env or "mpe2.simple_spread_v4", steps, options)
        return [found[name] for name in ("entropy_target", "episodic_gamma", "epochs", "num_envs")]

    assert chosen() == [0.5, 0.997, 1, 16]
    assert chosen(covey.MAPPO(gamma=0.99), steps=100_000) == [0.5, 0, 2, 16]
    assert chosen(env="spread", continuous_actions=True) == [0, 0, 1, 64]


def test_the_entropy_bonus_and_the_width_follow_the_team_and_the_budget():
    def sized(algo="mappo", steps=2_000_000, **options):
        found = settings_for(algo, spread, steps, options)
        return found["entropy_coef"], found["hidden"][0]

    assert [sized(N=n) for n in (2, 5, 40)] == [(0.08, 128), (0.05, 128), (0.01, 64)]
    assert sized(steps=500_000) == (0.08, 64)
    assert sized(continuous_actions=True) == (0.01, 128)
    assert sized(covey.MAPPO(entropy_coef=0.01, hidden=(64, 64))) == sized("iac") == (0.01, 64)

    class Narrow(covey.MAPPO):
        name = "narrow"
        hidden: tuple[int, ...] = (8,)

    assert sized(Narrow) == (0.08, 8)


@pytest.mark.parametrize(
    ("method", "weights"),
    [
        (covey.MAPPO(entropy_coef=0.08), [0.08, 0.01, 0]),
        (covey.MAPPO(entropy_coef=0.08, entropy_end=0.5, entropy_power=2), [0.08, 0.05, 0.04]),
        (covey.IAC(entropy_coef=0.08), [0.08, 0.04, 0]),
    ],
)
def test_the_entropy_weight_at_the_start_the_middle_and_the_end(method, weights):
    found = [method.entropy_weight(Progress(jnp.float32(steps), jnp.float32(10))) for steps in (0, 5, 10)]
    assert found == pytest.approx(weights)


def test_a_run_that_scores_better_by_sampling_says_so_and_saves_a_policy_that_samples(capsys):
    run = train(Differ, "whole")
    assert "samples its actions" in capsys.readouterr().err
    assert run.metrics[-1]["eval/greedy_return"] == 0
    assert run.evaluation.mean_return == run.metrics[-1]["eval/sampled_return"] > 0.5
    assert covey.evaluate("whole@best", env=Differ).sampled
    assert covey.evaluate(run, env=Differ).mean_return > 0.5
    assert covey.evaluate(run, env=Differ, sample=False).mean_return == 0

    train(Differ, "halves", callbacks=[stop_at(1024)])
    assert_same_run(run, covey.resume("halves", env=Differ))
    assert covey.evaluate("halves", env=Differ).sampled


def test_a_run_stays_greedy_if_that_is_as_good_or_if_it_is_told_to(capsys):
    assert not train(Bandit, "free").evaluation.sampled
    assert "acts greedily" in capsys.readouterr().err
    train(Differ, "told", {"sample": False}, callbacks=[stop_at(1024)])
    run = covey.resume("told", env=Differ)
    assert (run.evaluation.sampled, run.evaluation.mean_return) == (False, 0)
    assert "eval/sampled_return" not in run.metrics[-1]


def test_the_last_evaluation_plays_both_ways_even_if_the_budget_pays_for_few_episodes():
    run = covey.train("mappo", Savings, steps=9000, env_options={"length": 100}, quiet=True)
    assert run.evaluation.episodes in (2, 3)
    assert "eval/sampled_return" in run.metrics[-1]


def test_too_few_episodes_are_played_only_greedily(capsys):
    run = train(Differ, "few", eval_episodes=2)
    assert "too few episodes" in capsys.readouterr().err
    assert "eval/sampled_return" not in run.metrics[-1]


@pytest.mark.ci
def test_a_seed_that_is_added_to_a_study_of_an_earlier_release_is_shown_apart(caplog):
    study = shutil.copytree(STORED / "format-1" / "study", Path("study"))
    assert not covey.study(out=study, **STUDY | {"seeds": 3}).failures
    assert "did not all train with the same settings" in caplog.text
    configs = [read_toml(path) for path in sorted(study.glob("*/ippo/*/config.toml"))]
    assert [config["algo"]["optimiser"] for config in configs] == ["adam", "adam", "muon"]
    report = covey.report(study, replays=0)
    assert sorted(row[2] for row in report.table[1:]) == ["1", "2"]
    assert {"optimiser", "adam", "muon"} in map(set, *report.settings.values())


@pytest.mark.slow
def test_the_winner_of_an_earlier_releases_search_is_checked_as_it_is_written(caplog):
    search = shutil.copytree(STORED / "format-1" / "search", Path("search"))
    tuning = covey.tune(out=search, trials=3, **SEARCH)
    assert "An earlier release trained some of these trials" in caplog.text
    plan = make_plan("ippo", SEARCH["env"], SettingsLayer.from_config(tuning.config), SettingsLayer())
    checked = read_toml(next(search.glob("check/*/*trial*/*/config.toml")))["algo"]
    assert covey.IPPO(**checked) == plan.assignment.learners[0].algorithm


def test_the_defaults_that_the_help_shows_are_those_that_are_used():
    for name in ALGORITHMS:
        kind = algorithm_class(name)
        assert kind().values() == {option.name: option.default for option in kind.options().values()}, name


def test_a_runs_config_leaves_the_choice_of_sampling_open_when_it_is_used_again():
    stored = make_plan("ippo", Differ, SettingsLayer(), SettingsLayer()).config()
    assert (stored["chooses_sampling"], stored["algo"]["sample"]) == (True, False)
    assert "sample" not in SettingsLayer.from_config(stored).algo
