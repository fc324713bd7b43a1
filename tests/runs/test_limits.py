"""The user's own measures, the metric that picks `@best`, and limits."""

import numpy as np
import pytest
from support.engineering import JaxPumps, Pumps, quarter

import covey
from covey.api.verdict import verdicts
from covey.play.scores import Score
from covey.training.goal import Goal
from covey.training.metric_choice import MetricChoice
from covey.training.statistics import RunStatistics

SMALL = {"algo_options": {"hidden": (8,), "num_envs": 2, "rollout_steps": 40}, "teams": "all", "quiet": True}


@pytest.mark.parametrize(("env", "expected"), [(Pumps, [12, 54, 6.75, 16, 1]), (JaxPumps, [8, 36, 4.5, 8, 1])])
def test_an_entry_is_reduced_in_each_way(env, expected):
    info = ["heat", "heat:sum", "heat:mean", "heat:max", "heat:min"]
    found = covey.evaluate(quarter, env, episodes=3, info=info, teams="all")
    assert [found.metrics[name].mean for name in info] == pytest.approx(expected)


def test_the_metric_picks_the_best_policy_against_the_return():
    run = covey.train("ippo", Pumps, metric="min:energy:mean", steps=1600, eval_every=200, **SMALL)
    evaluated = [row for row in run.metrics if "eval/return" in row]
    assert covey.load(f"{run}@best").steps == min(evaluated, key=lambda row: row["eval/info/energy:mean"])["steps"]
    assert covey.load(f"{run}@best").steps != max(evaluated, key=lambda row: row["eval/return"])["steps"]


@pytest.mark.optimised
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=pytest.mark.slow if seed else pytest.mark.ci) for seed in range(3)]
)
@pytest.mark.parametrize("algo", ["mappo", "masac"])
def test_a_limit_is_kept_at_the_known_optimum(algo, seed):
    """The free optimum is a return of 8 for 8 of energy, and that under the limit is 4."""
    run = covey.train(
        algo,
        JaxPumps,
        limit=["energy:mean=0.25" if seed == 1 else "energy:sum=2"],
        steps=100_000,
        seed=seed,
        teams="all",
        quiet=True,
    )
    found = covey.evaluate(f"{run}@best", episodes=400)
    assert found.metrics["energy:sum"].mean <= 2.1 and found.mean_return >= 3.8
    assert np.mean([row["info/energy:sum"] for row in run.metrics[-10:]]) <= 2.1


def test_a_run_says_when_no_policy_keeps_its_limit(caplog):
    covey.train("ippo", Pumps, limit={"heat:max": 3}, steps=200, out="run", **SMALL)
    assert "No policy of this run kept the limits: in the last evaluation, heat:max is 16" in caplog.text
    report = covey.report("run", replays=0, episodes=4)
    assert report.comparisons["Limits"][1][-2] == "0 of 1" and "breaking a limit" in " ".join(report.warnings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"limit": ["energy:sum"]}, "Cannot read --limit"),
        ({"limit": ["energy:sum>=3"]}, "For a least value"),
        ({"limit": ["enrgy:sum=3"]}, "Did you mean 'energy'"),
        ({"limit": ["energy:sum=3", "energy:sum=4"]}, "twice"),
        ({"metric": "energy:mean"}, "--metric min:energy:mean"),
        ({"metric": "min:enrgy:mean"}, "Did you mean 'energy'"),
        ({"metric": "min:speed"}, "Unknown metric 'speed'"),
    ],
)
def test_a_bad_limit_or_metric_is_refused(settings, message):
    with pytest.raises(covey.InputError, match=message):
        covey.Trainer("ippo", Pumps, **settings)


@pytest.mark.parametrize(
    ("returns", "more", "cause"),
    [
        ([0] * 9, {}, "nothing to learn from"),
        (range(-18, 0, 2), {}, "still improving"),
        ([0, 1, 1, 5, 5, 5, 0, 0, 0], {}, "did better earlier"),
        ([0, 1] * 4 + [0], {"kl": [0.5] * 9}, "a great deal"),
        ([0, 1] * 4 + [0], {"entropy": [1] + [0.01] * 8}, "stopped exploring"),
        ([0, 1] * 4 + [0], {"entropy": [1] * 9}, "hardly changed"),
    ],
)
def test_a_poor_run_is_given_its_likeliest_cause(returns, more, cause):
    def scoring(value):
        return covey.Evaluation({"all": Score(np.full(8, value))}, {}, Score(np.ones(8)), {}, False)

    rows = [{"return": value} | {name: own[i] for name, own in more.items()} for i, value in enumerate(returns)]
    goal, statistics = Goal(MetricChoice.parse("return"), "all"), RunStatistics(best=max(returns))
    assert cause in next(verdicts(goal, scoring(0.0), scoring(1.0), statistics, rows, "run"))
    assert not list(verdicts(goal, scoring(2.0), scoring(1.0), statistics, rows, "run"))
    # The same run with returns that are lower by a constant, so that its best is 0.
    top, statistics = max(returns), RunStatistics(best=0.0)
    rows = [row | {"return": row["return"] - top} for row in rows]
    assert cause in next(verdicts(goal, scoring(0.0 - top), scoring(1.0 - top), statistics, rows, "run"))
