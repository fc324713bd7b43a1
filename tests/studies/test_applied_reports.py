"""Rules as rows of a study, limits in searches, and a report's choice of methods, figures and unfinished runs."""

import re
from pathlib import Path

import pytest
from support.engineering import Pumps, quarter

import covey

SMALL = {"hidden": (8,), "num_envs": 2, "rollout_steps": 40}


@pytest.mark.ci
def test_a_rule_and_random_play_are_rows_of_a_study_on_the_same_episodes():
    settings = {"steps": 200, "test_on": ["price=2.0"], "metric": "min:energy:sum", "episodes": 10, "quiet": True}
    for _ in range(2):  # the second time, nothing is left to do
        done = covey.study(
            ["ippo", quarter, "random"], [Pumps], seeds=1, out="study", algo_options=SMALL, baseline=quarter, **settings
        )
        assert not done.failures
    report = covey.report(done, replays=0, episodes=10)
    assert report.table[1][1] == "support.engineering:quarter"
    assert report.table[0][-1] == "IQM of energy:sum" and len(report.comparisons["Held-out scenarios"]) == 4
    assert float(report.comparisons["Against the baseline"][1][-2]) == 2
    assert not [warning for warning in report.warnings if "Too few seeds" not in warning]


def test_a_report_shows_a_run_in_progress_with_chosen_names_sizes_and_metrics():
    found = []

    def report(status):
        if status.steps > 150 and not found:
            found.append(
                covey.report("run", methods={"ippo (unfinished)": "Ours & $co$"}, size="4x3", plot=["entropy"])
            )
            with pytest.raises(covey.InputError, match="Did you mean 'entropy'"):
                covey.report("run", plot=["entrpy"])
            with pytest.raises(covey.InputError, match="Unknown method 'qmix'"):
                covey.report("run", methods=["qmix"])

    covey.train("ippo", Pumps, steps=400, out="run", algo_options=SMALL, callbacks=[report], quiet=True)
    assert found[0].table[1][1] == "Ours & $co$" and "has not finished" in found[0].warnings[0]
    figures = {path.name.partition("-")[2].rpartition("-")[2]: path for path in found[0].files.glob("curves-*.svg")}
    assert {"entropy.svg", "evaluation.svg"} <= figures.keys() and len(figures) == 3
    assert re.search(r'width="288pt" height="216pt"', figures["entropy.svg"].read_text())
    assert not Path("run/final.json").exists()


@pytest.mark.ci
def test_a_search_prefers_a_trial_that_keeps_its_limit(tmp_path):
    from covey.studies.final_scores import write_final_score
    from covey.studies.tuning.spaces import Objective
    from covey.training.metric_choice import MetricChoice

    objective, merits = Objective(MetricChoice.parse("return"), "all", False, False, ("cost:sum=2",)), []
    for earned, cost in ((-50, 2), (9, 2.1), (99, 5)):
        score = {"teams": {"all": {"mean_return": earned}}, "metrics": {"cost": {"mean": cost}}}
        write_final_score(tmp_path, score | {"side": "all", "steps": 1, "episodes": 1})
        merits.append(objective.merit(tmp_path))
    assert merits == sorted(merits, reverse=True)


@pytest.mark.draws
def test_the_curve_is_kept_current_from_python(monkeypatch):
    monkeypatch.setattr("covey.training.schedule.Schedule.is_curve_due", lambda self: self._statistics.steps < 100)
    drawn = []
    note = [lambda status: drawn.append(Path("run/curve.png").exists() and Path("run/curve.png").read_bytes())]
    covey.train("ippo", Pumps, steps=200, out="run", algo_options=SMALL, callbacks=note, quiet=True)
    assert drawn[-1] and drawn[-1] != Path("run/curve.png").read_bytes()
