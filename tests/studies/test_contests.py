"""Fair comparisons on tasks with two sides: the arena, `--against`, a study's scores, and `exploit`."""

import json
import shutil
from pathlib import Path

import pytest
from support.contests import Chase, always
from support.runs import covey_command

import covey
from covey.core.specs import Side
from covey.envs.spaces.naming import as_patterns, sides_from_patterns
from covey.errors import Interrupted
from covey.storage.files import load_arrays, save_arrays
from covey.storage.folder import RunFolder
from covey.studies.exploitability import responses
from covey.studies.final_scores import final_score, is_scored, write_final_score

CHASE = "support.contests:Chase"
SMALL = {"num_envs": 2, "rollout_steps": 32, "hidden": (8,), "lr": 0.05}
QUICK = {"steps": 200, "algo_options": SMALL, "quiet": True}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Both sides learn the highest effort."""
    out = tmp_path_factory.mktemp("chase") / "run"
    return covey.train("ippo", CHASE, out=out, **QUICK | {"steps": 2000}).path


@pytest.mark.parametrize("sizes", [(1, 2), (1, 1)], ids=["unlike spaces", "like spaces"])
def test_where_one_side_is_always_ahead_players_are_compared_on_the_same_side(sizes):
    options = {"episodes": 20, "env_options": {"sizes": sizes}}
    strong, weak = covey.arena({"weak": always(0), "strong": always(2)}, Chase, **options).standings
    assert (strong.name, strong.wins, strong.losses, weak.losses) == ("strong", 40, 0, 40)
    assert strong.ci95[0] > weak.ci95[1]
    found = covey.evaluate(always(2), Chase, against=always(0), **options).metrics
    assert (found["wins"].mean, found["return of policy as hunter"].mean) == pytest.approx((1, 12), abs=0.2)
    assert found["wins"].ci95 == pytest.approx((0.7225, 1), abs=1e-4)  # of ten episodes, each played twice


def test_like_sides_keep_their_true_wins():
    options = {"sizes": (1, 1), "head_start": 0}
    found = covey.evaluate(always(1), Chase, against=always(1), episodes=20, env_options=options).metrics
    assert [found[name].mean for name in ("wins", "draws", "losses")] == [0.5, 0, 0.5]


@pytest.mark.ci
def test_trained_mappo_rates_clearly_above_random_play_on_tag():
    trained = covey.train("mappo", "tag", steps=200_000, quiet=True)
    best, worst = covey.arena({"random": "random", "mappo": trained}, episodes=100).standings
    assert (best.name, best.ci95[0] > worst.ci95[1]) == ("mappo", True)


def test_an_arena_replaces_its_own_files_and_keeps_the_users():
    def play(count):
        covey.arena({str(effort): always(effort) for effort in range(count)}, Chase, episodes=1, out="arena")

    play(3)
    Path("arena/arena.png").write_text("mine")
    Path("arena/my-v-yours.gif").write_text("mine")
    play(2)
    names = sorted(path.name for path in Path("arena").glob("[!.]*"))
    assert names == ["1-v-2.gif", "arena.json", "arena.new.png", "arena.png", "my-v-yours.gif"]


@pytest.mark.parametrize("out", ["taken", "taken/arena"])
def test_a_file_in_the_way_is_refused_before_any_game(out):
    Path("taken").write_text("mine")
    with pytest.raises(covey.InputError, match="taken is a file"):
        covey.arena({"a": "random", "b": "random"}, "no.such:Environment", out=out)


@pytest.mark.parametrize(
    "names", [("a,b", "c"), ("x=1", "x=2"), ("a*", "ab"), ("red", "red_1"), ("", "[a]"), ("(", "?")]
)
def test_sides_keep_their_agents_whatever_those_are_called(names):
    sides = tuple(Side(name, (name,)) for name in names)
    assert sides_from_patterns(as_patterns(sides), names) == sides


def test_odd_agent_names_work_in_the_arena_and_in_exploit():
    options = {"names": ("a,b=c", "*")}
    found = covey.arena({"weak": always(0), "strong": always(2)}, CHASE, episodes=2, env_options=options)
    assert (found.standings[0].name, found.standings[0].wins) == ("strong", 4)
    found = covey.exploit(always(0), CHASE, episodes=5, env_options=options, **QUICK | {"steps": 1000})
    assert [seat.gain.mean for seat in found.seats.values()] == pytest.approx([2, 2])


def test_each_side_is_scored_against_a_common_opponent(run):
    """Against each other, the sides get 10 and −10. Random play makes an effort of 1 on average."""
    score = final_score(RunFolder(run), 200)
    assert [own["mean_return"] for own in score["teams"].values()] == pytest.approx([11, -9], abs=0.2)
    assert score["opponents"] == {"prey": "random"}


def test_a_score_against_a_runs_own_opponent_is_replaced(run):
    copied = shutil.copytree(run, Path("run"))
    own = covey.evaluate(copied, episodes=100)
    write_final_score(copied, {"steps": covey.load(copied).steps, "side": "hunter", "against": None, **own.to_json()})
    assert not is_scored(copied, 100)
    found = covey.report(copied, metric="return/prey", replays=0)
    assert float(found.table[1][-1].replace("−", "-")) == pytest.approx(-9, abs=0.3)
    assert ("as hunter against random" in found.page.read_text(), is_scored(copied, 100)) == (True, True)


def test_a_stored_average_over_opponents_is_replaced():
    """As format 2 left it: one side of both agents, whose returns cancel, and no profile."""
    old = RunFolder(covey.train("ippo", CHASE, teams="all", **QUICK | {"steps": 2000}).path)
    old.write_config({key: value for key, value in old.read_config().items() if key not in ("profile", "teams")})
    arrays, about = load_arrays(old.policy_path())
    del about["environment"]["profile"]
    save_arrays(old.policy_path(), arrays, about)
    average = {"steps": about["steps"], "side": "all", "episodes": 100, "metrics": {}}
    write_final_score(old.path, average | {"teams": {"all": {"mean_return": 0.0}}})
    assert float(covey.report(old.path, replays=0).table[1][-1]) == pytest.approx(11, abs=0.3)


@pytest.mark.ci
def test_partners_in_two_teams_are_scored_together():
    trained = covey.train("speaker=ippo,listener=ippo", "speaker-listener", steps=500, quiet=True)
    assert final_score(RunFolder(trained.path), 8)["mean_return"] == covey.evaluate(trained, episodes=8).mean_return


@pytest.mark.ci
def test_a_greedy_policy_is_exploited_as_greedy(capfd):
    trained = covey.train("ippo", "openspiel:matrix_rps", **QUICK | {"algo_options": SMALL | {"sample": False}})
    found = json.loads(covey_command(capfd, "exploit", trained, "--steps=200", "--episodes=10", "--json")[1])
    assert (found["actions"], found["exact"]) == ("greedy", pytest.approx(1))


@pytest.mark.parametrize("out", [None, pytest.param("responses", marks=pytest.mark.ci)])
def test_an_interrupted_exploit_is_continued_by_the_same_command(run, monkeypatch, out):
    started = []

    def train(*arguments, **options):
        started.append(options["out"])
        if len(started) > 1:
            return covey.train(*arguments, **options)
        stopped = covey.train(*arguments, **options, callbacks=[lambda status: status.stop()])
        raise Interrupted(f"Continue with: covey resume {stopped}")

    monkeypatch.setattr(responses, "train", train)
    with pytest.raises(Interrupted, match=r"^Stopped\. Give the same command"):
        covey.exploit(run, episodes=5, out=out, **QUICK)
    assert 0 < covey.load(started[0]).steps < 200
    assert not covey.exploit(run, episodes=5, out=out, **QUICK).sampled
    assert ([path.name for path in started], started[0].exists()) == (["hunter", "prey"], bool(out))
    if out:
        assert covey.load(started[0]).steps >= 200
        with pytest.raises(covey.InputError, match="another --out"):
            covey.exploit("random", CHASE, episodes=5, out=out, **QUICK)
