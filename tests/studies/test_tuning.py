import signal
import tomllib
from pathlib import Path

import pytest
from support.runs import checkpoints, covey_command, start_covey, wait_for

import covey
from covey.registry import ALGORITHMS, algorithm_class
from covey.storage.folder import RunFolder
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


@pytest.mark.slow
def test_the_winner_is_checked_on_fresh_seeds_and_written_as_a_config(capfd):
    words = ["tune", *BANDIT, "--steps=3000", "--trials=2", "--seeds=1", "--algo.lr=1e-7"]
    status, out, err = covey_command(capfd, *words, "--search.lr", "0.01..0.03")
    assert (status, "Trials: 2 finished" in out, "no better" in out) == (0, True, False), err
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
