"""`covey check` names what it finds, fails only where training would, and ends with a command."""

import itertools
import shlex
import types

import numpy as np
import pytest
from gymnasium import spaces
from support.apis import Parallel
from support.hosted import Scripted, Spaced, Toy
from support.runs import covey_command

from covey.api import checking
from covey.cli.arguments import parse
from covey.training.settings import EnvSettings


def check(capfd, *words):
    status, out, _ = covey_command(capfd, "check", *words)
    return status, " ".join(out.split()), out.splitlines()[-1]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ("hosted:Masked", ["masks yes", "seeding works", "sees 2 numbers, acts with 3 choices"]),
        ("hosted:Unseeded", ["seeding DOES NOT WORK", "steps/s"]),
        ("hosted:GlobalRandom", ["global generators"]),
        ("hosted:Tupled --info won lost", ["state 2 numbers", "return 6 ", "won 1", "discount 1", "entry 'lost'"]),
        ("hosted:Nim", ["turn-based", "return of first", "return of second", "algorithms mappo ippo iql "]),
        ("apis:RLlib", ["interface RLlib MultiAgentEnv"]),
        ("apis:PyMARL", ["interface PyMARL or SMAC", "algorithms mappo ippo qmix "]),
        ("apis:FalselyParallel", ["is_parallelizable, but the agents do not all move at once"]),
        ("habits:ExtraAxis", ["got shape (1, 3). It is reshaped"]),
        ("habits:Misdeclared", ["do not follow the declared space, Discrete(7)"]),
        ("habits:BlankStart", ["is None. It is read as zeros"]),
        ("habits:TooNarrow", ["expected 0 to 0.1, got 1", "does not use the bounds"]),
        ("habits:Resting", ["It then waits"]),
        ("habits:Reborn", ["plays on after its termination flag"]),
        ("habits:Departing", ["No error"]),
        ("habits:Bequest", ["An agent that has left can still be paid"]),
        ("habits:OtherMask", ["masks yes"]),
        ("habits:OneEpisode", ["seeding has no effect"]),
        ("habits:Duel", ["return of ann_0", "return of ann_1", "The agents are opponents", "--time-limit 8"]),
        ("hosted:Spaced", ["Nobody earned anything"]),
    ],
)
def test_check_passes_what_would_train_and_says_what_it_saw(capfd, env, expected):
    status, out, last = check(capfd, *f"support.{env}".split())
    assert [text for text in expected if text not in out] == []
    assert status == 0
    assert last.startswith(f"covey train auto support.{env}")


@pytest.mark.parametrize(
    ("env", "added"),
    [("habits:Duel", "--self-play"), ("habits:Bequest", "Bequest"), ("apis:Parallel", "Parallel")],
)
def test_the_recommended_command_has_what_the_task_needs(capfd, env, added):
    assert check(capfd, f"support.{env}")[2].endswith(added)


def test_the_recommended_command_repeats_the_options(capfd):
    words = ["support.apis:RLlib", "--env.config", '{"prize": 2, "name": "7"}', "--env.label", "'7'"]
    words += ["--time-limit", "3", "--no-state", "--teams", "a=*_0", "b=*_1"]
    given, advised = parse(["check", *words])[1], parse(shlex.split(check(capfd, *words)[2])[1:])[1]
    assert (advised.env, advised.flags) == (given.env, given.flags)


def test_an_endless_episode_gets_a_time_limit(capfd, monkeypatch):
    monkeypatch.setattr("covey.config.environments.building.LONGEST_EPISODE", 2000)
    monkeypatch.setattr(checking, "_LONGEST_INSPECTED", 500)
    _, out, last = check(capfd, "support.hosted:Toy", "--env.length=-1")
    assert "No episode ended" in out
    assert last.endswith("--time-limit 100")


def test_a_game_with_nothing_to_learn_fails(capfd):
    status, out, _ = check(capfd, "support.habits:Stuck")
    assert status == 2
    assert "'ann_1' never had a turn, and nobody was paid" in out


class Slow(Toy):
    """Each step takes a second on the test's clock."""

    steps = itertools.count(1)
    now = 0

    def step(self, actions):
        Slow.now = next(Slow.steps)
        return super().step(actions)


def test_a_slow_simulator_is_checked_briefly_and_with_progress(caplog, monkeypatch):
    clock = types.SimpleNamespace(monotonic=lambda: Slow.now + 1.0, perf_counter=lambda: float(Slow.now))
    for module in ("api.checking", "envs.probing.probe", "envs.probing.inspection"):
        monkeypatch.setattr(f"covey.{module}.time", clock)
    findings = checking.check(lambda: Slow(length=500), {}, EnvSettings(), 10)
    assert not findings.violations
    assert Slow.now < 30
    assert "Still playing" in caplog.text


def sloppy():
    def change(env, outcome):
        del outcome[1]["agent_1"]
        if env.time == 4:
            outcome[0]["agent_0"] = np.zeros(5)

    return Scripted(change)


class TooFew(Parallel):
    """Two of its three numbers lie outside the space, and so look alike."""

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def views(self):
        return self.numbers


class Doubles(Spaced):
    def __init__(self):
        super().__init__(spaces.Dict(speed=spaces.Box(0, 1, (2,))))

    def observations(self):
        return {"agent_0": {"speed": np.float64([0, 1])}, "agent_1": {"speed": np.float32([0, 2.5])}}


@pytest.mark.parametrize(
    ("factory", "status", "expected"),
    [
        ("sloppy", 2, ["'agent_1', rewards: expected an entry", "expected shape (2,), got shape (5,) (step 4"]),
        ("TooFew", 2, ["Errors: - agent 'ann_0', observation: expected 0 to 0"]),
        ("Doubles", 0, ["['speed']: expected 0 to 1, got 2.5 at index 1", "float32, got float64"]),
    ],
)
def test_check_lists_each_fault_once(capfd, factory, status, expected):
    found, out, _ = check(capfd, f"{__file__}:{factory}")
    assert found == status
    assert [out.count(text) for text in expected] == [1] * len(expected)


def test_check_takes_compiled_tasks(capfd):
    status, out, _ = check(capfd, "tag")
    assert status == 0
    assert "return of adversary" in out
