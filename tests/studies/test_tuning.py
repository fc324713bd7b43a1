import json
import signal
import tomllib
from pathlib import Path

import pytest
from support.runs import checkpoints, covey_command, start_covey, wait_for

import covey
from covey.cli.studies import _check_lines
from covey.registry import ALGORITHMS, algorithm_class
from covey.storage.folder import RunFolder
from covey.studies.executors import local
from covey.studies.final_scores import write_final_score
from covey.studies.tuning.spaces import make_space

BANDIT = ["ippo", "support.compiled:Bandit", "--algo.hidden=8", "--algo.sample", "--algo.lr-end=1", "--out=search"]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_has_a_default_space_without_what_is_fixed(name):
    learners = {"": algorithm_class(name)()}
    assert len(space := make_space(learners, None, [])) >= 3
    assert make_space(learners, None, ["lr"]).keys() == space.keys() - {"lr"} != space.keys()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--search.lrr", "1..2"], "Did you mean 'lr'"),
        (["--search.lr", "0.1"], "give a range of numbers"),
        (["--search.lr", "2..1"], "give a range of numbers"),
        (["--search.gamma", "0..2"], "at most 1"),
        (["--metric", "wins"], "reports no 'wins'"),
    ],
    ids=str,
)
def test_a_wrong_search_is_refused(capfd, words, message):
    status, _, err = covey_command(capfd, "tune", *BANDIT, *words)
    assert (status, message in err, Path("search").exists()) == (2, True, False)


def test_a_search_refuses_a_metric_whose_direction_it_cannot_know(capfd):
    status, _, err = covey_command(capfd, "tune", "ippo", "support.hosted:Toy", "--info=hit", "--metric=hit", "--out=a")
    assert (status, "--metric min:hit" in err, Path("a").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("tuned", "metric", "verdict"),
    [
        ([6, 7, 8], "return", "cannot show"),
        ([6, 7, 8, 9, 10], "return", "clearly"),
        ([6, 7, 8, 9, 10], "min:x", "do not"),
    ],
)
def test_the_check_concludes_only_what_its_seeds_show(tuned, metric, verdict):
    assert verdict in _check_lines({"tuned": tuned, "default": [x - 5 for x in tuned]}, metric)[-1]


@pytest.mark.parametrize(("prune", "pruned"), [(True, 1), (False, 0)])
def test_a_trial_that_falls_behind_the_others_is_pruned(monkeypatch, prune, pruned):
    class Process:
        """It reports half of its budget, and ends when it is polled again. Trial 4 is the worst, and 5 the best."""

        need, waits, polls = 0, False, 0

        def __init__(self, job, folder, *_):
            self.folder, self.cost = folder, {"0004": 9, "0005": 1}.get(folder.name, 5)
            folder.mkdir(parents=True)
            (folder / "metrics.jsonl").write_text(json.dumps({"steps": 500, "eval/return": self.cost}))

        def poll(self, stop):
            self.polls += 1
            if stop or self.polls < 2:
                return local.JobOutcome("stopped") if stop else None
            score = {"steps": 1000, "episodes": 100, "metrics": {}, "side": "all"}
            write_final_score(self.folder, score | {"teams": {"all": {"mean_return": self.cost}}})
            RunFolder(self.folder).write_config(config)
            return local.JobOutcome("finished")

    config = {"format": 3, "algorithm": "ippo", "environment": "matrix", "sources": {}}
    monkeypatch.setattr(local, "JobProcess", Process)
    monkeypatch.setattr("covey.studies.tuning.trials._SECONDS_BETWEEN_POLLS", -1)
    settings = {"trials": 6, "seeds": 1, "steps": 1000, "jobs": 1, "metric": "min:return", "prune": prune}
    found = covey.tune("ippo", "matrix", out="search", quiet=True, **settings)
    assert found.trials == {"finished": 6 - pruned, "pruned": pruned, "failed": 0}
    assert Path("search/check/matrix/ippo,trial,5").exists()


@pytest.mark.slow
def test_a_search_can_minimise_and_keeps_an_edited_config():
    def search():
        settings = {"trials": 2, "seeds": 1, "steps": 3000, "out": "search", "quiet": True, "jobs": 1}
        options = {"hidden": (8,), "sample": True, "lr_end": 1}
        space = {"lr": [1e-7, 0.02]}
        return covey.tune(*BANDIT[:2], metric="min:return", search=space, algo_options=options, **settings)

    first = search()
    assert (first.settings, first.config) == ({"lr": 1e-7}, Path("search/best.toml"))
    assert len({RunFolder(path).read_config()["algo"]["lr"] for path in Path("search/trials").glob("????")}) == 2
    written = first.config.read_text()
    first.config.write_text(f"# mine\n{written}")
    assert (search().config.read_text(), first.config.read_text()) == (written, f"# mine\n{written}")


@pytest.mark.slow
def test_the_winner_is_checked_on_fresh_seeds_and_written_as_a_config(capfd):
    words = ["tune", *BANDIT, "--steps=3000", "--trials=2", "--seeds=1", "--algo.lr=1e-7"]
    status, out, err = covey_command(capfd, *words, "--search.lr", "0.01..0.03")
    assert (status, "Trials: 2 finished" in out, "cannot show" in out) == (0, True, True), err
    best = tomllib.loads(Path("search/best.toml").read_text())
    assert 0.01 <= best["algo"]["lr"] <= 0.03
    assert covey.train(*BANDIT[:2], config="search/best.toml", quiet=True).evaluation.mean_return > 0.9
    seeds = [RunFolder(path.parent).read_config()["seed"] for path in sorted(Path("search").rglob("config.toml"))]
    assert seeds == [1_000_000, 1_000_000, 0, 1]
    status, _, err = covey_command(capfd, *words, "--search.lr", "0.01..0.5")
    assert (status, "search.lr = 0.01..0.03" in err) == (2, True)


@pytest.mark.slow
def test_bad_trials_are_pruned_and_an_interrupted_search_continues(capfd):
    words = ["tune", *BANDIT, "--steps=3M", "--seeds=1", "--algo.epochs=1", "--search.lr", "1e-9", "0.01"]
    process = start_covey(*words, "--trials=10")
    wait_for(lambda: checkpoints("search/trials/0002"), process)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    status, out, _ = covey_command(capfd, *words, "--trials=10")
    assert (status, "0 failed" in out, "lr=0.01" in out) == (0, True, True)
    trials = [RunFolder(path) for path in Path("search/trials").glob("????")]
    pruned = [trial for trial in trials if trial.read_metrics()[-1]["steps"] < 3e6]
    assert len(trials) == 10
    assert f"{len(pruned)} pruned" in out
    assert 1e-9 in {trial.read_config()["algo"]["lr"] for trial in pruned}
