"""What people type is understood as they meant it, or refused with the cause and the fix."""

import shlex
from pathlib import Path

import pytest
from support.hosted import Toy
from support.runs import covey_command

import covey
from covey.cli.arguments import parse
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.storage.config_files import read_toml
from covey.studies.design import make_cells

ODD_ENVIRONMENTS = """
from gymnasium import spaces
from support.hosted import Spaced


def sized(choices=2, size=2):
    env = Spaced(action=spaces.Discrete(choices))
    env.seen = spaces.Discrete(size)
    return env


def nested(depth):
    env = Spaced()
    env.observations = lambda: dict.fromkeys(env.possible_agents, {})
    for _ in range(depth):
        env.seen = spaces.Dict(k=env.seen)
    return env
"""
STUDY = "study --algos mappo --envs spread --out study"
HUNDRED_VALUES = " ".join(map(str, range(1, 101)))
MILLION_CELLS = " ".join(f"--grid.{name} {HUNDRED_VALUES}" for name in ("steps", "env.N", "algo.epochs"))


def arguments(line):
    return parse(shlex.split(line))[1]


def refusal(capfd, line):
    before = set(Path().iterdir())
    status, out, err = covey_command(capfd, *shlex.split(line))
    assert (status, out) == (2, ""), err
    assert set(Path().iterdir()) - before <= {Path("__pycache__")}
    return err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{STUDY} --grid.algo.num-envs 8,128", "8128 for one number, or 8 128 for several"),
        (f"{STUDY} --grid.steps 100,200", "100200 for one number, or 100 200 for several"),
        (f"{STUDY} --grid.env.max-cycles 100,200", "100200 for one number, or 100 200 for several"),
        (f"{STUDY} --grid.algo.hidden 64, 64 128, 128", "as in 64,64 128,128"),
        (f"{STUDY} --seeds 1,100", "1100 for one number"),
        ("tune mappo spread --out search --search.num-envs 8,128 16", "8128 for one number"),
        ("train mappo spread --keep-at 12,500", "12500 for one number, or 12 500 for several"),
        ("train mappo spread --keep-at 100,000,200,000", "put spaces between numbers"),
        ("train mappo spread --steps 500.000", "write 500 or 500000"),
        ("train mappo spread --env.max-cycles 5.000", "write 5 or 5000"),
        ("train mappo support.hosted:Toy --env.length 5.000", "write 5 or 5000"),
        ("train mappo spread --lr 1e-3", "Did you mean '--algo.lr'"),
        ("train qmix spread --tau 1", "Did you mean '--algo.tau'"),
        ("train mappo spread --N 4", "Did you mean '--env.N'"),
        ("train mappo spread --algo.steps 5", "Give it as --steps"),
        ("train mappo spread --seed 0 1 2", "covey study --seeds 0 1 2"),
        ("tune mappo spread --seeds 0 1 2", "must be at least 1"),
        ("tune mappo spread --seeds 1 2 3", "takes the number of seeds"),
        ("train mappo spread --env.x '{[1]}'", "Cannot read --env.x"),
        ("train mappo spread --env.x '{easy: true}'", "with the quotes"),
        ("train mappo spread --algo.lr 1e-3 --algo.lr.x 2", "--algo.lr has a value"),
        ("train mappo spread --algo.lr.x 2 --algo.lr 1e-3", "--algo.lr.x has a value"),
        (f"{STUDY} --algo.lr 1e-3 --grid.algo.lr.x 2", "lr has a value"),
        ("train mappo spread --steps 1e30", "at most"),
        ("train mappo spread --steps -1e3", "steps must be at least 1"),
        ("train mappo spread -q", "Unknown flag '-q'"),
        ("train mappo spread --steps 1e999999k", "whole number"),
        ("train qmix spread --algo.target-every 1e10", "at most"),
    ],
)
def test_unclear_or_wrong_words_are_refused(capfd, line, message):
    assert message in refusal(capfd, line)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{STUDY} --seeds 1e9", "at most 10,000"),
        (f"{STUDY} --seeds 1 {MILLION_CELLS}", "1,000,000, and Covey's limit is 100,000"),
        (f"{STUDY} --episodes 1e12", "at most 10,000,000"),
        ("tune mappo spread --out search --trials 1e9", "at most 100,000"),
        ("eval random --env spread --episodes 1e12", "at most 10,000,000"),
        ("train mappo spread --eval-episodes 1e12", "at most 10,000,000"),
        ("train mappo matrix --algo.num-envs 1e7", "Lower --algo.num-envs"),
        ("train mappo support.hosted:Toy --algo.num-envs 1e5", "Lower --algo.num-envs"),
        ("train maddpg spread --algo.ensemble 1e6", "at most 1,000"),
        ("eval random --env spread --env.N 100000", "One step of this environment would take"),
        ("eval random --env spread --env.N 1e9", "at most 1,000,000"),
        ("train mappo odd.py:sized --env.choices 1e9", "choices and action dimensions would be 1,000,000,000"),
        ("train mappo odd.py:sized --env.size 1e8", "observation of 'agent_0' would be 100,000,000"),
        ("train mappo odd.py:nested --env.depth 2000", "nested more than 100 deep"),
    ],
    ids=lambda value: value[-45:],
)  # fmt: skip
def test_sizes_beyond_the_limits_are_refused(capfd, line, message):
    Path("odd.py").write_text(ODD_ENVIRONMENTS)
    assert message in refusal(capfd, line)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (r'out = "studies\new\try"', "double each of its backslashes"),
        (r'out = "studies\data"', "backslashes between double quotes"),
        ('out = "a"\nenvs = ["envs\\tiny.py:Tiny"]', "double each of its backslashes"),
        ("out = 2024", 'out = "2024"'),
        ('out = "a"\npart = 3', "[[part]]"),
        ('out = "a"\ngrid = 3', "under [grid]"),
        ('out = "a"\nalgos = 3', "3 is not one"),
        ('out = "a"\nsteps = 500.000', "write 500 or 500000"),
        ("x = " + "[" * 2000 + "]" * 2000, "nested more than 100 deep"),
        ("[" + "a." * 500 + "a]", "nested more than 100 deep"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_study_file_is_refused(capfd, text, message):
    defaults = {"algos": '["mappo"]', "envs": '["spread"]'}
    lines = [f"{key} = {value}" for key, value in defaults.items() if f"{key} =" not in text]
    Path("study.toml").write_text("\n".join([*lines, text]))
    assert message in refusal(capfd, "study study.toml")


@pytest.mark.parametrize(
    ("words", "hidden"),
    [
        ("128, 128", (128, 128)),
        ("[128, 128]", (128, 128)),
        ("'(128, 128)'", (128, 128)),
        ("128,128", (128, 128)),
        ("128,128 64", (128, 128, 64)),
        ("1,024", (1024,)),
    ],
)
def test_lists_as_people_type_them(words, hidden):
    assert covey.MAPPO(**arguments(f"train a b --algo.hidden {words}").algo).hidden == hidden


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("train a b --tensorboard False", "tensorboard", False),
        ("train --tensorboard FALSE a b", "tensorboard", False),
        ("train a b --tensorboard off", "tensorboard", False),
        ("eval --json 0", "json", True),  # 0 is the run
        ("train a b --keep-at 12,000 1,050", "keep_at", (12_000, 1050)),
        ("train a b --keep-at [12, 500]", "keep_at", (12, 500)),
        ("train a b --keep-at 1000,2000", "keep_at", (1000, 2000)),
        ("study --seeds 3 plan.toml", "seeds", 3),
        ("study --seeds 0 1 2", "seeds", ["0", "1", "2"]),
        ("study --seeds 0,1,2", "seeds", ["0", "1", "2"]),
        ("study --seeds [7]", "seeds", ["7"]),
    ],
)
def test_flags_as_people_type_them(line, name, value):
    assert arguments(line).flags[name] == value


@pytest.mark.parametrize(
    ("words", "value"),
    [
        ("""'{"easy": true, "cap": null}'""", {"easy": True, "cap": None}),
        ("'[true, false]'", [True, False]),
        ("2, 3", (2, 3)),
        ("640,480", (640, 480)),
        ("10,000", 10_000),
        ("{name}.txt", "{name}.txt"),
        ("""'"{a: b}"'""", "{a: b}"),
    ],
)
def test_an_environments_options_as_people_type_them(words, value):
    assert arguments(f"check a --env.option {words}").env == {"option": value}


@pytest.mark.parametrize(
    ("words", "labels"),
    [
        ("--grid.algo.lr 1e-3,3e-3", ["lr=0.001", "lr=0.003"]),
        ("--grid.algo.num-envs 8,16", ["num-envs=8", "num-envs=16"]),
        ("--grid.algo.num-envs 8, 128", ["num-envs=8", "num-envs=128"]),
        ("--grid.steps 100,000 2M", ["steps=100000", "steps=2000000"]),
        ("--grid.algo.hidden 64,128 [8, 8]", ["hidden=64,128", "hidden=8,8"]),
        ("--grid.env.N 3,4", ["N=3", "N=4"]),
    ],
)
def test_grids_as_people_type_them(words, labels):
    cells = make_cells({"algos": "mappo", "envs": "spread", "seeds": 1, "grid": arguments(f"study {words}").grid})
    assert [word for cell in cells for word in f"{cell.method} {cell.task}".split() if "=" in word] == labels


def test_a_config_that_names_another_algorithm_is_told_which_wins(caplog):
    config = SettingsLayer.from_config({"algorithm": "qmix", "environment": "spread"})
    assert make_plan("ippo", "spread", config, SettingsLayer()).players == "ippo"
    assert caplog.messages == [
        "The config names the algorithm qmix, but the command's ippo wins. Only the config's settings are used."
    ]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-8"])
def test_a_byte_order_mark_says_how_a_config_is_read(encoding):
    Path("config.toml").write_bytes('\N{BYTE ORDER MARK}name = "é"'.encode(encoding))
    assert read_toml(Path("config.toml")) == {"name": "é"}


def test_a_float_that_ends_in_three_zeros_is_still_a_float():
    plan = make_plan("ippo", Toy, SettingsLayer(), SettingsLayer(env=arguments("check a --env.pay 2.000").env))
    assert plan.config()["env"] == {"pay": 2.0}
